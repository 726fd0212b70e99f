//! One reliable connection: what it posts, and what it makes of its completions.

use std::time::Instant;

use super::{
    commons::Commons,
    control::Control,
    fast_path::FastPath,
    ffi::{Completion, Op, QueuePair},
    port::Card,
    receives::Receives,
    sends::{Hold, SEND_ID, Sends},
    transfers::Transfers,
};
use crate::{
    error::Fault,
    ids::LinkId,
    memory::SpanMut,
    rail::{Event, Events},
    vbuf::{Arena, Vbuf},
};

/// Where a link is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The engine has not started it, and hears nothing of it.
    Opening,
    /// We have started, and do not know that the peer has.
    Waiting,
    Running,
    /// The engine has been told that it is broken, or has closed it.
    Over,
}

pub struct Link {
    /// First, so that it is destroyed before the memory that its requests name.
    pub pair: QueuePair,
    pub id: LinkId,
    /// Ours. After `join`, its limits hold for both ends.
    pub card: Card,
    pub stage: Stage,
    /// Why the queue pair has stopped, if it has.
    pub fault: Option<Fault>,
    pub sends: Sends,
    pub receives: Receives,
    pub transfers: Transfers,
    /// Until `join`.
    pub control: Option<Control>,
    pub fast_path: Option<FastPath>,
    /// When the probe was sent.
    pub probed: Option<Instant>,
    /// The requests that must end before the peer's access is revoked.
    pub before_revoking: Option<u64>,
    /// Whether the device has said that the link takes nothing more from the shared queue.
    pub drained: bool,
    /// Whether the peer has started, which it may tell us before we have.
    pub peer_started: bool,
    reserved: Option<Vbuf>,
    expects_wakes: bool,
    owes_signal: bool,
}

impl Link {
    pub fn new(pair: QueuePair, id: LinkId, card: Card, control: Option<Control>) -> Self {
        Self {
            pair,
            id,
            card,
            stage: Stage::Opening,
            fault: None,
            sends: Sends::default(),
            receives: Receives::default(),
            transfers: Transfers::default(),
            control,
            fast_path: None,
            probed: None,
            before_revoking: None,
            drained: false,
            peer_started: false,
            reserved: None,
            expects_wakes: false,
            owes_signal: false,
        }
    }

    /// Reports `Started`, if that is due.
    #[inline]
    pub fn announce_start(&mut self, events: &mut Events) {
        if self.stage == Stage::Waiting && self.peer_started {
            self.stage = Stage::Running;
            events.push_back(Event::Started(self.id));
        }
    }

    /// Makes sure of a vbuf for the next frame, if the send queue has room for one.
    #[inline]
    pub fn find_room(&mut self, commons: &mut Commons) -> bool {
        if self.reserved.is_none() && self.sends.has_room() {
            self.reserved = self.sends.take_slot(commons);
        }
        self.reserved.is_some() && self.sends.has_room()
    }

    /// The vbuf from `find_room`.
    #[inline]
    pub fn room(&mut self, len: usize) -> Option<SpanMut<'_>> {
        self.reserved.as_mut().map(|slot| slot.span_mut().first(len))
    }

    #[inline]
    pub fn commit(&mut self, len: usize, commons: &Commons) {
        if let Some(slot) = self.reserved.take() {
            self.sends.stage(Op::Send, commons.send_slots.piece(&slot, len), Hold::Slot(slot));
        }
    }

    /// The fast path, once the receive that its wakes land in is posted.
    pub fn ready_fast_path(&mut self, commons: &mut Commons) -> Option<&mut FastPath> {
        let fast_path = self.fast_path.as_mut()?;
        if !self.expects_wakes {
            self.receives.post(commons.carve()?, commons);
            self.expects_wakes = true;
        }
        Some(fast_path)
    }

    /// Has the next `flush` ask for a completion, and returns how many requests that covers.
    pub fn settle(&mut self) -> u64 {
        self.owes_signal = true;
        self.sends.count()
    }

    /// Posts all that is due. Receives go first, since a frame may carry their credit.
    #[inline]
    pub fn flush(&mut self, commons: &mut Commons, sleeping: bool) -> Result<(), Fault> {
        if self.fault.is_some() {
            return Ok(());
        }
        self.transfers.stage(&mut self.sends);
        // Without room, a completion is on its way, and we come back after it.
        if self.sends.has_room_for_chores() {
            if let Some(fast_path) = &mut self.fast_path {
                fast_path.stage_chores(&mut self.sends, sleeping);
            }
            if std::mem::take(&mut self.owes_signal) {
                self.sends.signal();
            }
        }
        self.receives.flush(&self.pair, commons)?;
        self.sends.flush(&self.pair, commons)
    }

    /// Acts on a completion. Returns whether there may now be more to post.
    #[inline]
    pub fn complete(
        &mut self,
        completion: &Completion,
        commons: &mut Commons,
        events: &mut Events,
    ) -> Result<bool, Fault> {
        if completion.id() & SEND_ID == 0 {
            return self.received(completion, commons, events);
        }
        // After a failure, the holds stay until the queue pair is gone.
        completion.result()?;
        while let Some(hold) = self.sends.release(completion.id(), commons) {
            match hold {
                Hold::Transfer => {
                    let token =
                        self.transfers.finish(commons).filter(|_| self.stage != Stage::Over);
                    let link = self.id;
                    events.extend(token.map(|token| Event::Transferred {
                        link,
                        token,
                        moved: true,
                    }));
                }
                Hold::Echo => self.fast_path.iter_mut().for_each(FastPath::echoed),
                Hold::Nothing | Hold::Slot(_) | Hold::Mirror(_) => {}
            }
        }
        Ok(true)
    }

    #[inline]
    fn received(
        &mut self,
        completion: &Completion,
        commons: &mut Commons,
        events: &mut Events,
    ) -> Result<bool, Fault> {
        let vbuf = self.receives.complete(completion.id(), commons)?;
        match completion.result() {
            Err(fault) => {
                commons.restore(vbuf);
                Err(fault)
            }
            // No frame is empty, so this is a wake.
            Ok(0) => {
                self.receives.post(vbuf, commons);
                self.fast_path.iter_mut().for_each(FastPath::woken);
                Ok(true)
            }
            Ok(len) => {
                self.receives.landed.push_back((vbuf, len));
                self.peer_started = true;
                self.announce_start(events);
                let told = matches!(events.back(), Some(Event::Landed(link)) if *link == self.id);
                if self.stage == Stage::Running && !told {
                    events.push_back(Event::Landed(self.id));
                }
                Ok(false)
            }
        }
    }

    /// Destroys the queue pair, and gives back what it was using.
    pub fn dissolve(mut self, commons: &mut Commons) {
        drop(self.pair);
        commons.pairs -= 1;
        self.sends.dissolve(commons);
        self.receives.dissolve(commons);
        self.transfers.dissolve(commons);
        self.reserved.into_iter().for_each(|slot| commons.send_slots.give(slot));
    }
}
