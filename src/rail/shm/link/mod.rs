//! One end of a link: its views of the shared segment, and its hold on the peer's process.

mod direct;
mod rings;

use std::collections::VecDeque;

use rustix::io::Errno;

use super::{
    arena::{PLACES, Places},
    blocks::{Blocks, Note},
    distance::Distance,
    doorbell::Button,
    gate::Gate,
    layout::{self, End, RING, RING_PAGES, WIDE_RING_PAGES},
    process::Process,
    queue,
    ring::{self, Ring},
    socket::{self, Watched},
};
use crate::{
    Address, Cause,
    error::Fault,
    ids::LinkId,
    memory::SpanMut,
    rail::{Abilities, Event, Events},
    sync::{Ordering, Shared},
    vbuf::Vbuf,
    wire::{FRAME, MAX_WINDOW},
};

/// How many messages are read from the socket at once, so that no peer can keep us reading.
const MESSAGES: usize = 256;

/// What the engine has been told of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Told {
    /// Nothing: the connector may yet fail to take the link up, which must leave no trace.
    /// `wanted` is set if the engine has asked for a link to this peer.
    Nothing {
        wanted: bool,
    },
    Opened,
    Started,
    Broken,
}

#[derive(Debug)]
pub struct Link {
    pub reader: ring::Reader<RING>,
    pub writer: ring::Writer<RING>,
    /// Whether our ring is open, and whether we are attached to the peer's.
    pub reading: bool,
    pub writing: bool,
    pub places: Places,
    pub peer: Address,
    pub told: Told,
    button: Button,
    /// `None` once the peer has gone.
    socket: Option<Watched>,
    receiver: queue::Receiver<MAX_WINDOW>,
    posted: VecDeque<Vbuf>,
    sender: queue::Sender<MAX_WINDOW>,
    our_ring: Shared,
    their_ring: Shared,
    their_arena: Shared,
    they_copy: Shared,
    our_gate: Gate,
    their_gate: Gate,
    process: Option<Process>,
    blocks: Blocks,
    distance: Distance,
}

impl Link {
    /// A link with no socket yet.
    pub fn new(
        segment: &Shared,
        end: End,
        peer: Address,
        button: Button,
        process: Option<Process>,
    ) -> Self {
        let (ours, theirs) = layout::split(segment, end);
        ours.copies.word(0).store(process.is_some().into(), Ordering::Relaxed);
        Self {
            reader: ring::Reader::new(ours.ring.clone()),
            writer: ring::Writer::new(theirs.ring.clone()),
            reading: false,
            writing: false,
            places: Places::new(ours.arena),
            peer,
            told: Told::Nothing { wanted: false },
            button,
            socket: None,
            receiver: queue::Receiver::new(ours.queue),
            posted: VecDeque::new(),
            sender: queue::Sender::new(theirs.queue),
            our_ring: ours.ring,
            their_ring: theirs.ring,
            their_arena: theirs.arena,
            they_copy: theirs.copies,
            our_gate: Gate::new(ours.gate),
            their_gate: Gate::new(theirs.gate),
            process,
            blocks: Blocks::default(),
            distance: Distance::default(),
        }
    }

    /// Completes the link, and has the peer look at it.
    pub fn plug_in(&mut self, socket: Watched) {
        self.socket = Some(socket);
        self.ring_bell();
    }

    /// Tells the engine that the link exists.
    pub fn announce(&mut self, link: LinkId, events: &mut Events) {
        let abilities = Abilities {
            read: self.process.is_some(),
            write: self.they_copy.word(0).load(Ordering::Relaxed) != 0,
            cpu_copies: true,
            maps: true,
            ring_frame: Ring::<RING>::FRAME,
            ring_bytes: RING_PAGES,
            wide_ring_bytes: WIDE_RING_PAGES,
            ..Abilities::default()
        };
        events.push_back(Event::Opened { link, peer: Box::new(self.peer), abilities });
        self.told = Told::Opened;
    }

    /// Tells the engine what the peer has done since the last look.
    #[inline]
    pub fn report(&mut self, link: LinkId, events: &mut Events) {
        if matches!(self.told, Told::Nothing { .. } | Told::Opened) && self.sender.started() {
            if self.told != Told::Opened {
                self.announce(link, events);
            }
            events.push_back(Event::Started(link));
            self.told = Told::Started;
        }
        if self.told == Told::Started && self.receiver.landed().is_some() {
            events.push_back(Event::Landed(link));
        }
    }

    /// Reads the peer's wake-ups and notes. Returns false if it has closed its socket.
    pub fn read_socket(&mut self) -> bool {
        let Some(socket) = &self.socket else { return true };
        let mut note = Note::default();
        for _ in 0..MESSAGES {
            match socket::receive(socket, bytemuck::bytes_of_mut(&mut note)) {
                Ok((len, mut files)) if len == size_of::<Note>() => {
                    self.blocks.heed(note, files.pop())
                }
                Ok((1.., _)) | Err(Errno::MFILE) => {}
                Err(Errno::AGAIN) => break,
                Ok(_) | Err(_) => return false,
            }
        }
        true
    }

    /// Notes that the peer has gone, and tells the engine if it knows of the link.
    pub fn lose_peer(&mut self, link: LinkId, events: &mut Events) {
        (self.socket, self.process) = (None, None);
        self.report(link, events);
        if matches!(self.told, Told::Opened | Told::Started) {
            let fault = Fault::new(Cause::Died, "its process ended, or dropped the connection");
            events.push_back(Event::Broken(link, fault));
            self.told = Told::Broken;
        }
    }

    pub fn start(&mut self) {
        self.receiver.start();
        self.ring_bell();
    }

    #[inline]
    pub fn post_recv(&mut self, vbuf: Vbuf) -> Result<(), (Vbuf, Fault)> {
        if self.posted.len() == MAX_WINDOW || vbuf.place() as usize >= PLACES {
            return Err((
                vbuf,
                Fault::new(Cause::System, "the receive queue cannot take the vbuf"),
            ));
        }
        let vbuf = self.places.lower(vbuf);
        self.receiver.post(vbuf.place());
        self.posted.push_back(vbuf);
        Ok(())
    }

    #[inline]
    pub fn recv(&mut self) -> Result<Option<(Vbuf, usize)>, Fault> {
        // What a wide window took goes back with it.
        if self.posted.capacity() > 8 * self.posted.len().max(4) {
            self.posted.shrink_to_fit();
        }
        let Some(len) = self.receiver.landed() else { return Ok(None) };
        if len > FRAME {
            return Err(Fault::protocol("a frame longer than its vbuf"));
        }
        self.receiver.advance();
        Ok(self.posted.pop_front().map(|vbuf| (vbuf, len)))
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<SpanMut<'_>, Fault> {
        let place = self.sender.posted().filter(|&place| place < PLACES);
        let place = place.ok_or_else(|| Fault::protocol("a credit that no vbuf backs"))?;
        Ok(self.their_arena.span_mut(place * FRAME, FRAME).first(len))
    }

    #[inline]
    pub fn commit(&mut self, len: usize) {
        self.sender.fill(len);
        self.ring_bell();
    }

    #[inline]
    fn ring_bell(&mut self) {
        if self.button.press() {
            self.wake();
        }
    }

    /// A full socket wakes the peer as it is, and a closed one is reported to `tick`.
    #[cold]
    #[inline(never)]
    fn wake(&self) {
        if let Some(socket) = &self.socket {
            let _ = socket::send(socket, &[0], &[]);
        }
    }
}
