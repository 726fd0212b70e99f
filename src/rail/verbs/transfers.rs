//! RDMA reads and writes of the caller's memory.

use std::{collections::VecDeque, sync::Arc};

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::{
    ffi::{Op, Piece, Registration, Rights},
    resources::PortResources,
    sends::{Hold, Sends},
};
use crate::{
    memory::{Segment, Span, SpanMut},
    rail::Access,
    vbuf::Vbuf,
    wire::{FRAME, Remote},
};

/// Scattered memory in pieces smaller than this, on average, is cheaper to copy than to register.
const WORTH_REGISTERING: usize = 16 << 10;

/// Where the adapter finds our end of a transfer.
enum Local {
    Registered(
        #[expect(dead_code, reason = "held only to be dropped")] SmallVec<[Arc<Registration>; 1]>,
    ),
    /// A short transfer goes through a vbuf. After a read, that is copied to the segments.
    Bounced(Vbuf, SmallVec<[Segment; 1]>),
}

#[derive(Default)]
pub struct Transfers {
    /// With their tokens. They end in this order.
    open: VecDeque<(u32, Local)>,
    /// Requests that the send queue has had no room for, and whether each is a transfer's last.
    waiting: VecDeque<(Op, Piece, bool)>,
    /// By their keys, once for each exposure.
    exposed: HashMap<u32, SmallVec<[Arc<Registration>; 1]>>,
    /// Of abandoned transfers, which the adapter may still be using.
    abandoned: Vec<Vbuf>,
}

impl Transfers {
    /// # Safety
    /// `memory` must allow `access` until it is unexposed.
    pub unsafe fn expose(
        &mut self,
        memory: Segment,
        access: Access,
        may_cache: bool,
        resources: &mut PortResources,
    ) -> Option<Remote> {
        let rights = if access == Access::Read { Rights::RemoteRead } else { Rights::RemoteWrite };
        // SAFETY: the caller vouches for the memory.
        let registration = unsafe { register(memory, rights, may_cache, resources) }?;
        let remote = Remote { address: memory.ptr.addr() as u64, ..registration.remote() };
        self.exposed.entry(remote.key).or_default().push(registration);
        Some(remote)
    }

    pub fn unexpose(&mut self, Remote { key, .. }: Remote) {
        if self.exposed.get_mut(&key).is_some_and(|all| all.pop().is_some() && all.is_empty()) {
            self.exposed.remove(&key);
        }
    }

    pub fn exposes_anything(&self) -> bool {
        !self.exposed.is_empty()
    }

    pub fn unexpose_all(&mut self) {
        self.exposed.clear();
    }

    /// Queues the requests of a transfer, each of at most `longest` bytes, or declines.
    ///
    /// # Safety
    /// `local` must allow the copy until `finish` returns `token`, or until `abandon`.
    pub unsafe fn start(
        &mut self,
        (access, local, remote): (Access, &[Segment], Remote),
        token: u32,
        longest: usize,
        resources: &mut PortResources,
    ) -> Option<()> {
        let local: SmallVec<[Segment; 1]> = local.iter().filter(|s| s.len > 0).copied().collect();
        let len: usize = local.iter().map(|segment| segment.len).sum();
        let mut pieces = SmallVec::<[Piece; 2]>::new();
        let held = if len <= FRAME {
            let mut slot = resources.send_slots.take()?;
            if access == Access::Write {
                let mut room = slot.span_mut();
                for segment in &local {
                    // SAFETY: the caller vouches for the segment.
                    room.copy_from(unsafe { Span::new(segment.ptr, segment.len) });
                }
            }
            pieces.push(resources.send_slots.piece(&slot, len));
            Local::Bounced(slot, if access == Access::Read { local } else { SmallVec::new() })
        } else {
            (local.len() == 1 || len / local.len() >= WORTH_REGISTERING).then_some(())?;
            let rights =
                if access == Access::Read { Rights::LocalWrite } else { Rights::LocalRead };
            let mut registrations = SmallVec::new();
            for &segment in &local {
                // SAFETY: the caller vouches for the segment.
                let registration = unsafe { register(segment, rights, true, resources) }?;
                let first = registration.offset(segment.ptr);
                let piece = |at| registration.piece(first + at, longest.min(segment.len - at));
                pieces.extend((0..segment.len).step_by(longest).map(piece));
                registrations.push(registration);
            }
            Local::Registered(registrations)
        };
        let mut remote = remote;
        for (n, &piece) in pieces.iter().enumerate() {
            let op = if access == Access::Read { Op::Read(remote) } else { Op::Write(remote) };
            self.waiting.push_back((op, piece, n + 1 == pieces.len()));
            remote.address = remote.address.wrapping_add(piece.len.into());
        }
        self.open.push_back((token, held));
        Some(())
    }

    /// Stages as many waiting requests as there is room for.
    #[inline]
    pub fn stage(&mut self, sends: &mut Sends) {
        while sends.has_room()
            && let Some((op, piece, last)) = self.waiting.pop_front()
        {
            sends.stage(op, piece, if last { Hold::Transfer } else { Hold::Nothing });
        }
    }

    /// Ends the oldest transfer, whose last request has succeeded, and returns its token.
    pub fn finish(&mut self, resources: &mut PortResources) -> Option<u32> {
        let (token, local) = self.open.pop_front()?;
        if let Local::Bounced(slot, segments) = local {
            segments.iter().fold(slot.span(), |rest, segment| {
                // SAFETY: the caller of `start` vouches for the segment until now.
                rest.skip(unsafe { SpanMut::new(segment.ptr, segment.len) }.copy_from(rest))
            });
            resources.send_slots.give(slot);
        }
        Some(token)
    }

    /// Lets go of all of the caller's memory, once the queue pair has stopped.
    pub fn abandon(&mut self) {
        self.unexpose_all();
        self.waiting.clear();
        self.abandoned.extend(self.open.drain(..).filter_map(|(_, local)| match local {
            Local::Bounced(slot, _) => Some(slot),
            Local::Registered(_) => None,
        }));
    }

    /// Gives up all vbufs, after `abandon`, once the link's queue pair is gone.
    pub fn dissolve(&mut self, resources: &mut PortResources) {
        self.abandoned.drain(..).for_each(|slot| resources.send_slots.give(slot));
    }
}

/// # Safety
/// As for [`Registration::new`].
unsafe fn register(
    memory: Segment,
    rights: Rights,
    may_cache: bool,
    PortResources { cache, device, work, .. }: &mut PortResources,
) -> Option<Arc<Registration>> {
    // Hiding a page from a forked child would hide whatever else lies in it.
    let page = rustix::param::page_size();
    if device.hides_pages && !(memory.ptr.addr() | memory.len).is_multiple_of(page) {
        return None;
    }
    let make = |memory: Segment| {
        // SAFETY: the caller vouches for its memory, and the cache for what it adds to that.
        let made = unsafe { Registration::new(device, memory, rights, memory.len > FRAME) };
        work.registrations += u64::from(made.is_ok());
        made.map(Arc::new).inspect_err(|error| {
            crate::log!(debug, %error, bytes = memory.len, "cannot register; check `ulimit -l`");
        })
    };
    if may_cache && !device.hides_pages {
        cache.get(memory, rights, make)
    } else {
        cache.get_unkept(memory, make)
    }
}
