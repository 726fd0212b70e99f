//! Two ends of a link with no engine above them, for what the engine would never do.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use prepost::internals::{
    Fault, LinkId, RailId, Settings,
    rail::{
        AdapterWork, Event, Events,
        rdma::{self, RdmaRail},
    },
};

use crate::{
    common::{LIMIT, device},
    is_readable_within,
};

pub struct Port {
    pub rail: Box<dyn RdmaRail>,
    pub events: Events,
    born: Instant,
}

impl Port {
    pub fn new(shared_queue: bool) -> Self {
        Self::on(
            &device(),
            &Settings { verbs_shared_queue: Some(shared_queue), ..Default::default() },
        )
    }

    pub fn on(device: &str, settings: &Settings) -> Self {
        let rail = rdma::open(rdma::Wanted::Named(device), RailId(0), settings).unwrap().remove(0);
        Self { rail, events: Events::new(), born: Instant::now() }
    }

    /// Makes a link that neither end has started.
    pub fn join(&mut self, other: &mut Self) -> (LinkId, LinkId) {
        let (ours, our_card) = self.rail.prepare().unwrap();
        let (theirs, their_card) = other.rail.prepare().unwrap();
        other.rail.join(theirs, &our_card).unwrap();
        self.rail.join(ours, &their_card).unwrap();
        (ours, theirs)
    }

    /// Makes a link with `window` vbufs posted at each end.
    pub fn connect(&mut self, other: &mut Self, window: usize) -> (LinkId, LinkId) {
        let (ours, theirs) = self.join(other);
        for (port, link) in [(self, ours), (other, theirs)] {
            for _ in 0..window {
                // SAFETY: it is used only with this link, while that is open.
                let vbuf = unsafe { port.rail.arena(link).unwrap().carve() }.unwrap();
                port.rail.post_recv(link, vbuf).unwrap();
            }
            port.rail.start(link);
            port.rail.peer_started(link, &mut port.events);
        }
        (ours, theirs)
    }

    #[track_caller]
    pub fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(value) = done(self) {
                return value;
            }
            assert!(start.elapsed() < LIMIT, "still waiting, with {:?}", self.events);
            self.tick();
            std::thread::yield_now();
        }
    }

    pub fn tick(&mut self) {
        self.rail.tick(self.born.elapsed(), &mut self.events);
    }

    pub fn tick_for(&mut self, time: Duration) {
        let start = Instant::now();
        self.until(|_| (start.elapsed() > time).then_some(()));
    }

    /// Whether the descriptor becomes readable within `limit`.
    pub fn wakes_within(&self, limit: Duration) -> bool {
        is_readable_within(self.rail.descriptor().unwrap(), limit)
    }

    /// Commits a frame, and leaves the flush to the caller.
    pub fn stage(&mut self, link: LinkId, frame: &[u8]) {
        self.until(|port| {
            port.rail
                .reserve(link, frame.len())
                .unwrap()
                .map(|mut room| room.copy_from(frame.into()))
        });
        self.rail.commit(link, frame.len());
    }

    pub fn send(&mut self, link: LinkId, frame: &[u8]) {
        self.stage(link, frame);
        self.rail.flush(link);
    }

    /// The next frame. Its vbuf is posted again, from the next flush on.
    pub fn recv(&mut self, link: LinkId) -> Vec<u8> {
        let (vbuf, len) = self.until(|port| port.rail.recv(link).unwrap());
        let frame = vbuf.span().first(len).to_vec();
        self.rail.post_recv(link, vbuf).unwrap();
        frame
    }

    pub fn fault(&self, link: LinkId) -> Option<Fault> {
        self.events.iter().find_map(|event| match event {
            Event::Broken(broken, fault) if *broken == link => Some(fault.clone()),
            _ => None,
        })
    }

    pub fn work(&self) -> AdapterWork {
        self.rail.work(RailId(0)).unwrap()
    }
}
