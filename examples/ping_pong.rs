//! Two processes pass a counter back and forth, with the blocking calls.
//!
//! Run it with `cargo run --release --example ping_pong`, or under a launcher with two ranks.

use std::{env, error::Error, process::Command, time::Instant};

use prepost::Job;

const TAG: u64 = 1;
const ROUND_TRIPS: u32 = 10_000;

fn main() -> Result<(), Box<dyn Error>> {
    let (job, mut endpoint) = Job::from_env()?;
    let peer = match job.peers() {
        [_] => {
            let program = env::current_exe()?;
            return Ok(Job::launch(2, |_| Command::new(&program))?);
        }
        both @ [_, _] => both[1 - job.rank()],
        _ => return Err("run this with two ranks".into()),
    };

    let start = Instant::now();
    let mut ball = 0_u32.to_le_bytes();
    for _ in 0..ROUND_TRIPS {
        if job.rank() == 0 {
            endpoint.send((peer, TAG), &ball, None)?;
            endpoint.recv((peer, TAG), &mut ball, None)?;
        } else {
            endpoint.recv((peer, TAG), &mut ball, None)?;
            endpoint.send((peer, TAG), &(u32::from_le_bytes(ball) + 1).to_le_bytes(), None)?;
        }
    }
    if job.rank() == 0 {
        let (count, each) = (u32::from_le_bytes(ball), start.elapsed() / ROUND_TRIPS);
        println!("the ball came back {count} times, in {each:.1?} each");
    }
    Ok(endpoint.close(None)?)
}
