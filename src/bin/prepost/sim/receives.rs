//! A host's receives, probes and claims.
#![allow(unsafe_code)]

use bytes::BytesMut;
use prepost::{Error, Filter};

use super::{
    buffer::Scattered,
    history::{Label, Receive, Wish},
    node::Job,
    scenario::{self, pick},
    workload::Caller,
};

impl Caller<'_> {
    pub fn wish(&mut self) -> Wish {
        let masks = [u64::MAX, u64::MAX, 1, 6, 1 << 63, !7, self.rng.u64(..)];
        let ignored = if self.rng.bool() { pick(self.rng, &masks) } else { 0 };
        Wish {
            from: self.rng.bool().then(|| self.other_host()),
            tag: self.tag().map(|tag| (tag, ignored)),
        }
    }

    /// Enters a new receive in the history.
    fn receive_for(&mut self, wish: Wish, takes: bool) -> (usize, Filter) {
        let (id, host) = (self.history.receives.len(), self.node.id);
        self.history.step += 1;
        note!(self.history, "{host} posts receive {id}: {wish:x?}, takes: {takes}");
        let (posted, catches) = (self.history.step, Vec::new());
        self.history.receives.push(Receive {
            host,
            wish,
            posted,
            takes,
            catches,
            wanting: None,
            blind: false,
            gave_up: false,
            interrupted: false,
        });
        let filter =
            wish.tag.map_or(Filter::untagged(), |(tag, mask)| Filter::tag(tag).ignore(mask));
        (id, wish.from.map_or(filter, |from| filter.source(self.node.peer(from))))
    }

    pub fn receive(&mut self) {
        let (wish, room) = (self.wish(), self.room());
        let (id, filter) = self.receive_for(wish, true);
        self.history.receives[id].interrupted = wish.from.is_none();
        self.post(filter, room, wish.from, |room| Job::Receive(id, room));
    }

    fn post(
        &mut self,
        filter: Filter,
        mut room: usize,
        from: Option<usize>,
        job: impl Fn(usize) -> Job,
    ) {
        let mut raw = None;
        let result = match self.rng.u8(..3) {
            0 => self.node.endpoint().start_recv(filter, BytesMut::zeroed(room)),
            // A forged length would have us lend gigabytes.
            1 if !self.scenario.has_rogues() => {
                room = usize::MAX;
                self.node.endpoint().start_recv_lent(filter)
            }
            _ => {
                let pieces = self.pieces();
                let (raw, packed) =
                    (raw.insert(Scattered::new(self.rng, room, pieces)), self.rarely());
                // SAFETY: the node keeps the buffer, untouched until the receive completes.
                unsafe {
                    match self.rng.bool() {
                        true => self.node.endpoint().recv_raw(filter, &raw.segments()),
                        false => self
                            .node
                            .endpoint()
                            .recv_described(filter, raw.describe(self.rng, packed)),
                    }
                }
            }
        };
        note!(self.history, "  {:?}: {result:?}", job(room));
        match result {
            Ok(request) => self.node.track(request, job(room), raw),
            Err(error) => self.node.explain(self.history, &error, from),
        }
    }

    pub fn receive_many(&mut self) {
        let (wish, least) = (self.wish(), self.room().max(1));
        let (id, filter) = self.receive_for(wish, true);
        self.history.receives[id].interrupted = wish.from.is_none();
        let room = least + self.rng.usize(..=4 * least.min(5000));
        let mut raw = Scattered::new(self.rng, room, 1);
        // SAFETY: the node keeps the buffer, and touches only the parts that have completed.
        let result =
            unsafe { self.node.endpoint().recv_many_raw(filter, raw.segments()[0], least) };
        note!(self.history, "  many, in {room} bytes down to {least}: {result:?}");
        match result {
            Ok(request) => self.node.track(request, Job::ReceiveMany(id, least), Some(raw)),
            Err(error) => self.node.explain(self.history, &error, wish.from),
        }
    }

    pub fn blocking_receive(&mut self) {
        let (wish, timeout, mut buffer) = (self.wish(), self.timeout(), vec![0; scenario::LONGEST]);
        let (id, filter) = self.receive_for(wish, true);
        let result = self.node.endpoint().recv(filter, &mut buffer, Some(timeout));
        note!(self.history, "  blocking for {timeout:?}: {result:?}");
        match result {
            Ok(envelope) => {
                let mut catch = self.node.catch(envelope, wish.tag.is_some(), self.history.step);
                catch.bytes = buffer[..catch.label.len].to_vec();
                catch.received = true;
                self.history.receives[id].catches.push(catch);
            }
            Err(Error::TimedOut) => self.found_nothing(id),
            Err(Error::Peer(failure)) => {
                let from = self.node.host_of(failure.peer);
                self.node.explain(self.history, &Error::Peer(failure), wish.from.or(Some(from)));
                self.history.receives[id].gave_up = true;
            }
            Err(error) => assert!(self.scenario.has_rogues(), "an error with no cause: {error}"),
        }
    }

    /// While bytes are being fetched, a message may be there and yet not be ready. One that is
    /// withheld is found only after a trip to its sender.
    fn found_nothing(&mut self, id: usize) {
        let audit = self.node.endpoint().audit();
        let is_sure = audit.fetches == 0 && !audit.peers.iter().any(|peer| peer.withholds);
        let receive = &mut self.history.receives[id];
        receive.gave_up = receive.takes;
        receive.wanting = is_sure.then_some(self.history.step);
    }

    /// Probes or claims, and says whether there was a message.
    pub fn look(&mut self, wish: Wish, claims: bool) -> bool {
        let (id, filter) = self.receive_for(wish, claims);
        let result = if claims {
            let claim = self.node.endpoint().claim(filter);
            self.node.claims.extend(claim.iter().flatten().map(|&claim| (claim, id)));
            claim.map(|claim| claim.map(|claim| claim.envelope()))
        } else {
            self.node.endpoint().probe(filter)
        };
        note!(self.history, "  looks: {result:?}");
        match &result {
            Ok(Some(envelope)) => {
                let catch = self.node.catch(*envelope, wish.tag.is_some(), self.history.step);
                self.history.receives[id].catches.push(catch);
            }
            Ok(None) => self.found_nothing(id),
            Err(error) => self.node.explain(self.history, error, wish.from),
        }
        matches!(result, Ok(Some(_)))
    }

    /// Receives or discards one of the claimed messages.
    pub fn redeem(&mut self) {
        let (claim, id) = self.node.claims.swap_remove(self.rng.usize(..self.node.claims.len()));
        let Label { from, len, .. } = self.history.receives[id].catches[0].label;
        if self.rarely() {
            note!(self.history, "{} discards the claim of receive {id}", self.node.id);
            self.node.endpoint().discard(claim).expect("the claim is good");
            self.history.receives[id].catches[0].discarded = true;
        } else {
            let room = if self.rarely() { self.room() } else { len.min(scenario::LONGEST) };
            self.post(claim.into(), room, Some(from), |room| Job::Claimed(id, room));
        }
    }
}
