//! Registered memory: the table of regions that one-sided operations name by key.
//!
//! Every access by a CPU happens under the table's lock, so a region that has left the table is
//! out of reach at once. Only an adapter can outlast that, and it holds a [`Lease`] meanwhile.
#![allow(unsafe_code)]

mod arithmetic;
mod atomic;
mod table;

use std::{
    fmt,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering, fence},
    },
};

pub use atomic::{Atomic, Element, Operation, Scalar};
pub use table::Regions;

use crate::{
    Error, Key, PeerId, Refusal, Result, Segment,
    cuda::Device,
    memory::{Span, SpanMut, steady::Promise},
    wire::Extent,
};

/// What peers may do to a region. An atomic that returns values needs to read, and one that can
/// change them needs to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rights {
    /// Nothing.
    None,
    /// Get.
    Read,
    /// Put.
    Write,
    /// Both.
    ReadWrite,
}

impl Rights {
    pub(crate) fn allow(self, needed: Self) -> bool {
        self == needed || self == Self::ReadWrite
    }
}

/// Where in a peer's memory a one-sided operation begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The peer.
    pub peer: PeerId,
    /// One of its regions.
    pub key: Key,
    /// Bytes from the start of that region.
    pub offset: u64,
}

impl Place {
    /// The byte at `offset` in the region that `peer` has under `key`.
    pub fn new(peer: PeerId, key: Key, offset: u64) -> Self {
        Self { peer, key, offset }
    }
}

impl From<(PeerId, Key, u64)> for Place {
    fn from((peer, key, offset): (PeerId, Key, u64)) -> Self {
        Self { peer, key, offset }
    }
}

struct Memory {
    segment: Segment,
    rights: Rights,
    /// What `segment` points into, unless the region is raw. Untouched until it is given back.
    owned: Option<Vec<u8>>,
    withdrawn: Arc<AtomicBool>,
    /// The GPU that it is on. Then only the driver touches it, and no rail.
    device: Option<&'static Device>,
}

impl Memory {
    /// Copies as much of `part` as fits in `to`.
    ///
    /// # Safety
    /// The part is of this memory, which allows reads, and the table is locked.
    #[inline]
    unsafe fn read(&self, part: Segment, mut to: SpanMut<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.device {
                None => _ = to.copy_from(Span::new(part.ptr, part.len)),
                Some(device) => device.copy(part.ptr, to.segment().ptr, part.len.min(to.len()))?,
            }
        }
        Ok(())
    }

    /// Copies as much of `from` as fits in `part`.
    ///
    /// # Safety
    /// As for [`read`](Self::read), for writes.
    #[inline]
    unsafe fn write(&self, part: Segment, from: Span<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.device {
                None => _ = SpanMut::new(part.ptr, part.len).copy_from(from),
                Some(device) => {
                    device.copy(from.segment().ptr, part.ptr, part.len.min(from.len()))?
                }
            }
        }
        Ok(())
    }

    fn part(&self, extent: Extent) -> Result<Segment, Refusal> {
        // The base may be null, so the pointer is made from the address.
        let start = self.segment.ptr.expose_provenance().wrapping_add(extent.offset as usize);
        if !extent.fits(self.segment.len as u64) || (start == 0 && extent.len > 0) {
            return Err(Refusal::OutOfRange);
        }
        Ok(Segment { ptr: std::ptr::with_exposed_provenance_mut(start), len: extent.len as usize })
    }
}

/// Memory that peers can reach, from [`Regions::register`]. Dropping it withdraws it.
///
/// Peers change it whenever an endpoint that serves its table is polled, so its owner too
/// reaches it by copying.
pub struct Region {
    entry: Entry,
    memory: Arc<Memory>,
}

/// A region's place in its table.
struct Entry {
    regions: Regions,
    key: Key,
    listed: AtomicBool,
    /// Until it is withdrawn, a send from it or a receive into it is registered once.
    promise: Mutex<Option<Promise>>,
}

impl Entry {
    fn remove(&self) {
        *self.promise.lock().unwrap_or_else(PoisonError::into_inner) = None;
        let mut table = self.regions.lock();
        // Once we have left the table, the key may belong to another region.
        if self.listed.swap(false, Ordering::Relaxed)
            && let Some(memory) = table.regions.remove(&self.key.0)
        {
            memory.withdrawn.store(true, Ordering::SeqCst);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.remove();
    }
}

impl Region {
    /// The key that peers name it by.
    pub fn key(&self) -> Key {
        self.entry.key
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.memory.segment.len
    }

    /// Copies the bytes at `offset` into `into`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let part = self.part(offset, into.len())?;
        let _table = self.entry.regions.lock();
        // SAFETY: the part lies within the region's memory, and the lock keeps other threads out.
        unsafe { self.memory.read(part, into.into()) }
    }

    /// Copies `bytes` to `offset`, whatever the rights of peers.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let part = self.part(offset, bytes.len())?;
        let _table = self.entry.regions.lock();
        // SAFETY: as in `read`.
        unsafe { self.memory.write(part, bytes.into()) }
    }

    /// Takes the region out of its table, which frees its key. Later operations are refused.
    pub fn withdraw(&self) {
        self.entry.remove();
    }

    /// Whether the region is withdrawn and nothing can touch its memory any more.
    ///
    /// That is so straight after [`withdraw`](Self::withdraw), unless peers reach the region
    /// through an RDMA adapter, or a long put or get is under way on TCP. Then the table's endpoints
    /// must be polled: for a round trip, or about a second if a peer does not poll.
    pub fn is_released(&self) -> bool {
        let released = Arc::strong_count(&self.memory) == 1;
        fence(Ordering::Acquire);
        released
    }

    /// Withdraws the region and gives its memory back, or returns the region itself if it is raw
    /// or not yet [released](Self::is_released).
    pub fn into_vec(mut self) -> Result<Vec<u8>, Self> {
        self.withdraw();
        Arc::get_mut(&mut self.memory).and_then(|memory| memory.owned.take()).ok_or(self)
    }

    fn part(&self, offset: usize, len: usize) -> Result<Segment> {
        let extent = Extent { key: self.key().0, offset: offset as u64, len: len as u64 };
        self.memory.part(extent).map_err(|_| Error::Invalid("the range lies outside the region"))
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({:?}, {} bytes, {:?})", self.key(), self.size(), self.memory.rights)
    }
}

/// Keeps a region from being released while a rail can reach it.
pub struct Lease(Arc<Memory>);

impl Lease {
    /// The whole region.
    pub fn segment(&self) -> Segment {
        self.0.segment
    }

    /// The bytes of `extent`.
    pub fn part(&self, extent: Extent) -> Result<Segment, Refusal> {
        self.0.part(extent)
    }

    /// What says that the owner wants the memory back. It does not hold the memory.
    pub fn withdrawn(&self) -> Arc<AtomicBool> {
        self.0.withdrawn.clone()
    }
}
