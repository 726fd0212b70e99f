//! The reliable unconnected endpoint: an engine, and what libfabric keeps around it.
//!
//! An operation starts in `send`, `receive`, `rma` or `atomic`, waits as an `operation`, and is
//! reported by `completion`. `messages` holds the C calls for sends and receives.

pub mod atomic;
mod completion;
mod control;
mod device;
mod escort;
mod messages;
pub mod neighbours;
mod operation;
mod receive;
mod rma;
mod send;
mod stranded;

use std::{
    cell::{RefCell, RefMut},
    collections::HashMap,
    env,
    sync::Arc,
};

use prepost::{Address, Claim, PeerId};

use self::{completion::Reports, escort::Escort, stranded::Stranded};
use crate::{
    address_vector::AddressVector,
    domain::Domain,
    errno::{Errno, Result},
    info,
    lock::Lock,
    object::Shared,
    sys::*,
};

/// An MPI retries a refused inject for ever, so the budget must give way to a stuck sender.
const OVERDRAFT: &str = "4MiB";

/// MPICH makes delivery its default level of completion, which it needs only for its windows. So
/// `prepost mpi` sets this to 1, and a send then does not wait to be acknowledged.
const LOCAL_SENDS: &str = "FI_PREPOST_LOCAL_SENDS";

/// The polls that find nothing between two looks at the process's other endpoints.
const IDLE_POLLS_PER_ROUND: u32 = 64;

pub struct Endpoint {
    domain: Shared<Domain>,
    state: RefCell<State>,
}

pub struct State {
    pub engine: prepost::Endpoint,
    reports: Reports,
    /// The peer for each number of the address vector. Empty until the endpoint is enabled.
    peers: Vec<Option<PeerId>>,
    /// The reverse, by peer.
    numbers: Vec<fi_addr_t>,
    /// Messages that were claimed, by the context of the peek.
    claims: HashMap<Opaque, Claim>,
    vector: Option<Shared<AddressVector>>,
    /// The flags of calls that take none.
    tx_flags: u64,
    rx_flags: u64,
    /// A multi-receive buffer is released when less than this is left.
    min_free: usize,
    /// The last send was an inject that was refused so that it might join a batch.
    put_off: bool,
    /// `FI_HMEM` or zero. Joined to a call's flags, it leads off the path for the host's memory.
    hmem: u64,
    directed: bool,
    enabled: bool,
    /// A thread sleeps on it, and would not be woken if another polled it.
    pub napping: bool,
    idle_polls: u32,
    lock: Lock,
    escort: Escort,
    stranded: Stranded,
}

impl Endpoint {
    pub fn new(domain: Shared<Domain>, caps: u64, tx_flags: u64, rx_flags: u64) -> Result<Self> {
        let known = tx_flags & !info::TX_FLAGS == 0 && rx_flags & !info::RX_FLAGS == 0;
        Errno::BAD_FLAGS.unless(known)?;
        let is_local = env::var_os(LOCAL_SENDS).is_some_and(|value| value == "1");
        let tx_flags = if is_local { tx_flags & !FI_DELIVERY_COMPLETE } else { tx_flags };
        let builder =
            prepost::Job::mpi_builder().port("libfabric").set_default("overdraft", OVERDRAFT);
        let stranded = Stranded::new(builder.settings()?.timeout);
        let mut engine = builder.open()?;
        engine.set_witness(&Silent);
        engine.set_regions(domain.regions.clone());
        let state = State {
            engine,
            reports: Reports::default(),
            peers: Vec::new(),
            numbers: Vec::new(),
            claims: HashMap::new(),
            vector: None,
            tx_flags,
            rx_flags,
            min_free: info::INJECT_SIZE,
            directed: caps & FI_DIRECTED_RECV != 0,
            hmem: caps & FI_HMEM,
            put_off: false,
            enabled: false,
            napping: false,
            idle_polls: 0,
            lock: domain.lock.clone(),
            escort: Escort::default(),
            stranded,
        };
        Ok(Self { domain, state: state.into() })
    }

    #[inline]
    fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }
}

impl State {
    /// Notes that the address vector now calls `address` by `number`.
    pub fn learn(&mut self, number: usize, address: &Address) -> Result<()> {
        let peer = self.engine.insert(address)?;
        self.peers.resize(self.peers.len().max(number + 1), None);
        self.numbers.resize(self.numbers.len().max(peer.index() + 1), NO_ADDRESS);
        self.peers[number] = Some(peer);
        self.numbers[peer.index()] = number as fi_addr_t;
        Ok(())
    }

    pub fn forget(&mut self, number: usize) {
        if let Some(peer) = self.peers.get_mut(number).and_then(Option::take)
            && self.numbers[peer.index()] == number as fi_addr_t
        {
            self.numbers[peer.index()] = NO_ADDRESS;
        }
    }

    /// A poll has found nothing. Gives way to other processes, if they share the core, since an
    /// MPI spins.
    #[inline(always)]
    fn pause(&mut self) {
        self.engine.pause();
        self.count_idle_poll();
    }

    #[inline(always)]
    fn count_idle_poll(&mut self) {
        self.idle_polls = self.idle_polls.wrapping_add(1);
        if self.idle_polls.is_multiple_of(IDLE_POLLS_PER_ROUND) {
            self.look_around();
        }
    }

    #[cold]
    fn look_around(&mut self) {
        neighbours::poll(&self.lock);
        self.stranded.warn_if_due();
    }

    #[inline]
    fn peer(&self, number: fi_addr_t) -> Result<PeerId> {
        match self.peers.get(number as usize) {
            Some(&Some(peer)) => Ok(peer),
            _ if self.enabled => Err(Errno::INVALID),
            _ => Err(Errno::BAD_STATE),
        }
    }
}

/// The endpoints that are bound to an object. Each takes itself off when it closes.
#[derive(Default)]
pub struct Endpoints(RefCell<Vec<Shared<Endpoint>>>);

impl Endpoints {
    pub fn add(&self, endpoint: &Shared<Endpoint>) {
        self.remove(endpoint);
        self.0.borrow_mut().push(endpoint.clone());
    }

    fn remove(&self, endpoint: &Shared<Endpoint>) {
        self.0.borrow_mut().retain(|other| !Arc::ptr_eq(other, endpoint));
    }

    pub fn require_none(&self) -> Result<()> {
        Errno::BUSY.unless(self.0.borrow().is_empty())
    }

    #[inline(always)]
    pub fn each(&self, mut visit: impl FnMut(&mut State)) {
        for endpoint in self.0.borrow().iter() {
            visit(&mut endpoint.state());
        }
    }

    pub fn try_each(&self, mut visit: impl FnMut(&mut State) -> Result<()>) -> Result<()> {
        self.0.borrow().iter().try_for_each(|endpoint| visit(&mut endpoint.state()))
    }

    /// Polls each once, and reports what has finished. Says whether anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        let mut busy = false;
        self.each(|endpoint| busy |= endpoint.progress());
        busy
    }

    /// For a caller that spins, when a poll has found nothing.
    #[inline(always)]
    pub fn pause(&self) {
        self.each(State::pause);
    }
}

/// libfabric does not tell a provider what the MPI waits for, so a stall shows only the stack.
struct Silent;

impl prepost::Witness for Silent {}
