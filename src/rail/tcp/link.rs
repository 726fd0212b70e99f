//! One TCP link: a socket, its two halves, and whether its peer's host is still there.

use std::{io, time::Duration};

use super::{
    inbound::{Inbound, News, Stop},
    outbound::Outbound,
    record::Record,
};
use crate::{
    error::Fault,
    ids::LinkId,
    rail::{
        Event, Events,
        poller::{Interest, Owner, Poller},
        socket::{Patience, Socket},
    },
};

#[derive(Debug)]
pub struct Link {
    pub id: LinkId,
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
    segments_in: u32,
    silence: Duration,
}

impl Link {
    pub fn new(id: LinkId, socket: Socket, patience: Patience) -> Self {
        Self {
            id,
            socket,
            inbound: Inbound::new(),
            outbound: Outbound::new(),
            active: false,
            broken: false,
            unwritable: None,
            interest: Interest::empty(),
            patience,
            segments_in: 0,
            silence: Duration::ZERO,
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
        self.active |= self.outbound.written() != before;
        outcome.map_err(|error| self.stop_writing(self.patience.explain(error))).ok()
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
        if news.started {
            events.push_back(Event::Started(self.id));
        }
        if self.inbound.landed.len() > landed {
            events.push_back(Event::Landed(self.id));
        }
        if news.answered {
            self.outbound.answered();
        }
        if news.asked {
            self.write(|outbound, socket| outbound.signal(socket, Record::Answer));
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

    /// Notes whether the other host has sent anything in the last `elapsed`. Both ends probe an
    /// idle connection, so a live host does even while its process is stopped.
    pub fn take_pulse(&mut self, elapsed: Duration, events: &mut Events) {
        let limit = self.patience.get();
        match self.socket.segments_in() {
            // While we were not polling, both windows may have been shut, with few probes. So a
            // long gap counts for little.
            Ok(count) if count == self.segments_in => self.silence += elapsed.min(limit / 4),
            Ok(count) => (self.segments_in, self.silence) = (count, Duration::ZERO),
            Err(_) => {}
        }
        if self.silence >= limit * 3 / 4 && !self.broken {
            self.fail(self.patience.fault(), events);
        }
    }

    #[cold]
    fn fail(&mut self, fault: Fault, events: &mut Events) {
        self.broken = true;
        events.push_back(Event::Broken(self.id, fault));
    }
}
