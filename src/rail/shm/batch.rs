//! Short direct copies that wait for the next poll, so that they can share a system call. The call
//! itself costs as much as copying some tens of KiB.

use super::{Shm, link::Link};
use crate::{
    ids::LinkId,
    memory::Segment,
    rail::{Access, Event, Events, Transfer},
    wire::Remote,
};

/// The longest copy that gains by waiting.
const LONGEST: usize = 256 << 10;
/// The most copies in one call.
const MOST: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub link: LinkId,
    pub access: Access,
    pub local: Segment,
    pub remote: Remote,
    pub token: u32,
}

impl Shm {
    /// # Safety
    /// The memory of `copy.local` must allow the copy until it ends or its link is closed.
    pub(super) unsafe fn defer(&mut self, copy: Waiting) -> Transfer {
        if copy.local.len > LONGEST || copy.access == Access::Read && copy.remote.key != 0 {
            // SAFETY: the caller's promise.
            return unsafe {
                self.link(copy.link).transfer(copy.access, &[copy.local], copy.remote)
            };
        }
        self.waiting.push_back(copy);
        Transfer::Pending
    }

    /// Makes the oldest copies that wait, as far as one call can.
    #[inline(never)]
    pub(super) fn copy_waiting(&mut self, events: &mut Events) {
        let Some(&Waiting { link, access, remote, .. }) = self.waiting.front() else { return };
        let alike =
            |it: &&Waiting| (it.link, it.access, it.remote.key) == (link, access, remote.key);
        let count = self.waiting.iter().take(MOST).take_while(alike).count();
        let batch: smallvec::SmallVec<[Waiting; MOST]> = self.waiting.drain(..count).collect();
        // SAFETY: whoever deferred each copy vouches for its memory.
        let moved = unsafe { copy_all(self.link(link), access, remote.key, &batch) };
        events.extend(batch.iter().map(|copy| Event::Transferred {
            link,
            token: copy.token,
            moved,
        }));
    }
}

/// # Safety
/// The memory of each copy must allow it.
unsafe fn copy_all(link: &mut Link, access: Access, key: u32, batch: &[Waiting]) -> bool {
    let pieces = batch.iter().map(|copy| (copy.local, copy.remote.address));
    // SAFETY: the caller's promise.
    link.through_gate(access, key, |process| unsafe { process.copy_pieces(access, pieces) })
}
