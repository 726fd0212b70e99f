//! Completion queues, with the channel that wakes a sleeper.

use std::{io, mem::MaybeUninit, os::fd::BorrowedFd, ptr, sync::Arc};

use ibverbs_sys::{self as sys, ibv_wc_status as status};

use super::{Device, Handle, check, library, owned, supported};
use crate::error::{Cause, Fault};

/// How many completions one poll takes from the device.
const BATCH: usize = 32;

/// The end of one work request.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Completion(sys::ibv_wc);

impl Completion {
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.wr_id()
    }

    #[inline]
    pub fn queue_pair(&self) -> u32 {
        self.0.qp_num
    }

    /// The bytes received, or why the request failed.
    #[inline]
    pub fn result(&self) -> Result<usize, Fault> {
        self.0.error().map_or(Ok(self.0.len()), |(status, vendor)| Err(explain(status, vendor)))
    }
}

#[cold]
fn explain(status: status::Type, vendor: u32) -> Fault {
    let (cause, meaning) = match status {
        status::IBV_WC_RNR_RETRY_EXC_ERR => {
            (Cause::Protocol, "a frame found no posted receive (receiver not ready)")
        }
        status::IBV_WC_RETRY_EXC_ERR => (Cause::Silent, "its adapter stopped answering"),
        status::IBV_WC_LOC_LEN_ERR => (Cause::Protocol, "it sent a frame longer than a vbuf"),
        status::IBV_WC_REM_ACCESS_ERR => (Cause::Died, "it withdrew memory that was in use"),
        status::IBV_WC_WR_FLUSH_ERR => (Cause::Died, "the connection was cut"),
        _ => (Cause::System, "a work request failed"),
    };
    // SAFETY: it returns a static string for any status.
    let text = library::load().map(|it| unsafe { owned((it.ibv_wc_status_str)(status)) });
    let text = text.unwrap_or_default();
    Fault::new(cause, format!("{meaning}: {text} (status {status}, vendor error {vendor:#x})"))
}

struct Queue {
    handle: Handle<sys::ibv_cq>,
    armed: bool,
}

/// Where the work requests of all a port's links end. More links get a further queue, and none is
/// ever resized: one driver frees a queue when that fails.
pub struct CompletionQueues {
    queues: Vec<Queue>,
    channel: Handle<sys::ibv_comp_channel>,
    device: Arc<Device>,
}

impl CompletionQueues {
    pub fn new(device: &Arc<Device>) -> io::Result<Self> {
        let library = device.library;
        // SAFETY: the fields drop in order: the queues, then their channel, then their device.
        let channel = unsafe {
            let raw = (library.ibv_create_comp_channel)(device.context.get());
            Handle::new(raw, library.ibv_destroy_comp_channel)
        }?;
        let all = Self { queues: Vec::new(), channel, device: device.clone() };
        rustix::io::ioctl_fionbio(all.descriptor(), true)?;
        Ok(all)
    }

    /// Adds a queue that holds `entries` completions.
    pub fn add(&mut self, entries: usize) -> io::Result<()> {
        let (library, context) = (self.device.library, self.device.context.get());
        // SAFETY: as in `new`.
        let handle = unsafe {
            let (entries, channel) = (entries as i32, self.channel.get());
            let raw = (library.ibv_create_cq)(context, entries, ptr::null_mut(), channel, 0);
            Handle::new(raw, library.ibv_destroy_cq)
        }?;
        self.queues.push(Queue { handle, armed: false });
        Ok(())
    }

    pub(super) fn raw(&self, queue: usize) -> *mut sys::ibv_cq {
        self.queues[queue].handle.get()
    }

    /// Appends all the completions that are ready.
    #[inline]
    pub fn drain_into(&mut self, ready: &mut Vec<Completion>) -> io::Result<()> {
        let poll = supported(self.device.ops.poll_cq)?;
        for Queue { handle, .. } in &self.queues {
            let mut count = BATCH;
            while count == BATCH {
                ready.reserve(BATCH);
                let room: &mut [MaybeUninit<Completion>] = ready.spare_capacity_mut();
                // SAFETY: there is room for a batch.
                let polled = unsafe { poll(handle.get(), BATCH as i32, room.as_mut_ptr().cast()) };
                count = usize::try_from(polled).map_err(|_| rustix::io::Errno::IO)?;
                // SAFETY: the device has filled in that many.
                unsafe { ready.set_len(ready.len() + count) };
            }
        }
        Ok(())
    }

    /// Asks that the next completion make the descriptor readable.
    pub fn arm(&mut self) -> io::Result<()> {
        for queue in self.queues.iter_mut().filter(|queue| !queue.armed) {
            // SAFETY: the queue is alive.
            check(unsafe { supported(self.device.ops.req_notify_cq)?(queue.handle.get(), 0) })?;
            queue.armed = true;
        }
        Ok(())
    }

    /// Takes the events that `arm` asked for, if they have come.
    pub fn take_events(&mut self) {
        let (library, mut raw, mut context) =
            (self.device.library, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and its queues are ours.
        unsafe {
            while self.queues.iter().any(|queue| queue.armed)
                && (library.ibv_get_cq_event)(self.channel.get(), &mut raw, &mut context) == 0
            {
                (library.ibv_ack_cq_events)(raw, 1);
                self.queues.iter_mut().for_each(|it| it.armed &= it.handle.get() != raw);
            }
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }
}
