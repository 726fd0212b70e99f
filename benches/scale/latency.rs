//! Ping-pong latency with one peer, while many others are connected and quiet.

use std::time::{Duration, Instant};

use rustix::{
    process::Pid,
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

use crate::{
    PROCESSES, RAILS, SIMULATED_PEERS,
    common::{isolated, open, poll_for},
    star::{Star, echo, spawn_echo},
};

pub fn run() {
    println!("Half a round trip of 8 bytes (target: within 10% of the figure with one peer)");
    for rails in RAILS {
        isolated(rails.to_owned(), with_processes);
    }
    isolated((), |()| {
        let mut stars = [1, SIMULATED_PEERS].map(Star::with_peers);
        let what = format!("{SIMULATED_PEERS} simulated peers (CPU time)");
        compare(&what, |crowded| stars[crowded].ping_pong(0));
    });
}

fn with_processes(rails: String) {
    let mut hubs = [open(&rails), open(&rails)];
    let echoes = hubs.each_mut().map(|hub| spawn_echo(hub, &rails));
    let idlers: Vec<_> = (1..PROCESSES).map(|_| spawn_echo(&mut hubs[1], &rails)).collect();
    idlers.iter().for_each(|&(_, peer)| echo(&mut hubs[1], peer, 1, 8));
    poll_for(&mut hubs[1], Duration::from_secs(1));

    let allowed = sched_getaffinity(None).unwrap();
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    pin(None, cores[0]);
    for (process, _) in &echoes {
        pin(Pid::from_raw(process.id() as i32), cores[cores.len() - 1]);
    }
    let what = format!("{PROCESSES} processes, {rails}");
    compare(&what, |crowded| echo(&mut hubs[crowded], echoes[crowded].1, 1, 8));
}

fn pin(process: Option<Pid>, core: usize) {
    let mut only = CpuSet::new();
    only.set(core);
    sched_setaffinity(process, &only).unwrap();
}

/// Alternates between the hub with one peer (0) and the crowded one (1), and prints their medians.
fn compare(what: &str, mut round_trip: impl FnMut(usize)) {
    let mut samples = [Vec::new(), Vec::new()];
    for turn in 0..2 * 51 {
        let (start, mut trips) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(20) {
            (0..100).for_each(|_| round_trip(turn % 2));
            trips += 100;
        }
        samples[turn % 2].push(start.elapsed().as_secs_f64() * 1e9 / f64::from(2 * trips));
    }
    let [alone, crowded] = samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    });
    let change = 100.0 * (crowded / alone - 1.0);
    println!("  {what:<52} {crowded:.0} ns against {alone:.0} ns: {change:+.1}%");
}
