//! The two halves of a link, joined by a stream that cuts reads and writes where the test says.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io, slice,
};

use super::{
    inbound::{Inbound, News, Stop},
    outbound::Outbound,
    record::Record,
};
use crate::{
    Cause,
    memory::Segment,
    rail::socket::Stream,
    vbuf::{Class, Pool},
    wire::{FRAME, Remote},
};

/// Moves at most `step` bytes a call, and ends a call at the `cut`th byte of each direction.
#[derive(Default)]
struct Pipe {
    bytes: RefCell<VecDeque<u8>>,
    step: usize,
    cut: usize,
    window: Cell<usize>,
    written: Cell<usize>,
    read: Cell<usize>,
}

impl Pipe {
    fn new(step: usize, cut: usize) -> Self {
        Self { step, cut, window: Cell::new(1 << 20), ..Self::default() }
    }

    fn allow(&self, count: &Cell<usize>, wanted: usize) -> usize {
        let to_cut = self.cut.checked_sub(count.get()).filter(|&left| left > 0);
        let len = wanted.min(self.step).min(to_cut.unwrap_or(usize::MAX));
        count.set(count.get() + len);
        len
    }
}

impl Stream for Pipe {
    fn read(&self, into: &mut [u8]) -> io::Result<usize> {
        // SAFETY: it is a slice.
        unsafe { self.scatter(&[into.into()]) }
    }

    fn write(&self, from: &[u8]) -> io::Result<usize> {
        // SAFETY: it is a slice.
        unsafe { self.gather(&[from.into()]) }
    }

    unsafe fn scatter(&self, into: &[Segment]) -> io::Result<usize> {
        let mut bytes = self.bytes.borrow_mut();
        let len = self.allow(&self.read, bytes.len().min(into.iter().map(|it| it.len).sum()));
        // SAFETY: the caller vouches for the segments.
        let places =
            into.iter().flat_map(|it| unsafe { slice::from_raw_parts_mut(it.ptr, it.len) });
        places.zip(bytes.drain(..len)).for_each(|(place, byte)| *place = byte);
        Ok(len)
    }

    unsafe fn gather(&self, from: &[Segment]) -> io::Result<usize> {
        let len = self.allow(&self.written, from.iter().map(|it| it.len).sum());
        // SAFETY: the caller vouches for the segments.
        let bytes = from.iter().flat_map(|it| unsafe { slice::from_raw_parts(it.ptr, it.len) });
        self.bytes.borrow_mut().extend(bytes.take(len));
        Ok(len)
    }

    fn room(&self, _: usize) -> io::Result<usize> {
        Ok(self.window.get().saturating_sub(self.bytes.borrow().len()))
    }
}

struct Joined {
    pipe: Pipe,
    outbound: Outbound,
    inbound: Inbound,
    news: News,
    ended: Vec<u32>,
}

impl Joined {
    fn new(pipe: Pipe, posted: usize) -> Self {
        let (mut outbound, mut inbound) = (Outbound::new(), Inbound::new());
        inbound.posted.extend((0..posted).map(|_| Pool::new(0).take(Class::EAGER).unwrap()));
        outbound.signal(&pipe, Record::Started(7)).unwrap();
        Self { pipe, outbound, inbound, news: News::default(), ended: Vec::new() }
    }

    fn step(&mut self) -> Result<(), Stop> {
        self.ended.extend(self.outbound.pump(&self.pipe).unwrap());
        self.inbound.read(&self.pipe, &mut [0; 100], &mut self.news)
    }

    fn settle(&mut self) -> Result<(), Stop> {
        while self.outbound.is_due() || !self.pipe.bytes.borrow().is_empty() {
            self.step()?;
        }
        Ok(())
    }

    fn try_send(&mut self, frame: &[u8]) -> bool {
        let (outbound, len) = (&mut self.outbound, frame.len());
        let room = outbound.has_room(len) || outbound.make_room(&self.pipe, len).unwrap();
        if room {
            outbound.push(frame);
            outbound.flush(&self.pipe).unwrap();
        }
        room
    }

    fn send(&mut self, frame: &[u8]) {
        while !self.try_send(frame) {
            self.step().unwrap();
        }
    }

    /// Both buffers must outlive `self`.
    fn transfer(&mut self, pieces: &[&[u8]], to: &mut [u8], offset: u64, token: u32) -> Remote {
        let pieces: Vec<_> = pieces.iter().map(|&piece| piece.into()).collect();
        // SAFETY: each test keeps its buffers to the end.
        unsafe {
            let exposed = self.inbound.expose(to.into()).unwrap();
            self.outbound.queue(&pieces, Remote { address: offset, ..exposed }, token);
            exposed
        }
    }

