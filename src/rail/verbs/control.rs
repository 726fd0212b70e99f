//! The few bytes of a link that its peer reads and writes by RDMA, for the fast path and for an
//! exit.

use std::{
    io,
    mem::offset_of,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicU32, Ordering},
    },
};

use super::{
    ffi::{Device, Op, Piece, Pinned, QueuePair, Rights, Work},
    sends::SEND_ID,
};
use crate::{rail::exit::Receipt, wire::Remote};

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
    /// Always one, for the peer to read.
    one: AtomicU8,
    /// Where an exit reads the peer's `one` to.
    receipt: AtomicU8,
}

/// Our fields, and the way to the peer's.
#[derive(Clone)]
pub struct Control {
    memory: Arc<Pinned>,
    pub peer: Remote,
}

impl Control {
    pub fn new(device: &Arc<Device>) -> io::Result<Self> {
        let memory = Pinned::new(device, size_of::<Fields>(), Rights::RemoteBoth)?;
        let control = Self { memory: Arc::new(memory), peer: Remote::default() };
        control.fields().one.store(1, Ordering::Release);
        Ok(control)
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

    /// The peer's adapter answers a read only after all earlier requests. This one is not
    /// signalled, and is seen to end in memory, so the completions stay with their owner.
    pub fn receipt(&self, pair: &Arc<QueuePair>) -> Receipt {
        let op = Op::Read(self.at_peer(offset_of!(Fields, one)));
        let local = self.memory.registration.piece(offset_of!(Fields, receipt), 1);
        let mut read = Some(Work { id: SEND_ID, op, local, signalled: false });
        let (control, pair) = (self.clone(), Arc::downgrade(pair));
        Box::new(move || {
            let Some(pair) = pair.upgrade() else { return true };
            // SAFETY: the link keeps the piece registered for as long as it has the pair.
            read.take().is_some_and(|read| unsafe { pair.post_sends(&[read]) }.is_err())
                || control.fields().receipt.load(Ordering::Acquire) != 0
                || pair.has_stopped()
        })
    }

    fn at_peer(&self, offset: usize) -> Remote {
        Remote { address: self.peer.address.wrapping_add(offset as u64), ..self.peer }
    }
}
