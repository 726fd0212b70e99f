//! Memory that an adapter may touch.

use std::{
    io, process,
    ptr::{self, NonNull},
    sync::Arc,
};

use ibverbs_sys::{self as sys, ibv_access_flags as flags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::{Device, Handle};
use crate::{
    memory::{Segment, Span, SpanMut},
    wire::Remote,
};

/// What the adapter may do with registered memory. It may always read it for us.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    RemoteBoth,
}

/// Registered bytes, as a work request names them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    pub address: u64,
    pub len: u32,
    pub key: u32,
}

/// Pinned memory. Once this is dropped, the adapter no longer touches it.
pub struct Registration {
    _handle: Handle<sys::ibv_mr>,
    _device: Arc<Device>,
    address: u64,
    local_key: u32,
    remote_key: u32,
}

impl Registration {
    /// For `bulk` memory, PCIe may reorder the adapter's writes among themselves. A completion, or a
    /// write to other memory, still comes after them all.
    ///
    /// # Safety
    /// `memory` must allow `rights` for as long as the adapter or a peer is given its keys.
    pub unsafe fn new(
        device: &Arc<Device>,
        memory: Segment,
        rights: Rights,
        bulk: bool,
    ) -> io::Result<Self> {
        let (read, write) = (flags::IBV_ACCESS_REMOTE_READ.0, flags::IBV_ACCESS_REMOTE_WRITE.0);
        let access = match rights {
            Rights::LocalRead => 0,
            Rights::LocalWrite => flags::IBV_ACCESS_LOCAL_WRITE.0,
            Rights::RemoteRead => read,
            Rights::RemoteWrite => flags::IBV_ACCESS_LOCAL_WRITE.0 | write,
            Rights::RemoteBoth => flags::IBV_ACCESS_LOCAL_WRITE.0 | write | read,
        };
        // A kernel or a driver that does not know this flag ignores it.
        let access = access | if bulk { flags::IBV_ACCESS_RELAXED_ORDERING.0 } else { 0 };
        let (library, address) = (device.library, memory.ptr.expose_provenance() as u64);
        // SAFETY: the caller vouches for the memory, and we keep the device open.
        unsafe {
            let (domain, start) = (device.domain.get(), memory.ptr.cast());
            let raw = (library.ibv_reg_mr_iova2)(domain, start, memory.len, address, access);
            Ok(Self {
                _handle: Handle::new(raw, library.ibv_dereg_mr)?,
                _device: device.clone(),
                address,
                local_key: (*raw).lkey,
                remote_key: (*raw).rkey,
            })
        }
    }

    /// The `len` bytes at `offset`. The adapter checks the bounds.
    #[inline]
    pub fn piece(&self, offset: usize, len: usize) -> Piece {
        Piece { address: self.address + offset as u64, len: len as u32, key: self.local_key }
    }

    /// Where the registered byte at `pointer` lies.
    pub fn offset(&self, pointer: *mut u8) -> usize {
        pointer.addr() - self.address as usize
    }

    /// How a peer names the first byte.
    pub fn remote(&self) -> Remote {
        Remote { address: self.address, key: self.remote_key }
    }
}

/// Zeroed memory of our own, which an adapter may write at any moment.
///
/// It has whole pages, which a forked child does not get. Before Linux 5.12, a page shared with a
/// child is copied at our next write, and the adapter goes on with the old one.
pub struct Block {
    start: NonNull<u8>,
    len: usize,
    owner: u32,
}

// SAFETY: a block is the only handle to its memory in this process.
unsafe impl Send for Block {}
// SAFETY: a shared block gives only views that allow for concurrent writes.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(len: usize) -> io::Result<Self> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let pages = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE) }?;
        let start = NonNull::new(pages.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let block = Self { start, len, owner: process::id() };
        // SAFETY: the pages are ours, and a child only ever drops its copy of an endpoint.
        unsafe { mm::madvise(pages, len, Advice::LinuxDontFork) }?;
        Ok(block)
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: the memory lives as long as the block.
        unsafe { Span::new(self.start.as_ptr(), self.len) }
    }

    #[inline]
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        // SAFETY: as in `span`, and no reference to the memory is ever made.
        unsafe { SpanMut::new(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // A child may have mapped something else there.
        if self.owner == process::id() {
            // SAFETY: `new` mapped this range.
            let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}

/// A registered block.
pub struct Pinned {
    pub registration: Registration,
    pub block: Block,
}

impl Pinned {
    pub fn new(device: &Arc<Device>, len: usize, rights: Rights) -> io::Result<Self> {
        let block = Block::new(len)?;
        let memory = Segment { ptr: block.start.as_ptr(), len };
        // SAFETY: the block is writable, and as a later field it is freed after the registration.
        let registration = unsafe { Registration::new(device, memory, rights, false) }?;
        Ok(Self { registration, block })
    }
}
