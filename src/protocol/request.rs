//! The table of open requests, and the queue of those that have finished.

use std::ops::{Index, IndexMut};

use bytes::{Bytes, BytesMut};
use slab::Slab;

use super::{
    outgoing::Send,
    receive::{Envelope, Recv, Role},
};
use crate::{Error, Lent, PeerId, Result, limits, memory::Scatter};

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

/// Indexing takes the id of a request that the engine knows to be open.
#[derive(Debug)]
pub struct Requests {
    ids: Slab<()>,
    /// Apart from the slab, so that they are written and read in place. Vacant ones own nothing.
    entries: Vec<Entry>,
    serial: u32,
    receives: usize,
    /// Finished requests, oldest first, among `stale` ones that were taken out of turn.
    /// The first `taken` are over.
    finished: Vec<Request>,
    taken: usize,
    stale: usize,
}

impl Requests {
    /// Each endpoint counts from its own `serial`, so one's request means nothing to another.
    pub fn new(serial: u32) -> Self {
        Self {
            ids: Slab::new(),
            entries: Vec::new(),
            serial,
            receives: 0,
            finished: Vec::new(),
            taken: 0,
            stale: 0,
        }
    }

    /// The number of open requests.
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// A number that changes whenever a request is opened.
    pub fn last_opened(&self) -> u32 {
        self.serial
    }

    #[inline(always)]
    pub fn admit_send(&self) -> Result<()> {
        let sends = self.ids.len() - self.receives;
        limits::check(sends + 1, limits::OPEN_SENDS as u64, "open sends")
    }

    #[inline(always)]
    pub fn admit_recv(&self) -> Result<()> {
        limits::check(self.receives + 1, limits::POSTED_RECEIVES as u64, "posted receives")
    }

    pub fn open(&mut self, entry: Entry) -> Request {
        self.receives += usize::from(entry.is_recv());
        let (request, place) = self.vacancy();
        *place = Entry { serial: request.serial, ..entry };
        request
    }

    /// Opens a plain receive, writing only what differs from a vacant entry.
    #[inline(always)]
    pub fn open_recv(
        &mut self,
        fate: Fate,
        peer: Option<PeerId>,
        (untagged, timed): (bool, bool),
        memory: impl FnOnce() -> Scatter,
    ) -> Request {
        self.receives += 1;
        let (request, entry) = self.vacancy();
        (entry.serial, entry.fate, entry.finished, entry.peer) =
            (request.serial, fate, false, peer);
        std::mem::forget(std::mem::replace(&mut entry.memory, memory()));
        if let Some(recv) = entry.as_recv() {
            (recv.untagged, recv.timed, recv.envelope) = (untagged, timed, None);
        }
        request
    }

    #[inline(always)]
    fn vacancy(&mut self) -> (Request, &mut Entry) {
        self.serial = self.serial.wrapping_add(1);
        let index = self.ids.insert(());
        if index >= self.entries.len() {
            self.grow();
        }
        (Request { index: index as u32, serial: self.serial }, &mut self.entries[index])
    }

    #[cold]
    fn grow(&mut self) {
        self.entries.push(Entry::vacant());
    }

    #[inline(always)]
    pub fn name(&self, id: u32) -> Request {
        Request { index: id, serial: self[id].serial }
    }

    #[inline(always)]
    pub fn get(&self, request: Request) -> Option<&Entry> {
        self.entries.get(request.index()).filter(|entry| entry.serial == request.serial)
    }

    /// The entry, if the request is open and has not finished.
    #[inline(always)]
    pub fn unfinished(&mut self, request: Request) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(request.index());
        entry.filter(|entry| entry.serial == request.serial && !entry.finished)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Request, &Entry)> {
        self.ids.iter().map(|(index, ())| (self.name(index as u32), &self.entries[index]))
    }

    #[inline(always)]
    pub fn finish(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        entry.finished = true;
        match entry.fate {
            Fate::Report => {
                let request = Request { index: id, serial: entry.serial };
                if self.finished.len() == self.finished.capacity() {
                    self.make_room();
                }
                self.finished.push(request);
            }
            Fate::Await => {}
            Fate::Forget => self.free(id),
        }
    }

    /// Leaves at least half of the completion queue's allocation free.
    #[cold]
    fn make_room(&mut self) {
        self.finished.drain(..std::mem::take(&mut self.taken));
        self.finished.reserve(self.finished.len().max(256));
    }

    /// Frees a request that is not in the completion queue.
    #[inline(never)]
    pub fn free(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        self.receives -= usize::from(entry.is_recv());
        *entry = Entry { serial: !entry.serial, ..Entry::vacant() };
        self.ids.remove(id as usize);
    }

    /// As [`free`](Self::free) for a receive with nothing to report or drop but its envelope.
    #[inline(always)]
    pub fn free_if_received(&mut self, id: u32) -> Option<Envelope> {
        let entry = &mut self.entries[id as usize];
        let Entry {
            work: Work::Recv(Recv { role: Role::Plain, envelope: Some(envelope), .. }),
            buffer: Buffer::None,
            error: None,
            memory,
            ..
        } = entry
        else {
            return None;
        };
        if memory.is_allocated() || envelope.len > memory.len() as u64 {
            return None;
        }
        (entry.serial, entry.fate) = (!entry.serial, Fate::Forget);
        self.receives -= 1;
        self.ids.try_remove(id as usize);
        Some(*envelope)
    }

    /// Whether the completion queue has a request.
    #[inline(always)]
    pub fn any_finished(&self) -> bool {
        self.finished.len() > self.taken + self.stale
    }

    /// Takes the oldest request out of the completion queue. The caller frees it.
    #[inline(always)]
    pub fn pop_finished(&mut self) -> Option<Request> {
        loop {
            let request = *self.finished.get(self.taken)?;
            self.taken += 1;
            if self.stale == 0 || self.get(request).is_some() {
                return Some(request);
            }
            self.stale -= 1;
        }
    }

    /// Takes a given request out of the completion queue. The caller frees it.
    #[inline(always)]
    pub fn unqueue(&mut self, request: Request) {
        if self.finished.get(self.taken) == Some(&request) {
            self.taken += 1;
            return;
        }
        self.stale += 1;
        if self.stale > (self.finished.len() - self.taken) / 2 {
            let mut finished = std::mem::take(&mut self.finished);
            finished.drain(..std::mem::take(&mut self.taken));
            finished.retain(|&other| other != request && self.get(other).is_some());
            (self.finished, self.stale) = (finished, 0);
        }
    }
}

impl Index<u32> for Requests {
    type Output = Entry;

    #[inline(always)]
    fn index(&self, id: u32) -> &Entry {
        &self.entries[id as usize]
    }
}

impl IndexMut<u32> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut Entry {
        &mut self.entries[id as usize]
    }
}
