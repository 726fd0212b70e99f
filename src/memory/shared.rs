//! Buffers that peers on this host can map, and so read with one plain copy.
#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Deref, DerefMut},
    os::fd::OwnedFd,
    slice,
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{
            AtomicU32, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use bytes::Bytes;

use super::{Mapping, Segment, steady};
use crate::{Error, Result, limits};

/// The blocks of the process by address, and how many there are.
static BLOCKS: RwLock<BTreeMap<usize, Arc<Block>>> = RwLock::new(BTreeMap::new());
static LIVE: AtomicUsize = AtomicUsize::new(0);
static MADE: AtomicU32 = AtomicU32::new(0);
static FREED: AtomicU32 = AtomicU32::new(0);

/// The memory of one [`SharedBuffer`].
#[derive(Debug)]
pub struct Block {
    /// Not zero, and not that of another block for a long time.
    pub key: u32,
    /// Where it is in this process.
    pub mapping: Mapping,
    /// What a peer maps. It cannot be mapped for writing.
    pub file: OwnedFd,
}

impl Block {
    /// The block that all of `memory` lies in. A process that has none takes no lock here.
    pub fn around(memory: Segment) -> Option<Arc<Self>> {
        if LIVE.load(Relaxed) == 0 {
            return None;
        }
        let blocks = BLOCKS.read().unwrap_or_else(PoisonError::into_inner);
        let (start, block) = blocks.range(..=memory.ptr.addr()).next_back()?;
        let room = block.mapping.size().checked_sub(memory.ptr.addr() - start)?;
        (memory.len <= room).then(|| block.clone())
    }

    /// A number that changes whenever a block is freed.
    pub fn freed() -> u32 {
        FREED.load(Acquire)
    }

    /// The address of its first byte.
    pub fn address(&self) -> usize {
        self.mapping.start().addr().get()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        steady::release(self.address()..self.address() + self.mapping.size());
        FREED.fetch_add(1, Release);
    }
}

/// Memory to send from, which a peer on the `shm` rail reads with one plain copy and no system
/// call. That works where `process_vm_readv` is forbidden too. On verbs, it is registered once.
///
/// It is an ordinary slice, zero at first, and any part of it can be given to any send. A peer that
/// has read part of it directly can read all of it. None can write it through its mapping.
///
/// Each buffer takes a descriptor, and a peer maps it on first use. So make a few, and keep them.
///
/// ```
/// # fn main() -> prepost::Result<()> {
/// let mut buffer = prepost::SharedBuffer::new(1 << 20)?;
/// buffer.fill(7);
/// let second_half = prepost::Bytes::from(buffer).slice(1 << 19..);
/// assert_eq!(second_half[0], 7);
/// # Ok(()) }
/// ```
pub struct SharedBuffer {
    block: Arc<Block>,
    len: usize,
}

impl SharedBuffer {
    /// A buffer of `len` bytes. Its pages take memory once they are touched.
    pub fn new(len: usize) -> Result<Self> {
        limits::check(len, limits::MESSAGE, "bytes in a shared buffer")?;
        let (mapping, file) = Mapping::create_for_readers("prepost-buffer", len.max(1))
            .map_err(|error| Error::system("make a shared buffer", error))?;
        let key = MADE.fetch_add(1, Relaxed) % u32::MAX + 1;
        let block = Arc::new(Block { key, mapping, file });
        let mut blocks = BLOCKS.write().unwrap_or_else(PoisonError::into_inner);
        blocks.insert(block.address(), block.clone());
        LIVE.store(blocks.len(), Relaxed);
        Ok(Self { block, len })
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        let mut blocks = BLOCKS.write().unwrap_or_else(PoisonError::into_inner);
        blocks.remove(&self.block.address());
        LIVE.store(blocks.len(), Relaxed);
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block keeps the bytes mapped, and they change only through `deref_mut`.
        unsafe { slice::from_raw_parts(self.block.mapping.start().as_ptr(), self.len) }
    }
}

impl DerefMut for SharedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`. Nothing else in this process makes a reference to the bytes.
        unsafe { slice::from_raw_parts_mut(self.block.mapping.start().as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<SharedBuffer> for Bytes {
    fn from(buffer: SharedBuffer) -> Self {
        Self::from_owner(buffer)
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedBuffer").field("len", &self.len).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_memory_wholly_inside_a_live_buffer_has_a_block() {
        let buffer = SharedBuffer::new(10_000).unwrap();
        let inside = Segment::from(&buffer[100..]);
        assert_eq!(Block::around(inside).unwrap().key, buffer.block.key);
        assert!(Block::around(Segment { len: inside.len + 1, ..inside }).is_none());
        let key = buffer.block.key;
        drop(buffer);
        assert!(Block::around(inside).is_none_or(|block| block.key != key));
    }

    #[test]
    fn whoever_has_the_file_can_read_it_and_not_write_it() {
        let mut buffer = SharedBuffer::new(4096).unwrap();
        buffer[0] = 7;
        let file = &buffer.block.file;
        assert!(Mapping::open(file, 4096).is_err());
        assert!(rustix::io::write(file, b"x").is_err());
        let theirs = Mapping::open_to_read(file, 4096).unwrap();
        // SAFETY: the mapping has that byte.
        assert_eq!(unsafe { theirs.start().read() }, 7);
    }
}
