//! A link's two rings, and how an end can sleep although a write to a ring raises no completion.
//!
//! Before it sleeps, an end writes a new nap number to its peer, and then reads the peer's
//! progress. The peer publishes its progress, and then looks at the nap number. So either the peer
//! sees the nap, and follows its write with an empty send that wakes the sleeper, or the sleeper
//! learns that a write is on its way. Neither needs the other to poll.

use std::sync::{
    Arc,
    atomic::Ordering::{Acquire, Relaxed, Release},
};

use super::{
    control::Control,
    ffi::{Device, Op, Piece, Pinned, Rights, barrier},
    ring::{self, Reader, Writer},
    sends::{Hold, Sends},
};
use crate::{
    error::Fault,
    memory::{Span, SpanMut},
    wire::Remote,
};

struct Incoming {
    ring: Pinned,
    reader: Reader,
}

struct Outgoing {
    mirror: Box<Pinned>,
    writer: Writer,
    ring: Remote,
}

/// How far we are from being able to sleep.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nap {
    /// The peer would not wake us.
    Untold,
    /// It wakes us for what it does from now on, but an earlier write may be on its way.
    Told,
    /// Nothing can land without a wake.
    Safe,
}

pub struct FastPath {
    pub control: Control,
    incoming: Option<Incoming>,
    outgoing: Option<Outgoing>,
    /// Of a ring that was detached when the send queue was full.
    retired: Option<Box<Pinned>>,
    frames_read: u32,
    frames_written: u32,
    /// The count of freed quarters, if the peer has yet to be sent it.
    owed_space: Option<u8>,
    /// The last of the peer's naps that we have ended.
    woken: u8,
    nap: Nap,
    /// The nap in which the read of the peer's progress that is now open began.
    asking: Option<u8>,
    must_ask: bool,
}

impl FastPath {
    pub fn new(control: Control) -> Self {
        Self {
            control,
            incoming: None,
            outgoing: None,
            retired: None,
            frames_read: 0,
            frames_written: 0,
            owed_space: None,
            woken: 0,
            nap: Nap::Untold,
            asking: None,
            must_ask: false,
        }
    }

    pub fn has_ring(&self) -> bool {
        self.incoming.is_some() || self.outgoing.is_some()
    }

    pub fn is_attached(&self) -> bool {
        self.outgoing.is_some()
    }

    pub fn open(&mut self, device: &Arc<Device>) -> Option<Remote> {
        self.incoming.is_none().then_some(())?;
        let ring = Pinned::new(device, ring::BYTES, Rights::RemoteWrite).ok()?;
        let remote = ring.registration.remote();
        self.control.fields().progress.freed.store(0, Release);
        self.incoming = Some(Incoming { ring, reader: Reader::default() });
        Some(remote)
    }

    pub fn close(&mut self) {
        (self.incoming, self.owed_space) = (None, None);
    }

