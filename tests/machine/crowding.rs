//! More processes than cores.

use std::time::Duration;

use prepost::Filter;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::*;

const PROCESSES: usize = 8;
const LAPS: u32 = 300;

/// A process that spun until it was preempted would burn a time slice, a millisecond or more, on
/// each turn. This counts processor time, which other load on the machine does not add to.
const MOST_FOR_A_TURN: Duration = Duration::from_micros(500);

fn pass_the_token(mut line: Line, (rails, core, first): (String, usize, bool)) {
    let mut cores = CpuSet::new();
    cores.set(core);
    sched_setaffinity(None, &cores).unwrap();
    let mut endpoint = open(&rails);
    let next = line.introduce(&mut endpoint);
    let before = processor_time();
    for lap in 0..LAPS {
        let mut token = lap.to_le_bytes();
        if first {
            endpoint.send((next, 1), &token, PATIENCE).unwrap();
        }
        endpoint.recv(Filter::tag(1), &mut token, PATIENCE).unwrap();
        assert_eq!(token, lap.to_le_bytes());
        if !first {
            endpoint.send((next, 1), &token, PATIENCE).unwrap();
        }
    }
    line.say((processor_time() - before) / LAPS);
}

#[test]
fn eight_processes_on_one_core_pass_a_token_without_burning_time_slices() {
    for rails in RAILS {
        let core = sched_getcpu();
        let spawn = |rank| Process::spawn((rails.to_owned(), core, rank == 0), pass_the_token);
        let mut job: Vec<_> = (0..PROCESSES).map(spawn).collect();
        let mut addresses: Vec<String> = job.iter_mut().map(|rank| rank.line.hear()).collect();
        addresses.rotate_left(1);
        job.iter_mut().zip(addresses).for_each(|(rank, next)| rank.line.say(next));
        let turns: Vec<Duration> = job.iter_mut().map(|rank| rank.line.hear()).collect();
        println!("{rails}: {turns:?}");
        assert!(turns.iter().all(|&turn| turn < MOST_FOR_A_TURN));
        job.into_iter().for_each(Process::join);
    }
}
