//! Puts, gets and flushes, at each level of the API.
#![allow(unsafe_code)]

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::{Endpoint, waiting::Watch};
use crate::{
    Buffer, Descriptor, Error, Key, PeerId, Place, Region, Regions, Request, Result, Segment,
    limits,
    protocol::{Kind, Notify, Op},
    rail::RailSet,
    wire::Extent,
};

pub(super) fn extent(place: Place, len: usize) -> Extent {
    Extent { key: place.key.0, offset: place.offset, len: len as u64 }
}

/// Empties `buffer`, and gives its first `len` bytes to fill.
///
/// # Safety
/// The buffer must not be used or dropped while the descriptor is in use.
pub(super) unsafe fn room(buffer: &mut BytesMut, len: usize) -> Result<Descriptor> {
    if buffer.capacity() < len {
        let mut larger = Vec::new();
        larger.try_reserve_exact(len).map_err(|_| Error::no_memory(len))?;
        *buffer = Bytes::from(larger).into();
        buffer.reserve(len);
    }
    buffer.clear();
    let ptr = buffer.spare_capacity_mut().as_mut_ptr().cast();
    // SAFETY: the capacity is at least `len`, and the caller keeps the buffer.
    Ok(unsafe { Descriptor::whole(Segment { ptr, len }) })
}

impl<R: RailSet> Endpoint<R> {
    /// The table whose regions peers reach through this endpoint, whenever it is polled.
    ///
    /// ```
    /// # fn main() -> prepost::Result<()> {
    /// use prepost::{Endpoint, Operation, Rights};
    /// let mut endpoint = Endpoint::builder().rails("shm").open()?;
    /// let myself = endpoint.insert(&endpoint.address())?;
    /// let region = endpoint.regions().register(vec![0; 64], Rights::ReadWrite, None)?;
    /// let counter = (myself, region.key(), 8);
    /// endpoint.put(counter, &40u64.to_ne_bytes(), None)?;
    /// assert_eq!(endpoint.fetch(counter, Operation::Sum, 2u64, None)?, 40);
    /// assert_eq!(endpoint.deregister(region, None)?[8..16], 42u64.to_ne_bytes());
    /// # Ok(()) }
    /// ```
    pub fn regions(&self) -> &Regions {
        self.engine.regions()
    }

    /// Serves `regions` in place of the endpoint's own table. Call it before peers use either.
    pub fn set_regions(&mut self, regions: Regions) {
        self.engine.set_regions(regions);
    }

    /// Withdraws `region`, polls until it [is released](Region::is_released), and returns its
    /// memory. That is empty for a raw region.
    pub fn deregister(&mut self, region: Region, timeout: Option<Duration>) -> Result<Vec<u8>> {
        region.withdraw();
        self.engine.tick(self.engine.rails().now());
        // Another endpoint may be the last to let go of it.
        if !self.recheck_until(&mut Watch::new(timeout), |_| region.is_released()) {
            return Err(Error::TimedOut);
        }
        Ok(region.into_vec().unwrap_or_default())
    }

    /// Copies up to [`limits::TRY_SEND`] bytes to a peer's region, with no request. If the peer
    /// refuses them, the next [`flush`](Self::flush) says so.
    ///
    /// After [`Error::WouldBlock`], call [`progress`](Self::progress) and try again.
    pub fn try_put(&mut self, to: impl Into<Place>, bytes: &[u8]) -> Result<()> {
        limits::check(bytes.len(), limits::TRY_SEND as u64, "bytes for try_put")?;
        let to = to.into();
        self.engine.try_put(to.peer, extent(to, bytes.len()), bytes.into())
    }

    /// Starts writing `bytes` to a peer's region. They come back as [`Buffer::Sent`].
    ///
    /// Like every one-sided request, it completes once the peer has applied or refused it, and
    /// after the earlier ones on that peer. It cannot be cancelled.
    pub fn start_put(&mut self, to: impl Into<Place>, bytes: Bytes) -> Result<Request> {
        // SAFETY: the request owns the bytes, which do not move, for as long as the descriptor.
        let memory = unsafe { Descriptor::whole(bytes[..].into()) };
        self.start_copy(Kind::Put, to.into(), memory, Buffer::Sent(bytes))
    }

    /// Starts reading `len` bytes of a peer's region. They replace the contents of `buffer`, which
    /// grows if it must, and comes back as [`Buffer::Filled`].
    pub fn start_get(
        &mut self,
        from: impl Into<Place>,
        len: usize,
        mut buffer: BytesMut,
    ) -> Result<Request> {
        // SAFETY: the request owns the buffer, whose bytes do not move, for as long as the descriptor.
        let memory = unsafe { room(&mut buffer, len)? };
        self.start_copy(Kind::Get, from.into(), memory, Buffer::Filled(buffer))
    }

