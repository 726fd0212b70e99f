//! Rings: frames that need no vbuf, and whose room comes back to the writer over the link.

use std::collections::VecDeque;

use super::link::{End, Parcel};
use crate::{rail::Abilities, wire::Remote};

/// The room that only urgent frames may take.
const URGENT_ROOM: usize = 256;

/// A ring, at its reader.
pub struct Ring {
    pub number: u32,
    pub frames: VecDeque<Vec<u8>>,
}

/// A ring, at its writer.
pub struct Attachment {
    pub number: u32,
    pub room: usize,
}

/// The room that a frame of `len` bytes takes in a ring.
fn ring_room(len: usize) -> usize {
    (len + 4).next_multiple_of(16)
}

impl End {
    pub fn open_ring(&mut self) -> Remote {
        self.numbered += 1;
        let old = self.ring.replace(Ring { number: self.numbered, frames: VecDeque::new() });
        assert!(old.is_none(), "the engine opened a second ring on one link");
        Remote { address: 0, key: self.numbered }
    }

    /// Drops the oldest frame, and returns the parcel that tells the writer.
    pub fn release_ring_frame(&mut self, len: usize) -> Parcel {
        let ring = self.ring.as_mut().expect("the engine read a ring that is not open");
        let frame = ring.frames.pop_front();
        assert_eq!(frame.map(|frame| frame.len()), Some(len), "the engine released another frame");
        Parcel::RingRoom(ring.number, ring_room(len))
    }

    pub fn attach_ring(&mut self, ring: Remote, abilities: Abilities) {
        let room = abilities.ring_bytes.max(ring_room(abilities.ring_frame) + URGENT_ROOM);
        let old = self.attached.replace(Attachment { number: ring.key, room });
        assert!(old.is_none(), "the engine attached a second ring on one link");
    }

    pub fn has_ring_room(&self, len: usize, urgent: bool) -> bool {
        let ring = self.attached.as_ref().expect("the engine wrote to no ring");
        ring_room(len) + if urgent { 0 } else { URGENT_ROOM } <= ring.room
    }

    pub fn write_ring(&mut self, frame: Vec<u8>) {
        let ring = self.attached.as_mut().expect("the engine wrote to no ring");
        ring.room -= ring_room(frame.len());
        self.unflushed.push(Parcel::RingFrame(ring.number, frame));
    }
}
