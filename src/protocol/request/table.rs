//! The table of open requests. A request completes when its work has ended and it has no pins,
//! and nowhere but here. That is the one answer to whether the caller may have its buffer back.
#![allow(unsafe_code)]

use std::{
    mem::{forget, replace},
    ops::{Index, IndexMut},
    task::Poll,
};

use crossbeam_queue::SegQueue;

use super::{Buffer, Completion, Context, Entry, Notify, Request, Stage, Work};
use crate::{
    Descriptor, Envelope, Error, Result, Segment, callbacks,
    hints::{cold_path, unspill},
    limits,
    memory::SpanMut,
    protocol::{Arrival, Role, receive::Rest},
};

const UNKNOWN: Error =
    Error::Invalid("the request is not from this endpoint, or its completion has been taken");

/// Keeps a request from completing, because a peer, a rail or a callback can touch its buffer.
#[derive(Debug)]
#[must_use]
pub struct Pin(u32);

impl Pin {
    pub fn id(&self) -> u32 {
        self.0
    }
}

/// What a completion has beyond that of a bare receive.
#[derive(Default)]
struct Outcome {
    error: Option<Box<Error>>,
    buffer: Buffer,
    part_of: Option<(Request, usize)>,
    arrival: Arrival,
}

/// Indexing takes the id of a request that the engine knows to be open.
#[derive(Debug, Default)]
pub struct Requests {
    entries: Vec<Entry>,
    /// The first vacant entry, or else the number of entries.
    vacant: u32,
    serial: u32,
    receives: usize,
    others: usize,
    /// The completion queue from `taken` on, among `stale` requests that were taken out of turn.
    queue: Vec<Request>,
    taken: usize,
    stale: usize,
    /// Complete requests that the matcher has not heard of.
    fetched: Vec<u32>,
    /// Requests whose buffers' callbacks have copies under way.
    copying: Vec<Pin>,
    /// One of those two lists may have something.
    restless: bool,
    /// Left by receives that are over, so that steady traffic allocates nothing.
    #[allow(clippy::vec_box, reason = "each moves to a receive and back")]
    spare: Vec<Box<Rest>>,
    /// Where the last search ended.
    found: usize,
}

impl Requests {
    /// Each endpoint counts from its own `serial`, so one's request means nothing to another.
    pub fn new(serial: u32) -> Self {
        Self { serial, ..Self::default() }
    }

    /// The number of open requests.
    #[inline]
    pub fn len(&self) -> usize {
        self.receives + self.others
    }

    #[inline(always)]
    pub fn admit_send(&self) -> Result<()> {
        limits::check(self.others + 1, limits::OPEN_SENDS as u64, "open sends")
    }

    #[inline(always)]
    pub fn admit_recv(&self) -> Result<()> {
        limits::check(self.receives + 1, limits::POSTED_RECEIVES as u64, "posted receives")
    }

    #[inline(always)]
    fn occupy(&mut self, notify: Notify, bare: bool) -> (Request, &mut Entry) {
        while self.vacant as usize >= self.entries.len() {
            self.grow();
        }
        let request = Request { index: self.vacant, serial: self.serial.wrapping_add(1) };
        let entry = &mut self.entries[request.index()];
        (self.vacant, self.serial) = (entry.next_vacant, request.serial);
        (entry.serial, entry.stage, entry.notify) = (request.serial, Stage::Working, notify);
        (entry.bare, entry.filled, entry.envelope, entry.context) = (bare, false, None, [0; 3]);
        (request, entry)
    }

    #[cold]
    fn grow(&mut self) {
        self.entries.push(Entry { next_vacant: self.entries.len() as u32 + 1, ..Entry::default() });
    }

    /// Opens a bare receive.
    ///
    /// # Safety
    /// `memory` must stay writable, and otherwise unused, while the request has it.
    #[inline(always)]
    pub unsafe fn open_recv(&mut self, notify: Notify, memory: Segment) -> (Request, &mut Entry) {
        self.receives += 1;
        let (request, entry) = self.occupy(notify, true);
        // SAFETY: the caller's promise. A vacant entry's descriptor is whole.
        unsafe { entry.memory.move_to(memory) };
        (request, entry)
    }

    /// What the receive `id` has beyond a bare one, which it then is no more.
    #[inline]
    pub fn rest(&mut self, id: u32) -> Option<&mut Rest> {
        let entry = &mut self.entries[id as usize];
        entry.bare = false;
        Some(entry.as_recv()?.rest.get_or_insert_with(|| self.spare.pop().unwrap_or_default()))
    }

