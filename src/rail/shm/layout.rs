//! Where things lie in the segment that the two ends of a link share.
//!
//! The control words of both directions share the first page. The rest takes memory only while it
//! is in use, so an idle link costs that page and its posted vbufs.

use super::{arena, gate, queue, ring::Ring};
use crate::{sync::Shared, wire::MAX_WINDOW};

/// The capacity of a ring.
pub const RING: usize = 256 << 10;
/// The size of a segment.
pub const SIZE: usize = PAGE + 2 * BULK;

const PAGE: usize = 4096;

// One end's half of the first page.
const GATE: usize = 0;
const COPIES: usize = GATE + gate::SIZE;
const QUEUE: usize = 128;
const CONTROL: usize = PAGE / 2;
const _: () = assert!(QUEUE + queue::size(MAX_WINDOW) <= CONTROL);

/// The memory that a ring takes.
pub const RING_PAGES: usize = Ring::<RING>::SIZE.next_multiple_of(PAGE);
pub const WIDE_RING_PAGES: usize = Ring::<RING>::WIDE_SIZE.next_multiple_of(PAGE);
const BULK: usize = arena::SIZE + WIDE_RING_PAGES;

/// Which end of a link a process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Acceptor,
    Connector,
}

/// The parts of a segment through which one end receives.
pub struct Half {
    /// Guards this end's private memory.
    pub gate: Shared,
    /// One word, which is set if this end can copy to and from the other's private memory.
    pub copies: Shared,
    pub queue: Shared,
    pub arena: Shared,
    pub ring: Shared,
}

/// The half of `end`, and the other's.
pub fn split(segment: &Shared, end: End) -> (Half, Half) {
    let half = |side: usize| {
        let (control, bulk) = (side * CONTROL, PAGE + side * BULK);
        Half {
            gate: segment.part(control + GATE, gate::SIZE),
            copies: segment.part(control + COPIES, 4),
            queue: segment.part(control + QUEUE, queue::size(MAX_WINDOW)),
            arena: segment.part(bulk, arena::SIZE),
            ring: segment.part(bulk + arena::SIZE, WIDE_RING_PAGES),
        }
    };
    (half(end as usize), half(1 - end as usize))
}
