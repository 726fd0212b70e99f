//! One endpoint with its open requests, and the failures that it may report.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    rc::Rc,
    sync::mpsc,
};

use prepost::{
    Cause, Claim, Endpoint, Envelope, Error, Lent, PeerId, Request, Segment,
    internals::{
        Settings,
        rail::sim::{Host, Network, SimRails},
    },
};

use super::{
    buffer::Scattered,
    history::{Catch, History, Label},
    regions::Memory,
};

/// An endpoint that can also be polled from within another's blocking call. `None` once it is gone.
pub type Shared = Rc<RefCell<Option<Endpoint<SimRails>>>>;

/// Which entry of the history a request is.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    Send(usize),
    /// With the room in its buffer.
    Receive(usize, usize),
    /// With the room that it stops short of.
    ReceiveMany(usize, usize),
    /// The receive of a claimed message, with the room in its buffer.
    Claimed(usize, usize),
    /// A one-sided operation, by its number at this host.
    Access(usize),
}

pub struct Open {
    pub request: Request,
    pub job: Job,
    pub raw: Option<Scattered>,
    pub cancelled: Option<u64>,
}

pub struct Node {
    pub id: usize,
    pub endpoint: Shared,
    pub network: Network,
    pub hosts: usize,
    failures: mpsc::Receiver<(PeerId, Cause, String)>,
    /// The hosts that the error handler has been told of.
    pub lost: Vec<usize>,
    /// By the index of the request.
    pub open: BTreeMap<usize, Open>,
    pub claims: Vec<(Claim, usize)>,
    /// Lent payloads that are kept for a while, each with a copy.
    pub loans: Vec<(Lent, Vec<u8>)>,
    /// Raw buffers that the engine has given back, and must never write again.
    pub retired: Vec<Scattered>,
    pub memory: Memory,
    /// It is not polled before this step.
    pub stalled_until: u64,
}

impl Node {
    pub fn new(network: &Network, hosts: usize, settings: Settings) -> Self {
        let rails = network.join();
        let id = rails.host().0;
        let mut endpoint = Endpoint::with_rails(rails, settings);
        let (report, failures) = mpsc::channel();
        endpoint.on_peer_failure(move |failure| {
            let _ = report.send((failure.peer, failure.cause, failure.to_string()));
        });
        Self {
            id,
            endpoint: Rc::new(RefCell::new(Some(endpoint))),
            network: network.clone(),
            hosts,
            failures,
            lost: Vec::new(),
            open: BTreeMap::new(),
            claims: Vec::new(),
            loans: Vec::new(),
            retired: Vec::new(),
            memory: Memory::default(),
            stalled_until: 0,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.endpoint.borrow().is_some()
    }

    pub fn endpoint(&self) -> RefMut<'_, Endpoint<SimRails>> {
        RefMut::map(self.endpoint.borrow_mut(), |slot| slot.as_mut().expect("the host is alive"))
    }

    /// Inserts the address of `host`, perhaps again, perhaps after it has sent to us.
    pub fn peer(&self, host: usize) -> PeerId {
        self.endpoint().insert(&self.network.address(Host(host))).expect("the address is good")
    }

    pub fn host_of(&self, peer: PeerId) -> usize {
        let address = self.endpoint().peer_address(peer);
        let host = (0..self.hosts).find(|&host| Some(self.network.address(Host(host))) == address);
        host.expect("the engine named a peer that does not exist")
    }

    pub fn track(&mut self, request: Request, job: Job, raw: Option<Scattered>) {
        self.endpoint().set_context(request, [request.index(), 1, self.id]).expect("it is open");
        let old = self.open.insert(request.index(), Open { request, job, raw, cancelled: None });
        assert!(old.is_none(), "two open requests have the same index");
    }

    /// What a receive learnt from `envelope`, at `step`.
    pub fn catch(&self, envelope: Envelope, tagged: bool, step: u64) -> Catch {
        let Envelope { peer, tag, data, len, .. } = envelope;
        let (from, tag) = (self.host_of(peer), tagged.then_some(tag.0));
        let label = Label { from, tag, data, len: len as usize };
        Catch { label, bytes: Vec::new(), received: false, discarded: false, step, offset: 0 }
    }

    pub fn note_withholding(&self, history: &mut History) {
        history
            .withholders
            .extend((self.endpoint().stats().protocols.withheld > 0).then_some(self.id));
    }

    /// Takes all completions and failure reports, and says whether there were any.
    pub fn collect(&mut self, history: &mut History) -> bool {
        let mut any = false;
        while let Ok((peer, cause, text)) = self.failures.try_recv() {
            note!(history, "{} is told: {text}", self.id);
            let host = self.host_of(peer);
            self.excuse(history, host, cause, &text);
            let again = self.lost.contains(&host) && cause != Cause::Exhausted;
            assert!(!again, "the error handler ran twice for one peer");
            self.lost.extend((cause != Cause::Exhausted).then_some(host));
            any = true;
        }
        while let Some(completion) = { self.endpoint().next_completion() } {
            self.complete(history, completion);
            any = true;
        }
        any
    }

    fn excuse(&self, history: &mut History, peer: usize, cause: Cause, text: &str) {
        history.note_damage(&self.network, self.hosts);
        let forged = history.tainted.contains(&(self.id, peer));
        let just = history.may_lose(self.id, peer) && (cause != Cause::Protocol || forged);
        assert!(just, "host {} gave up on host {peer} for no reason: {text}", self.id);
    }

    /// Checks that `error` has a cause in the history, and is about `peer` if that is given.
    pub fn explain(&self, history: &mut History, error: &Error, peer: Option<usize>) {
        match error {
            Error::Peer(failure) => {
                let host = self.host_of(failure.peer);
                assert_eq!(Some(host), peer, "an operation failed for another peer's sake");
                self.excuse(history, host, failure.cause, &failure.to_string());
            }
            // A query of registers says so when a link could not get its first vbufs.
            Error::System(text) => {
                let peer = peer.expect("the system failed a receive from any source");
                self.excuse(history, peer, Cause::Exhausted, text);
            }
            _ => {
                history.note_damage(&self.network, self.hosts);
                let forged = peer.is_some_and(|peer| history.tainted.contains(&(self.id, peer)));
                assert!(forged, "host {} got an error with no cause: {error}", self.id);
            }
        }
    }

    pub fn assert_untouchable(&self, memory: Segment) {
        let exposed = self.network.can_touch(Host(self.id), memory);
        assert!(!exposed, "memory came back that the rail can still touch");
    }

    /// Takes the endpoint out of the run, without a look at its open requests.
    pub fn leave(&mut self, history: &mut History) -> Option<Endpoint<SimRails>> {
        if history.gone.insert(self.id) {
            self.note_withholding(history);
        }
        for open in self.open.values() {
            if let Job::Receive(id, _) | Job::ReceiveMany(id, _) = open.job {
                history.receives[id].blind = true;
            }
        }
        self.endpoint.take()
    }

    pub fn drop_loans(&mut self) {
        let intact = self.loans.drain(..).all(|(lent, copy)| *lent == *copy);
        assert!(intact, "a lent payload changed while it was out");
    }
}
