//! `prepost why` on programs that stall in known ways. The MPI programs are in `tests/mpi`.

use prepost::{Address, Filter, Key, Level, PeerId, To};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    common::{Process, open},
    eventually, prepost,
};

/// One step of a stalled program. Peers are named by their positions in the job.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Send(usize, u64),
    SendAndWaitForMatch(usize),
    Flood(usize),
    Receive(Option<usize>, u64),
    Put(usize),
    /// Receives a message, and never polls again.
    ReceiveAndCompute,
}
use Step::*;

/// Starts a process for each program, and gives the words that ask why they stall.
fn job(settings: &str, programs: &[&[Step]]) -> (Vec<Process>, String) {
    let spawn = |steps: &&[Step]| {
        Process::spawn((settings.to_owned(), steps.to_vec()), |mut line, (settings, steps)| {
            let mut endpoint = open(&settings);
            line.say(endpoint.address().to_string());
            let insert =
                |text: &String| endpoint.insert(&text.parse::<Address>().unwrap()).unwrap();
            let peers: Vec<PeerId> = line.hear::<Vec<String>>().iter().map(insert).collect();
            for step in steps {
                match step {
                    Send(to, tag) => endpoint.send((peers[to], tag), b"four", None).unwrap(),
                    SendAndWaitForMatch(to) => {
                        _ = endpoint.send(To::new(peers[to], 5).until(Level::Matched), b"", None);
                    }
                    Flood(to) => (0..1000).for_each(|_| {
                        endpoint.start_send((peers[to], 6), vec![0; 1500].into()).unwrap();
                    }),
                    Receive(from, tag) => {
                        let filter =
                            from.map_or(Filter::tag(tag), |from| (peers[from], tag).into());
                        _ = endpoint.recv(filter, &mut [0; 8], None);
                    }
                    Put(to) => _ = endpoint.start_put((peers[to], Key(0), 0), vec![0].into()),
                    ReceiveAndCompute => {
                        endpoint.recv(Filter::any(), &mut [0; 8], None).unwrap();
                        line.hear::<()>();
                    }
                }
            }
            line.hear_polling::<()>(&mut endpoint);
        })
    };
    let mut processes: Vec<_> = programs.iter().map(spawn).collect();
    let addresses: Vec<String> = processes.iter_mut().map(|process| process.line.hear()).collect();
    processes.iter_mut().for_each(|process| process.line.say(&addresses));
    let pids: Vec<_> = processes.iter().map(|process| process.id().to_string()).collect();
    (processes, format!("why {}", pids.join(" ")))
}

fn causes(words: &str, wanted: &[&str]) -> Vec<String> {
    let output: Value =
        serde_json::from_str(&eventually(&format!("{words} --json"), wanted)).unwrap();
    let kinds = output["causes"].as_array().unwrap().iter().map(|cause| &cause["kind"]);
    // On a loaded machine a process can look as if it had stopped polling.
    kinds
        .map(|kind| kind.as_str().unwrap().to_owned())
        .filter(|kind| kind != "not_polling")
        .collect()
}

#[test]
fn it_names_mismatched_tags_and_the_cycle() {
    let (job, why) = job("rails=shm", &[&[Send(1, 7), Receive(None, 9)], &[Receive(Some(0), 8)]]);
    let (a, b) = (job[0].id(), job[1].id());
    let mismatch = format!(
        "Cause: The tags differ: pid {b} waits for a message from pid {a} with tag 8, and holds a \
         message of 4 bytes from pid {a} with tag 7."
    );
    eventually(&why, &[&mismatch, "a receive waits for a message from anyone with tag 9"]);
    assert_eq!(causes(&why, &["tag_mismatch", "cycle"]), ["tag_mismatch", "cycle"]);
}

#[test]
fn it_names_a_mismatched_source() {
    let (_job, why) = job("rails=shm", &[&[Receive(Some(1), 7)], &[], &[Send(0, 7)]]);
    assert_eq!(causes(&why, &["source_mismatch"]), ["source_mismatch"]);
}

#[test]
fn it_names_facing_synchronous_sends() {
    let (_job, why) = job("rails=tcp:lo", &[&[SendAndWaitForMatch(1)], &[SendAndWaitForMatch(0)]]);
    let wanted = ["Two synchronous sends face each other", "cycle"];
    assert_eq!(causes(&why, &wanted), ["facing_sends", "cycle"]);
}

#[test]
fn it_follows_a_cycle_in_order_and_leaves_out_who_only_waits_for_it() {
    let waits = [2, 0, 1, 0].map(|from| [Receive(Some(from), 0)]);
    let (job, why) = job("rails=shm", &waits.each_ref().map(|steps| &steps[..]));
    let mut order = [0, 2, 1].map(|position| job[position].id());
    let lowest = (0..3).min_by_key(|&position| order[position]).unwrap();
    order.rotate_left(lowest);
    let [a, b, c] = order;
    let cycle =
        format!("pid {a} waits for pid {b}, which waits for pid {c}, which waits for pid {a}.");
    assert_eq!(causes(&why, &[&cycle]), ["cycle"]);
}

#[test]
fn it_names_a_process_that_has_stopped_polling_and_what_waits_for_it() {
    let programs: [&[Step]; 2] = [&[Send(1, 0), Flood(1), Put(1)], &[ReceiveAndCompute]];
    let (job, why) = job("rails=shm rings=0 window_limit=4", &programs);
    let (a, b) = (job[0].id(), job[1].id());
    let wanted = [
        &format!("Cause: pid {b} has not polled for"),
        &format!("It is computing, or blocked on something else. Waiting for it: pid {a}."),
        &format!("a send to pid {b} with tag 6 waits for credit"),
        &format!("a one-sided operation on pid {b} waits to be served"),
        "more sends",
    ];
    eventually(&format!("why {a}"), &wanted);
    job[0].stop();
    eventually(&why, &["A signal or a debugger has stopped it", "waits for credit"]);
}

#[test]
fn it_names_a_spent_budget() {
    let (_job, why) = job("rails=shm budget=64K", &[&[Flood(1)], &[]]);
    assert_eq!(causes(&why, &["raise PREPOST_BUDGET"]), ["budget_spent"]);
}

#[test]
fn it_finds_no_cause_in_a_job_that_is_merely_idle() {
    let (_job, why) = job("rails=shm", &[&[Send(1, 1)], &[Receive(Some(0), 1)]]);
    eventually(&why, &["has had no traffic for", "Nothing is stalled."]);
    let (status, _, errors) = prepost("why 4294967295");
    assert_eq!((status, errors.as_str()), (1, "prepost: there is no process 4294967295\n"));
}
