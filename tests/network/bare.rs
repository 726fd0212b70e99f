//! A rail set with no engine above it, for tests of what the rails themselves promise.
#![allow(unsafe_code)]

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::{Duration, Instant},
};

use prepost::{
    Address,
    internals::{
        Fault, LinkId, Settings,
        rail::{Event, Events, Rail, RailSet, Rails},
        vbuf::Pool,
        wire::MAX_WINDOW,
    },
};

use crate::common::{LIMIT, Line};

pub const LO: &str = "rails=tcp:lo";

pub struct Bare {
    pub rails: Rails,
    /// The links that the other end has started.
    pub links: Vec<LinkId>,
    pub opened: usize,
    /// How many of those were said to have siblings.
    pub with_siblings: usize,
    pub frames: Vec<Vec<u8>>,
    pub transferred: usize,
    /// From `Broken` and `Unreachable`.
    pub faults: Vec<Fault>,
    events: Events,
}

/// Settings such as `"rails=tcp:lo timeout=2s"`.
pub fn settings(text: &str) -> Settings {
    let mut settings = Settings::default();
    for (name, value) in text.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        settings.set(name, value).unwrap();
    }
    settings
}

impl Bare {
    pub fn open(text: &str) -> Self {
        let rails = Rails::open(&settings(text)).unwrap();
        let (links, frames, faults, events) = Default::default();
        Self { rails, links, opened: 0, with_siblings: 0, frames, transferred: 0, faults, events }
    }

    pub fn address(&self) -> Address {
        *self.rails.address()
    }

    /// Where a `tcp:lo` rail listens.
    pub fn socket_address(&self) -> SocketAddr {
        let bytes = *self.address().as_bytes();
        (Ipv4Addr::LOCALHOST, u16::from_le_bytes([bytes[21], bytes[22]])).into()
    }

    /// Swaps addresses with the other end of `line`.
    pub fn introduce(&self, line: &mut Line) -> Address {
        line.say(self.address().to_string());
        line.hear::<String>().parse().unwrap()
    }

    pub fn connect(&mut self, peer: Address) {
        self.rails.connect(&peer, &mut self.events);
    }

    pub fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.links.iter().map(|link| self.rails.name(link.rail)).collect();
        names.sort();
        names
    }

    pub fn try_send(&mut self, link: LinkId, frame: &[u8]) -> bool {
        let Some(mut room) = self.rails.reserve(link, frame.len()).unwrap() else { return false };
        room.copy_from(frame.into());
        self.rails.commit(link, frame.len());
        self.rails.flush(link);
        true
    }

    pub fn poll(&mut self) {
        self.rails.tick(self.rails.now(), &mut self.events);
        self.rails.poll(&mut self.events);
        while let Some(event) = self.events.pop_front() {
            match event {
                Event::Opened { link, abilities, .. } => {
                    self.with_siblings += usize::from(abilities.siblings);
                    self.start(link);
                }
                Event::Started(link) => self.links.push(link),
                Event::Landed(link) => self.drain(link),
                Event::Transferred { .. } => self.transferred += 1,
                Event::Broken(link, fault) => {
                    self.drain(link);
                    self.rails.close(link);
                    self.links.retain(|&open| open != link);
                    self.faults.push(fault);
                }
                Event::Unreachable(_, fault) => self.faults.push(fault),
            }
        }
    }

    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        together(&mut [self], |all| done(all[0]));
    }

    pub fn poll_for(&mut self, time: Duration) {
        let start = Instant::now();
        self.until(|_| start.elapsed() >= time);
    }

    /// Polls until a fault comes, and takes it.
    #[track_caller]
    pub fn fault(&mut self) -> Fault {
        self.until(|bare| !bare.faults.is_empty());
        self.faults.remove(0)
    }

    fn start(&mut self, link: LinkId) {
        self.opened += 1;
        let window = if self.rails.name(link.rail) == "shm" { 4 } else { MAX_WINDOW };
        for _ in 0..window {
            // SAFETY: it is used only with this link, while that is open.
            let vbuf = unsafe { Pool::new(0).take_for_rail(self.rails.arena(link)) }.unwrap();
            self.rails.post_recv(link, vbuf).unwrap();
        }
        self.rails.start(link);
    }

    fn drain(&mut self, link: LinkId) {
        while let Some((vbuf, len)) = self.rails.recv(link).unwrap() {
            self.frames.push(vbuf.span().first(len).to_vec());
            self.rails.post_recv(link, vbuf).unwrap();
        }
    }
}

/// Polls all in turn until `done`.
#[track_caller]
pub fn together(all: &mut [&mut Bare], mut done: impl FnMut(&mut [&mut Bare]) -> bool) {
    let start = Instant::now();
    while !done(all) {
        assert!(start.elapsed() < LIMIT, "still waiting after {LIMIT:?}");
        all[0].rails.sleep(Duration::from_micros(500));
        all.iter_mut().for_each(|bare| bare.poll());
    }
}

/// Has `a` call `b`, and waits for `count` links at both ends.
#[track_caller]
pub fn link(a: &mut Bare, b: &mut Bare, count: usize) {
    let expected = [a.links.len() + count, b.links.len() + count];
    a.connect(b.address());
    together(&mut [a, b], |all| {
        assert!(all[0].faults.is_empty(), "{}", all[0].faults[0]);
        [all[0].links.len(), all[1].links.len()] == expected
    });
}

/// Has `a` call `b`, and gives the reason why that fails.
#[track_caller]
pub fn fail_to_link(a: &mut Bare, b: &mut Bare, address: Address) -> Fault {
    a.connect(address);
    together(&mut [a, b], |all| {
        assert_eq!(all[0].opened + all[1].opened, 0);
        !all[0].faults.is_empty()
    });
    a.faults.remove(0)
}

/// Checks that each link of `a` carries a frame to `b`.
#[track_caller]
pub fn assert_carries(a: &mut Bare, b: &mut Bare) {
    b.frames.clear();
    for link in a.links.clone() {
        assert!(a.try_send(link, b"hello"));
    }
    together(&mut [a, b], |all| all[1].frames.len() == all[0].links.len());
    assert!(!b.frames.is_empty() && b.frames.iter().all(|frame| frame == b"hello"));
}