    /// Gives the receive `id` its role.
    pub fn cast(&mut self, id: u32, role: Role) {
        if let Some(rest) = self.rest(id) {
            rest.role = role;
        }
    }

    /// Opens a receive for `len` bytes at `offset` of `whole`, which cannot complete before it.
    pub fn open_part(&mut self, whole: u32, offset: usize, len: usize) -> (Request, &mut Entry) {
        let (pin, memory) = (self.pin(whole), self[whole].memory.contiguous(offset, len));
        let role = Role::PartOf(self.name(whole), offset);
        // SAFETY: the pin keeps the memory.
        let (part, entry) =
            unsafe { self.open_recv(Notify::Queue, memory.unwrap_or(Segment::EMPTY)) };
        entry.work = Work::default();
        if let Some(rest) = self.rest(part.id()) {
            (rest.role, rest.whole) = (role, Some(pin));
        }
        (part, &mut self[part.id()])
    }

    /// Ends the posted receive `id` with a whole message, if it is bare and has room
    /// for it. Gives its memory, which the caller fills at once: nothing else is then left to do.
    #[inline(always)]
    pub fn end_bare(&mut self, id: u32, envelope: Envelope) -> Option<SpanMut<'_>> {
        let entry = &mut self.entries[id as usize];
        let Segment { ptr, len } = entry.memory.only_piece();
        if !entry.bare || envelope.len > len as u64 {
            return None;
        }
        (entry.envelope, entry.filled) = (Some(envelope), true);
        // Until it has matched, nothing pins it.
        self.complete(id);
        // SAFETY: the memory is the request's until it is collected, which the borrow prevents.
        Some(unsafe { SpanMut::new(ptr, envelope.len as usize) })
    }

    /// Opens a send or a one-sided operation.
    #[inline(always)]
    pub fn open(
        &mut self,
        notify: Notify,
        work: Work,
        memory: Descriptor,
        owned: Buffer,
    ) -> Request {
        self.others += 1;
        let (request, entry) = self.occupy(notify, false);
        // What a vacant entry has needs no drop.
        forget((
            replace(&mut entry.work, work),
            replace(&mut entry.memory, memory),
            entry.own(owned),
        ));
        request
    }

    #[inline(always)]
    pub fn name(&self, id: u32) -> Request {
        Request { index: id, serial: self[id].serial }
    }

    #[inline(always)]
    pub fn get(&self, request: Request) -> Option<&Entry> {
        self.entries.get(request.index()).filter(|entry| entry.serial == request.serial)
    }

    /// The entry, if the request is open and its work has not ended.
    #[inline(always)]
    pub fn working(&mut self, request: Request) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(request.index());
        entry.filter(|entry| entry.serial == request.serial && entry.stage == Stage::Working)
    }

    #[inline(always)]
    pub fn is_incomplete(&self, request: Request) -> bool {
        self.get(request).is_some_and(|entry| entry.stage != Stage::Complete)
    }

    /// The entry of a request that the caller has been given the name of.
    #[inline(always)]
    pub fn callers(&mut self, request: Request) -> Result<&mut Entry> {
        match self.entries.get_mut(request.index()) {
            Some(entry) if entry.serial == request.serial && entry.notify == Notify::Queue => {
                Ok(entry)
            }
            _ => Err(UNKNOWN),
        }
    }

    #[inline(always)]
    pub fn set_context(&mut self, request: Request, context: Context) -> Result<()> {
        self.callers(request).map(|entry| entry.context = context)
    }

    /// Searches outwards from the last find, which is quick when many are sought in order or in reverse.
    pub fn find(&mut self, mut wanted: impl FnMut(&Context) -> bool) -> Option<Request> {
        let around = |distance| [self.found + distance, self.found.wrapping_sub(distance + 1)];
        let mut is_it = |entry: &Entry| entry.notify == Notify::Queue && wanted(&entry.context);
        let mut places = (0..self.entries.len()).flat_map(around);
        self.found = places.find(|&at| self.entries.get(at).is_some_and(&mut is_it))?;
        Some(self.name(self.found as u32))
    }

    /// The open requests.
    pub fn iter(&self) -> impl Iterator<Item = (Request, &Entry)> {
        let all = (0..).zip(if self.len() > 0 { &self.entries[..] } else { &[] });
        let open = all.filter(|(_, it)| (it.stage, it.notify) != (Stage::Complete, Notify::Nobody));
        open.map(|(index, entry)| (Request { index, serial: entry.serial }, entry))
    }

    /// Changes who hears of a request that is not complete.
    pub fn redirect(&mut self, id: u32, notify: Notify) {
        self[id].notify = notify;
    }

    pub fn pin(&mut self, id: u32) -> Pin {
        self[id].pins += 1;
        Pin(id)
    }

    pub fn unpin(&mut self, Pin(id): Pin) {
        self[id].pins -= 1;
        if self[id].stage == Stage::Ended {
            self.end(id);
        }
    }

    /// The request's work is over.
    #[inline(always)]
    pub fn end(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        if entry.pins > 0 {
            entry.stage = Stage::Ended;
        } else if entry.bare || entry.whole().is_none() && !entry.memory.is_packed() {
            self.complete(id);
        } else {
            self.end_with_others(id);
        }
    }

    #[inline(never)]
    fn end_with_others(&mut self, id: u32) {
        let Poll::Ready(copied) = self[id].memory.poll_copies() else {
            let pin = self.pin(id);
            self.copying.push(pin);
            return (self[id].stage, self.restless) = (Stage::Ended, true);
        };
        // The buffer's own failure is the cause of any other.
        if let Err(error) = copied {
            self[id].forgive();
            self[id].fail(*error);
        }
        let whole = self[id].whole().and_then(Option::take);
        self.complete(id);
        whole.into_iter().for_each(|whole| self.unpin(whole));
    }

    /// Fails a request, unless its work has ended.
    #[cold]
    pub fn abort(&mut self, id: u32, error: &Error) {
        if self[id].stage == Stage::Working {
            self[id].fail(error.clone());
            self.end(id);
        }
    }

    /// Leaves the buffers of pinned requests, for good, to whoever is using them.
    pub fn abandon_pinned(&mut self) {
        // Their addresses are kept, so that a leak checker knows this to be meant.
        static ABANDONED: SegQueue<usize> = SegQueue::new();
        for entry in self.entries.iter_mut().filter(|entry| entry.is_pinned()) {
            ABANDONED.push(Box::into_raw(Box::new(std::mem::take(entry))).expose_provenance());
        }
    }

    /// Undoes [`end`](Self::end) for a request that has pins.
    pub fn resume(&mut self, id: u32) {
        self[id].stage = Stage::Working;
    }

    #[inline(always)]
    fn complete(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        entry.stage = Stage::Complete;
        if entry.notify != Notify::Queue {
            cold_path();
            return self.notify_others(id);
        }
        let request = Request { index: id, serial: entry.serial };
        if self.queue.len() == self.queue.capacity() {
            self.make_room();
        }
        self.queue.push(request);
    }

    #[inline(never)]
    fn notify_others(&mut self, id: u32) {
        if self[id].notify == Notify::Matcher {
            self.fetched.push(id);
            self.restless = true;
        } else if self[id].notify == Notify::Nobody {
            self.free(id);
        }
    }

    /// Leaves at least half of the completion queue's allocation free.
    #[cold]
    fn make_room(&mut self) {
        self.queue.drain(..std::mem::take(&mut self.taken));
        self.queue.reserve(self.queue.len().max(256));
    }

    /// Whether there may be something for [`poll_copies`](Self::poll_copies) or the matcher.
    #[inline(always)]
    pub fn is_restless(&self) -> bool {
        self.restless
    }

    /// Makes it restless until the next poll, on another's behalf.
    pub fn stir(&mut self) {
        self.restless = true;
    }

    /// Completes the requests whose copies have ended, and says whether there were any.
    pub fn poll_copies(&mut self) -> bool {
        let before = self.copying.len();
        std::mem::take(&mut self.copying).into_iter().for_each(|pin| self.unpin(pin));
        self.copying.len() < before
    }

    pub fn next_fetched(&mut self) -> Option<u32> {
        self.restless = !(self.copying.is_empty() && self.fetched.is_empty());
        self.fetched.pop()
    }

    /// Frees a request that has no pins, and is not in the completion queue.
    #[inline]
    pub fn free(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        let mut rest = None;
        if let Work::Recv(recv) = &mut entry.work {
            (rest, self.receives) = (recv.rest.take(), self.receives - 1);
        } else {
            forget(std::mem::take(&mut entry.work));
            self.others -= 1;
        }
        (entry.owned, entry.error) = (Buffer::None, None);
        if !entry.memory.is_whole() {
            let memory = std::mem::take(&mut entry.memory);
            callbacks::shield(|| drop(memory));
        }
        entry.vacate(replace(&mut self.vacant, id));
        if let Some(mut rest) = rest {
            let whole = std::mem::take(&mut *rest).whole;
            self.spare.push(rest);
            whole.into_iter().for_each(|whole| self.unpin(whole));
        }
    }

    /// Takes and frees the oldest complete request, if it is a bare receive that owns nothing, has
    /// gone well, and is `wanted`.
    #[inline(always)]
    pub fn pop_bare(
        &mut self,
        wanted: impl FnOnce(&Context) -> bool,
    ) -> Option<(Context, Envelope)> {
        let request = *self.queue.get(self.taken)?;
        let entry = self.entries.get_mut(request.index())?;
        if !(entry.serial == request.serial
            && entry.filled
            && entry.owns_nothing()
            && wanted(&entry.context))
        {
            return None;
        }
        let (context, envelope) = (entry.context, entry.envelope?);
        (self.taken, self.receives) = (self.taken + 1, self.receives - 1);
        entry.vacate(replace(&mut self.vacant, request.id()));
        Some((context, envelope))
    }

    /// Frees a complete request that is not in the completion queue.
    #[inline(always)]
    pub fn collect(&mut self, request: Request) -> Completion {
        let entry = &mut self.entries[request.index()];
        let (Outcome { error, buffer, part_of, arrival }, entry) =
            if entry.filled && entry.owns_nothing() {
                self.receives -= 1;
                entry.vacate(replace(&mut self.vacant, request.id()));
                (Outcome::default(), &*entry)
            } else {
                (unspill(self.collect_any(request)), &self[request.id()])
            };
        // A vacant entry still has these. Copied from there, they are not stored and loaded again.
        let Entry { envelope, context, .. } = *entry;
        let result = error.map_or(Ok(()), |error| Err(*error));
        Completion { request, result, envelope, buffer, part_of, context, arrival }
    }

    #[inline(never)]
    fn collect_any(&mut self, request: Request) -> Outcome {
        let entry = &mut self[request.id()];
        let mut done = Outcome { error: entry.error.take(), ..Outcome::default() };
        let capacity = entry.memory.len() as u64;
        if let Some(recv) = entry.as_recv() {
            (done.part_of, done.arrival) = (recv.part_of(), recv.arrival());
        }
        let sent = entry.envelope.map_or(capacity, |envelope| envelope.len);
        std::mem::swap(&mut done.buffer, &mut entry.owned);
        if done.error.is_none() {
            if let Buffer::Filled(bytes) = &mut done.buffer {
                // SAFETY: the request's memory was the buffer's capacity, and this much has arrived.
                unsafe { bytes.set_len(sent.min(capacity) as usize) };
            }
            done.error = (sent > capacity).then(|| Error::Truncated { sent, capacity }.into());
        }
        if let Some(whole) = done.part_of.and_then(|(whole, _)| self.get(whole)) {
            self[request.id()].context = whole.context;
        }
        self.free(request.id());
        done
    }

    /// Whether the completion queue has a request.
    #[inline(always)]
    pub fn any_queued(&self) -> bool {
        self.queue.len() > self.taken + self.stale
    }

    /// Takes the oldest request out of the completion queue. The caller collects it.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Request> {
        if self.stale > 0 {
            self.skip_stale();
        }
        let request = *self.queue.get(self.taken)?;
        self.taken += 1;
        Some(request)
    }

    #[inline(never)]
    fn skip_stale(&mut self) {
        while self.queue.get(self.taken).is_some_and(|&request| self.get(request).is_none()) {
            (self.taken, self.stale) = (self.taken + 1, self.stale - 1);
        }
    }

    /// Takes `request` out of the completion queue, if it is there. The caller collects it.
    #[inline(always)]
    pub fn unqueue(&mut self, request: Request) -> Result<bool> {
        if self.callers(request)?.stage != Stage::Complete {
            return Ok(false);
        }
        if self.queue.get(self.taken) == Some(&request) {
            self.taken += 1;
        } else {
            self.leave_stale(request);
        }
        Ok(true)
    }

    #[inline(never)]
    fn leave_stale(&mut self, request: Request) {
        self.stale += 1;
        if self.stale > (self.queue.len() - self.taken) / 2 {
            let mut queue = std::mem::take(&mut self.queue);
            queue.drain(..std::mem::take(&mut self.taken));
            queue.retain(|&other| other != request && self.get(other).is_some());
            (self.queue, self.stale) = (queue, 0);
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
