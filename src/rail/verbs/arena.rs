//! Registered vbufs, in chunks that come and go with demand.

use std::{io, sync::Arc};

use slab::Slab;

use super::ffi::{Device, Piece, Pinned, Rights};
use crate::{vbuf::Vbuf, wire::FRAME};

/// The vbufs in one registration: few, so that a low locked-memory limit still admits some.
pub const CHUNK: usize = 16;

/// A supply of registered vbufs. Those that are out must not be used after it is dropped.
pub struct Slots {
    chunks: Slab<Pinned>,
    free: Vec<Vbuf>,
    device: Arc<Device>,
    /// The fewest that were free since the last `trim`.
    unused: usize,
}

impl Slots {
    pub fn new(device: &Arc<Device>) -> Self {
        Self { chunks: Slab::new(), free: Vec::new(), device: device.clone(), unused: 0 }
    }

    /// How many are in use.
    #[inline]
    pub fn out(&self) -> usize {
        self.chunks.len() * CHUNK - self.free.len()
    }

    /// Makes sure that `count` can be taken.
    pub fn stock(&mut self, count: usize) -> io::Result<()> {
        while self.free.len() < count {
            let chunk = Pinned::new(&self.device, CHUNK * FRAME, Rights::LocalWrite)?;
            let (start, first) = (chunk.block.start(), self.chunks.insert(chunk) * CHUNK);
            // SAFETY: each lies in the chunk, which `trim` frees only with all of them back.
            self.free.extend((0..CHUNK).rev().map(|n| unsafe {
                Vbuf::in_arena(start.add(n * FRAME), FRAME as u32, (first + n) as u32)
            }));
        }
        Ok(())
    }

    #[inline]
    pub fn take(&mut self) -> Option<Vbuf> {
        if self.free.is_empty() {
            self.stock(1).ok()?;
        }
        self.unused = self.unused.min(self.free.len() - 1);
        self.free.pop()
    }

    #[inline]
    pub fn give(&mut self, vbuf: Vbuf) {
        self.free.push(vbuf);
    }

    /// The first `len` bytes of one of our vbufs.
    #[inline]
    pub fn piece(&self, vbuf: &Vbuf, len: usize) -> Piece {
        let place = vbuf.place() as usize;
        self.chunks[place / CHUNK].registration.piece(place % CHUNK * FRAME, len)
    }

    /// Frees the chunks that were not needed since the last call, but leaves `keep` vbufs free.
    pub fn trim(&mut self, keep: usize) {
        let spare = self.unused.saturating_sub(keep) / CHUNK;
        if spare > 0 {
            // Low places are taken first from now on, so that the high chunks empty.
            self.free.sort_unstable_by_key(|vbuf| std::cmp::Reverse(vbuf.place()));
            let chunk_of = |vbuf: &Vbuf| vbuf.place() as usize / CHUNK;
            let runs = self.free.chunk_by(|a, b| chunk_of(a) == chunk_of(b));
            for run in runs.filter(|run| run.len() == CHUNK).take(spare) {
                self.chunks.remove(chunk_of(&run[0]));
            }
            self.free.retain(|vbuf| self.chunks.contains(chunk_of(vbuf)));
        }
        self.unused = self.free.len();
    }
}
