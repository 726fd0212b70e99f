//! One-sided access: workers write into rank 0's memory, which posts no receive for it.
//!
//! Each worker draws a slot with an atomic add, puts a note there, and gets it back. Run it with
//! `cargo run --example put_get`, or under a launcher.

use std::{env, error::Error, process::Command};

use prepost::{Job, Key, Operation, Rights};

const BOARD: Key = Key(1);
/// The board is a row of slots. The first holds the number of slots drawn.
const SLOT: usize = 32;
const READY: u64 = 1;
const DONE: u64 = 2;

fn main() -> Result<(), Box<dyn Error>> {
    let (job, mut endpoint) = Job::from_env()?;
    if job.size() == 1 {
        let program = env::current_exe()?;
        return Ok(Job::launch(4, |_| Command::new(&program))?);
    }
    let (owner, workers) = (job.peers()[0], &job.peers()[1..]);

    if job.rank() == 0 {
        let memory = vec![0; SLOT * job.size()];
        let board = endpoint.regions().register(memory, Rights::ReadWrite, Some(BOARD))?;
        for &worker in workers {
            endpoint.send((worker, READY), &[], None)?;
        }
        // The endpoint serves the workers' accesses while it waits.
        for &worker in workers {
            endpoint.recv((worker, DONE), &mut [], None)?;
        }
        for note in endpoint.deregister(board, None)?.chunks(SLOT).skip(1) {
            println!("{}", str::from_utf8(note)?.trim_end());
        }
    } else {
        endpoint.recv((owner, READY), &mut [], None)?;
        let drawn = endpoint.fetch((owner, BOARD, 0), Operation::Sum, 1_u64, None)?;
        let slot = (owner, BOARD, (1 + drawn) * SLOT as u64);

        let note = format!("{:SLOT$}", format!("rank {} was here", job.rank()));
        endpoint.put(slot, note.as_bytes(), None)?;
        let mut copy = [0; SLOT];
        endpoint.get(slot, &mut copy, None)?;
        assert_eq!(copy, note.as_bytes());
        endpoint.send((owner, DONE), &[], None)?;
    }
    Ok(endpoint.close(None)?)
}
