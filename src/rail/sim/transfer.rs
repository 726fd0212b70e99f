//! Remote reads and writes, each checked against what the other end has exposed.

use std::ptr;

use super::world::{Due, EndId, News, World};
use crate::{
    memory::Segment,
    rail::{Access, Transfer, sim::link::End},
    wire::Remote,
};

/// Where every exposure begins in the rail's terms, so that no run depends on the allocator.
const BASE: u64 = 1 << 32;

pub struct Exposure {
    pub key: u32,
    memory: Segment,
    access: Access,
    recalled: bool,
}

/// A transfer that has begun.
pub struct Running {
    pub access: Access,
    pub local: Vec<Segment>,
    pub remote: Remote,
    pub token: u32,
}

impl Running {
    fn len(&self) -> usize {
        self.local.iter().map(|piece| piece.len).sum()
    }
}

impl End {
    pub fn expose(&mut self, memory: Segment, access: Access) -> Remote {
        self.numbered += 1;
        self.exposures.push(Exposure { key: self.numbered, memory, access, recalled: false });
        Remote { address: BASE, key: self.numbered }
    }

    pub fn recall_writes(&mut self) {
        self.exposures.iter_mut().for_each(|open| open.recalled = open.access == Access::Write);
    }

    /// Whether the peer may be in the middle of an access that `revoke` would not stop. An adapter's
    /// reads are among them.
    pub fn is_in_use(&self, reads_too: bool) -> bool {
        let counts = |it: &Exposure| !it.recalled && (reads_too || it.access == Access::Write);
        !self.fenced && self.exposures.iter().any(counts)
    }

    pub fn can_touch(&self, memory: Segment) -> bool {
        let open = |it: &&Exposure| !self.fenced && !it.recalled;
        let exposed = self.exposures.iter().filter(open).map(|open| &open.memory);
        let mut pieces = exposed.chain(self.transfers.iter().flat_map(|running| &running.local));
        pieces.any(|piece| {
            let (a, b) = (piece.ptr.addr(), memory.ptr.addr());
            a.max(b) < (a + piece.len).min(b + memory.len)
        })
    }
}

impl World {
    /// # Safety
    /// As for [`Rail::transfer`](crate::rail::Rail::transfer).
    pub unsafe fn start_transfer(&mut self, end: EndId, running: Running) -> Transfer {
        assert!(!running.local.is_empty(), "the engine began a transfer with no buffer");
        let abilities = self.fabrics[self.ends[end].rail].abilities;
        let (able, source) = match running.access {
            Access::Read => (abilities.read, self.ends[end].far),
            Access::Write => (abilities.write, end),
        };
        if !able || self.happens(self.mishaps.refused) {
            return Transfer::Refused;
        }
        if abilities.cpu_copies {
            return if self.copy(end, &running) { Transfer::Done } else { Transfer::Refused };
        }
        let at = self.carry(source, running.len()) + self.fabrics[self.ends[end].rail].latency;
        self.schedule(at, Due::Transfer(end, running.token));
        self.ends[end].transfers.push(running);
        Transfer::Pending
    }

    pub fn finish_transfer(&mut self, end: EndId, token: u32) {
        // On a link that has failed, the transfer stays pending until the link is closed.
        if self.ends[end].cut || self.ends[end].broken || self.ends[self.ends[end].far].cut {
            return;
        }
        let transfers = &mut self.ends[end].transfers;
        if let Some(at) = transfers.iter().position(|running| running.token == token) {
            let running = transfers.remove(at);
            let moved = !self.happens(self.mishaps.refused) && self.copy(end, &running);
            self.tell(end, News::Transferred { token, moved });
        }
    }

    fn copy(&mut self, end: EndId, running: &Running) -> bool {
        let far = &self.ends[self.ends[end].far];
        if far.revoked || self.ends[end].cut {
            return false;
        }
        let offset = running.remote.address.wrapping_sub(BASE) as usize;
        let exposure = far.exposures.iter().find(|open| open.key == running.remote.key);
        // An adapter forgets a key at once. A copy by the CPU would have gone on unchecked.
        if exposure.is_none() && !self.fabrics[far.rail].abilities.cpu_copies {
            return false;
        }
        if exposure.is_some_and(|open| open.recalled) {
            return false;
        }
        let Some(exposure) = exposure.filter(|open| {
            open.access == running.access && running.len() <= open.memory.len.saturating_sub(offset)
        }) else {
            self.breach(end, "a transfer outside exposed memory");
            return false;
        };
        let mut exposed = exposure.memory.ptr.wrapping_add(offset);
        for piece in running.local.iter().filter(|piece| piece.len > 0) {
            // SAFETY: the callers of `transfer` and `expose` vouch for the two buffers while the
            // transfer runs and the exposure stands, and the range was checked above.
            unsafe {
                match running.access {
                    Access::Read => ptr::copy(exposed, piece.ptr, piece.len),
                    Access::Write => ptr::copy(piece.ptr, exposed, piece.len),
                }
            }
            exposed = exposed.wrapping_add(piece.len);
        }
        true
    }
}
