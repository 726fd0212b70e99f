//! One reliable connection: what it posts, and what it makes of its completions.

use std::{sync::Arc, time::Instant};

use super::{
    control::Control,
    fast_path::FastPath,
    ffi::{Completion, Op, QueuePair},
    port::Card,
    receives::Receives,
    resources::PortResources,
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
    pub pair: Arc<QueuePair>,
    /// The completion queue that it uses.
    queue: usize,
    pub id: LinkId,
    /// Ours. After `join`, its limits hold for both ends, and its scratch memory is the peer's.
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
    /// The requests up to the last frame.
    pub promised: u64,
    /// Whether the device has said that the link takes nothing more from the shared queue.
    pub drained: bool,
    /// Whether the peer has started, which it may tell us before we have.
    pub peer_started: bool,
    reserved: Option<Vbuf>,
    expects_wakes: bool,
    owes_signal: bool,
}

impl Link {
    pub fn new(
        (pair, queue): (QueuePair, usize),
        id: LinkId,
        card: Card,
        control: Control,
    ) -> Self {
        Self {
            pair: Arc::new(pair),
            queue,
            id,
            card,
            stage: Stage::Opening,
            fault: None,
            sends: Sends::default(),
            receives: Receives::default(),
            transfers: Transfers::default(),
            control: Some(control),
            fast_path: None,
            probed: None,
            before_revoking: None,
            promised: 0,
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
    pub fn find_room(&mut self, resources: &mut PortResources) -> bool {
        if self.reserved.is_none() && self.sends.has_room() {
            self.reserved = self.sends.take_slot(resources);
        }
        self.reserved.is_some() && self.sends.has_room()
    }

    /// The vbuf from `find_room`.
    #[inline]
    pub fn room(&mut self, len: usize) -> Option<SpanMut<'_>> {
        self.reserved.as_mut().map(|slot| slot.span_mut().first(len))
    }

    #[inline]
    pub fn commit(&mut self, len: usize, resources: &PortResources) {
        if let Some(slot) = self.reserved.take() {
            self.sends.stage(Op::Send, resources.send_slots.piece(&slot, len), Hold::Slot(slot));
            self.promised = self.sends.count();
        }
    }

    /// The fast path, once the receive that its wakes land in is posted.
    pub fn ready_fast_path(&mut self, resources: &mut PortResources) -> Option<&mut FastPath> {
        let fast_path = self.fast_path.as_mut()?;
        if !self.expects_wakes {
            // SAFETY: it is posted here at once, and the link gives it back when it dissolves.
            self.receives.post(unsafe { resources.carve() }?, resources);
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
    pub fn flush(&mut self, resources: &mut PortResources, sleeping: bool) -> Result<(), Fault> {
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
        self.receives.flush(&self.pair, resources)?;
        self.sends.flush(&self.pair, resources)
    }

    /// Acts on a completion. Returns whether there may now be more to post.
    #[inline]
    pub fn complete(
        &mut self,
        completion: &Completion,
        resources: &mut PortResources,
        events: &mut Events,
    ) -> Result<bool, Fault> {
        if completion.id() & SEND_ID == 0 {
            return self.received(completion, resources, events);
        }
        // After a failure, the holds stay until the queue pair is gone.
        completion.result()?;
        while let Some(hold) = self.sends.release(completion.id(), resources) {
            match hold {
                Hold::Transfer => {
                    let token =
                        self.transfers.finish(resources).filter(|_| self.stage != Stage::Over);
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
        resources: &mut PortResources,
        events: &mut Events,
    ) -> Result<bool, Fault> {
        let vbuf = self.receives.complete(completion.id(), resources)?;
        match completion.result() {
            Err(fault) => {
                resources.restore(vbuf);
                Err(fault)
            }
            // No frame is empty, so this is a wake.
            Ok(0) => {
                self.receives.post(vbuf, resources);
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
    pub fn dissolve(mut self, resources: &mut PortResources) {
        drop(self.pair);
        resources.leave(self.queue);
        self.sends.dissolve(resources);
        self.receives.dissolve(resources);
        self.transfers.dissolve(resources);
        self.reserved.into_iter().for_each(|slot| resources.send_slots.give(slot));
    }
}
