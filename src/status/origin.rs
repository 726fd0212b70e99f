//! Which process of a job this is, for what it writes among the output of the others.

use std::{env, fmt};

use serde::{Deserialize, Serialize};

/// Where launchers give a process its rank.
const RANKS: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];
/// Where they give the number of ranks.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// A process, as its user knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// Its rank in its job, if a launcher gave it one.
    pub rank: Option<u32>,
    /// How many ranks that job has.
    pub ranks: Option<u32>,
    /// The launcher's name for the job.
    pub job: Option<String>,
    /// Its host's name.
    pub host: String,
    /// Its id there.
    pub pid: u32,
}

impl Origin {
    /// This process.
    pub fn here() -> Self {
        Self::on_this_host(std::process::id(), |name| env::var(name).ok())
    }

    /// A process whose environment `variable` reads.
    #[doc(hidden)]
    pub fn on_this_host<T: AsRef<str>>(pid: u32, variable: impl Fn(&str) -> Option<T>) -> Self {
        Self {
            rank: Self::rank_in(&variable),
            ranks: SIZES.into_iter().find_map(|name| variable(name)?.as_ref().trim().parse().ok()),
            job: variable("PMIX_NAMESPACE").map(|name| name.as_ref().into()),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            pid,
        }
    }

    /// The rank of a process whose environment `variable` reads.
    pub fn rank_in<T: AsRef<str>>(variable: impl Fn(&str) -> Option<T>) -> Option<u32> {
        RANKS.into_iter().find_map(|name| variable(name)?.as_ref().trim().parse().ok())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, host, pid, .. } = self;
        match rank {
            Some(rank) => write!(f, "rank {rank} (pid {pid} on {host})"),
            None => write!(f, "pid {pid} on {host}"),
        }
    }
}
