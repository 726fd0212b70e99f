//! One TCP link: a socket, its two halves, and whether its peer's host is still there.

use std::{
    io,
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Release},
        },
    },
    time::Duration,
};

use super::{
    inbound::{Inbound, News, Stop},
    outbound::Outbound,
    pulse::Pulse,
    record::Record,
};
use crate::{
    Cause,
    address::Identity,
    error::Fault,
    ids::LinkId,
    rail::{
        Event, Events,
        exit::Linger,
        poller::{Interest, Owner, Poller},
        socket::{Patience, Socket},
    },
};

/// How far the stream has been written, and where in that the last frame ends, for an exit to see.
#[derive(Debug, Default)]
struct Marks {
    written: AtomicU64,
    promised: AtomicU64,
}

/// Whether the other host has acknowledged the first `count` of the bytes `written`.
fn has_arrived(socket: &Socket, count: u64, written: u64) -> bool {
    socket.unacknowledged().is_ok_and(|left| written.saturating_sub(left as u64) >= count)
}

#[derive(Debug)]
pub struct Link {
    pub id: LinkId,
    pub peer: Identity,
    pub socket: Socket,
    pub inbound: Inbound,
    pub outbound: Outbound,
    /// Whether bytes have moved since this was last cleared.
    pub active: bool,
    /// Whether `Broken` has been reported.
    pub broken: bool,
    /// Why writing has stopped. What the peer sent before is still read.
    unwritable: Option<Fault>,
    /// What the poller watches for. Empty if the socket is not in it.
    interest: Interest,
    patience: Patience,
    pub pulse: Pulse,
    marks: Arc<Marks>,
    _linger: Linger,
}

impl Link {
    pub fn new(id: LinkId, peer: Identity, socket: Socket, patience: Patience) -> Self {
        let marks = Arc::<Marks>::default();
        let (seen, watched, mut due) = (marks.clone(), socket.clone(), None);
        let receipt = move || {
            let due = *due.get_or_insert_with(|| seen.promised.load(Acquire));
            has_arrived(&watched, due, seen.written.load(Acquire))
        };
        Self {
            _linger: Linger::new(&socket, patience, Box::new(receipt)),
            id,
            peer,
            socket,
            inbound: Inbound::new(),
            outbound: Outbound::new(),
            active: false,
            broken: false,
            unwritable: None,
            interest: Interest::empty(),
            patience,
            pulse: Pulse::default(),
            marks,
        }
    }

    /// Lets `write` use the socket, unless that has failed before.
    #[inline]
    pub fn write<T>(
        &mut self,
        write: impl FnOnce(&mut Outbound, &Socket) -> io::Result<T>,
    ) -> Option<T> {
        if self.broken || self.unwritable.is_some() {
            return None;
        }
        let before = self.outbound.written();
        let outcome = write(&mut self.outbound, &self.socket);
        let written = self.outbound.written();
        if written != before {
            self.active = true;
            self.marks.written.store(written, Release);
            self.marks.promised.store(self.outbound.promised().min(written), Release);
        }
        outcome.map_err(|error| self.stop_writing(self.patience.explain(error))).ok()
    }

    /// Whether the other host has every frame. That stays known after the link has broken.
    pub fn has_delivered(&self) -> bool {
        has_arrived(&self.socket, self.outbound.promised(), self.outbound.written())
    }

    /// The fault is reported once all that has arrived has been read.
    #[cold]
    fn stop_writing(&mut self, fault: Fault) {
        self.unwritable = Some(fault);
        self.socket.end_input();
    }

    /// Reads once, and writes what is due.
    #[inline]
    pub fn serve(&mut self, stage: &mut [u8], events: &mut Events) {
        if self.broken {
            return;
        }
        let (landed, mut news) = (self.inbound.landed.len(), News::default());
        let outcome = self.inbound.read(&self.socket, stage, &mut news);
        self.active |= news.bytes;
        if let Some(intake) = news.started {
            self.outbound.started(intake);
            events.push_back(Event::Started(self.id));
        }
        if self.inbound.landed.len() > landed {
            events.push_back(Event::Landed(self.id));
        }
        if let Some(intake) = news.answered {
            self.outbound.answered(intake);
        }
        if news.asked {
            self.write(|outbound, socket| {
                outbound.signal(socket, Record::Answer(socket.intake()?))
            });
        }
        match outcome {
            Ok(()) if self.outbound.is_due() => {
                if let Some(Some(token)) = self.write(|outbound, socket| outbound.pump(socket)) {
                    events.push_back(Event::Transferred { link: self.id, token, moved: true });
                }
            }
            Ok(()) => {}
            Err(Stop::Fault(fault)) => self.fail(fault, events),
            Err(Stop::Stream(error)) => {
                let fault = self.unwritable.take().unwrap_or_else(|| self.patience.explain(error));
                self.fail(fault, events);
            }
        }
    }

    /// Puts the socket in the poller or takes it out. Returns false if it must be in and is not.
    #[inline]
    pub fn register(&mut self, poller: &Poller, wanted: bool) -> bool {
        let interest = match (wanted && !self.broken, self.outbound.is_due()) {
            (false, _) => Interest::empty(),
            (true, false) => Interest::IN,
            (true, true) => Interest::IN | Interest::OUT,
        };
        interest == self.interest || self.change_interest(poller, interest)
    }

    fn change_interest(&mut self, poller: &Poller, interest: Interest) -> bool {
        let owner = Owner::Link(self.id.index);
        let outcome = if interest.is_empty() {
            poller.remove(&self.socket);
            Ok(())
        } else if self.interest.is_empty() {
            poller.add(&self.socket, owner, interest)
        } else {
            poller.change(&self.socket, owner, interest)
        };
        match outcome {
            Ok(()) => self.interest = interest,
            Err(error) => self.stop_writing(Fault::system("watch the connection", error)),
        }
        self.interest == interest
    }

    /// Notes whether the other host has sent anything in the last `elapsed`.
    pub fn take_pulse(&mut self, elapsed: Duration, events: &mut Events) {
        let gone = |segments| self.pulse.is_gone(segments, elapsed, self.patience);
        if self.socket.segments().is_ok_and(gone) && !self.broken {
            self.fail(self.patience.fault(), events);
        }
    }

    /// Makes way for another link to the peer, over which its host is heard.
    pub fn give_way(&mut self, events: &mut Events) {
        self.fail(Fault::new(Cause::Silent, "its host answers only on another rail"), events);
    }

    #[cold]
    fn fail(&mut self, fault: Fault, events: &mut Events) {
        self.broken = true;
        events.push_back(Event::Broken(self.id, fault));
    }
}
