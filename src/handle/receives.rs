//! Receives whose futures may be dropped at any moment.
//!
//! The engine cannot undo a match. So a message whose future is gone is kept here, and goes to the
//! next receive that accepts it, ahead of what the engine holds.

use std::{collections::BTreeMap, mem};

use futures_channel::oneshot::{Receiver, Sender};
use hashbrown::HashMap;

use super::{Message, mailbox::Ticket};
use crate::{Buffer, Completion, Endpoint, Error, Filter, Request, Result};

/// A future that waits for a message.
pub struct Waiter {
    pub ticket: Ticket,
    pub filter: Filter,
    pub reply: Sender<Result<Delivery>>,
}

/// A message, with what is needed if it comes back.
pub struct Delivery {
    pub message: Message,
    /// The receive that took it from the engine.
    ticket: Ticket,
    /// Accepts only messages like this one.
    filter: Filter,
}

impl Delivery {
    fn of(completion: Completion, ticket: Ticket, filter: Filter) -> Result<Self> {
        completion.result?;
        let (Some(envelope), Buffer::Lent(payload)) = (completion.envelope, completion.buffer)
        else {
            unreachable!("a lent receive that succeeds has an envelope and a loan");
        };
        Ok(Self { message: Message { envelope, payload }, ticket, filter: filter.only(&envelope) })
    }
}

#[derive(Default)]
pub struct Receives {
    /// Those that the engine has.
    posted: BTreeMap<Ticket, (Request, Waiter)>,
    tickets: HashMap<Request, Ticket>,
    /// Requests whose futures are gone, and that may still end with a message.
    dropped: HashMap<Request, (Ticket, Filter)>,
    /// Those that wait for a dropped one to end, because its message would come before theirs.
    deferred: Vec<Waiter>,
    /// Messages that their futures did not take.
    returned: BTreeMap<Ticket, Delivery>,
}

impl Receives {
    pub fn start(&mut self, endpoint: &mut Endpoint, waiter: Waiter) {
        if self.dropped.values().any(|(_, filter)| filter.overlaps(&waiter.filter)) {
            return self.deferred.push(waiter);
        }
        let oldest = self.returned.values().find(|held| held.filter.overlaps(&waiter.filter));
        if let Some(held) = oldest.map(|held| held.ticket).and_then(|t| self.returned.remove(&t)) {
            return drop(waiter.reply.send(Ok(held)));
        }
        match endpoint.start_recv_lent(waiter.filter) {
            Ok(request) => {
                self.tickets.insert(request, waiter.ticket);
                self.posted.insert(waiter.ticket, (request, waiter));
            }
            Err(error) => _ = waiter.reply.send(Err(error)),
        }
    }

    /// The future with `ticket` was dropped.
    pub fn abandon(
        &mut self,
        endpoint: &mut Endpoint,
        ticket: Ticket,
        mut answer: Receiver<Result<Delivery>>,
    ) {
        if let Some((request, waiter)) = self.posted.remove(&ticket) {
            self.tickets.remove(&request);
            self.dropped.insert(request, (ticket, waiter.filter));
            let _ = endpoint.cancel(request);
        } else if let Ok(Some(Ok(delivery))) = answer.try_recv() {
            self.take_back(endpoint, delivery);
        } else {
            self.deferred.retain(|waiter| waiter.ticket != ticket);
        }
    }

    /// Deals with the end of a request, if it is one of ours.
    pub fn complete(&mut self, endpoint: &mut Endpoint, completion: Completion) {
        if let Some(ticket) = self.tickets.remove(&completion.request)
            && let Some((_, waiter)) = self.posted.remove(&ticket)
        {
            match Delivery::of(completion, ticket, waiter.filter) {
                Err(Error::Cancelled) => self.start(endpoint, waiter),
                outcome => _ = waiter.reply.send(outcome),
            }
        } else if let Some((ticket, filter)) = self.dropped.remove(&completion.request) {
            if let Ok(delivery) = Delivery::of(completion, ticket, filter) {
                self.take_back(endpoint, delivery);
            }
            for waiter in mem::take(&mut self.deferred) {
                self.start(endpoint, waiter);
            }
        }
    }

    /// Keeps a message, and recalls the receives that want it. Each starts again, and looks here.
    fn take_back(&mut self, endpoint: &mut Endpoint, delivery: Delivery) {
        for (request, waiter) in self.posted.values() {
            if waiter.filter.overlaps(&delivery.filter) {
                let _ = endpoint.cancel(*request);
            }
        }
        self.returned.insert(delivery.ticket, delivery);
    }
}
