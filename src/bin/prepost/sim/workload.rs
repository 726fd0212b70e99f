//! A host's turn: the choices that all calls share, its sends, and its waits.
#![allow(unsafe_code)]

use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use prepost::{Error, Level, Register, To, limits};

use super::{
    buffer::Scattered,
    history::{Fate, History, Label, Message, payload},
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
    pub fn rarely(&mut self) -> bool {
        self.rng.u8(..) < self.scenario.variety
    }

    pub fn length(&mut self) -> usize {
        if self.rarely() {
            scenario::length(self.rng)
        } else {
            pick(self.rng, &self.scenario.lengths)
        }
    }

    /// The size of a receive's buffer: mostly enough.
    pub fn room(&mut self) -> usize {
        let usual = self.scenario.lengths.iter().copied().max().unwrap_or(0);
        if self.rarely() { self.length() } else { usual }
    }

    pub fn pieces(&mut self) -> usize {
        if self.rarely() { self.rng.usize(1..6) } else { 1 }
    }

    pub fn other_host(&mut self) -> usize {
        let hosts = self.scenario.settings.len();
        let least = usize::from(!(self.rarely() && self.rng.bool()));
        (self.node.id + self.rng.usize(least..hosts)) % hosts
    }

    pub fn destination(&mut self) -> usize {
        let fan_in = self.node.id != 0 && self.rng.u8(..) < self.scenario.fan_in;
        if fan_in { 0 } else { self.other_host() }
    }

    pub fn tag(&mut self) -> Option<u64> {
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
                let (raw, packed) =
                    (raw.insert(Scattered::holding(self.rng, bytes, pieces)), self.rarely());
                // SAFETY: the node keeps the buffer, untouched until the send completes.
                unsafe {
                    match self.rng.bool() {
                        true => self.node.endpoint().send_raw(to, &raw.segments()),
                        false => {
                            self.node.endpoint().send_described(to, raw.describe(self.rng, packed))
                        }
                    }
                }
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
            Ok(()) => {
                self.history.timely.push(id);
                let message = &mut self.history.messages[id];
                message.fate = Fate::Sent(self.history.step);
                // At the deadline, a message that has left counts as delivered.
                if message.level == Level::Delivered {
                    message.level = Level::Reusable;
                }
            }
            Err(Error::TimedOut) => {
                self.history.messages[id].fate = Fate::Withdrawn;
                self.history.expired.push(id);
            }
            Err(error) => {
                self.history.expired.push(id);
                self.node.send_failed(self.history, id, &error);
            }
        }
    }

    /// Reads a register of every host.
    pub fn query(&mut self) {
        let hosts = 0..self.scenario.settings.len();
        let peers: Vec<_> = hosts.map(|host| self.node.peer(host)).collect();
        let timeout = Some(self.timeout());
        let answers = self.node.endpoint().read_register(&peers, Register::BUDGET, timeout);
        note!(self.history, "{} reads the budgets: {answers:?}", self.node.id);
        for (host, answer) in answers.expect("the peers are known").into_iter().enumerate() {
            match answer {
                Ok(budget) => assert_eq!(budget, self.scenario.settings[host].budget),
                Err(Error::TimedOut) => {}
                Err(error) => self.node.explain(self.history, &error, Some(host)),
            }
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
