//! The table of open requests, and the queue of those that have finished.

use std::ops::{Index, IndexMut};

use slab::Slab;

use super::{Buffer, Entry, Fate, Request, Work, lineup::Lineup};
use crate::{
    PeerId, Result, limits,
    memory::Scatter,
    protocol::receive::{Envelope, Recv, Role},
};

/// Indexing takes the id of a request that the engine knows to be open.
#[derive(Debug)]
pub struct Requests {
    pub lineup: Lineup,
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
            lineup: Lineup::default(),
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
        self.ids.len() - self.lineup.places() + self.lineup.len()
    }

    /// A number that changes whenever a request is opened.
    pub fn last_opened(&self) -> u32 {
        self.serial
    }

    #[inline(always)]
    pub fn admit_send(&self) -> Result<()> {
        let sends = self.ids.len() - self.lineup.places() - self.receives;
        limits::check(sends + 1, limits::OPEN_SENDS as u64, "open sends")
    }

    #[inline(always)]
    pub fn admit_recv(&self) -> Result<()> {
        let receives = self.receives + self.lineup.len();
        limits::check(receives + 1, limits::POSTED_RECEIVES as u64, "posted receives")
    }

    pub fn open(&mut self, entry: Entry) -> Request {
        self.receives += usize::from(entry.is_recv());
        let request = self.new_request();
        self.entries[request.index()] = Entry { serial: request.serial, ..entry };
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
        let request = self.new_request();
        self.occupy(request, fate, peer, (untagged, timed), memory);
        request
    }

    #[inline(always)]
    pub(super) fn occupy(
        &mut self,
        request: Request,
        fate: Fate,
        peer: Option<PeerId>,
        (untagged, timed): (bool, bool),
        memory: impl FnOnce() -> Scatter,
    ) {
        self.receives += 1;
        let entry = &mut self.entries[request.index()];
        (entry.serial, entry.fate, entry.finished, entry.peer) =
            (request.serial, fate, false, peer);
        std::mem::forget(std::mem::replace(&mut entry.memory, memory()));
        if let Some(recv) = entry.as_recv() {
            (recv.untagged, recv.timed, recv.envelope) = (untagged, timed, None);
        }
    }

    #[inline(always)]
    fn new_request(&mut self) -> Request {
        Request { index: self.new_id(), serial: self.new_serial() }
    }

    #[inline(always)]
    pub(super) fn new_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    /// Takes an id, whose entry is vacant.
    #[inline(always)]
    pub(super) fn new_id(&mut self) -> u32 {
        let index = self.ids.insert(());
        if index >= self.entries.len() {
            self.grow();
        }
        index as u32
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

    /// The requests that have not finished, but for those in the lineup.
    pub fn iter(&self) -> impl Iterator<Item = (Request, &Entry)> {
        let all = self.ids.iter().map(|(id, ())| (self.name(id as u32), &self.entries[id]));
        all.filter(|(_, entry)| !entry.finished)
    }

    #[inline(always)]
    pub fn finish(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        entry.finished = true;
        match entry.fate {
            Fate::Report => {
                let request = Request { index: id, serial: entry.serial };
                // What the lineup has received is older.
                if self.lineup.has_received() {
                    self.enter_received();
                }
                self.enqueue(request);
            }
            Fate::Await => {}
            Fate::Forget => self.free(id),
        }
    }

    #[inline(always)]
    pub(super) fn enqueue(&mut self, request: Request) {
        if self.finished.len() == self.finished.capacity() {
            self.make_room();
        }
        self.finished.push(request);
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

    /// Whether any completion waits to be taken.
    #[inline(always)]
    pub fn any_finished(&self) -> bool {
        self.lineup.has_received() || self.any_queued()
    }

    /// Whether the completion queue has a request.
    #[inline(always)]
    pub fn any_queued(&self) -> bool {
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
