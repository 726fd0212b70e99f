//! A completion queue that grows, with the channel that wakes a sleeper.

use std::{io, mem::MaybeUninit, os::fd::BorrowedFd, ptr, sync::Arc};

use ibverbs_sys::{self as sys, ibv_wc_status as status};

use super::{Device, Handle, check, owned, supported};
use crate::error::{Cause, Fault};

/// How many completions one poll takes from the device.
const BATCH: usize = 32;
/// The entries of a queue on a device that cannot resize it.
const FIXED_ENTRIES: i32 = 1 << 16;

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
    let text = unsafe { owned(sys::ibv_wc_status_str(status)) };
    Fault::new(cause, format!("{meaning}: {text} (status {status}, vendor error {vendor:#x})"))
}

/// Where the work requests of all a port's links end.
pub struct CompletionQueue {
    pub(super) queue: Handle<sys::ibv_cq>,
    channel: Handle<sys::ibv_comp_channel>,
    device: Arc<Device>,
    armed: bool,
}

impl CompletionQueue {
    pub fn new(device: &Arc<Device>) -> io::Result<Self> {
        let mut queue = Self::with_entries(device, 128)?;
        if queue.make_room(queue.entries() + 1).is_err() {
            queue = Self::with_entries(device, device.limits.max_cqe.min(FIXED_ENTRIES))?;
        }
        rustix::io::ioctl_fionbio(queue.descriptor(), true)?;
        Ok(queue)
    }

    fn with_entries(device: &Arc<Device>, entries: i32) -> io::Result<Self> {
        let context = device.context.get();
        // SAFETY: the fields drop in order: the queue, then its channel, then their device.
        unsafe {
            let channel =
                Handle::new(sys::ibv_create_comp_channel(context), sys::ibv_destroy_comp_channel)?;
            let raw = sys::ibv_create_cq(context, entries, ptr::null_mut(), channel.get(), 0);
            let queue = Handle::new(raw, sys::ibv_destroy_cq)?;
            Ok(Self { queue, channel, device: device.clone(), armed: false })
        }
    }

    #[inline]
    fn entries(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { (*self.queue.get()).cqe as usize }
    }

    /// Makes sure that the queue can hold `needed` completions.
    #[inline]
    pub fn make_room(&mut self, needed: usize) -> io::Result<()> {
        if needed <= self.entries() {
            return Ok(());
        }
        let most = self.device.limits.max_cqe as usize;
        if needed > most {
            let text = format!("the device's completion queues hold only {most} entries");
            return Err(io::Error::other(text));
        }
        // Drivers add one entry, and round up to a power of two.
        let entries = ((needed + 1).next_power_of_two() - 1).min(most);
        // SAFETY: the queue is alive.
        check(unsafe { sys::ibv_resize_cq(self.queue.get(), entries as i32) })
    }

    /// Appends all the completions that are ready.
    #[inline]
    pub fn drain_into(&mut self, ready: &mut Vec<Completion>) -> io::Result<()> {
        let poll = supported(self.device.ops.poll_cq)?;
        loop {
            ready.reserve(BATCH);
            let room: &mut [MaybeUninit<Completion>] = ready.spare_capacity_mut();
            // SAFETY: there is room for a batch.
            let count = unsafe { poll(self.queue.get(), BATCH as i32, room.as_mut_ptr().cast()) };
            let count = usize::try_from(count).map_err(|_| rustix::io::Errno::IO)?;
            // SAFETY: the device has filled in that many.
            unsafe { ready.set_len(ready.len() + count) };
            if count < BATCH {
                return Ok(());
            }
        }
    }

    /// Asks that the next completion make the descriptor readable.
    pub fn arm(&mut self) -> io::Result<()> {
        if !self.armed {
            // SAFETY: the queue is alive.
            check(unsafe { supported(self.device.ops.req_notify_cq)?(self.queue.get(), 0) })?;
            self.armed = true;
        }
        Ok(())
    }

    /// Takes the event that `arm` asked for, if it has come.
    pub fn take_event(&mut self) {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and its only queue is ours.
        unsafe {
            if self.armed
                && sys::ibv_get_cq_event(self.channel.get(), &mut queue, &mut context) == 0
            {
                sys::ibv_ack_cq_events(queue, 1);
                self.armed = false;
            }
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }
}
