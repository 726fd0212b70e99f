//! The processes of a job: from their status pages if they are here, and else from their files.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use prepost::{Origin, internals::status::Report};
use serde_json::Value;

use crate::{
    counters::{Counters, Directory},
    local::{self, Process, STALL, absence},
};

/// Allowed for the clocks of two hosts to differ.
const SKEW: Duration = Duration::from_millis(500);

/// Where to find one job.
#[derive(Debug)]
pub struct Source {
    pub directory: Option<Directory>,
    /// The launcher's name for it.
    pub name: Option<String>,
    /// Its ranks on this host, as far as they are known.
    pub pids: Vec<u32>,
}

/// By rank.
pub type Members = BTreeMap<u32, Member>;

pub struct Member {
    pub origin: Origin,
    pub is_local: bool,
    pub identities: Vec<String>,
    pub presence: Presence,
}

pub enum Presence {
    Closed,
    /// It has not polled for so long.
    Away(Duration),
    /// By a signal or a debugger.
    Stopped,
    Active,
    /// With the reports of its endpoints, each of which has a stall.
    Stalled(Vec<Report>),
}

/// Whether its endpoint would have written the file again by now, if it were polled.
pub fn is_stale(file: &Counters) -> bool {
    file.age() > Duration::from_millis(file.heading.pause_ms) * 3 / 2 + SKEW
}

impl Source {
    /// The jobs that have not ended.
    pub fn all_in(directory: &Directory) -> Vec<Self> {
        let open = directory.read().filter(|it| !it.heading.closed && is_rank(it));
        let names: BTreeSet<_> = open.map(|it| it.heading.origin.job).collect();
        let source = |name| Self { directory: Some(directory.clone()), name, pids: Vec::new() };
        names.into_iter().map(source).collect()
    }

    pub(super) fn read(&self) -> Members {
        let mut processes: BTreeMap<_, Vec<Counters>> = BTreeMap::new();
        for file in self.directory.iter().flat_map(Directory::read) {
            let Origin { job, host, pid, .. } = &file.heading.origin;
            if *job == self.name && is_rank(&file) {
                processes.entry((host.clone(), *pid)).or_default().push(file);
            }
        }
        // If jobs without a name have shared the directory, the last to write a rank's file wins.
        let mut processes: Vec<_> = processes.into_values().collect();
        processes.sort_by_key(|files| files.iter().map(|it| it.heading.written_ms).max());
        let here = self.pids.iter().filter_map(|&pid| local::process(pid).ok()?).map(from_pages);
        let members = processes.into_iter().map(from_files).chain(here);
        members.filter_map(|member| Some((member.origin.rank?, member))).collect()
    }
}

fn is_rank(file: &Counters) -> bool {
    matches!(&*file.heading.port, "open-mpi" | "libfabric") && file.heading.origin.rank.is_some()
}

fn from_files(files: Vec<Counters>) -> Member {
    let origin = files[0].heading.origin.clone();
    let identities = files.iter().map(|it| it.heading.identity.clone()).collect();
    let open: Vec<_> = files.into_iter().filter(|it| !it.heading.closed).collect();
    let presence = match open.iter().map(Counters::age).min() {
        None => Presence::Closed,
        Some(age) if open.iter().all(is_stale) => Presence::Away(age),
        Some(_) => polling(open.into_iter().filter(|it| !is_stale(it)).map(|it| it.stalled)),
    };
    Member { origin, is_local: false, identities, presence }
}

fn from_pages(process: Process) -> Member {
    let identities = process.endpoints.iter().map(|it| it.identity()).collect();
    let presence = match absence(&process) {
        _ if process.stopped => Presence::Stopped,
        Some(time) => Presence::Away(time),
        None => {
            let polled = process.endpoints.into_iter().filter(|it| it.since_poll < STALL);
            polling(polled.map(|it| it.report.stall.is_some().then_some(it.report)))
        }
    };
    Member { origin: process.origin, is_local: true, identities, presence }
}

fn polling(stalled: impl Iterator<Item = Option<Report>>) -> Presence {
    let reports: Option<Vec<_>> = stalled.collect();
    reports.filter(|it| !it.is_empty()).map_or(Presence::Active, Presence::Stalled)
}

impl Member {
    fn stalls(&self) -> impl Iterator<Item = &prepost::internals::status::Stall> {
        let reports = match &self.presence {
            Presence::Stalled(reports) => &reports[..],
            _ => &[],
        };
        reports.iter().filter_map(|report| report.stall.as_ref())
    }

    /// What stays the same for as long as it is in one wait.
    pub fn mark(&self) -> Option<Vec<(u64, u64, Option<Value>)>> {
        let mark: Vec<_> = self.stalls().map(|it| (it.sent, it.arrived, it.note.clone())).collect();
        (!mark.is_empty()).then_some(mark)
    }

    /// What changes with each report.
    pub fn beat(&self) -> u64 {
        self.stalls().next().map_or(0, |it| it.polls)
    }
}