    /// Starts a request that completes after all earlier one-sided operations on `peer`. It fails
    /// if a [`try_put`](Self::try_put) since the last flush was refused.
    pub fn start_flush(&mut self, peer: PeerId) -> Result<Request> {
        self.start_copy(Kind::Flush, (peer, Key(0), 0).into(), Descriptor::default(), Buffer::None)
    }

    /// Writes `bytes` to a peer's region, and blocks until they are there.
    ///
    /// After [`Error::TimedOut`] all of them are written or none, which a later
    /// [`flush`](Self::flush) waits for. Only a put with no timeout can go in a single copy.
    pub fn put(
        &mut self,
        to: impl Into<Place>,
        bytes: &[u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let to = to.into();
        let op = Op::new(Kind::Put, extent(to, bytes.len()), timeout.is_some());
        // SAFETY: `perform` does not return until it has finished with the memory.
        self.perform(to.peer, op, unsafe { Descriptor::whole(bytes.into()) }, timeout)
    }

    /// Fills `buffer` from a peer's region. Only a get with no timeout can go in a single copy.
    pub fn get(
        &mut self,
        from: impl Into<Place>,
        buffer: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let from = from.into();
        let op = Op::new(Kind::Get, extent(from, buffer.len()), timeout.is_some());
        // SAFETY: `perform` does not return until it has finished with the memory.
        self.perform(from.peer, op, unsafe { Descriptor::whole(buffer.into()) }, timeout)
    }

    /// The blocking form of [`start_flush`](Self::start_flush).
    pub fn flush(&mut self, peer: PeerId, timeout: Option<Duration>) -> Result<()> {
        let op = Op::new(Kind::Flush, Extent::default(), timeout.is_some());
        self.perform(peer, op, Descriptor::default(), timeout)
    }

    /// Starts writing the pieces of `bytes`, one after another, to a peer's region.
    ///
    /// # Safety
    /// The memory must be readable. If it is longer than [`limits::TRY_SEND`], it must stay so,
    /// and unchanged, until the request has completed or the endpoint has [closed](Self::close).
    pub unsafe fn put_raw(&mut self, to: impl Into<Place>, bytes: &[Segment]) -> Result<Request> {
        // SAFETY: the caller vouches for the memory, and a short put is done with it on return.
        self.start_copy(Kind::Put, to.into(), unsafe { Descriptor::pieces(bytes)? }, Buffer::None)
    }

    /// Starts filling the pieces of `buffer`, one after another, from a peer's region.
    ///
    /// # Safety
    /// The memory must stay writable, and unused, until the request has completed or the endpoint
    /// has [closed](Self::close).
    pub unsafe fn get_raw(
        &mut self,
        from: impl Into<Place>,
        buffer: &[Segment],
    ) -> Result<Request> {
        // SAFETY: the caller vouches for the memory.
        let memory = unsafe { Descriptor::pieces(buffer)? };
        self.start_copy(Kind::Get, from.into(), memory, Buffer::None)
    }

    /// As [`put_raw`](Self::put_raw), for any kind of buffer. One with callbacks goes in frames.
    pub fn put_described(&mut self, to: impl Into<Place>, bytes: Descriptor) -> Result<Request> {
        self.start_copy(Kind::Put, to.into(), bytes, Buffer::None)
    }

    /// As [`get_raw`](Self::get_raw), for any kind of buffer. One with callbacks is filled from frames.
    pub fn get_described(&mut self, from: impl Into<Place>, buffer: Descriptor) -> Result<Request> {
        self.start_copy(Kind::Get, from.into(), buffer, Buffer::None)
    }

    fn start_copy(
        &mut self,
        kind: Kind,
        at: Place,
        memory: Descriptor,
        buffer: Buffer,
    ) -> Result<Request> {
        let op = Op::new(kind, extent(at, memory.len()), false);
        self.engine.start_access(at.peer, op, (memory, buffer), Notify::Queue)
    }

    /// Starts `op` and waits for it. Afterwards the engine has let go of `memory`.
    pub(super) fn perform(
        &mut self,
        peer: PeerId,
        op: Op,
        memory: Descriptor,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let request = self.engine.start_access(peer, op, (memory, Buffer::None), Notify::Caller)?;
        self.await_borrowed(request, &mut Watch::new(timeout)).map(drop)
    }
}
