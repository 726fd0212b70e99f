//! One end of a link, and the parcels that travel between two ends in order.

use std::{collections::VecDeque, time::Duration};

use super::{
    Host, LinkState,
    ring::{Attachment, Ring},
    transfer::{Exposure, Running},
    world::{Due, EndId, News, World},
};
use crate::{Cause, error::Fault, ids::LinkId, vbuf::Vbuf};

pub enum Parcel {
    Opened,
    Started,
    Frame(Vec<u8>),
    /// A frame for the ring that has this number.
    RingFrame(u32, Vec<u8>),
    /// So many bytes are free again in the ring that has this number.
    RingRoom(u32, usize),
    HungUp,
}

pub struct End {
    pub host: Host,
    pub rail: usize,
    /// The other end. A host reaches itself over a link that has only one.
    pub far: EndId,
    /// The host's name for it, from when the host is told until it is closed.
    pub link: Option<LinkId>,
    /// The host has been told that it may send.
    pub started: bool,
    /// What it sends goes nowhere.
    pub cut: bool,
    /// Nothing more arrives.
    pub broken: bool,
    /// The peer's transfers fail.
    pub revoked: bool,
    /// The host has been told so, and that no write is still running.
    pub fenced: bool,
    pub closed: bool,
    pub unflushed: Vec<Parcel>,
    pub inbound: VecDeque<Parcel>,
    /// Nothing that is sent to this end from now on arrives before this.
    pub not_before: Duration,
    pub posted: VecDeque<Vbuf>,
    pub landed: VecDeque<(Vbuf, usize)>,
    /// How many of the `landed` frames the host has been told of.
    pub announced: usize,
    pub carved: usize,
    pub ring: Option<Ring>,
    pub attached: Option<Attachment>,
    pub exposures: Vec<Exposure>,
    pub transfers: Vec<Running>,
    /// The last number given to a ring or an exposure.
    pub numbered: u32,
}

impl End {
    pub fn new(host: Host, rail: usize, far: EndId) -> Self {
        Self {
            host,
            rail,
            far,
            link: None,
            started: false,
            cut: false,
            broken: false,
            revoked: false,
            fenced: false,
            closed: false,
            unflushed: Vec::new(),
            inbound: VecDeque::new(),
            not_before: Duration::ZERO,
            posted: VecDeque::new(),
            landed: VecDeque::new(),
            announced: 0,
            carved: 0,
            ring: None,
            attached: None,
            exposures: Vec::new(),
            transfers: Vec::new(),
            numbered: 0,
        }
    }
}

impl World {
    /// Puts `parcel` on the wire from `from` to its other end.
    pub fn send(&mut self, from: EndId, parcel: Parcel) {
        if self.ends[from].cut {
            return;
        }
        let bytes = match &parcel {
            Parcel::Frame(frame) | Parcel::RingFrame(_, frame) => frame.len(),
            _ => 0,
        };
        let at = self.carry(from, bytes);
        self.deliver_at(at, self.ends[from].far, parcel);
    }

    /// Has `parcel` arrive at `to` at the time `at`, or after those before it.
    pub fn deliver_at(&mut self, at: Duration, to: EndId, parcel: Parcel) {
        let end = &mut self.ends[to];
        end.not_before = end.not_before.max(at);
        end.inbound.push_back(parcel);
        self.schedule(self.ends[to].not_before, Due::Parcel(to));
    }

    pub fn flush(&mut self, from: EndId) {
        let mut parcels = std::mem::take(&mut self.ends[from].unflushed);
        for parcel in parcels.drain(..) {
            let End { host, far, .. } = self.ends[from];
            if far != from && self.happens(self.hosts[host.0].garbles) {
                self.send_garbled(from, parcel);
            } else {
                self.send(from, parcel);
            }
        }
        self.ends[from].unflushed = parcels;
    }

    pub fn arrive(&mut self, to: EndId) {
        let end = &mut self.ends[to];
        let Some(parcel) = end.inbound.pop_front().filter(|_| !end.closed && !end.broken) else {
            return;
        };
        let host = &mut self.hosts[end.host.0];
        match parcel {
            _ if !host.alive => self.hang_up(to),
            Parcel::Opened => self.tell(to, News::Opened),
            Parcel::Started => self.tell(to, News::Started),
            Parcel::Frame(frame) => {
                let Some(mut vbuf) = end.posted.pop_front() else {
                    return self.breach(to, "a frame that found no posted vbuf");
                };
                let len = vbuf.span_mut().copy_from(frame[..].into());
                end.landed.push_back((vbuf, len));
                self.tell(to, News::Landed);
            }
            Parcel::RingFrame(number, frame) => {
                let Some(ring) = end.ring.as_mut().filter(|ring| ring.number == number) else {
                    if !end.revoked {
                        self.breach(to, "a frame for a ring that was closed");
                    }
                    return;
                };
                ring.frames.push_back(frame);
                host.stirred = true;
            }
            Parcel::RingRoom(number, bytes) => {
                if let Some(ring) = end.attached.as_mut().filter(|ring| ring.number == number) {
                    ring.room += bytes;
                    host.stirred = true;
                }
            }
            Parcel::HungUp => self.break_end(to, Fault::new(Cause::Died, "the link broke")),
        }
    }

    pub fn state(&self, id: EndId) -> LinkState {
        let (end, far) = (&self.ends[id], &self.ends[self.ends[id].far]);
        let parcels = end.inbound.iter().chain(&far.unflushed);
        let whole = [end, far].iter().all(|end| !end.cut && !end.broken && !end.revoked);
        LinkState {
            posted: end.posted.len(),
            landed: end.landed.len(),
            coming: parcels.filter(|parcel| matches!(parcel, Parcel::Frame(_))).count(),
            carved: self.fabrics[end.rail].arenas.then_some(end.carved),
            ring: end.ring.is_some(),
            exposed: end.exposures.len(),
            far: far.link.filter(|_| whole).map(|link| (far.host, link)),
        }
    }
}
