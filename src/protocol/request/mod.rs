//! Requests: their names, what the engine keeps for each, and what the caller gets back.

mod table;

use bytes::{Bytes, BytesMut};
pub use table::{Pin, Requests};

use super::{
    receive::{Arrival, Envelope, Recv},
    send::Send,
};
use crate::{Descriptor, Error, Lent, PeerId, Result, cuda::DeviceBuffer};

/// Names an operation from its start until its completion is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    index: u32,
    serial: u32,
}

impl Request {
    /// A small number that no other open request of the endpoint has, for the caller's own tables.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// The name as a number, for a caller that keeps it outside Rust.
    #[inline]
    pub fn to_bits(self) -> u64 {
        u64::from(self.serial) << 32 | u64::from(self.index)
    }

    /// Undoes [`to_bits`](Self::to_bits). An endpoint refuses a name that is not of an open request.
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self { index: bits as u32, serial: (bits >> 32) as u32 }
    }

    #[inline]
    pub(crate) fn id(self) -> u32 {
        self.index
    }
}

/// Three words of the caller's that a request carries to its completion: see
/// [`set_context`](crate::Endpoint::set_context).
pub type Context = [usize; 3];

/// The buffer that a request owned, which comes back with its completion.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Buffer {
    /// It owned none.
    #[default]
    None,
    /// The payload of [`start_send`](crate::Endpoint::start_send), or of a put.
    Sent(Bytes),
    /// The buffer of [`start_recv`](crate::Endpoint::start_recv), holding what was received.
    /// Likewise what a get or an atomic fetched.
    Filled(BytesMut),
    /// What [`start_recv_lent`](crate::Endpoint::start_recv_lent) received.
    Lent(Lent),
    /// The buffer of [`start_send_device`](crate::Endpoint::start_send_device) or
    /// [`start_recv_device`](crate::Endpoint::start_recv_device).
    Device(DeviceBuffer),
}

/// The end of a request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The request, whose name now means nothing.
    pub request: Request,
    /// How it went.
    pub result: Result<()>,
    /// The message that a receive matched, even if it then failed.
    pub envelope: Option<Envelope>,
    /// The buffer that the request owned.
    pub buffer: Buffer,
    /// For a message taken by [`recv_many_raw`](crate::Endpoint::recv_many_raw): that request, and
    /// the offset of the message in its buffer.
    pub part_of: Option<(Request, usize)>,
    /// The context of the request, or of the one that it is part of. Zeros if it was given none.
    pub context: Context,
    /// Where a lent message stands among the others, in case it is put back.
    pub(crate) arrival: Arrival,
}

/// Who hears that a request is complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Notify {
    /// The completion queue.
    Queue,
    /// Only the blocking call that started it.
    Caller,
    /// The matcher, for which it fetches a message.
    Matcher,
    /// Nobody: it is freed.
    #[default]
    Nobody,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    Working,
    /// Its work is done or has failed, but it has pins.
    Ended,
    #[default]
    Complete,
}

#[derive(Debug)]
pub enum Work {
    Send(Send),
    Recv(Recv),
    /// Its state is in its peer's queue of operations.
    OneSided(PeerId),
}

impl Default for Work {
    fn default() -> Self {
        Self::Recv(Recv::default())
    }
}

/// A vacant entry is a bare receive that is complete, so that opening one writes little.
#[derive(Debug, Default)]
pub struct Entry {
    serial: u32,
    /// How many [`Pin`]s there are of it.
    pins: u32,
    next_vacant: u32,
    stage: Stage,
    notify: Notify,
    /// It is a receive of one message into one piece of memory, and has not failed.
    bare: bool,
    /// It is bare, and one frame has filled it.
    filled: bool,
    /// The message that it has matched.
    pub(super) envelope: Option<Envelope>,
    context: Context,
    memory: Descriptor,
    /// What keeps `memory` alive, unless the caller does.
    owned: Buffer,
    error: Option<Box<Error>>,
    work: Work,
}

// With an MPI's own request beside it, an open send takes no more than it does under UCX.
const _: () = assert!(size_of::<Entry>() <= 208);

impl Entry {
    #[inline(always)]
    pub(super) fn memory(&self) -> &Descriptor {
        &self.memory
    }

    #[inline(always)]
    pub(super) fn memory_mut(&mut self) -> &mut Descriptor {
        &mut self.memory
    }

    /// Gives it any kind of memory.
    #[inline]
    pub fn describe(&mut self, memory: Descriptor) {
        self.bare &= memory.is_whole();
        self.memory = memory;
    }

    /// Gives it what keeps its memory alive, and returns what it owned before.
    #[inline(always)]
    pub fn own(&mut self, owned: Buffer) -> Buffer {
        std::mem::replace(&mut self.owned, owned)
    }

    /// Whether its memory is the caller's, and so cannot be left to a peer for good.
    pub(super) fn owns_nothing(&self) -> bool {
        matches!(self.owned, Buffer::None)
    }

    /// Records why it fails, unless a reason is recorded already.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        self.bare = false;
        self.error.get_or_insert_with(|| Box::new(error));
    }

    /// Undoes [`fail`](Self::fail).
    pub(super) fn forgive(&mut self) {
        self.error = None;
    }

    #[inline(always)]
    pub(super) fn error(&self) -> Option<&Error> {
        self.error.as_deref()
    }

    /// The peer that it is with, if that is known.
    pub(super) fn peer(&self) -> Option<PeerId> {
        match &self.work {
            Work::Send(send) => Some(send.peer()),
            Work::Recv(_) => self.envelope.map(|envelope| envelope.peer),
            Work::OneSided(peer) => Some(*peer),
        }
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pins > 0
    }

    pub(super) fn notifies(&self) -> Notify {
        self.notify
    }

    #[inline(always)]
    pub(super) fn work(&self) -> &Work {
        &self.work
    }

    #[inline(always)]
    pub(super) fn as_send(&mut self) -> Option<(&mut Send, &mut Descriptor)> {
        if let Work::Send(send) = &mut self.work { Some((send, &mut self.memory)) } else { None }
    }

    #[inline(always)]
    pub(super) fn as_recv(&mut self) -> Option<&mut Recv> {
        if let Work::Recv(recv) = &mut self.work { Some(recv) } else { None }
    }

    /// Its pin on the receive that it is part of.
    #[inline(always)]
    fn whole(&mut self) -> Option<&mut Option<Pin>> {
        Some(&mut self.as_recv()?.rest.as_mut()?.whole).filter(|whole| whole.is_some())
    }

    #[inline(always)]
    fn vacate(&mut self, next: u32) {
        (self.serial, self.next_vacant) = (!self.serial, next);
        (self.stage, self.notify) = (Stage::Complete, Notify::Nobody);
    }
}
