//! Which process of a job this is, for what it writes among the output of the others.

use std::{env, fmt};

use serde::Serialize;

/// Where launchers give a process its rank.
const RANKS: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// A process, as its user knows it.
#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    rank: Option<u32>,
    host: String,
    pid: u32,
}

impl Origin {
    /// This process.
    pub fn here() -> Self {
        Self {
            rank: Self::rank_in(|name| env::var(name).ok()),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            pid: std::process::id(),
        }
    }

    /// The rank of a process whose environment `variable` reads.
    pub fn rank_in<T: AsRef<str>>(variable: impl Fn(&str) -> Option<T>) -> Option<u32> {
        RANKS.into_iter().find_map(|name| variable(name)?.as_ref().trim().parse().ok())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, host, pid } = self;
        match rank {
            Some(rank) => write!(f, "rank {rank} (pid {pid} on {host})"),
            None => write!(f, "pid {pid} on {host}"),
        }
    }
}
