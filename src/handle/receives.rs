//! Receives whose futures may be dropped at any moment. The engine takes their messages back.

use std::{collections::BTreeMap, mem};

use futures_channel::oneshot::{Receiver, Sender};
use hashbrown::HashMap;

use super::{Message, mailbox::Ticket};
use crate::{Buffer, Completion, Endpoint, Error, Filter, Request, Result, protocol::Arrival};

/// A future that waits for a message.
pub struct Waiter {
    pub ticket: Ticket,
    pub filter: Filter,
    pub reply: Sender<Result<Delivery>>,
}

/// A message, with what is needed if it comes back.
pub struct Delivery {
    pub message: Message,
    arrival: Arrival,
}

impl Delivery {
    fn of(Completion { result, envelope, buffer, arrival, .. }: Completion) -> Result<Self> {
        match (result, envelope, buffer) {
            (Ok(()), Some(envelope), Buffer::Lent(payload)) => {
                Ok(Self { message: Message { envelope, payload }, arrival })
            }
            (result, ..) => Err(result.err().unwrap_or(Error::Cancelled)),
        }
    }
}

#[derive(Default)]
pub struct Receives {
    /// Those that the engine has.
    posted: BTreeMap<Ticket, (Request, Waiter)>,
    tickets: HashMap<Request, Ticket>,
    /// Those from any source that would now be spent on a message whose sender is slow.
    deferred: BTreeMap<Ticket, Waiter>,
}

impl Receives {
    pub fn start(&mut self, endpoint: &mut Endpoint, waiter: Waiter) {
        match endpoint.start_recv_ready(waiter.filter) {
            Some(Ok(request)) => {
                self.tickets.insert(request, waiter.ticket);
                self.posted.insert(waiter.ticket, (request, waiter));
            }
            Some(Err(error)) => _ = waiter.reply.send(Err(error)),
            None => _ = self.deferred.insert(waiter.ticket, waiter),
        }
    }

    /// Gives the deferred receives another try, after something has happened.
    pub fn retry(&mut self, endpoint: &mut Endpoint) {
        mem::take(&mut self.deferred).into_values().for_each(|waiter| self.start(endpoint, waiter));
    }

    /// The future with `ticket` was dropped.
    pub fn abandon(
        &mut self,
        endpoint: &mut Endpoint,
        ticket: Ticket,
        mut answer: Receiver<Result<Delivery>>,
    ) {
        if let Some((request, _)) = self.posted.remove(&ticket) {
            self.tickets.remove(&request);
            if endpoint.has_matched(request) == Some(true) {
                self.defer_open(endpoint);
            }
            endpoint.take_back(request);
        } else if let Ok(Some(Ok(Delivery { message, arrival }))) = answer.try_recv() {
            endpoint.put_back(message.envelope, arrival, message.payload);
        } else {
            self.deferred.remove(&ticket);
        }
        self.retry(endpoint);
    }

    /// Defers the receives from any source that have no message, so that none inherits a slow one.
    fn defer_open(&mut self, endpoint: &mut Endpoint) {
        for (ticket, (request, waiter)) in mem::take(&mut self.posted) {
            if waiter.filter.is_open_to_all() && endpoint.has_matched(request) == Some(false) {
                self.tickets.remove(&request);
                endpoint.take_back(request);
                self.deferred.insert(ticket, waiter);
            } else {
                self.posted.insert(ticket, (request, waiter));
            }
        }
    }

    /// Deals with the end of a request, if it is one of ours.
    pub fn complete(&mut self, completion: Completion) {
        if let Some(ticket) = self.tickets.remove(&completion.request)
            && let Some((_, waiter)) = self.posted.remove(&ticket)
        {
            // If the future is gone, its channel is on its way to `abandon`.
            let _ = waiter.reply.send(Delivery::of(completion));
        }
    }
}
