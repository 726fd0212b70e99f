//! Processes that a launcher started together, and how they learn each other's addresses.

mod descriptors;
mod hosts;
mod launch;
mod pmi;
mod server;

use std::{env, process::Command};

use hashbrown::HashMap;

use self::pmi::Client;
pub use self::{descriptors::raise_descriptor_limit, launch::LaunchError};
use crate::{Address, Builder, Endpoint, PeerId, Result};

/// This process's place among those that were started with it.
///
/// It works under `prepost run`, MPICH's `mpiexec` and Slurm's `srun --mpi=pmi2`. A process that
/// no launcher started is a job of one. Keep the job until the work is done: `mpiexec` ends the
/// other ranks if this one crashes before dropping it.
///
/// ```
/// let (job, mut endpoint) = prepost::Job::from_env()?;
/// let next = job.peers()[(job.rank() + 1) % job.size()];
/// endpoint.send((next, 7), b"hello", None)?;
///
/// let mut buffer = [0; 5];
/// endpoint.recv(prepost::Filter::tag(7), &mut buffer, None)?;
/// assert_eq!(&buffer, b"hello");
/// # Ok::<(), prepost::Error>(())
/// ```
#[derive(Debug)]
pub struct Job {
    rank: usize,
    addresses: Vec<Address>,
    peers: Vec<PeerId>,
    ranks: HashMap<PeerId, usize>,
    _launcher: Option<Client>,
}

impl Job {
    /// Opens an endpoint with the [job's defaults](Self::builder), and [joins](Self::join) with it.
    pub fn from_env() -> Result<(Self, Endpoint)> {
        let mut endpoint = Self::builder().open()?;
        Ok((Self::join(&mut endpoint)?, endpoint))
    }

    /// Begins the settings of an endpoint for this job.
    ///
    /// If the launcher says that the job has one host, `rails` defaults to `shm`, so nothing
    /// listens on the network. `PREPOST_RAILS` and [`Builder::rails`] override that.
    pub fn builder() -> Builder {
        builder(hosts::size_on_one_host(variable).is_some())
    }

    /// As [`builder`](Self::builder), for an endpoint under an MPI library. It keeps the network
    /// for a job that may spawn on other hosts: one that has a single rank, was spawned itself, or
    /// has several hosts allocated. It also raises the process's soft limit on descriptors, which a
    /// launcher cannot do for ranks on other hosts.
    pub fn mpi_builder() -> Builder {
        raise_descriptor_limit();
        builder(hosts::stays_on_one_host(variable))
    }

    /// Waits for every rank to join, and inserts all their addresses into `endpoint`.
    ///
    /// A process can join its launcher's job once. No connection is made until it is used.
    pub fn join(endpoint: &mut Endpoint) -> Result<Self> {
        let mut launcher = Client::from_env()?;
        let (rank, addresses) = match &mut launcher {
            Some(launcher) => (launcher.rank, launcher.exchange(endpoint.address())?),
            None => (0, vec![endpoint.address()]),
        };
        let peers: Vec<_> = addresses.iter().map(|a| endpoint.insert(a)).collect::<Result<_>>()?;
        let ranks = peers.iter().copied().zip(0..).collect();
        Ok(Self { rank, addresses, peers, ranks, _launcher: launcher })
    }

    /// Runs `command(rank)` for each of `size` ranks on this host, as one job, and waits for them.
    ///
    /// When a rank fails, the others get `SIGTERM`, and two seconds later `SIGKILL`. They are also
    /// killed if the caller dies. A job has at most 4096 ranks. The caller's soft limit on descriptors,
    /// which they inherit, is raised.
    pub fn launch(size: usize, command: impl FnMut(usize) -> Command) -> Result<(), LaunchError> {
        raise_descriptor_limit();
        launch::launch(size, command)
    }

    /// This process's number in the job, from zero.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes in the job.
    pub fn size(&self) -> usize {
        self.peers.len()
    }

    /// Every rank as a peer of the endpoint that joined, in rank order, this one included.
    pub fn peers(&self) -> &[PeerId] {
        &self.peers
    }

    /// Every rank's address, in rank order, this one included.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// The rank of `peer`, if it belongs to the job.
    pub fn rank_of(&self, peer: PeerId) -> Option<usize> {
        self.ranks.get(&peer).copied()
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

fn builder(one_host: bool) -> Builder {
    Endpoint::builder().set_default("rails", if one_host { "shm" } else { "auto" })
}
