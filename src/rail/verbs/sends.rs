//! A link's send queue: its depth, what is signalled, and what each request keeps alive.

use std::collections::VecDeque;

use super::{
    ffi::{Op, Piece, Pinned, QueuePair, Work},
    resources::PortResources,
};
use crate::{error::Fault, vbuf::Vbuf, wire::Remote};

/// The most requests that a send queue holds.
pub const DEPTH: usize = 64;
/// The requests that the rail may add to a batch of its own accord, and the one that an exit may
/// post. Data leaves room for them.
const CHORES: usize = 5 + 1;
/// One request in this many is signalled, if none is for another reason.
const SIGNAL_EVERY: usize = DEPTH / 2;
/// The vbufs that a port's frames may wait in, beyond one for each link.
const SLOTS: usize = 512;
/// Marks the ids of sends. The rest of the id counts the link's requests.
pub const SEND_ID: u64 = 1 << 63;

/// What is to be freed or done when a request has ended.
pub enum Hold {
    Nothing,
    Slot(Vbuf),
    /// The last request of the oldest transfer.
    Transfer,
    /// The read of the peer's progress.
    Echo,
    /// The mirror of a detached ring, which earlier requests may still be reading.
    Mirror(#[expect(dead_code, reason = "held only to be dropped")] Box<Pinned>),
}

#[derive(Default)]
pub struct Sends {
    staged: Vec<Work>,
    /// One for each request that is staged, or posted and not known to have ended.
    holds: VecDeque<Hold>,
    /// How many requests have ended.
    ended: u64,
    /// The requests since the last that is signalled.
    unsignalled: usize,
    slots: usize,
}

impl Sends {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.holds.len() + CHORES < DEPTH
    }

    #[inline]
    pub fn has_room_for_chores(&self) -> bool {
        self.holds.len() + CHORES <= DEPTH
    }

    /// How many requests have been staged so far.
    #[inline]
    pub fn count(&self) -> u64 {
        self.ended + self.holds.len() as u64
    }

    /// Whether the first `count` requests have ended.
    pub fn have_ended(&self, count: u64) -> bool {
        self.ended >= count
    }

    /// Whether vbufs may be waiting for a completion that nothing has asked for.
    pub fn pins_slots(&self) -> bool {
        self.slots > 0 && self.unsignalled > 0
    }

    /// A vbuf to send from. A link always gets its first, so a silent host stalls no other link.
    #[inline]
    pub fn take_slot(&self, resources: &mut PortResources) -> Option<Vbuf> {
        (self.slots == 0 || resources.send_slots.out() < SLOTS)
            .then(|| resources.send_slots.take())?
    }

    /// Adds a request to the next batch. The caller has checked for room.
    #[inline]
    pub fn stage(&mut self, op: Op, local: Piece, hold: Hold) {
        let awaited = !matches!(hold, Hold::Nothing | Hold::Slot(_));
        self.slots += usize::from(matches!(hold, Hold::Slot(_)));
        self.unsignalled += 1;
        self.staged.push(Work { id: SEND_ID | self.count(), op, local, signalled: false });
        self.holds.push_back(hold);
        if awaited || self.unsignalled >= SIGNAL_EVERY {
            self.signal();
        }
    }

    /// Stages a write from a ring's mirror, as part of the one before if it carries on from that.
    #[inline]
    pub fn stage_record(&mut self, to: Remote, local: Piece) {
        match self.staged.last_mut().map(|work| &mut work.local) {
            Some(last)
                if (last.key, last.address + u64::from(last.len)) == (local.key, local.address) =>
            {
                last.len += local.len;
            }
            _ => self.stage(Op::Write(to), local, Hold::Nothing),
        }
    }

    /// Stages a request that does nothing at the peer: a write of no bytes needs no key.
    pub fn stage_empty(&mut self, hold: Hold) {
        self.stage(Op::Write(Remote::default()), Piece::default(), hold);
    }

    /// Asks for a completion that covers all requests so far. It needs room for one request.
    pub fn signal(&mut self) {
        if self.unsignalled > 0 && self.staged.is_empty() {
            self.stage_empty(Hold::Nothing);
        }
        if let Some(last) = self.staged.last_mut() {
            last.signalled = true;
        }
        self.unsignalled = 0;
    }

    /// Posts the batch.
    #[inline]
    pub fn flush(&mut self, pair: &QueuePair, resources: &mut PortResources) -> Result<(), Fault> {
        if self.staged.is_empty() {
            return Ok(());
        }
        if self.slots > 0 && resources.send_slots.out() > SLOTS / 2 {
            self.signal();
        }
        // SAFETY: each piece is kept by a hold, by a transfer or by the link itself.
        let result = unsafe { pair.post_sends(&self.staged) };
        resources.work.send_requests += self.staged.len() as u64;
        resources.work.send_doorbells += 1;
        let holds = self.holds.iter_mut().rev();
        for (work, hold) in self.staged.drain(..).rev().zip(holds) {
            if pair.inlines(&work)
                && let Some(slot) = hold.take_slot()
            {
                self.slots -= 1;
                resources.send_slots.give(slot);
            }
        }
        result.map_err(|error| Fault::system("post a send", error))
    }

    /// The next hold to act on, now that the request `id` and all before it have ended.
    #[inline]
    pub fn release(&mut self, id: u64, resources: &mut PortResources) -> Option<Hold> {
        if self.ended > id & !SEND_ID {
            return None;
        }
        let mut hold = self.holds.pop_front()?;
        self.ended += 1;
        if let Some(slot) = hold.take_slot() {
            self.slots -= 1;
            resources.send_slots.give(slot);
        }
        Some(hold)
    }

    /// Gives up all holds, once the link's queue pair is gone.
    pub fn dissolve(&mut self, resources: &mut PortResources) {
        while self.release(u64::MAX, resources).is_some() {}
    }
}

impl Hold {
    #[inline]
    fn take_slot(&mut self) -> Option<Vbuf> {
        match std::mem::replace(self, Self::Nothing) {
            Self::Slot(slot) => Some(slot),
            other => {
                *self = other;
                None
            }
        }
    }
}
