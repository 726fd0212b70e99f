//! The endpoint's pool: size classes, spare vbufs, and the limit on windows and rings.

use super::{HEAP, Vbuf};
use crate::wire;

/// How many bytes of spare heap vbufs are kept for reuse. More go back to the allocator, so that
/// a burst in one class does not pin memory that the next burst needs in another.
const SPARE_BYTES: usize = 2 << 20;

/// A vbuf size: a power of two from [`CONTROL`](Self::CONTROL) to [`BULK`](Self::BULK).
///
/// The budget is charged for a vbuf's whole size, so the classes lie close together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(u8);

impl Class {
    /// The smallest class.
    pub const CONTROL: Self = Self(6);
    /// The class that is posted to rails.
    pub const EAGER: Self = Self(wire::FRAME.ilog2() as u8);
    /// The largest class: it holds any message that is sent without a rendezvous.
    pub const BULK: Self = Self(wire::MAX_EAGER.ilog2() as u8);

    /// The smallest class that holds `len` bytes.
    #[inline]
    pub fn holding(len: usize) -> Option<Self> {
        let bytes = len.clamp(Self::CONTROL.bytes(), Self::BULK.bytes()).next_power_of_two();
        (len <= bytes).then_some(Self(bytes.trailing_zeros() as u8))
    }

    /// The size of its vbufs.
    #[inline]
    pub const fn bytes(self) -> usize {
        1 << self.0
    }

    fn shelf(self) -> usize {
        usize::from(self.0 - Self::CONTROL.0)
    }
}

/// Memory that a rail can receive into where the heap will not do: shared, or registered.
pub trait Arena {
    /// A vbuf of [`Class::EAGER`], or `None` if the arena cannot grow.
    ///
    /// # Safety
    /// The vbuf, and any that the rail hands back in its place, must not be used once the link is
    /// closed or the rail dropped. It may be posted only on that link, and restored only here.
    unsafe fn carve(&mut self) -> Option<Vbuf>;
    /// Takes back a vbuf that `carve` gave. Any other is a bug, and may panic.
    fn restore(&mut self, vbuf: Vbuf);
}

/// Where every vbuf comes from and goes back to.
#[derive(Debug)]
pub struct Pool {
    spare: [Vec<Vbuf>; (Class::BULK.0 - Class::CONTROL.0 + 1) as usize],
    spare_bytes: usize,
    limit: usize,
    reserved: usize,
}

impl Pool {
    /// A pool that lets windows and rings take `limit` bytes beyond each channel's floor.
    pub fn new(limit: usize) -> Self {
        Self { spare: Default::default(), spare_bytes: 0, limit, reserved: 0 }
    }

    /// A heap vbuf, or `None` if the allocator has no memory.
    #[inline]
    pub fn take(&mut self, class: Class) -> Option<Vbuf> {
        let Some(vbuf) = self.spare[class.shelf()].pop() else {
            return Vbuf::on_heap(class);
        };
        self.spare_bytes -= class.bytes();
        Some(vbuf)
    }

    /// Takes back a heap vbuf.
    #[inline]
    pub fn give(&mut self, vbuf: Vbuf) {
        if let Some(class) = Class::holding(vbuf.capacity())
            && vbuf.place == HEAP
            && self.spare_bytes + class.bytes() <= SPARE_BYTES
        {
            self.spare_bytes += class.bytes();
            self.spare[class.shelf()].push(vbuf);
        }
    }

    /// A vbuf to post, from the rail's arena if it has one.
    ///
    /// # Safety
    /// As for [`Arena::carve`].
    pub unsafe fn take_for_rail(&mut self, arena: Option<&mut dyn Arena>) -> Option<Vbuf> {
        // SAFETY: the caller's promise is passed on.
        arena.map_or_else(|| self.take(Class::EAGER), |arena| unsafe { arena.carve() })
    }

    /// Takes back a vbuf from [`take_for_rail`](Self::take_for_rail).
    pub fn give_from_rail(&mut self, vbuf: Vbuf, arena: Option<&mut dyn Arena>) {
        match arena {
            Some(arena) => arena.restore(vbuf),
            None => self.give(vbuf),
        }
    }

    /// Sets `bytes` aside for a window or a ring, unless that is more than half of what is left:
    /// a peer that then stops polling must not tie up everything.
    pub fn reserve(&mut self, bytes: usize) -> bool {
        let granted = bytes <= self.limit.saturating_sub(self.reserved) / 2;
        if granted {
            self.reserved += bytes;
        }
        granted
    }

    /// Whether half of the pool would still be free after `bytes` more were set aside.
    pub fn has_plenty_for(&self, bytes: usize) -> bool {
        self.reserved + bytes <= self.limit / 2
    }

    /// Whether less than an eighth is free.
    pub fn is_tight(&self) -> bool {
        self.reserved > self.limit - self.limit / 8
    }

    /// Undoes [`reserve`](Self::reserve).
    pub fn unreserve(&mut self, bytes: usize) {
        self.reserved -= bytes;
    }

    /// The bytes that windows and rings take now.
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// Gives the spare vbufs back to the allocator.
    pub fn trim(&mut self) {
        self.spare = Default::default();
        self.spare_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_gets_the_smallest_class_that_holds_it() {
        let bytes = |len| Class::holding(len).map(Class::bytes);
        assert_eq!([0, 64, 65, 65536].map(bytes), [64, 64, 128, 65536].map(Some));
        assert_eq!([65537, usize::MAX].map(bytes), [None, None]);
    }

    #[test]
    fn a_returned_vbuf_is_used_again() {
        let mut pool = Pool::new(0);
        let mut vbuf = pool.take(Class::EAGER).unwrap();
        vbuf.private_mut()[0] = 7;
        pool.give(vbuf);
        assert_eq!(pool.take(Class::EAGER).unwrap().private()[0], 7);
    }

    #[test]
    fn spares_are_bounded() {
        let mut pool = Pool::new(0);
        let vbufs: Vec<_> = (0..100).map(|_| pool.take(Class::BULK).unwrap()).collect();
        vbufs.into_iter().for_each(|vbuf| pool.give(vbuf));
        assert_eq!(pool.spare_bytes, SPARE_BYTES);
    }

    #[test]
    fn no_reservation_takes_more_than_half_of_what_is_left() {
        let mut pool = Pool::new(1000);
        assert_eq!(
            [501, 500, 251, 250].map(|bytes| pool.reserve(bytes)),
            [false, true, false, true]
        );
        pool.unreserve(500);
        assert_eq!(pool.reserved(), 250);
    }
}
