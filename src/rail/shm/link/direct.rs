//! Copies straight between the buffers of a link's two ends.

use std::io;

use super::Link;
use crate::{
    memory::{Block, Segment, SpanMut},
    rail::{Access, Transfer, shm::process::Process},
    wire::Remote,
};

impl Link {
    /// A peer that has gone is in no system call, whatever it left in the gate.
    pub fn revoke(&self) -> bool {
        self.our_gate.shut() || self.socket.is_none()
    }

    pub fn recall_writes(&self) -> bool {
        self.our_gate.recall()
    }

    pub fn may_read(&self) -> bool {
        self.their_gate.read(|| ()).is_some()
    }

    /// The key that goes with exposed memory: the gate's pass for a write, and for a read that of
    /// the shared buffer in which the memory lies, or else zero.
    pub fn key_to(&mut self, memory: Segment, access: Access) -> u32 {
        match access {
            Access::Read => self.show(memory).unwrap_or(0),
            Access::Write => self.our_gate.pass(),
        }
    }

    fn show(&mut self, memory: Segment) -> Option<u32> {
        self.blocks.show(self.socket.as_ref()?, &Block::around(memory)?)
    }

    /// See [`Blocks::withdraw_freed`].
    pub fn withdraw_freed(&mut self) -> bool {
        self.socket.as_ref().is_none_or(|socket| self.blocks.withdraw_freed(socket))
    }

    /// Fills `local` from a shared buffer of the peer's, and says whether that worked.
    ///
    /// # Safety
    /// The memory of `local` must be writable.
    unsafe fn read_block(&mut self, local: &[Segment], remote: Remote) -> bool {
        if self.blocks.find(remote).is_none() {
            self.read_socket();
        }
        let Some(mut from) = self.blocks.find(remote) else { return false };
        let fill = |piece: &Segment| {
            // SAFETY: the caller's promise.
            let copied = unsafe { SpanMut::new(piece.ptr, piece.len) }.copy_from(from);
            from = from.skip(copied);
            copied == piece.len
        };
        self.their_gate.read(|| local.iter().all(fill)) == Some(true)
    }

    /// # Safety
    /// The memory of `local` must allow the copy.
    pub unsafe fn transfer(
        &mut self,
        access: Access,
        local: &[Segment],
        remote: Remote,
    ) -> Transfer {
        // SAFETY: the caller vouches for `local`.
        if access == Access::Read && remote.key != 0 && unsafe { self.read_block(local, remote) } {
            return Transfer::Done;
        }
        // SAFETY: the caller vouches for `local`.
        let copy = |process: &mut Process| unsafe { process.copy(access, local, remote.address) };
        if self.through_gate(access, remote.key, copy) { Transfer::Done } else { Transfer::Refused }
    }

    /// Runs `copy` if the peer's memory is open to us, and says whether the bytes moved.
    pub fn through_gate(
        &mut self,
        access: Access,
        key: u32,
        copy: impl FnOnce(&mut Process) -> io::Result<()>,
    ) -> bool {
        let Some(process) = &mut self.process else { return false };
        let copied = match access {
            Access::Read => self.their_gate.read(|| copy(process)),
            Access::Write => self.their_gate.write(key, || copy(process)),
        };
        if let Some(Err(error)) = &copied {
            crate::log!(debug, peer = %self.peer.identity(), %error, "a single copy failed");
        }
        matches!(copied, Some(Ok(())))
    }
}
