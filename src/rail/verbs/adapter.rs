//! One port of an adapter: its links, and how completions and failures reach them.

use std::{mem, os::fd::OwnedFd, sync::Arc, time::Duration};

use hashbrown::HashMap;
use rustix::event::epoll;
use slab::Slab;

use super::{
    arena::CHUNK,
    closing::Closing,
    ffi::{Completion, Device, Notice},
    link::{Link, Stage},
    resources::PortResources,
};
use crate::{
    error::{Cause, Fault},
    ids::RailId,
    rail::{Event, Events},
    settings::{MIN_WINDOW, Settings},
};

/// How often vbufs that nobody needs are given back.
const TIDY_EVERY: Duration = Duration::from_secs(1);

/// The verbs rail on one port.
pub struct Adapter {
    /// Before `resources`, so that queue pairs are destroyed before the queues that they use.
    pub(super) links: Slab<Link>,
    pub(super) resources: PortResources,
    pub(super) id: RailId,
    pub(super) name: String,
    pub(super) port: u8,
    pub(super) settings: Settings,
    /// The links, by the numbers of their queue pairs.
    pub(super) numbered: HashMap<u32, usize>,
    /// The links that have a ring in either direction.
    pub(super) ringed: Vec<usize>,
    /// The links that may have to report `Started` or `Broken`.
    pub(super) changed: Vec<usize>,
    pub(super) closing: Vec<Closing>,
    pub(super) sleeping: bool,
    /// Readable on a completion or an asynchronous event.
    pub(super) descriptor: OwnedFd,
    ready: Vec<Completion>,
    tidied: Duration,
}

impl Adapter {
    pub fn new(
        device: &Arc<Device>,
        port: u8,
        name: String,
        settings: &Settings,
    ) -> Result<Self, Fault> {
        let resources = PortResources::new(device, settings)?;
        let watch = || {
            let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            for source in [device.descriptor(), resources.completions.descriptor()] {
                epoll::add(&set, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            }
            rustix::io::Result::Ok(set)
        };
        Ok(Self {
            descriptor: watch().map_err(|error| Fault::system("watch the device", error))?,
            links: Slab::new(),
            resources,
            id: RailId(0),
            name,
            port,
            settings: settings.clone(),
            numbered: HashMap::new(),
            ringed: Vec::new(),
            changed: Vec::new(),
            closing: Vec::new(),
            sleeping: false,
            ready: Vec::new(),
            tidied: Duration::ZERO,
        })
    }

    /// Posts all that is due on a link.
    #[inline]
    pub(super) fn push(&mut self, index: usize) {
        let link = &mut self.links[index];
        if let Err(fault) =
            link.flush(&mut self.resources, self.sleeping && link.stage != Stage::Over)
        {
            self.fail(index, fault);
        }
    }

    /// Stops a link. The first fault is the one reported.
    #[cold]
    pub(super) fn fail(&mut self, index: usize, fault: Fault) {
        let link = &mut self.links[index];
        // What it took from the shared queue without credit must be back there at once.
        let _ = link.receives.flush(&link.pair, &mut self.resources);
        if link.fault.is_none() {
            link.pair.halt();
            link.fault = Some(fault);
            self.changed.push(index);
        }
    }

    fn fail_all(&mut self, fault: &Fault) {
        let all: Vec<_> = self.links.iter().map(|(index, _)| index).collect();
        all.into_iter().for_each(|index| self.fail(index, fault.clone()));
    }

    /// Hands every ready completion to its link, and then reports what has changed.
    #[inline]
    pub(super) fn harvest(&mut self, events: &mut Events) {
        loop {
            // A link is reported broken only after a poll that began when it had stopped, so
            // that the engine gets every frame that was acknowledged.
            let changed = mem::take(&mut self.changed);
            if let Err(error) = self.resources.completions.drain_into(&mut self.ready) {
                self.fail_all(&Fault::system("poll for completions", error));
            }
            if !self.ready.is_empty() {
                self.dispatch(events);
            }
            changed.into_iter().for_each(|index| self.report(index, events));
            if self.changed.is_empty() {
                return;
            }
        }
    }

    fn dispatch(&mut self, events: &mut Events) {
        let mut ready = mem::take(&mut self.ready);
        self.resources.work.completions += ready.len() as u64;
        for completion in ready.drain(..) {
            let Some(&index) = self.numbered.get(&completion.queue_pair()) else { continue };
            match self.links[index].complete(&completion, &mut self.resources, events) {
                Ok(false) => {}
                Ok(true) => self.push(index),
                Err(fault) => self.fail(index, fault),
            }
        }
        self.ready = ready;
    }

    #[cold]
    fn report(&mut self, index: usize, events: &mut Events) {
        let Some(link) = self.links.get_mut(index) else { return };
        link.announce_start(events);
        if let (Some(fault), Stage::Waiting | Stage::Running) = (&link.fault, link.stage) {
            link.stage = Stage::Over;
            events.push_back(Event::Broken(link.id, fault.clone()));
        }
    }

    /// Acts on the device's asynchronous events.
    pub(super) fn heed(&mut self) {
        while let Some(notice) = self.resources.device.notice() {
            let reported = |text| Fault::new(Cause::System, format!("the adapter reports: {text}"));
            match notice {
                Notice::QueuePairFailed(number, text) => {
                    if let Some(&index) = self.numbered.get(&number) {
                        self.fail(index, reported(text));
                    }
                }
                Notice::Drained(number) => {
                    if let Some(&index) = self.numbered.get(&number) {
                        self.links[index].drained = true;
                    }
                }
                Notice::PortDown(port) if port == self.port => {
                    self.fail_all(&Fault::new(Cause::System, "our port went down"));
                }
                Notice::PortDown(_) => {}
                Notice::Failed(text) => self.fail_all(&reported(text)),
            }
        }
    }

    /// Has the next completion wake the descriptor.
    pub(super) fn arm(&mut self) {
        if let Err(error) = self.resources.completions.arm() {
            self.fail_all(&Fault::system("ask for a completion event", error));
        }
    }

    /// Asks for the completions that free the vbufs of frames sent long ago.
    #[cold]
    pub(super) fn reclaim_slots(&mut self) {
        let pinning = self.links.iter().filter(|(_, link)| link.sends.pins_slots());
        for index in pinning.map(|(index, _)| index).collect::<Vec<_>>() {
            self.links[index].settle();
            self.push(index);
        }
    }

    pub(super) fn tidy(&mut self, now: Duration) {
        if now.saturating_sub(self.tidied) >= TIDY_EVERY {
            self.tidied = now;
            if self.resources.send_slots.out() > 0 {
                self.reclaim_slots();
            }
            self.resources.send_slots.trim(CHUNK);
            self.resources.receive_slots.trim((self.resources.unstarted + 1) * MIN_WINDOW);
        }
    }

    /// Keeps `ringed` true for a link whose rings have changed.
    pub(super) fn note_rings(&mut self, index: usize) {
        self.ringed.retain(|&other| other != index);
        if self.links[index].fast_path.as_ref().is_some_and(|it| it.has_ring()) {
            self.ringed.push(index);
        }
    }
}
