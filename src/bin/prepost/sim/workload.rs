//! The calls that a host makes, in every form that the API has.
#![allow(unsafe_code)]

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use prepost::{Error, Filter, Level, To, limits};

use super::{
    buffer::Scattered,
    history::{Fate, History, Label, Message, Receive, Wish, payload},
    node::{Job, Node},
    scenario::{self, Scenario, pick},
};

/// One host's turn.
pub struct Caller<'a> {
    pub node: &'a mut Node,
    pub history: &'a mut History,
    pub scenario: &'a Scenario,
    pub rng: &'a mut Rng,
}

impl Caller<'_> {
    fn rarely(&mut self) -> bool {
        self.rng.u8(..) < self.scenario.variety
    }

    fn length(&mut self) -> usize {
        if self.rarely() {
            scenario::length(self.rng)
        } else {
            pick(self.rng, &self.scenario.lengths)
        }
    }

    /// The size of a receive's buffer: mostly enough.
    fn room(&mut self) -> usize {
        let usual = self.scenario.lengths.iter().copied().max().unwrap_or(0);
        if self.rarely() { self.length() } else { usual }
    }

    fn pieces(&mut self) -> usize {
        if self.rarely() { self.rng.usize(1..6) } else { 1 }
    }

    fn other_host(&mut self) -> usize {
        let hosts = self.scenario.settings.len();
        let least = usize::from(!(self.rarely() && self.rng.bool()));
        (self.node.id + self.rng.usize(least..hosts)) % hosts
    }

    pub fn destination(&mut self) -> usize {
        let fan_in = self.node.id != 0 && self.rng.u8(..) < self.scenario.fan_in;
        if fan_in { 0 } else { self.other_host() }
    }

    fn tag(&mut self) -> Option<u64> {
        (!(self.rarely() && self.rng.bool())).then(|| pick(self.rng, &self.scenario.tags))
    }

    pub fn timeout(&mut self) -> Duration {
        Duration::from_micros(pick(self.rng, &[0, 2, 10, 100, 5000]))
    }

    /// Enters a new message in the history.
    fn message(&mut self, host: usize) -> (usize, To, &'static [u8]) {
        let (id, peer) = (self.history.messages.len(), self.node.peer(host));
        let data = self.rarely().then(|| pick(self.rng, &[0, u64::MAX, id as u64]));
        let label = Label { from: self.node.id, tag: self.tag(), data, len: self.length() };
        let levels = [Level::Delivered, Level::Matched];
        let level = if self.rarely() { pick(self.rng, &levels) } else { Level::Reusable };
        let to = label.tag.map_or(To::untagged(peer), |tag| To::new(peer, tag)).until(level);
        self.history.step += 1;
        note!(self.history, "{} sends message {id} to {host}: {label:?} {level:?}", self.node.id);
        self.history.messages.push(Message { label, to: host, level, fate: Fate::Unknown });
        (id, data.map_or(to, |data| to.data(data)), payload(id, label.len))
    }

    pub fn send(&mut self, host: usize) {
        let (id, to, bytes) = self.message(host);
        let short =
            bytes.len() <= limits::TRY_SEND && self.history.messages[id].level == Level::Reusable;
        let mut raw = None;
        let result = match self.rng.u8(..3) {
            0 if short => self.node.endpoint().try_send(to, bytes).map(|()| None),
            1 => self.node.endpoint().start_send(to, Bytes::from_static(bytes)).map(Some),
            _ => {
                let pieces = self.pieces();
                let segments = raw.insert(Scattered::holding(self.rng, bytes, pieces)).segments();
                // SAFETY: the node keeps the buffer, untouched until the send completes.
                unsafe { self.node.endpoint().send_raw(to, &segments) }
            }
        };
        note!(self.history, "  {result:?}");
        self.history.messages[id].fate = match result {
            Ok(Some(request)) => return self.node.track(request, Job::Send(id), raw),
            Ok(None) => Fate::Sent(self.history.step),
            Err(Error::WouldBlock) if raw.is_none() && short => Fate::Withdrawn,
            Err(error) => {
                self.node.explain(self.history, &error, Some(host));
                Fate::Withdrawn
            }
        };
        if let Some(mut raw) = raw {
            raw.take(0..bytes.len());
            self.node.retired.push(raw);
        }
    }

    pub fn blocking_send(&mut self) {
        let (host, timeout) = (self.destination(), self.timeout());
        let (id, to, bytes) = self.message(host);
        let result = self.node.endpoint().send(to, bytes, Some(timeout));
        note!(self.history, "  blocking for {timeout:?}: {result:?}");
        match result {
            Ok(()) => self.history.messages[id].fate = Fate::Sent(self.history.step),
            Err(Error::TimedOut | Error::CutOff(_)) => {
                self.history.hurried.insert(self.node.id);
            }
            Err(error) => self.node.explain(self.history, &error, Some(host)),
        }
    }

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
        });
        let filter =
            wish.tag.map_or(Filter::untagged(), |(tag, mask)| Filter::tag(tag).ignore(mask));
        (id, wish.from.map_or(filter, |from| filter.source(self.node.peer(from))))
    }

    pub fn receive(&mut self) {
        let (wish, room) = (self.wish(), self.room());
        let (id, filter) = self.receive_for(wish, true);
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
                let segments = raw.insert(Scattered::new(self.rng, room, pieces)).segments();
                // SAFETY: the node keeps the buffer, untouched until the receive completes.
                unsafe { self.node.endpoint().recv_raw(filter, &segments) }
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
                self.history.receives[id].catches.push(catch);
            }
            Err(Error::TimedOut) => self.history.receives[id].wanting = Some(self.history.step),
            // It took a message, but does not say which.
            Err(Error::CutOff(peer)) => {
                self.history.hurried.insert(self.node.id);
                let receive = &mut self.history.receives[id];
                (receive.blind, receive.wish.from) = (true, Some(self.node.host_of(peer)));
            }
            Err(Error::Peer(failure)) => {
                let from = self.node.host_of(failure.peer);
                self.node.explain(self.history, &Error::Peer(failure), wish.from.or(Some(from)));
            }
            Err(error) => assert!(self.scenario.has_rogues(), "an error with no cause: {error}"),
        }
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
            Ok(None) => self.history.receives[id].wanting = Some(self.history.step),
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
        } else {
            let room = if self.rarely() { self.room() } else { len.min(scenario::LONGEST) };
            self.post(claim.into(), room, Some(from), |room| Job::Claimed(id, room));
        }
    }

    /// The index of an open request.
    pub fn any_request(&mut self) -> Option<usize> {
        self.rng.choice(self.node.open.keys().copied())
    }

    pub fn cancel(&mut self, index: usize) {
        self.history.step += 1;
        let open = self.node.open.get_mut(&index).expect("the request is open");
        note!(self.history, "{} cancels {:?}", self.node.id, open.job);
        open.cancelled.get_or_insert(self.history.step);
        let request = open.request;
        self.node.endpoint().cancel(request).expect("the request is open");
    }

    /// Blocks for one completion, in one of the ways there are.
    pub fn sleep(&mut self) {
        let (timeout, index) = (Some(self.timeout()), self.any_request());
        note!(self.history, "{} waits for {timeout:?}", self.node.id);
        let single = |index| {
            Some(&self.node.open[&index]).filter(|o| !matches!(o.job, Job::ReceiveMany(..)))
        };
        let result = match (self.rng.u8(..3), index.and_then(single)) {
            (0, Some(open)) => self.node.endpoint().wait(open.request, timeout).map(Some),
            (1, Some(open)) => self.node.endpoint().take(open.request),
            (_, Some(_)) => self.node.endpoint().wait_any(timeout).map(Some),
            (_, None) => {
                self.node.endpoint().park(timeout);
                return;
            }
        };
        match result {
            Ok(Some(completion)) => self.node.complete(self.history, completion),
            Ok(None) | Err(Error::TimedOut) => {}
            Err(error) => panic!("a wait failed: {error}"),
        }
    }
}
