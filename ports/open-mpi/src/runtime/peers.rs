//! From a process of the MPI to a peer of the endpoint, and what to say when one is lost.

use std::{
    collections::HashMap,
    ffi::CStr,
    time::{Duration, Instant},
};

use prepost::{Address, Cause, Error, PeerId};

use super::with;
use crate::{
    code::{Code, Result},
    log,
    mpi::{communicator::Name, mpi},
};

/// Under which each process publishes its address.
pub(super) const KEY: &CStr = c"prepost.address";

/// A program that has polled so often, and for as long as the `timeout` setting, has probably hung,
/// and is told why. One that mostly computes has not.
const POLLS: u32 = 1 << 16;

pub struct Peers {
    ids: HashMap<Name, PeerId>,
    /// Our own job, once a communicator has told.
    pub job: Option<u32>,
    /// How many receives wait for a peer that has left.
    stranded: usize,
    vigil: Option<Vigil>,
    patience: Duration,
}

/// A wait for a peer that has left.
struct Vigil {
    why: Error,
    since: Instant,
    polls: u32,
    /// The poll at which a probe last asked for it.
    probed: u32,
}

/// The peer that is the process `name`. The runtime must not be in use: the first time, this asks
/// the launcher, which may take long.
pub fn peer_of(name: Name) -> Result<PeerId> {
    if let Some(peer) = with(|runtime| runtime.peers.ids.get(&name).copied()) {
        return Ok(peer);
    }
    let address = mpi().modex.get(name, KEY).ok_or_else(|| {
        tracing::error!("{name} has published no address; start every rank with `prepost mpi`");
        Code::OTHER
    })?;
    with(|runtime| {
        let peer = address.parse::<Address>().and_then(|address| runtime.engine.insert(&address));
        let peer = peer.map_err(|error| {
            tracing::error!("the address of {name} is of no use: {error}");
            Code::OTHER
        })?;
        runtime.peers.ids.insert(name, peer);
        let is_ours = runtime.peers.job == Some(name.job);
        log::name(peer, if is_ours { format!("rank {}", name.rank) } else { name.to_string() });
        Ok(peer)
    })
}

/// Whether `error` says that a peer has closed. One that did so before we called is unreachable.
pub fn has_left(error: &Error) -> bool {
    matches!(error, Error::Peer(peer) if matches!(peer.cause, Cause::Closed | Cause::Unreachable))
}

impl Peers {
    pub(super) fn new(patience: Duration) -> Self {
        Self { ids: HashMap::new(), job: None, stranded: 0, vigil: None, patience }
    }

    /// Says what went wrong, since an MPI would report only the code that this gives.
    #[cold]
    pub fn report(&self, error: &Error) -> Code {
        tracing::warn!("{error}");
        Code::OTHER
    }

    /// To MPI, a peer that [has left](has_left) is one that sends nothing. So a receive from it
    /// stays until it is cancelled.
    pub fn strand_receive(&mut self, why: Error) {
        self.stranded += 1;
        self.keep_vigil(why);
    }

    pub fn cancel_stranded(&mut self) {
        self.stranded = self.stranded.saturating_sub(1);
    }

    /// Notes a probe or a receive that has found its peer gone.
    #[cold]
    pub fn keep_vigil(&mut self, why: Error) {
        self.vigil = Some(match self.vigil.take() {
            Some(vigil) => Vigil { why, probed: vigil.polls, ..vigil },
            None => Vigil { why, since: Instant::now(), polls: 0, probed: 0 },
        });
    }

    /// For each poll that finds nothing.
    #[inline(always)]
    pub(super) fn warn_if_stranded(&mut self) {
        if self.vigil.is_some() {
            self.review_vigil();
        }
    }

    #[cold]
    fn review_vigil(&mut self) {
        let Some(mut vigil) = self.vigil.take() else { return };
        vigil.polls = vigil.polls.saturating_add(1);
        if vigil.polls >= POLLS && vigil.since.elapsed() >= self.patience {
            tracing::warn!("a receive or a probe still waits for {}", vigil.why);
        } else if self.stranded > 0 || vigil.polls - vigil.probed < 64 {
            self.vigil = Some(vigil);
        }
    }
}
