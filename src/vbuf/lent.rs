//! Buffers lent to the caller, which find their way home from any thread.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use bytes::Bytes;
use crossbeam_queue::ArrayQueue;

use super::{Class, Pool, Vbuf};
use crate::sync::{AtomicU32, Ordering};

/// How many returned vbufs can wait for the endpoint's next poll. More are simply freed.
const WAITING: usize = 256;

#[derive(Debug)]
struct Home {
    returned: ArrayQueue<Vbuf>,
    /// The size of the buffers that are out, in units of the smallest class.
    out: AtomicU32,
}

/// The lender's side: makes loans, and counts what has not come back.
#[derive(Debug)]
pub struct Loans {
    home: Arc<Home>,
    headroom: usize,
}

impl Loans {
    /// A lender that leaves `headroom` bytes before each payload.
    pub fn new(headroom: usize) -> Self {
        let home = Home { returned: ArrayQueue::new(WAITING), out: AtomicU32::new(0) };
        Self { home: Arc::new(home), headroom }
    }

    /// A buffer for a payload of `len` bytes, or `None` if there is no memory for it.
    pub fn lend(&self, pool: &mut Pool, len: usize) -> Option<Lent> {
        self.collect(pool);
        let end = len.checked_add(self.headroom)?;
        let room = match Class::holding(end) {
            Some(class) => Room::Pooled(pool.take(class)?),
            // Fresh pages are zero already, and take no memory until bytes arrive in them.
            None => Room::Own(Some(Box::new(Large(bytemuck::try_zeroed_slice_box(end).ok()?)))),
        };
        let (home, headroom) = (self.home.clone(), self.headroom as u32);
        let loan = Loan { room, home, headroom, end: end as u32 };
        self.home.out.fetch_add(loan.units(), Ordering::Relaxed);
        Some(Lent(loan))
    }

    /// Moves the vbufs that have come home into `pool`.
    pub fn collect(&self, pool: &mut Pool) {
        while let Some(vbuf) = self.home.returned.pop() {
            pool.give(vbuf);
        }
    }

    /// The size of the buffers that are out.
    pub fn bytes_out(&self) -> u64 {
        u64::from(self.home.out.load(Ordering::Relaxed)) * Class::CONTROL.bytes() as u64
    }
}

/// The headroom and the payload. It is no larger than `Bytes`, since every completion has room for it.
struct Loan {
    room: Room,
    home: Arc<Home>,
    headroom: u32,
    /// How much of a vbuf is used.
    end: u32,
}

enum Room {
    Pooled(Vbuf),
    /// For what no class holds.
    Own(Option<Box<Large>>),
}

struct Large(Box<[u8]>);

impl Loan {
    fn units(&self) -> u32 {
        let bytes =
            if let Room::Pooled(vbuf) = &self.room { vbuf.capacity() } else { self.as_ref().len() };
        bytes.div_ceil(Class::CONTROL.bytes()) as u32
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        match &self.room {
            Room::Pooled(vbuf) => &vbuf.private()[..self.end as usize],
            Room::Own(large) => large.as_ref().map_or(&[], |large| &large.0),
        }
    }
}

impl AsMut<[u8]> for Loan {
    fn as_mut(&mut self) -> &mut [u8] {
        match &mut self.room {
            Room::Pooled(vbuf) => &mut vbuf.private_mut()[..self.end as usize],
            Room::Own(large) => large.as_mut().map_or(&mut [], |large| &mut large.0),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.home.out.fetch_sub(self.units(), Ordering::Relaxed);
        if let Room::Pooled(vbuf) = std::mem::replace(&mut self.room, Room::Own(None)) {
            let _ = self.home.returned.push(vbuf);
        }
    }
}

/// A received payload in a buffer of the endpoint's own. It dereferences to the payload.
///
/// It can be kept, or sent to another thread, and may outlive the endpoint. It counts against the
/// endpoint's budget until it is dropped.
pub struct Lent(Loan);

impl Lent {
    /// The bytes just before the payload, as many as the `headroom` setting asks for, for the
    /// caller's own header. Their contents are arbitrary.
    pub fn headroom_mut(&mut self) -> &mut [u8] {
        let headroom = self.0.headroom as usize;
        &mut self.0.as_mut()[..headroom]
    }

    /// The payload, without copying it.
    pub fn into_bytes(self) -> Bytes {
        let headroom = self.0.headroom as usize;
        self.into_bytes_with_headroom().slice(headroom..)
    }

    /// The headroom followed by the payload, without copying them.
    pub fn into_bytes_with_headroom(self) -> Bytes {
        Bytes::from_owner(self.0)
    }
}

impl Deref for Lent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.as_ref()[self.0.headroom as usize..]
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut [u8] {
        let headroom = self.0.headroom as usize;
        &mut self.0.as_mut()[headroom..]
    }
}

impl fmt::Debug for Lent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lent({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_counts_until_another_thread_drops_it_and_is_then_reused() {
        let (loans, mut pool) = (Loans::new(16), Pool::new(0));
        let mut lent = loans.lend(&mut pool, 100).unwrap();
        lent.fill(2);
        lent.headroom_mut().fill(1);
        let bytes = lent.into_bytes_with_headroom();
        assert_eq!(bytes, [[1; 16].as_slice(), &[2; 100]].concat());
        assert_eq!(loans.bytes_out(), 128);
        std::thread::spawn(move || drop(bytes)).join().unwrap();
        assert_eq!(loans.bytes_out(), 0);
        assert_eq!(*loans.lend(&mut pool, 100).unwrap(), [2; 100]);
    }
}
