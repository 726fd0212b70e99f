//! Watches a job for a certain deadlock of all its ranks.

use std::{
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{counters::Directory, procfs, why};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Reading takes at most one part in this many of the time, to spare a shared file system.
const THRIFT: u32 = 200;
/// How long a launcher gets to end its ranks.
const GRACE: Duration = Duration::from_secs(10);

/// The exit status of a job that was ended, which is that of `timeout`.
pub const ENDED: u8 = 124;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Response {
    /// Print the verdict once, and leave the job for a debugger
    Report,
    /// Print the verdict, and end the job
    Abort,
}

/// Returns once it has found one, with the words for it.
pub fn await_one(directory: &Directory) -> String {
    loop {
        let start = Instant::now();
        // In a deadlock all are stalled, so the first that is not spares reading the rest.
        let mut open = directory.read().filter(|it| !it.heading.closed && !why::is_stale(it));
        let first = open.next().filter(|first| first.heading.port == "open-mpi");
        let suspect =
            first.filter(|it| it.stalled.is_some() && open.all(|it| it.stalled.is_some()));
        let pause = SHORTEST_PAUSE.max(start.elapsed() * THRIFT);
        if let Some(words) = suspect.and_then(|it| why::proof(directory, it.heading.origin.job)) {
            return words;
        }
        thread::sleep(pause);
    }
}

/// Asks the launcher to end the job, and kills what is left below it after a while. A script may not
/// pass a signal on, so each process between it and the ranks is asked too.
pub fn end(launcher: u32) {
    for signal in [Signal::TERM, Signal::KILL] {
        let is_below = |&pid: &u32| procfs::lineage(pid).any(|it| it == launcher);
        let family: Vec<_> = procfs::pids().into_iter().flatten().filter(is_below).collect();
        // One may have ended meanwhile.
        let pids = family.into_iter().filter_map(|pid| Pid::from_raw(pid as i32));
        pids.for_each(|pid| _ = kill_process(pid, signal));
        thread::sleep(GRACE);
    }
}
