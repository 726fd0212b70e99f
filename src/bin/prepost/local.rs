//! The endpoints on this host that the user may look at, found by process id.

use std::{
    collections::HashSet,
    fmt,
    io::ErrorKind,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use prepost::{
    Origin,
    internals::status::{Reading, read_pages},
};
use serde::Serialize;

use crate::{
    counters,
    procfs::{self, field, read},
};

/// An endpoint that has had no traffic, or no poll, for this long is stalled, not merely slow.
pub const STALL: Duration = Duration::from_millis(500);

/// The families of MPI, which lay out their tags differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mpi {
    Mpich,
    /// With our own components.
    #[serde(rename = "open_mpi")]
    OpenMpiNative,
    #[serde(rename = "open_mpi")]
    OpenMpiOnLibfabric,
}

/// A process with at least one endpoint.
#[derive(Debug)]
pub struct Process {
    pub pid: u32,
    /// The program's name, safe to print.
    pub program: String,
    pub origin: Origin,
    /// Where it keeps its counters.
    pub directory: Option<PathBuf>,
    pub mpi: Option<Mpi>,
    /// Whether a signal or a debugger has stopped it.
    pub stopped: bool,
    pub endpoints: Vec<Reading>,
    pub read_at: Instant,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin.rank {
            Some(rank) => write!(f, "rank {rank} (pid {})", self.pid),
            None => write!(f, "pid {}", self.pid),
        }
    }
}

impl Process {
    pub fn is_rank(&self) -> bool {
        self.mpi.is_some() && self.origin.rank.is_some()
    }

    pub fn least(&self, time: fn(&Reading) -> Duration) -> Duration {
        self.endpoints.iter().map(time).min().unwrap_or_default()
    }
}

/// For how long the process has not polled, if that is long enough to matter.
pub fn absence(process: &Process) -> Option<Duration> {
    let time = process.least(|endpoint| endpoint.since_poll);
    (process.stopped || time >= STALL).then_some(time)
}

/// The process `pid`, if it has an endpoint of its own.
pub fn process(pid: u32) -> Result<Option<Process>> {
    let mut endpoints = match read_pages(pid) {
        Ok(pages) if pages.is_empty() => return Ok(None),
        Ok(pages) => pages,
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("there is no process {pid}"),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("process {pid} belongs to another user, or does not let itself be inspected")
        }
        Err(error) => return Err(error).context(format!("cannot inspect process {pid}")),
    };
    let (read_at, status) = (Instant::now(), read(pid, "status"));
    // A forked child holds its parent's pages too. The last id is the one that the process sees.
    let own_pid = field(&status, "NSpid").split('\t').next_back().and_then(|id| id.parse().ok());
    endpoints.retain(|endpoint| endpoint.report.pid == own_pid.unwrap_or(pid));

    let environment = read(pid, "environ");
    let variable = |name: &str| procfs::variable(&environment, name);
    let libraries = read(pid, "maps");
    let has = |library| libraries.contains(library);
    let mpi = match (has("/libprepost_fi"), has("/libopen-pal")) {
        _ if has("/libprepost_ompi") && variable("OMPI_MCA_pml") != Some("cm") => {
            Some(Mpi::OpenMpiNative)
        }
        (true, true) => Some(Mpi::OpenMpiOnLibfabric),
        (true, false) => has("/libmpi").then_some(Mpi::Mpich),
        (false, _) => None,
    };
    Ok((!endpoints.is_empty()).then(|| Process {
        pid,
        program: field(&status, "Name").escape_debug().to_string(),
        origin: Origin::on_this_host(pid, variable),
        directory: variable(counters::VARIABLE).filter(|it| it.starts_with('/')).map(Into::into),
        mpi,
        stopped: field(&status, "State").starts_with(['T', 't']),
        endpoints,
        read_at,
    }))
}

/// Every process with an endpoint, in order of id.
pub fn all() -> Result<Vec<Process>> {
    let pids = procfs::pids().context("cannot list the processes in /proc")?;
    let mut processes: Vec<_> = pids.filter_map(|pid| process(pid).ok()?).collect();
    processes.sort_by_key(|process| process.pid);
    Ok(processes)
}

/// Those of `all` that `pids` name, or all of them if it is empty. A process without an endpoint,
/// such as a launcher, stands for its descendants. An id that names none is an error.
pub fn select<'a>(all: &'a [Process], pids: &[u32]) -> Result<Vec<&'a Process>> {
    if let Some(&pid) = pids.iter().find(|&&pid| named(all, pid).is_empty()) {
        process(pid)?;
        bail!("neither process {pid} nor any of its descendants has a prepost endpoint open");
    }
    Ok(select_remaining(all, pids))
}

/// As [`select`], passing over the processes that have ended.
pub fn select_remaining<'a>(all: &'a [Process], pids: &[u32]) -> Vec<&'a Process> {
    let chosen: HashSet<_> = pids.iter().flat_map(|&pid| named(all, pid)).collect();
    all.iter().filter(|process| pids.is_empty() || chosen.contains(&process.pid)).collect()
}

fn named(all: &[Process], pid: u32) -> Vec<u32> {
    if all.binary_search_by_key(&pid, |process| process.pid).is_ok() {
        return vec![pid];
    }
    let descends = |&child: &u32| procfs::lineage(child).any(|id| id == pid);
    all.iter().map(|process| process.pid).filter(descends).collect()
}

/// A length of time, to the precision that a reader cares for.
pub fn show_time(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}
