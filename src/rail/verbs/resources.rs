//! What all the links of one port share, and the accounts that keep it from overflowing.

use std::{io, sync::Arc};

use super::{
    arena::{CHUNK, Slots},
    cache::Cache,
    ffi::{CompletionQueues, Device, Pinned, QueuePair, Rights},
    port::LARGEST_MTU,
    receives::Shared,
    sends,
};
use crate::{
    error::{Cause, Fault},
    rail::AdapterWork,
    settings::{MIN_WINDOW, Settings},
    vbuf::{Arena, Vbuf},
    wire::{FRAME, MAX_WINDOW},
};

/// The links of the first completion queue. Each further one has four times as many as the last.
const FIRST_SEATS: usize = 16;

/// The queues and buffers of a port. The queues drop before the buffers posted to them.
pub struct PortResources {
    pub shared: Option<Shared>,
    pub completions: CompletionQueues,
    /// For each of those queues, how many links it has, and has room for.
    seats: Vec<(usize, usize)>,
    /// The most vbufs beyond their floors that one link has, and that all have together.
    windows: (usize, usize),
    pub cache: Cache,
    /// What the probes of all links read and write. Its contents mean nothing.
    pub scratch: Pinned,
    pub receive_slots: Slots,
    pub send_slots: Slots,
    pub device: Arc<Device>,
    pub work: AdapterWork,
    /// The links that have yet to take the vbufs of their first window.
    pub unstarted: usize,
}

impl PortResources {
    pub fn new(device: &Arc<Device>, settings: &Settings) -> Result<Self, Fault> {
        let completions =
            CompletionQueues::new(device).map_err(|e| pinning("make a completion channel", e))?;
        let scratch = Pinned::new(device, LARGEST_MTU as usize, Rights::RemoteBoth)
            .map_err(|error| pinning("register a page", error))?;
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
            seats: Vec::new(),
            windows: (settings.window_limit, settings.pool_limit / FRAME),
            cache: Cache::default(),
            scratch,
            unstarted: 0,
        })
    }

    /// A queue pair, with room for its completions and vbufs for its first window. Also gives
    /// the completion queue that it has to [leave](Self::leave).
    ///
    /// # Safety
    /// It must be dropped before `self`.
    pub unsafe fn queue_pair(&mut self, place: (u8, u16)) -> Result<(QueuePair, usize), Fault> {
        let first_windows = (self.unstarted + 1) * MIN_WINDOW;
        if !self.shared_queue_takes(first_windows) {
            let detail = "the shared receive queue is full; raise PREPOST_POOL_LIMIT, \
                          or set PREPOST_VERBS_SHARED_QUEUE=off";
            return Err(Fault::new(Cause::Exhausted, detail));
        }
        self.receive_slots.stock(first_windows).map_err(|e| pinning("register vbufs", e))?;
        let queue = self.find_seat().map_err(|error| pinning("make a completion queue", error))?;
        let shared = self.shared.as_ref().map(|shared| &shared.queue);
        // One receive beyond the window is the fast path's own.
        let depths = (sends::DEPTH, MAX_WINDOW + 1);
        // SAFETY: the caller drops it before our queues.
        let pair = unsafe {
            QueuePair::new(&self.device, place, (&self.completions, queue), shared, depths)
        };
        let pair = pair.map_err(|error| pinning("make a queue pair", error))?;
        self.seats[queue].0 += 1;
        self.unstarted += 1;
        Ok((pair, queue))
    }

    /// A queue pair that used the completion queue `queue` is gone.
    pub fn leave(&mut self, queue: usize) {
        self.seats[queue].0 -= 1;
    }

    /// A completion queue with room for one more link.
    fn find_seat(&mut self) -> io::Result<usize> {
        if let Some(queue) = self.seats.iter().position(|(taken, room)| taken < room) {
            return Ok(queue);
        }
        // Every posted request may complete at once, signalled or not, when its link fails.
        let (each, all) = self.windows;
        let entries =
            |links: usize| links * (sends::DEPTH + MIN_WINDOW + 1) + all.min(links * each);
        let mut links = self.seats.last().map_or(FIRST_SEATS, |last| 4 * last.1);
        while links > 1 && entries(links) > self.device.limits.max_cqe as usize {
            links /= 2;
        }
        self.completions.add(entries(links))?;
        self.seats.push((0, links));
        Ok(self.seats.len() - 1)
    }

    fn shared_queue_takes(&self, more: usize) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.takes(self.receive_slots.out() + more))
    }
}

impl Arena for PortResources {
    unsafe fn carve(&mut self) -> Option<Vbuf> {
        self.shared_queue_takes(1).then_some(())?;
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
