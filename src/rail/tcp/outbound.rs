//! The sending half of a link: frames gathered for one write, and transfers cut into chunks.
//!
//! A frame is accepted only if it fits in the window that the other host has advertised. So a flush
//! never leaves it with us, and it never waits in our kernel for the peer to read: there it would
//! be lost to the reset that follows if we exit and the peer then sends anything. A kernel that
//! does not tell that window leaves us with the peer's word, which comes with each `Answer`.

use std::{collections::VecDeque, io, mem};

use smallvec::{SmallVec, smallvec};

use super::record::{FRAME_HEADER, Record};
use crate::{
    memory::Segment,
    rail::socket::Stream,
    wire::{FRAME, Remote},
};

/// The most bytes of a transfer that a frame may have to wait behind.
const CHUNK: usize = 1 << 20;
/// The most segments in one chunk.
const CHUNK_SEGMENTS: usize = 256;
/// Frames are written once this much has gathered.
const BATCH: usize = 68 << 10;
/// What each write costs in room beyond its bytes, for the kernel's record of it.
const WRITE_COST: usize = 512;

/// A transfer that has bytes left.
#[derive(Debug)]
struct Write {
    /// Last first, and none empty.
    segments: SmallVec<[Segment; 1]>,
    to: Remote,
    token: u32,
}

/// Whether the engine has a frame that was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Waiting {
    No,
    /// No chunk begins until the engine has had one more try.
    ForTurn,
    /// No chunk begins until there is room, or the peer has read everything.
    ForRoom,
}

#[derive(Debug)]
pub struct Outbound {
    /// Whole records, and last the header of the chunk that has begun.
    bytes: Vec<u8>,
    /// What is left of that chunk. Nothing can be added to `bytes` until it has gone.
    chunk: usize,
    writes: VecDeque<Write>,
    /// Bodiless records that wait for the end of the chunk.
    signals: SmallVec<[Record; 1]>,
    /// What is left of the last [`Stream::room`].
    room: usize,
    waiting: Waiting,
    /// Whether a frame has gone since the last chunk began, which makes it a chunk's turn.
    framed: bool,
    /// Where in the stream an unanswered `Ask` ends.
    asked: Option<u64>,
    /// Up to where in the stream the peer has said that its kernel takes bytes.
    assured: u64,
    written: u64,
    /// Where in the stream the last frame ends.
    promised: u64,
}

impl Outbound {
    pub fn new() -> Self {
        Self {
            bytes: Vec::new(),
            chunk: 0,
            writes: VecDeque::new(),
            signals: SmallVec::new(),
            room: 0,
            waiting: Waiting::No,
            framed: false,
            asked: None,
            assured: 0,
            written: 0,
            promised: 0,
        }
    }

