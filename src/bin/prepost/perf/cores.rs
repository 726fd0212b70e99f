//! Where the two sides run.

use std::{fmt, fs, str::FromStr};

use anyhow::{Context, Error, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Copy)]
pub struct Cores {
    leader: usize,
    follower: usize,
}

impl Cores {
    /// The first allowed CPU, and the next that is no hyperthread of the same core. Where there is
    /// none, the two sides share a core.
    pub fn choose() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let leader = cpus.next().context("no CPU is allowed")?;
        let siblings = |cpu: usize| {
            fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok()
        };
        let apart = cpus.clone().find(|&cpu| siblings(cpu) != siblings(leader));
        Ok(Self { leader, follower: apart.or(cpus.next()).unwrap_or(leader) })
    }

    pub fn pin_leader(self) -> Result<()> {
        pin(self.leader)
    }

    pub fn pin_follower(self) -> Result<()> {
        pin(self.follower)
    }
}

fn pin(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).with_context(|| format!("cannot run on CPU {cpu}"))
}

impl FromStr for Cores {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let cpu = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
        let both = text.split_once(',').and_then(|(a, b)| cpu(a).zip(cpu(b)));
        let (leader, follower) = both.context("expected two CPU numbers, such as 0,2")?;
        Ok(Self { leader, follower })
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.leader, self.follower)
    }
}
