//! Memory that an adapter may touch.

use std::{
    alloc::{self, Layout},
    io,
    ptr::NonNull,
    sync::Arc,
};

use ibverbs_sys::{self as sys, ibv_access_flags as flags};

use super::{Device, Handle};
use crate::{
    memory::{Segment, Span, SpanMut},
    wire::Remote,
};

/// What the adapter may do with registered memory. It may always read it for us.
///
/// None of these relaxes ordering, so writes to memory keep the order of their work requests.
#[derive(Clone, Copy, Debug)]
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
    /// # Safety
    /// `memory` must allow `rights` until the registration is dropped.
    pub unsafe fn new(device: &Arc<Device>, memory: Segment, rights: Rights) -> io::Result<Self> {
        let (read, write) = (flags::IBV_ACCESS_REMOTE_READ.0, flags::IBV_ACCESS_REMOTE_WRITE.0);
        let access = match rights {
            Rights::LocalRead => 0,
            Rights::LocalWrite => flags::IBV_ACCESS_LOCAL_WRITE.0,
            Rights::RemoteRead => read,
            Rights::RemoteWrite => flags::IBV_ACCESS_LOCAL_WRITE.0 | write,
            Rights::RemoteBoth => flags::IBV_ACCESS_LOCAL_WRITE.0 | write | read,
        };
        // SAFETY: the caller vouches for the memory, and we keep the device open.
        unsafe {
            let raw =
                sys::ibv_reg_mr(device.domain.get(), memory.ptr.cast(), memory.len, access as _);
            Ok(Self {
                _handle: Handle::new(raw, sys::ibv_dereg_mr)?,
                _device: device.clone(),
                address: memory.ptr.expose_provenance() as u64,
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

    /// How a peer names the first byte.
    pub fn remote(&self) -> Remote {
        Remote { address: self.address, key: self.remote_key }
    }
}

/// Zeroed memory of our own, which an adapter may write at any moment.
pub struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block is the only handle to its memory in this process.
unsafe impl Send for Block {}

impl Block {
    /// Blocks are aligned to cache lines, and so are all the buffers within them.
    pub fn new(len: usize) -> io::Result<Self> {
        let layout = Layout::from_size_align(len.max(1), 64).map_err(io::Error::other)?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        Ok(Self { start: start.ok_or(rustix::io::Errno::NOMEM)?, layout })
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: the memory lives as long as the block.
        unsafe { Span::new(self.start.as_ptr(), self.layout.size()) }
    }

    #[inline]
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        // SAFETY: as in `span`, and no reference to the memory is ever made.
        unsafe { SpanMut::new(self.start.as_ptr(), self.layout.size()) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the block with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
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
        Ok(Self { registration: unsafe { Registration::new(device, memory, rights) }?, block })
    }
}