    /// Whether a frame of `len` bytes is sure to go, without asking the kernel.
    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        self.chunk == 0 && self.bytes.len() + FRAME_HEADER + len <= self.room.min(BATCH)
    }

    /// Tries to make `has_room` true. If it cannot, something is sure to wake us later.
    pub fn make_room(&mut self, stream: &impl Stream, len: usize) -> io::Result<bool> {
        if self.chunk > 0 {
            self.waiting = Waiting::ForTurn;
            return Ok(false);
        }
        self.flush(stream)?;
        if !self.has_room(len) {
            self.room = stream.room(self.assured.saturating_sub(self.written) as usize)?;
        }
        if self.has_room(len) {
            return Ok(true);
        }
        self.waiting = Waiting::ForRoom;
        // The kernel has no event for a window that opens.
        if self.asked.is_none() {
            Record::Ask.emit(&mut self.bytes);
            self.asked = Some(self.end());
            self.flush(stream)?;
        }
        Ok(false)
    }

    /// Adds a frame for which there is room.
    #[inline]
    pub fn push(&mut self, frame: &[u8]) {
        Record::Frame(frame.len()).emit(&mut self.bytes);
        self.bytes.extend_from_slice(frame);
        (self.waiting, self.framed, self.promised) = (Waiting::No, true, self.end());
    }

    /// Sends a record that has no body, as soon as it can go.
    pub fn signal(&mut self, stream: &impl Stream, record: Record) -> io::Result<()> {
        self.signals.retain(|older| mem::discriminant(older) != mem::discriminant(&record));
        self.signals.push(record);
        self.flush(stream)
    }

    /// The peer's kernel takes the first `intake` bytes.
    pub fn started(&mut self, intake: u32) {
        self.assured = intake.into();
    }

    /// The peer has read up to our `Ask`, and its kernel takes `intake` bytes after that.
    pub fn answered(&mut self, intake: u32) {
        self.assured = self.asked.map_or(self.assured, |asked| asked + u64::from(intake));
        // With nothing in flight one frame may go, however small the window.
        if self.asked.take() == Some(self.end()) && self.chunk == 0 {
            self.room = self.room.max(FRAME_HEADER + FRAME);
        }
        if self.waiting == Waiting::ForRoom {
            self.waiting = Waiting::ForTurn;
        }
    }

    /// Writes all that has gathered, unless it is behind a chunk.
    #[inline]
    pub fn flush(&mut self, stream: &impl Stream) -> io::Result<()> {
        if self.chunk == 0 {
            self.write_records(stream)?;
            if self.bytes.is_empty() && !self.signals.is_empty() {
                self.signals.drain(..).for_each(|signal| signal.emit(&mut self.bytes));
                self.write_records(stream)?;
            }
        }
        Ok(())
    }

    /// Queues a transfer, and says whether it is the only one.
    ///
    /// # Safety
    /// `local` must be readable until `pump` returns `token`, or this is dropped.
    pub unsafe fn queue(&mut self, local: &[Segment], to: Remote, token: u32) -> bool {
        let segments = local.iter().rev().filter(|segment| segment.len > 0).copied().collect();
        self.writes.push_back(Write { segments, to, token });
        self.writes.len() == 1
    }

    /// Replaces what is left of the transfer `token` with zeros: the rest of its chunk, or else one.
    pub fn cut_short(&mut self, token: u32) {
        static ZEROS: [u8; 8192] = [0; 8192];
        let Some(at) = self.writes.iter().position(|write| write.token == token) else { return };
        let len = if at == 0 { self.chunk.max(1) } else { 1 };
        let zeros = |from| Segment::from(&ZEROS[..ZEROS.len().min(len - from)]);
        self.writes[at].segments = (0..len).step_by(ZEROS.len()).map(zeros).collect();
    }

    /// Whether `pump` has something to do once the stream takes bytes.
    #[inline]
    pub fn is_due(&self) -> bool {
        let held = self.waiting == Waiting::ForRoom && !self.framed;
        !self.bytes.is_empty()
            || !self.signals.is_empty()
            || self.chunk > 0
            || self.waiting == Waiting::ForTurn
            || !(self.writes.is_empty() || held)
    }

    /// Writes at most one chunk, and gives the token of a transfer that has ended.
    pub fn pump(&mut self, stream: &impl Stream) -> io::Result<Option<u32>> {
        if self.chunk == 0 {
            let yields = self.waiting != Waiting::No && !self.framed;
            if self.waiting == Waiting::ForTurn {
                self.waiting = Waiting::No;
            }
            if yields || self.writes.is_empty() {
                return self.flush(stream).map(|()| None);
            }
            self.begin_chunk();
        }
        self.write_chunk(stream)
    }

    /// How many bytes the stream has taken.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// How many must arrive: those up to the end of the last frame.
    pub fn promised(&self) -> u64 {
        self.promised
    }

    /// Frees the memory that a burst has left.
    pub fn shrink(&mut self) {
        self.bytes.shrink_to(256);
        self.writes.shrink_to_fit();
    }

    fn end(&self) -> u64 {
        self.written + self.bytes.len() as u64
    }

    #[inline]
    fn write_records(&mut self, stream: &impl Stream) -> io::Result<()> {
        if !self.bytes.is_empty() {
            let len = stream.write(&self.bytes)?;
            self.wrote(len);
        }
        Ok(())
    }

    /// Accounts for a write, and returns how much of it came after `bytes`.
    #[inline]
    fn wrote(&mut self, len: usize) -> usize {
        self.written += len as u64;
        self.room = self.room.saturating_sub(len + WRITE_COST);
        let records = len.min(self.bytes.len());
        self.bytes.drain(..records);
        len - records
    }

    fn begin_chunk(&mut self) {
        let Some(write) = self.writes.front_mut() else { return };
        let segments = write.segments.iter().rev().take(CHUNK_SEGMENTS);
        self.chunk = segments.fold(0, |len, segment| CHUNK.min(len + segment.len));
        self.signals.drain(..).for_each(|signal| signal.emit(&mut self.bytes));
        Record::Chunk(write.to, self.chunk).emit(&mut self.bytes);
        write.to.address = write.to.address.wrapping_add(self.chunk as u64);
        self.framed = false;
    }

    fn write_chunk(&mut self, stream: &impl Stream) -> io::Result<Option<u32>> {
        let mut pieces: SmallVec<[Segment; 4]> = smallvec![self.bytes[..].into()];
        let mut left = self.chunk;
        for segment in self.writes.iter().take(1).flat_map(|write| write.segments.iter().rev()) {
            let len = segment.len.min(left);
            pieces.push(Segment { len, ..*segment });
            left -= len;
            if left == 0 {
                break;
            }
        }
        // SAFETY: the records are ours, and the caller of `queue` vouches for the rest.
        let mut taken = self.wrote(unsafe { stream.gather(&pieces) }?);
        self.chunk -= taken;
        let Some(write) = self.writes.front_mut() else { return Ok(None) };
        while let Some(segment) = write.segments.last_mut() {
            if taken < segment.len {
                *segment =
                    Segment { ptr: segment.ptr.wrapping_add(taken), len: segment.len - taken };
                return Ok(None);
            }
            taken -= mem::take(&mut segment.len);
            write.segments.pop();
        }
        Ok(self.writes.pop_front().map(|write| write.token))
    }
}
