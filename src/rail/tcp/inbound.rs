//! The receiving half of a link: bytes to posted vbufs and exposed memory, cut at any point.

use std::{collections::VecDeque, io, mem};

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::record::{LONGEST_HEADER, Record};
use crate::{
    error::Fault,
    memory::{Segment, SpanMut},
    rail::socket::Stream,
    vbuf::Vbuf,
    wire::Remote,
};

/// How much is staged at once while a chunk may be next, whose bytes would be copied twice.
const BESIDE_CHUNKS: usize = 4096;

/// What the next bytes of the stream are.
#[derive(Debug)]
enum Next {
    Header,
    Frame { vbuf: Vbuf, len: usize, filled: usize },
    Chunk { to: Remote, left: usize },
}

/// What a read brought, beside frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct News {
    pub bytes: bool,
    pub started: Option<u32>,
    pub asked: bool,
    pub answered: Option<u32>,
}

/// Why reading has stopped for good.
#[derive(Debug)]
pub enum Stop {
    Stream(io::Error),
    Fault(Fault),
}

#[derive(Debug)]
pub struct Inbound {
    pub posted: VecDeque<Vbuf>,
    pub landed: VecDeque<(Vbuf, usize)>,
    next: Next,
    /// The part of a header that came at the end of a read.
    partial: SmallVec<[u8; LONGEST_HEADER]>,
    started: bool,
    /// `None` where chunks are thrown away.
    exposed: HashMap<u32, Option<Segment>>,
    last_key: u32,
    revoked: bool,
}

impl Inbound {
    pub fn new() -> Self {
        Self {
            posted: VecDeque::new(),
            landed: VecDeque::new(),
            next: Next::Header,
            partial: SmallVec::new(),
            started: false,
            exposed: HashMap::new(),
            last_key: 0,
            revoked: false,
        }
    }

    /// # Safety
    /// `memory` must be writable until it is unexposed or revoked, or this is dropped.
    pub unsafe fn expose(&mut self, memory: Segment) -> Option<Remote> {
        while !self.revoked {
            self.last_key = self.last_key.wrapping_add(1);
            if self.exposed.try_insert(self.last_key, Some(memory)).is_ok() {
                return Some(Remote { address: 0, key: self.last_key });
            }
        }
        None
    }

    pub fn unexpose(&mut self, exposed: Remote) {
        self.exposed.remove(&exposed.key);
    }

    pub fn drop_writes(&mut self, exposed: Remote) {
        self.exposed.entry(exposed.key).and_modify(|memory| *memory = None);
    }

    /// From now on chunks are thrown away.
    pub fn revoke(&mut self) {
        self.revoked = true;
    }

    /// Reads once. Nothing stays in `stage`, so all links share one.
    #[inline]
    pub fn read(
        &mut self,
        stream: &impl Stream,
        stage: &mut [u8],
        news: &mut News,
    ) -> Result<(), Stop> {
        let room =
            if self.exposed.is_empty() { stage.len() } else { BESIDE_CHUNKS.min(stage.len()) };
        let stage = &mut stage[..room];
        let staged = if let Next::Chunk { to, left } = self.next
            && let Some(target) = self.target(to, left).map_err(Stop::Fault)?
        {
            // SAFETY: the target is exposed, and the stage is ours.
            let len = unsafe { stream.scatter(&[target, (&mut *stage).into()]) };
            let len = len.map_err(Stop::Stream)?;
            news.bytes |= len > 0;
            self.next = chunk_after(to, left, len.min(left));
            len.saturating_sub(left)
        } else {
            stream.read(stage).map_err(Stop::Stream)?
        };
        news.bytes |= staged > 0;
        let mut bytes = &stage[..staged];
        while !bytes.is_empty() {
            bytes = &bytes[self.take(bytes, news).map_err(Stop::Fault)?..];
        }
        Ok(())
    }

    /// Takes a header or a body from the front of `bytes`, or as much of it as is there.
    #[inline]
    fn take(&mut self, bytes: &[u8], news: &mut News) -> Result<usize, Fault> {
        match mem::replace(&mut self.next, Next::Header) {
            Next::Header => {
                let Some((record, len)) = self.header(bytes)? else { return Ok(bytes.len()) };
                Ok(len + self.begin(record, &bytes[len..], news)?)
            }
            Next::Frame { vbuf, len, filled } => Ok(self.fill(vbuf, len, filled, bytes)),
            Next::Chunk { to, left } => {
                if let Some(target) = self.target(to, left)? {
                    // SAFETY: the target is exposed.
                    unsafe { SpanMut::new(target.ptr, target.len) }.copy_from(bytes.into());
                }
                self.next = chunk_after(to, left, left.min(bytes.len()));
                Ok(left.min(bytes.len()))
            }
        }
    }

    /// The next header if it is now whole, and how much of `bytes` belongs to it.
    #[inline]
    fn header(&mut self, bytes: &[u8]) -> Result<Option<(Record, usize)>, Fault> {
        let earlier = self.partial.len();
        if earlier == 0
            && let Some(whole) = Record::parse(bytes)?
        {
            return Ok(Some(whole));
        }
        self.partial.extend_from_slice(&bytes[..bytes.len().min(LONGEST_HEADER - earlier)]);
        let whole = Record::parse(&self.partial)?;
        Ok(whole.inspect(|_| self.partial.clear()).map(|(record, len)| (record, len - earlier)))
    }

    /// Acts on a header, and returns how much of `body` that took.
    #[inline]
    fn begin(&mut self, record: Record, body: &[u8], news: &mut News) -> Result<usize, Fault> {
        match record {
            Record::Started(intake) if !self.started => {
                (self.started, news.started) = (true, Some(intake))
            }
            Record::Started(_) => return Err(Fault::protocol("a second start")),
            _ if !self.started => return Err(Fault::protocol("a record before its start")),
            Record::Frame(len) => {
                let vbuf = self.posted.pop_front();
                let vbuf = vbuf.ok_or_else(|| Fault::protocol("a frame beyond its credit"))?;
                return Ok(self.fill(vbuf, len, 0, body));
            }
            Record::Chunk(to, len) => self.next = chunk_after(to, len, 0),
            Record::Ask => news.asked = true,
            Record::Answer(intake) => news.answered = Some(intake),
        }
        Ok(0)
    }

    #[inline]
    fn fill(&mut self, mut vbuf: Vbuf, len: usize, filled: usize, bytes: &[u8]) -> usize {
        let copied = vbuf.span_mut().first(len).skip(filled).copy_from(bytes.into());
        if filled + copied == len {
            self.landed.push_back((vbuf, len));
        } else {
            self.next = Next::Frame { vbuf, len, filled: filled + copied };
        }
        copied
    }

    /// Where the rest of a chunk goes. Looked up for each read, as the memory may have been
    /// unexposed since the last.
    fn target(&self, to: Remote, len: usize) -> Result<Option<Segment>, Fault> {
        if self.revoked {
            return Ok(None);
        }
        let end = to.address.checked_add(len as u64);
        match self.exposed.get(&to.key) {
            Some(None) => Ok(None),
            Some(Some(memory)) if end.is_some_and(|end| end <= memory.len as u64) => {
                Ok(Some(Segment { ptr: memory.ptr.wrapping_add(to.address as usize), len }))
            }
            _ => Err(Fault::protocol("a write outside the memory that was exposed to it")),
        }
    }
}

fn chunk_after(to: Remote, left: usize, taken: usize) -> Next {
    let to = Remote { address: to.address.wrapping_add(taken as u64), ..to };
    if taken == left { Next::Header } else { Next::Chunk { to, left: left - taken } }
}
