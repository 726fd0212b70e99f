//! `prepost why`: what a stalled program is waiting for.
//!
//! An MPI `job` is explained by its ranks and their calls, and other `processes` by their requests.

mod job;
mod processes;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use prepost::internals::status::Reading;
use serde::Serialize;
use serde_json::{Value, json};

use self::job::{Source, Verdict};
pub use self::job::{is_stale, proof, ranks};
use crate::{
    counters::{Directory, PREFIX, VARIABLE},
    local::{self, Process, absence},
    procfs,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost why                   every job and endpoint of yours on this host
  prepost why 4211 4212         two processes
  prepost why $(pidof mpiexec)  the job that a launcher has started, on all its hosts
  prepost why --job ~/stats     the job whose PREPOST_STATS is that, from any host")]
pub struct Args {
    /// The processes to examine. One without an endpoint stands for its descendants, and a rank for
    /// its job.
    #[arg(value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// The directory in which the ranks of an MPI job keep their counters.
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "pids")]
    job: Option<PathBuf>,
    /// Print one JSON object, with the causes and each local endpoint's report.
    #[arg(long)]
    json: bool,
}

/// In order of how much each explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    NotPolling,
    FacingSends,
    TagMismatch,
    CommunicatorMismatch,
    SourceMismatch,
    DestinationMismatch,
    Lock,
    CollectiveSkipped,
    CollectiveMismatch,
    CollectiveArguments,
    Epoch,
    LeftEarly,
    NoSender,
    BudgetSpent,
    Cycle,
}

#[derive(Debug, Serialize)]
struct Finding {
    kind: Kind,
    /// Those to look at, if they are on this host.
    pids: Vec<u32>,
    /// The same in an MPI job, on any host.
    ranks: Vec<u32>,
    text: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let all = local::all()?;
    let (sources, chosen) = match &args.job {
        Some(path) => (jobs_in(path)?, Vec::new()),
        None => find(&all, &args.pids)?,
    };
    let others: Vec<_> = chosen.iter().copied().filter(|it| !it.is_rank()).collect();
    let (scene, verdicts) =
        (processes::Scene::new(&all, &others), sources.iter().map(Source::judge));
    let (found, verdicts): (_, Vec<Verdict>) = (processes::find(&scene), verdicts.collect());
    if args.json {
        let causes: Vec<_> = verdicts.iter().flat_map(|it| &it.causes).chain(&found).collect();
        let processes: Vec<_> = chosen.iter().copied().map(to_json).collect();
        println!("{}", json!({ "causes": causes, "jobs": verdicts, "processes": processes }));
    } else {
        let mut parts: Vec<_> = verdicts.iter().map(Verdict::to_string).collect();
        parts.extend((!others.is_empty()).then(|| processes::explain(&scene, &found)));
        println!("{}", parts.join("\n\n"));
    }
    Ok(ExitCode::SUCCESS)
}

fn jobs_in(path: &Path) -> Result<Vec<Source>> {
    ensure!(path.is_dir(), "{} is not a directory", path.display());
    let sources = sources_in(path.into());
    ensure!(!sources.is_empty(), "no MPI job is running that has {VARIABLE}={}", path.display());
    Ok(sources)
}

/// The jobs that `pids` stand for, and their processes on this host.
fn find<'a>(all: &'a [Process], pids: &[u32]) -> Result<(Vec<Source>, Vec<&'a Process>)> {
    // A launcher may have all its ranks on other hosts.
    if local::select_remaining(all, pids).is_empty() {
        let directories: Vec<_> = match pids {
            [] => Vec::from_iter(newest_directory()),
            _ => pids.iter().filter_map(|&pid| directory_of(pid)).collect(),
        };
        let sources: Vec<_> = directories.into_iter().flat_map(sources_in).collect();
        if !sources.is_empty() {
            return Ok((sources, Vec::new()));
        }
    }
    let chosen = local::select(all, pids)?;
    ensure!(!chosen.is_empty(), "no process of yours on this host has a prepost endpoint open");
    Ok((local_jobs(all, &chosen), chosen))
}

fn sources_in(path: PathBuf) -> Vec<Source> {
    Source::all_in(&Directory::new(path))
}

/// The jobs that have a rank among `chosen`, each with all its processes on this host.
fn local_jobs(all: &[Process], chosen: &[&Process]) -> Vec<Source> {
    let job_of = |process: &Process| {
        // MPICH's launcher gives a job no name, and starts a host's ranks from one process.
        let starter = process.origin.job.is_none().then(|| procfs::starter(process.pid));
        (process.directory.clone(), process.origin.job.clone(), starter)
    };
    let ranks = chosen.iter().filter(|it| it.is_rank());
    let mut jobs: BTreeMap<_, _> = ranks.map(|it| (job_of(it), Vec::new())).collect();
    for process in all.iter().filter(|it| it.is_rank()) {
        jobs.entry(job_of(process)).and_modify(|pids| pids.push(process.pid));
    }
    let source = |((path, name, _), pids): ((Option<_>, _, _), _)| Source {
        directory: path.map(Directory::new),
        name,
        pids,
    };
    jobs.into_iter().map(source).collect()
}

/// The directory of the job that `pid` is the launcher of, or that `prepost mpi` has started.
fn directory_of(pid: u32) -> Option<PathBuf> {
    let children = procfs::pids().ok()?.filter(|&child| procfs::parent(child) == Some(pid));
    let variable = |pid| procfs::variable(&procfs::read(pid, "environ"), VARIABLE).map(Into::into);
    std::iter::once(pid).chain(children).find_map(variable)
}

/// The last that `prepost mpi` has made in the home directory.
fn newest_directory() -> Option<PathBuf> {
    let entries = fs::read_dir(env::home_dir()?).ok()?.flatten();
    let ours = entries.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX));
    Some(ours.max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok())?.path())
}

fn to_json(process: &Process) -> Value {
    let endpoint = |endpoint: &Reading| {
        json!({
            "identity": endpoint.identity(),
            "polls": endpoint.polls,
            "since_poll_ms": endpoint.since_poll.as_millis(),
            "quiet_ms": endpoint.quiet.as_millis(),
            "report_age_ms": endpoint.age.as_millis(),
            "report": endpoint.report,
        })
    };
    json!({
        "pid": process.pid,
        "program": process.program,
        "rank": process.origin.rank,
        "mpi": process.mpi,
        "polling": absence(process).is_none(),
        "endpoints": process.endpoints.iter().map(endpoint).collect::<Vec<_>>(),
    })
}
