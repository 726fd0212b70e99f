//! RDMA reads and writes of the caller's memory.
//!
//! A registration lasts exactly as long as the transfer or exposure that it was made for, during
//! which the caller vouches for the memory. Nothing is cached, so nothing can be stale.

use std::collections::VecDeque;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::{
    commons::Commons,
    ffi::{Op, Piece, Registration, Rights},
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
        #[expect(dead_code, reason = "held only to be dropped")] SmallVec<[Registration; 1]>,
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
    exposed: HashMap<u32, Registration>,
    /// Of abandoned transfers, which the adapter may still be using.
    abandoned: Vec<Vbuf>,
}

impl Transfers {
    /// # Safety
    /// `memory` must allow `access` until it is concealed.
    pub unsafe fn expose(
        &mut self,
        memory: Segment,
        access: Access,
        commons: &mut Commons,
    ) -> Option<Remote> {
        let rights = if access == Access::Read { Rights::RemoteRead } else { Rights::RemoteWrite };
        // SAFETY: the caller vouches for the memory.
        let registration = unsafe { register(memory, rights, commons) }?;
        let remote = registration.remote();
        self.exposed.insert(remote.key, registration);
        Some(remote)
    }

    pub fn conceal(&mut self, exposed: Remote) {
        self.exposed.remove(&exposed.key);
    }

    pub fn exposes_anything(&self) -> bool {
        !self.exposed.is_empty()
    }

    pub fn conceal_all(&mut self) {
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
        commons: &mut Commons,
    ) -> Option<()> {
        let local: SmallVec<[Segment; 1]> = local.iter().filter(|s| s.len > 0).copied().collect();
        let len: usize = local.iter().map(|segment| segment.len).sum();
        let mut pieces = SmallVec::<[Piece; 2]>::new();
        let held = if len <= FRAME {
            let mut slot = commons.send_slots.take()?;
            if access == Access::Write {
                let mut room = slot.span_mut();
                for segment in &local {
                    // SAFETY: the caller vouches for the segment.
                    room.copy_from(unsafe { Span::new(segment.ptr, segment.len) });
                }
            }
            pieces.push(commons.send_slots.piece(&slot, len));
            Local::Bounced(slot, if access == Access::Read { local } else { SmallVec::new() })
        } else {
            (local.len() == 1 || len / local.len() >= WORTH_REGISTERING).then_some(())?;
            let rights =
                if access == Access::Read { Rights::LocalWrite } else { Rights::LocalRead };
            let mut registrations = SmallVec::new();
            for &segment in &local {
                // SAFETY: the caller vouches for the segment.
                let registration = unsafe { register(segment, rights, commons) }?;
                let starts = (0..segment.len).step_by(longest);
                pieces
                    .extend(starts.map(|at| registration.piece(at, longest.min(segment.len - at))));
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
    pub fn finish(&mut self, commons: &mut Commons) -> Option<u32> {
        let (token, local) = self.open.pop_front()?;
        if let Local::Bounced(slot, segments) = local {
            segments.iter().fold(slot.span(), |rest, segment| {
                // SAFETY: the caller of `start` vouches for the segment until now.
                rest.skip(unsafe { SpanMut::new(segment.ptr, segment.len) }.copy_from(rest))
            });
            commons.send_slots.give(slot);
        }
        Some(token)
    }

    /// Takes all of the caller's memory away from the adapter. A request that needs it fails.
    pub fn abandon(&mut self) {
        self.conceal_all();
        self.waiting.clear();
        self.abandoned.extend(self.open.drain(..).filter_map(|(_, local)| match local {
            Local::Bounced(slot, _) => Some(slot),
            Local::Registered(_) => None,
        }));
    }

    /// Gives up all vbufs, after `abandon`, once the link's queue pair is gone.
    pub fn dissolve(&mut self, commons: &mut Commons) {
        self.abandoned.drain(..).for_each(|slot| commons.send_slots.give(slot));
    }
}

/// # Safety
/// As for [`Registration::new`].
unsafe fn register(memory: Segment, rights: Rights, commons: &mut Commons) -> Option<Registration> {
    // SAFETY: the caller vouches for the memory.
    let registration = unsafe { Registration::new(&commons.device, memory, rights) }
        .inspect_err(|error| {
            tracing::debug!(%error, bytes = memory.len, "cannot register; check `ulimit -l`");
        })
        .ok()?;
    commons.work.registrations += 1;
    Some(registration)
}
