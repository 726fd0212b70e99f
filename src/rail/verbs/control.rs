//! The few bytes of a link that its peer reads and writes by RDMA, for the fast path.

use std::{
    io,
    mem::offset_of,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicU32},
    },
};

use super::ffi::{Device, Op, Piece, Pinned, Rights};
use crate::wire::Remote;

/// What one end has done that could end the other's sleep.
#[repr(C)]
pub struct Progress {
    /// The frames that it has committed to rings on this link.
    pub frames: AtomicU32,
    /// The quarters of its own ring that it has freed.
    pub freed: AtomicU8,
}

/// Each field that the peer writes is one byte, so the order of bytes cannot matter.
#[repr(C)]
pub struct Fields {
    /// Ours, for the peer to read.
    pub progress: Progress,
    /// The peer's, as last read.
    pub echo: Progress,
    /// The number of our latest nap.
    pub nap: AtomicU8,
    /// Written by the peer: the number of its latest nap.
    pub peer_nap: AtomicU8,
    /// Written by the peer: the quarters of its ring that it has freed.
    pub peer_freed: AtomicU8,
}

/// Our fields, and the way to the peer's.
pub struct Control {
    memory: Pinned,
    pub peer: Remote,
}

impl Control {
    pub fn new(device: &Arc<Device>) -> io::Result<Self> {
        let memory = Pinned::new(device, size_of::<Fields>(), Rights::RemoteBoth)?;
        Ok(Self { memory, peer: Remote::default() })
    }

    pub fn remote(&self) -> Remote {
        self.memory.registration.remote()
    }

    #[inline]
    pub fn fields(&self) -> &Fields {
        // SAFETY: the block is large and aligned enough, and any bytes are valid for atomics.
        unsafe { self.memory.block.start().cast().as_ref() }
    }

    /// The request that tells the peer how much of our ring is free.
    pub fn write_freed(&self) -> (Op, Piece) {
        let to = self.at_peer(offset_of!(Fields, peer_freed));
        (Op::Write(to), self.memory.registration.piece(offset_of!(Fields, progress.freed), 1))
    }

    /// The request that tells the peer of our nap.
    pub fn write_nap(&self) -> (Op, Piece) {
        let to = self.at_peer(offset_of!(Fields, peer_nap));
        (Op::Write(to), self.memory.registration.piece(offset_of!(Fields, nap), 1))
    }

    /// The request that fetches the peer's progress.
    pub fn read_progress(&self) -> (Op, Piece) {
        let from = self.at_peer(offset_of!(Fields, progress));
        let echo = self.memory.registration.piece(offset_of!(Fields, echo), size_of::<Progress>());
        (Op::Read(from), echo)
    }

    fn at_peer(&self, offset: usize) -> Remote {
        Remote { address: self.peer.address.wrapping_add(offset as u64), ..self.peer }
    }
}
