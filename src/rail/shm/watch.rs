//! Noticing what peers have done: bells at each poll, and sockets at each tick.

use std::{mem, time::Duration};

use super::{
    Shm, Slot,
    doorbell::BELLS,
    link::{Link, Told},
    socket,
};
use crate::rail::{Event, Events, Rail, poller::Owner, system::coarse_now};

/// How many links one tick looks at unasked.
const SWEEP: usize = 32;
/// For how long after a step of a handshake the next is expected at once.
const EAGERNESS: Duration = Duration::from_millis(10);

impl Shm {
    #[inline(never)]
    pub(super) fn answer_bells(&mut self, events: &mut Events) {
        let mut rung = mem::take(&mut self.rung);
        self.doorbell.answer(|bell| rung.push(bell));
        for bell in rung.drain(..) {
            for index in (bell..self.slots.capacity()).step_by(BELLS) {
                let id = self.id(index);
                match self.slots.get_mut(index) {
                    Some(Slot::Link(link)) => link.report(id, events),
                    Some(Slot::Call(_)) => self.hear_answer(index, events),
                    Some(Slot::Visitor(_)) | None => {}
                }
            }
        }
        self.rung = rung;
    }

    pub(super) fn watch(&mut self, now: Duration, events: &mut Events) {
        for index in mem::take(&mut self.redial) {
            self.dial(index, events);
        }
        let mut called = false;
        for owner in self.poller.ready() {
            match owner {
                Owner::Link(index) => self.read_socket(index as usize, events),
                _ => called = true,
            }
        }
        if self.spare.is_none() {
            self.spare = socket::unconnected().ok();
        }
        if called {
            self.accept(now);
        }
        self.dismiss_strangers(now);
        self.sweep(events);
    }

    pub(super) fn expect_answer(&mut self, index: usize) {
        if !self.expected.contains(&index) {
            self.expected.push(index);
        }
        self.expected_until = coarse_now() + EAGERNESS;
    }

    /// Serves handshakes between ticks, since they have no bell yet. Says whether to go on.
    pub fn hurry(&mut self, events: &mut Events) -> bool {
        let is_shaking = |slot: &Slot| !matches!(slot, Slot::Link(_));
        self.expected.retain(|&index| self.slots.get(index).is_some_and(is_shaking));
        if self.expected.is_empty() || coarse_now() > self.expected_until || !self.is_ours() {
            self.expected.clear();
            return false;
        }
        for owner in self.poller.ready() {
            if let Owner::Link(index) = owner {
                self.read_socket(index as usize, events);
            }
        }
        true
    }

    fn read_socket(&mut self, index: usize, events: &mut Events) {
        let id = self.id(index);
        match self.slots.get_mut(index) {
            Some(Slot::Visitor(_)) => self.hear_visitor(index),
            Some(Slot::Call(_)) => self.hear_answer(index, events),
            Some(Slot::Link(link)) => {
                if !link.read_socket() {
                    return self.lose_peer(index, events);
                }
                link.report(id, events);
                if self.sleeping {
                    // The peer has spent its one wake-up for this nap, and we have just used it
                    // up. So begin another, and give the engine cause to look before it sleeps.
                    events.extend((link.told == Told::Started).then_some(Event::Landed(id)));
                    self.set_sleeping(true);
                    self.poll(events);
                }
            }
            None => {}
        }
    }

    fn lose_peer(&mut self, index: usize, events: &mut Events) {
        let id = self.id(index);
        let link = self.link(id);
        link.lose_peer(id, events);
        if let Link { told: Told::Nothing { wanted }, peer, .. } = *link {
            self.slots.remove(index);
            self.by_peer.remove(&peer.identity());
            if wanted {
                self.connect(&peer, events);
            }
        }
    }

    /// Every peer can write the doorbell, so one could silence another's bell. This turns that
    /// from a hang into a delay. It is also when unused pages go back to the system.
    fn sweep(&mut self, events: &mut Events) {
        for _ in 0..SWEEP.min(self.slots.capacity()) {
            self.swept = (self.swept + 1) % self.slots.capacity();
            let id = self.id(self.swept);
            if let Some(Slot::Link(link)) = self.slots.get_mut(self.swept) {
                link.report(id, events);
                link.places.tidy();
            }
        }
    }
}
