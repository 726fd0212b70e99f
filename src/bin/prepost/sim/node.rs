//! One endpoint with its open requests, and how their completions enter the history.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    rc::Rc,
    sync::mpsc,
};

use prepost::{
    Buffer, Cause, Claim, Completion, Endpoint, Envelope, Error, Lent, PeerId, Request,
    internals::{
        Settings,
        rail::sim::{Host, Network, SimRails},
    },
};

use super::{
    buffer::Scattered,
    history::{Catch, Fate, History, Label, payload},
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
    network: Network,
    hosts: usize,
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
        let old = self.open.insert(request.index(), Open { request, job, raw, cancelled: None });
        assert!(old.is_none(), "two open requests have the same index");
    }

    /// What a receive learnt from `envelope`, at `step`.
    pub fn catch(&self, envelope: Envelope, tagged: bool, step: u64) -> Catch {
        let Envelope { peer, tag, data, len, .. } = envelope;
        let (from, tag) = (self.host_of(peer), tagged.then_some(tag.0));
        let label = Label { from, tag, data, len: len as usize };
        Catch { label, bytes: Vec::new(), step, offset: 0 }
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
            Error::CutOff(other) => {
                let host = self.host_of(*other);
                history.note_damage(&self.network, self.hosts);
                let hurried = history.hurried.contains(&host) || history.hurried.contains(&self.id);
                assert!(hurried || history.may_lose(self.id, host), "no deadline passed: {error}");
            }
            _ => {
                history.note_damage(&self.network, self.hosts);
                let forged = peer.is_some_and(|peer| history.tainted.contains(&(self.id, peer)));
                assert!(forged, "host {} got an error with no cause: {error}", self.id);
            }
        }
    }

    /// Checks how a receive with `room` ended, and returns how many bytes it was given.
    pub fn delivered(
        &self,
        history: &mut History,
        result: &prepost::Result<()>,
        label: Label,
        room: usize,
    ) -> Option<usize> {
        match result {
            Ok(()) => assert!(label.len <= room, "a message was cut without a word"),
            Err(Error::Truncated { sent, capacity }) => {
                assert_eq!((*sent as usize, *capacity as usize), (label.len, room));
                assert!(label.len > room, "a message that fits was cut");
            }
            Err(error) => {
                self.explain(history, error, Some(label.from));
                return None;
            }
        }
        Some(label.len.min(room))
    }

    pub fn complete(&mut self, history: &mut History, completion: Completion) {
        history.step += 1;
        if let Some((whole, offset)) = completion.part_of {
            return self.complete_part(history, completion, whole, offset);
        }
        let open = self.open.remove(&completion.request.index());
        let open = open.filter(|open| open.request == completion.request);
        let mut open = open.expect("a request completed that is not open");
        let Completion { result, envelope, .. } = &completion;
        note!(history, "{} completes {:?}: {result:?} {envelope:?}", self.id, open.job);
        if let Some(raw) = &open.raw {
            let exposed = self.network.can_touch(Host(self.id), raw.extent());
            assert!(!exposed, "a buffer came back that the rail can still touch");
        }
        match open.job {
            Job::Send(id) => self.complete_send(history, id, &mut open, completion),
            Job::Receive(id, room) | Job::Claimed(id, room) if envelope.is_some() => {
                self.complete_receive(history, id, room, &mut open, completion);
            }
            Job::Receive(id, _) | Job::ReceiveMany(id, _) | Job::Claimed(id, _) => {
                let receive = &mut history.receives[id];
                let from = receive.catches.first().filter(|_| matches!(open.job, Job::Claimed(..)));
                let from = from.map(|catch| catch.label.from).or(receive.wish.from);
                match (result, open.job) {
                    (Err(Error::Cancelled), _) => {
                        receive.wanting = Some(open.cancelled.expect("nobody cancelled it"));
                    }
                    (Err(error), _) => self.explain(history, error, from),
                    (Ok(()), Job::ReceiveMany(_, least)) => {
                        let used = receive
                            .catches
                            .last()
                            .map_or(0, |c| c.offset.saturating_add(c.label.len.max(1)));
                        let room = open.raw.as_ref().map_or(0, Scattered::len);
                        let full = used.next_multiple_of(8) + least > room;
                        assert!(full || open.cancelled.is_some(), "a buffer came back with room");
                    }
                    (Ok(()), _) => panic!("a receive completed with no message"),
                }
            }
        }
        self.retired.extend(open.raw);
    }

    fn complete_send(&self, history: &mut History, id: usize, open: &mut Open, done: Completion) {
        let (to, len) = (history.messages[id].to, history.messages[id].label.len);
        let intact = match (&mut open.raw, done.buffer) {
            (Some(raw), _) => raw.take(0..len) == payload(id, len),
            (None, Buffer::Sent(bytes)) => bytes == payload(id, len),
            _ => false,
        };
        assert!(intact, "a send did not give its buffer back as it was");
        match done.result {
            Ok(()) => history.messages[id].fate = Fate::Sent(history.step),
            Err(Error::Cancelled) if open.cancelled.is_some() => {
                history.messages[id].fate = Fate::Withdrawn;
            }
            Err(error) => self.explain(history, &error, Some(to)),
        }
    }

    fn complete_receive(
        &mut self,
        history: &mut History,
        id: usize,
        room: usize,
        open: &mut Open,
        done: Completion,
    ) {
        let (envelope, tagged) = (done.envelope.unwrap(), history.receives[id].wish.tag.is_some());
        let mut catch = self.catch(envelope, tagged, history.step);
        let len = self.delivered(history, &done.result, catch.label, room);
        match (&mut open.raw, done.buffer) {
            (Some(raw), _) if len.is_none() => drop(raw.take(0..room)),
            (Some(raw), _) => catch.bytes = raw.take(0..len.unwrap()),
            (None, Buffer::Filled(bytes)) if len.is_some() => catch.bytes = bytes.to_vec(),
            (None, Buffer::Lent(mut lent)) if len.is_some() => {
                lent.headroom_mut().fill(0);
                catch.bytes = lent.to_vec();
                self.loans.push((lent, catch.bytes.clone()));
            }
            _ => {}
        }
        assert_eq!(catch.bytes.len(), len.unwrap_or(0), "a receive was given the wrong length");
        let catches = &mut history.receives[id].catches;
        if let Some(claimed) = catches.pop() {
            assert_eq!(claimed.label, catch.label, "a claim gave another message");
            catch.step = claimed.step;
        }
        catches.push(catch);
    }

    fn complete_part(
        &mut self,
        history: &mut History,
        done: Completion,
        whole: Request,
        at: usize,
    ) {
        let mut open = self.open.remove(&whole.index()).expect("a part came after the whole");
        let (Job::ReceiveMany(id, _), Some(raw)) = (open.job, &mut open.raw) else {
            panic!("a part completed of a request that has none");
        };
        let Completion { result, envelope, .. } = &done;
        note!(history, "{} completes {:?} at {at}: {result:?} {envelope:?}", self.id, open.job);
        assert!(at.is_multiple_of(8), "a part is not aligned");
        let (envelope, tagged) = (envelope.unwrap(), history.receives[id].wish.tag.is_some());
        let mut catch = Catch { offset: at, ..self.catch(envelope, tagged, history.step) };
        let room = raw.len() - at;
        let bytes = raw.take(at..at + catch.label.len.min(room));
        if self.delivered(history, result, catch.label, room).is_some() {
            catch.bytes = bytes;
        }
        let catches = &mut history.receives[id].catches;
        catches.insert(catches.partition_point(|other| other.offset < at), catch);
        self.open.insert(whole.index(), open);
    }

    /// Takes the endpoint out of the run, without a look at its open requests.
    pub fn leave(&mut self, history: &mut History) -> Option<Endpoint<SimRails>> {
        history.gone.insert(self.id);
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
