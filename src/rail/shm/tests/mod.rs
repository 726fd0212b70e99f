//! The rail by itself, with both ends in one process.

mod connecting;
mod moving;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::*;
use crate::{
    Cause,
    rail::{Abilities, Event},
};

/// A rail, and the least of an engine.
struct Side {
    rail: Shm,
    now: Duration,
    opened: Vec<(LinkId, Abilities)>,
    started: Vec<LinkId>,
    faults: Vec<Fault>,
}

impl Side {
    fn new() -> Self {
        Self::with(&Settings::default())
    }

    fn with(settings: &Settings) -> Self {
        let rail = Shm::open(RailId(0), Address::random().unwrap(), settings).unwrap();
        Self { rail, now: Duration::ZERO, opened: vec![], started: vec![], faults: vec![] }
    }

    fn link(&self) -> LinkId {
        self.opened.last().unwrap().0
    }

    fn call(&mut self, peer: Address) {
        let mut events = Events::new();
        self.rail.connect(&peer, &mut events);
        self.handle(events);
    }

    fn step(&mut self) {
        let mut events = self.polled();
        self.rail.tick(self.now, &mut events);
        self.handle(events);
    }

    fn polled(&mut self) -> Events {
        let mut events = Events::new();
        self.rail.poll(&mut events);
        events
    }

    fn handle(&mut self, events: Events) {
        for event in events {
            match event {
                Event::Opened { link, abilities, .. } => {
                    self.opened.push((link, abilities));
                    (0..4).for_each(|_| self.post());
                    self.rail.start(link);
                }
                Event::Started(link) => self.started.push(link),
                Event::Broken(_, fault) | Event::Unreachable(_, fault) => self.faults.push(fault),
                _ => {}
            }
        }
    }

    fn post(&mut self) {
        let link = self.link();
        // SAFETY: it is used only with this link, while that is open.
        let vbuf = unsafe { self.rail.arena(link).unwrap().carve() }.unwrap();
        self.rail.post_recv(link, vbuf).unwrap();
    }

    fn send(&mut self, frame: &[u8]) {
        let link = self.link();
        self.rail.reserve(link, frame.len()).unwrap().unwrap().copy_from(frame.into());
        self.rail.commit(link, frame.len());
    }

    /// Takes a frame, and does not post its vbuf again.
    fn recv(&mut self) -> Option<Vec<u8>> {
        let link = self.link();
        let (vbuf, len) = self.rail.recv(link).unwrap()?;
        let frame = vbuf.span().first(len).to_vec();
        self.rail.arena(link).unwrap().restore(vbuf);
        Some(frame)
    }

    fn write(&mut self, frame: &[u8], urgent: bool) -> bool {
        let link = self.link();
        let Some(mut room) = self.rail.ring_reserve(link, frame.len(), urgent) else {
            return false;
        };
        room.copy_from(frame.into());
        self.rail.ring_commit(link, frame.len());
        true
    }

    fn read(&mut self) -> Option<Vec<u8>> {
        let link = self.link();
        let frame = self.rail.ring_peek(link).unwrap()?.to_vec();
        self.rail.ring_release(link, frame.len());
        Some(frame)
    }

    fn is_woken(&self) -> bool {
        let descriptor = self.rail.descriptor().unwrap();
        let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
        rustix::event::poll(&mut watched, Some(&Timespec::default())).unwrap() == 1
    }

    fn causes(&self) -> Vec<Cause> {
        self.faults.iter().map(Fault::cause).collect()
    }
}

fn settle(sides: &mut [&mut Side]) {
    for _ in 0..8 {
        sides.iter_mut().for_each(|side| side.step());
    }
}

fn link_up(a: &mut Side, b: &mut Side) {
    a.call(b.rail.address);
    settle(&mut [a, b]);
    assert_eq!((a.started.last(), b.started.last()), (Some(&a.link()), Some(&b.link())));
}

fn pair() -> (Side, Side) {
    let (mut a, mut b) = (Side::new(), Side::new());
    link_up(&mut a, &mut b);
    (a, b)
}
