//! What all the links of one port share, and the accounts that keep it from overflowing.

use std::{io, sync::Arc};

use super::{
    arena::{CHUNK, Slots},
    ffi::{CompletionQueue, Device, QueuePair},
    receives::Shared,
    sends,
};
use crate::{
    error::{Cause, Fault},
    rail::AdapterWork,
    settings::{MIN_WINDOW, Settings},
    vbuf::{Arena, Vbuf},
    wire::MAX_WINDOW,
};

/// The queues and buffers of a port. The queues drop before the buffers posted to them.
pub struct Commons {
    pub shared: Option<Shared>,
    pub completions: CompletionQueue,
    pub receive_slots: Slots,
    pub send_slots: Slots,
    pub device: Arc<Device>,
    pub work: AdapterWork,
    /// The queue pairs that exist.
    pub pairs: usize,
    /// The links that have yet to take the vbufs of their first window.
    pub unstarted: usize,
}

impl Commons {
    pub fn new(device: &Arc<Device>, settings: &Settings) -> Result<Self, Fault> {
        let completions =
            CompletionQueue::new(device).map_err(|e| pinning("make a completion queue", e))?;
        let (mut send_slots, mut receive_slots) = (Slots::new(device), Slots::new(device));
        // Whatever else is refused later, these let frames flow.
        (send_slots.stock(CHUNK).and_then(|()| receive_slots.stock(CHUNK)))
            .map_err(|error| pinning("register vbufs", error))?;
        let shared = match settings.verbs_shared_queue {
            Some(false) => None,
            None => Shared::new(device, settings).ok(),
            Some(true) => Some(Shared::new(device, settings).map_err(|error| {
                pinning("make the queue that PREPOST_VERBS_SHARED_QUEUE asks for", error)
            })?),
        };
        let (device, work) = (device.clone(), AdapterWork::default());
        Ok(Self {
            shared,
            completions,
            receive_slots,
            send_slots,
            device,
            work,
            pairs: 0,
            unstarted: 0,
        })
    }

    /// A queue pair, with room for its completions and vbufs for its first window.
    ///
    /// # Safety
    /// It must be dropped before `self`.
    pub unsafe fn queue_pair(&mut self, port: u8) -> Result<QueuePair, Fault> {
        let first_windows = (self.unstarted + 1) * MIN_WINDOW;
        if !self.shared_queue_takes(first_windows) {
            let detail = "the shared receive queue is full; raise PREPOST_POOL_LIMIT, \
                          or set PREPOST_VERBS_SHARED_QUEUE=off";
            return Err(Fault::new(Cause::Exhausted, detail));
        }
        self.receive_slots.stock(first_windows).map_err(|e| pinning("register vbufs", e))?;
        self.make_room(sends::DEPTH + first_windows)
            .map_err(|error| pinning("grow the completion queue", error))?;
        let shared = self.shared.as_ref().map(|shared| &shared.queue);
        // One receive beyond the window is the fast path's own.
        let depths = (sends::DEPTH, MAX_WINDOW + 1);
        // SAFETY: the caller drops it before our queues.
        let pair = unsafe { QueuePair::new(&self.device, port, &self.completions, shared, depths) };
        let pair = pair.map_err(|error| pinning("make a queue pair", error))?;
        self.pairs += 1;
        self.unstarted += 1;
        Ok(pair)
    }

    /// Every posted request may complete at once, signalled or not, when its link fails.
    fn make_room(&mut self, more: usize) -> io::Result<()> {
        self.completions.make_room(self.pairs * sends::DEPTH + self.receive_slots.out() + more)
    }

    fn shared_queue_takes(&self, more: usize) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.takes(self.receive_slots.out() + more))
    }
}

impl Arena for Commons {
    fn carve(&mut self) -> Option<Vbuf> {
        (self.shared_queue_takes(1) && self.make_room(1).is_ok()).then_some(())?;
        self.receive_slots.take()
    }

    fn restore(&mut self, vbuf: Vbuf) {
        self.receive_slots.give(vbuf);
    }
}

/// As [`Fault::system`], for an action that locks memory.
#[cold]
pub fn pinning(action: &str, error: io::Error) -> Fault {
    // With a limit of zero, the kernel answers that locking is not permitted.
    if matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM)) {
        Fault::new(Cause::Exhausted, format!("cannot {action}: {error}; raise `ulimit -l`"))
    } else {
        Fault::system(action, error)
    }
}
