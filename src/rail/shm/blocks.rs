//! The [shared buffers](crate::SharedBuffer) that the two ends of a link have shown each other.
//!
//! A block's file goes over the socket before the first envelope that names it. One that the peer
//! has not mapped, for whatever reason, is read like any other memory.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak},
};

use super::socket;
use crate::{
    memory::{Block, Mapping, Span},
    wire::Remote,
};

/// The most blocks that one end has mapped of the other's.
const MOST: usize = 64;

/// A message on the socket: a block's key, address and length. With no file, it withdraws the key.
pub type Note = [u64; 3];

#[derive(Debug)]
struct Mapped {
    key: u32,
    address: u64,
    mapping: Mapping,
}

#[derive(Debug, Default)]
pub struct Blocks {
    /// Ours, oldest first.
    shown: VecDeque<(u32, Weak<Block>)>,
    mapped: Vec<Mapped>,
}

fn withdraw(socket: impl AsFd, key: u32) -> bool {
    socket::send(socket, bytemuck::bytes_of::<Note>(&[key.into(), 0, 0]), &[]).is_ok()
}

impl Blocks {
    /// Lets the peer map `block`, and returns its key unless the socket is full.
    pub fn show(&mut self, socket: impl AsFd, block: &Arc<Block>) -> Option<u32> {
        if !self.shown.iter().any(|&(key, _)| key == block.key) {
            if self.shown.len() == MOST {
                withdraw(&socket, self.shown[0].0).then(|| self.shown.pop_front())?;
            }
            let note: Note =
                [block.key.into(), block.address() as u64, block.mapping.size() as u64];
            socket::send(&socket, bytemuck::bytes_of(&note), &[block.file.as_fd()]).ok()?;
            self.shown.push_back((block.key, Arc::downgrade(block)));
        }
        Some(block.key)
    }

    /// Has the peer unmap the blocks that we have freed. Returns false if the socket was full.
    pub fn withdraw_freed(&mut self, socket: impl AsFd) -> bool {
        let mut all = true;
        self.shown.retain(|(key, block)| {
            if block.strong_count() > 0 {
                return true;
            }
            all = all && withdraw(&socket, *key);
            !all
        });
        all
    }

    /// Acts on a note from the peer.
    pub fn heed(&mut self, [key, address, len]: Note, file: Option<OwnedFd>) {
        let key = key as u32;
        self.mapped.retain(|mapped| mapped.key != key);
        if let Some(file) = file.filter(|_| self.mapped.len() < MOST)
            && let Ok(mapping) = Mapping::open_to_read(file, len as usize)
        {
            self.mapped.push(Mapped { key, address, mapping });
        }
    }

    /// The peer's bytes from `remote` to the end of their block, if that is mapped.
    pub fn find(&self, remote: Remote) -> Option<Span<'_>> {
        let Mapped { address, mapping, .. } = self.mapped.iter().find(|it| it.key == remote.key)?;
        // SAFETY: the mapping is readable, and lives as long as the borrow.
        let whole = unsafe { Span::new(mapping.start().as_ptr(), mapping.size()) };
        Some(whole.skip(remote.address.checked_sub(*address)? as usize))
    }
}