    #[inline]
    pub fn peek(&self) -> Result<Option<Span<'_>>, Fault> {
        self.incoming.as_ref().map_or(Ok(None), |it| it.reader.peek(it.ring.block.span()))
    }

    /// Returns whether the writer must be told of free space now. One quarter can wait to share
    /// the doorbell of a frame.
    #[inline]
    pub fn release(&mut self, len: usize) -> bool {
        self.frames_read = self.frames_read.wrapping_add(1);
        let incoming = self.incoming.as_mut();
        let freed = incoming.and_then(|it| it.reader.release(it.ring.block.span_mut(), len));
        freed.is_some_and(|freed| self.owed_space.replace(freed).is_some())
    }

    pub fn attach(&mut self, device: &Arc<Device>, ring: Remote) -> bool {
        if self.outgoing.is_some() || self.retired.is_some() {
            return false;
        }
        self.control.fields().peer_freed.store(0, Relaxed);
        let mirror = Pinned::new(device, ring::BYTES, Rights::LocalRead).ok().map(Box::new);
        self.outgoing = mirror.map(|mirror| Outgoing { mirror, writer: Writer::default(), ring });
        self.outgoing.is_some()
    }

    pub fn detach(&mut self) {
        if let Some(outgoing) = self.outgoing.take() {
            self.retired = Some(outgoing.mirror);
        }
    }

    #[inline]
    pub fn reserve(&mut self, len: usize, urgent: bool) -> Option<SpanMut<'_>> {
        let freed = self.control.fields().peer_freed.load(Relaxed);
        barrier::after_loads();
        let Outgoing { mirror, writer, .. } = self.outgoing.as_mut()?;
        let at = writer.reserve(len, urgent, freed)?;
        Some(mirror.block.span_mut().skip(at).first(len))
    }

    #[inline]
    pub fn commit(&mut self, len: usize, sends: &mut Sends) {
        if let Some(Outgoing { mirror, writer, ring }) = &mut self.outgoing {
            let record = writer.commit(&mut mirror.block, len);
            let to = Remote { address: ring.address.wrapping_add(record.start as u64), ..*ring };
            sends.stage_record(to, mirror.registration.piece(record.start, record.len()));
            self.frames_written = self.frames_written.wrapping_add(1);
        }
    }

    /// We are about to sleep.
    pub fn prepare_to_sleep(&mut self) {
        self.must_ask = self.nap != Nap::Safe;
    }

    /// The peer's wake has come.
    pub fn woken(&mut self) {
        (self.nap, self.must_ask) = (Nap::Untold, true);
    }

    /// The read of the peer's progress has ended.
    pub fn echoed(&mut self) {
        let fields = self.control.fields();
        let current = self.asking.take() == Some(fields.nap.load(Relaxed)) && self.nap == Nap::Told;
        let frames_landed =
            self.incoming.is_none() || fields.echo.frames.load(Acquire) == self.frames_read;
        let space_landed = self.outgoing.is_none()
            || fields.echo.freed.load(Acquire) == fields.peer_freed.load(Acquire);
        if current && frames_landed && space_landed {
            (self.nap, self.must_ask) = (Nap::Safe, false);
        } else {
            // Each answer wakes us to look again.
            self.must_ask = true;
        }
    }

    /// Stages what must follow the frames of a batch: at most five requests.
    #[inline]
    pub fn stage_chores(&mut self, sends: &mut Sends, sleeping: bool) {
        let fields = self.control.fields();
        let wrote = fields.progress.frames.load(Relaxed) != self.frames_written;
        if wrote || self.owed_space.is_some() {
            if let Some(freed) = self.owed_space.take() {
                barrier::before_stores();
                fields.progress.freed.store(freed, Relaxed);
                let (op, local) = self.control.write_freed();
                sends.stage(op, local, Hold::Nothing);
            }
            fields.progress.frames.store(self.frames_written, Relaxed);
            barrier::full();
            let nap = fields.peer_nap.load(Relaxed);
            if std::mem::replace(&mut self.woken, nap) != nap {
                sends.stage(Op::Send, Piece::default(), Hold::Nothing);
            }
        }
        if let Some(mirror) = self.retired.take() {
            sends.stage_empty(Hold::Mirror(mirror));
        }
        if sleeping && self.must_ask && self.asking.is_none() && self.has_ring() {
            self.ask(sends);
        }
    }

    #[cold]
    fn ask(&mut self, sends: &mut Sends) {
        let nap = &self.control.fields().nap;
        if self.nap == Nap::Untold {
            nap.fetch_add(1, Release);
            let (op, local) = self.control.write_nap();
            sends.stage(op, local, Hold::Nothing);
        }
        let (op, local) = self.control.read_progress();
        sends.stage(op, local, Hold::Echo);
        (self.nap, self.asking, self.must_ask) = (Nap::Told, Some(nap.load(Relaxed)), false);
    }
}