    fn landed(&mut self) -> Vec<Vec<u8>> {
        self.inbound.landed.drain(..).map(|(vbuf, len)| vbuf.span().first(len).to_vec()).collect()
    }

    fn broke_the_protocol(&mut self) -> bool {
        matches!(self.settle(), Err(Stop::Fault(fault)) if fault.cause() == Cause::Protocol)
    }
}

fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u8(..)).collect()
}

/// Sends frames around two transfers, checks all that arrives, and gives the stream's length.
fn exchange(pipe: Pipe) -> usize {
    let frames = [0, 4, FRAME, 1, 300].map(|len| bytes(len as u64, len));
    let payload = bytes(7, 500);
    let (mut first, mut second) = ([0; 510], [0; 1]);
    let mut link = Joined::new(pipe, frames.len());
    frames[..2].iter().for_each(|frame| link.send(frame));
    link.transfer(&[&payload[..3], &[], &payload[3..]], &mut first, 5, 1);
    link.transfer(&[&[9]], &mut second, 0, 2);
    link.step().unwrap();
    link.outbound.signal(&link.pipe, Record::Answer(9)).unwrap();
    frames[2..].iter().for_each(|frame| link.send(frame));
    link.settle().unwrap();
    assert_eq!(link.landed(), frames);
    assert_eq!(first[..], [&[0; 5], &payload[..], &[0; 5]].concat());
    assert_eq!((second, &link.ended[..]), ([9], &[1, 2][..]));
    assert_eq!((link.news.started, link.news.answered), (Some(7), Some(9)));
    link.pipe.written.get()
}

#[test]
fn reads_and_writes_may_end_at_any_byte() {
    for cut in 1..exchange(Pipe::new(usize::MAX, 0)) {
        exchange(Pipe::new(usize::MAX, cut));
    }
    for step in 1..=40 {
        exchange(Pipe::new(step, 0));
    }
}

#[test]
fn a_frame_waits_for_one_chunk_and_not_for_the_whole_transfer() {
    let (payload, mut target) = (bytes(1, 3 << 20), vec![0; 3 << 20]);
    let mut link = Joined::new(Pipe::new(300_000, 0), 1);
    link.pipe.window.set(usize::MAX);
    link.transfer(&[&payload], &mut target, 0, 1);
    link.step().unwrap();
    link.send(b"urgent");
    assert!(link.pipe.written.get() < 2 << 20);
    link.settle().unwrap();
    assert!(link.landed() == [b"urgent"] && target == payload);
}

#[test]
fn a_frame_beyond_the_peers_window_is_refused_until_the_peer_has_read() {
    let mut link = Joined::new(Pipe::new(usize::MAX, 0), 2);
    link.pipe.window.set(1500);
    assert!(link.try_send(&[1; 1000]));
    assert!(!link.try_send(&[2; FRAME]) && !link.try_send(&[2; FRAME]));
    link.settle().unwrap();
    assert!(link.news.asked && !link.try_send(&[2; FRAME]));
    link.outbound.answered(0);
    assert!(link.try_send(&[2; FRAME]), "even a window smaller than a frame must be live");
}

#[test]
fn a_write_outside_exposed_memory_touches_nothing() {
    for offset in [1, u64::MAX - 3] {
        let mut target = [0; 8];
        let mut link = Joined::new(Pipe::new(usize::MAX, 0), 0);
        link.transfer(&[&[1; 8]], &mut target, offset, 1);
        assert!(link.broke_the_protocol());
        assert_eq!(target, [0; 8]);
    }
}

#[test]
fn memory_that_is_taken_back_in_the_middle_of_a_chunk_gets_no_more() {
    for revoke in [false, true] {
        let mut target = [0; 100];
        let mut link = Joined::new(Pipe::new(50, 0), 0);
        link.settle().unwrap();
        let exposed = link.transfer(&[&[1; 100]], &mut target, 0, 1);
        link.step().unwrap();
        if revoke {
            link.inbound.revoke()
        } else {
            link.inbound.unexpose(exposed)
        }
        assert_eq!(link.broke_the_protocol(), !revoke);
        assert_eq!(target[..], [&[1; 32][..], &[0; 68]].concat());
    }
}

#[test]
fn a_frame_that_finds_no_vbuf_or_is_too_long_is_a_fault() {
    let mut link = Joined::new(Pipe::new(usize::MAX, 0), 0);
    link.send(b"uncredited");
    assert!(link.broke_the_protocol());

    let mut link = Joined::new(Pipe::new(usize::MAX, 0), 1);
    link.pipe.write(&(FRAME as u16 + 1).to_le_bytes()).unwrap();
    assert!(link.broke_the_protocol());
}
