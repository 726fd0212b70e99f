//! Requests: their names, and what the engine keeps for each.

mod lineup;
mod table;

use bytes::{Bytes, BytesMut};

pub use table::Requests;

use super::{
    outgoing::Send,
    receive::{Recv, Role},
};
use crate::{Error, Lent, PeerId, memory::Scatter};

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

    #[inline]
    pub(crate) fn id(self) -> u32 {
        self.index
    }

    pub(crate) fn to_wire(self) -> u64 {
        u64::from(self.serial) << 32 | u64::from(self.index)
    }

    pub(crate) fn from_wire(bits: u64) -> Self {
        Self { index: bits as u32, serial: (bits >> 32) as u32 }
    }
}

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
}

/// Who hears that a request has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The completion queue.
    Report,
    /// Only the blocking call that started it.
    Await,
    /// Nobody: it is freed.
    Forget,
}

#[derive(Debug)]
pub enum Work {
    Send(Send),
    Recv(Recv),
    /// Its state is in its peer's queue of operations.
    OneSided,
}

#[derive(Debug)]
pub struct Entry {
    serial: u32,
    pub fate: Fate,
    pub finished: bool,
    /// The peer whose failure ends it.
    pub peer: Option<PeerId>,
    pub memory: Scatter,
    /// What keeps `memory` alive, unless the caller does.
    pub buffer: Buffer,
    pub error: Option<Box<Error>>,
    pub work: Work,
}

impl Entry {
    #[inline(always)]
    pub fn new(fate: Fate, peer: Option<PeerId>, memory: Scatter, work: Work) -> Self {
        let buffer = Buffer::None;
        Self { serial: 0, fate, finished: false, peer, memory, buffer, error: None, work }
    }

    /// Records why it fails, unless a reason is recorded already.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert_with(|| Box::new(error));
    }

    #[inline(always)]
    pub fn as_send(&mut self) -> Option<&mut Send> {
        if let Work::Send(send) = &mut self.work { Some(send) } else { None }
    }

    #[inline(always)]
    pub fn as_recv(&mut self) -> Option<&mut Recv> {
        if let Work::Recv(recv) = &mut self.work { Some(recv) } else { None }
    }

    /// What stands in the place of a request that has been freed: a plain receive that is over.
    fn vacant() -> Self {
        let work = Work::Recv(Recv::new(Role::Plain, false, false));
        Self { finished: true, ..Self::new(Fate::Forget, None, Scatter::default(), work) }
    }

    #[inline(always)]
    fn is_recv(&self) -> bool {
        matches!(self.work, Work::Recv(_))
    }
}
