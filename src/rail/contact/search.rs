//! The search for links to one peer: first contact, then an attempt for each pair of rails.

use std::{mem, task::Poll, time::Duration};

use super::{
    Context, all_of,
    attempt::Attempt,
    line::Line,
    message::Offer,
    pairing::{Pair, pair},
    race::{Race, Welcomed},
};
use crate::{
    Address, Cause,
    error::Fault,
    rail::{Event, network::Carriers, poller::Owner},
};

#[derive(Debug)]
pub struct Search {
    pub peer: Address,
    first_contact: Option<Race>,
    attempts: Vec<Attempt>,
    /// What to try if none of `attempts` gives a link.
    last_resort: Vec<Attempt>,
    failures: Vec<Fault>,
}

impl Search {
    /// `failure` is why shared memory did not reach the peer, if that was tried.
    pub fn new(peer: Address, failure: Option<Fault>, context: &Context<'_>) -> Self {
        let mut failures = Vec::from_iter(failure);
        let listens = peer.hosts().next().is_some();
        if !listens {
            failures.push(Fault::new(Cause::Unreachable, "it has no network rail"));
        }
        let first_contact = listens.then(|| context.race(peer.hosts(), None));
        Self { peer, first_contact, attempts: Vec::new(), last_resort: Vec::new(), failures }
    }

    /// Whether there is something to do that no socket will announce.
    pub fn is_due(&self, now: Duration) -> bool {
        self.first_contact.as_ref().is_some_and(|race| race.is_due(now))
            || self.attempts.iter().any(|attempt| attempt.is_due(now))
    }

    /// Ends with `Unreachable` if the peer has no link by then.
    pub fn advance(&mut self, owner: Owner, context: &mut Context<'_>) -> Poll<()> {
        if let Some(race) = &mut self.first_contact {
            match std::task::ready!(race.advance(&self.peer, owner, context)) {
                Ok(welcomed) => self.plan(welcomed, context),
                Err(fault) => self.failures.push(fault),
            }
            self.first_contact = None;
        }
        loop {
            self.advance_attempts(owner, context);
            if !self.attempts.is_empty() {
                return Poll::Pending;
            }
            if context.carriers.has_links(self.peer.identity()) {
                return Poll::Ready(());
            }
            if self.last_resort.is_empty() {
                let fault = all_of("no rail reaches it: ", &self.failures);
                context.events.push_back(Event::Unreachable(self.peer.identity(), fault));
                return Poll::Ready(());
            }
            self.attempts = mem::take(&mut self.last_resort);
        }
    }

    pub fn cancel(mut self, carriers: &mut Carriers) {
        self.attempts.iter_mut().for_each(|attempt| attempt.cancel(carriers));
    }

    fn advance_attempts(&mut self, owner: Owner, context: &mut Context<'_>) {
        self.attempts.retain_mut(|attempt| {
            let outcome = attempt.advance(&self.peer, owner, context);
            if let Poll::Ready(Err(fault)) = &outcome {
                let rail = context.carriers.name(attempt.rail());
                tracing::debug!(peer = %self.peer.identity(), rail, %fault, "made no link");
                self.failures.push(Fault::new(fault.cause(), format!("{rail}: {fault}")));
            }
            outcome.is_pending()
        });
    }

    fn plan(&mut self, Welcomed { line, host, offers }: Welcomed, context: &Context<'_>) {
        let carriers = &*context.carriers;
        let (first, second) = pair(&carriers.offers(), &offers, context.leads(&self.peer));
        if first.is_empty() {
            let fault =
                Fault::new(Cause::Unreachable, "it has no network rail of a kind that we have");
            self.failures.push(fault);
        }
        // A peer that was reached by the last resort stays with it.
        let is_held = |pair: &Pair| carriers.hold(self.peer.identity(), pair.ours).is_some();
        let (first, second) =
            if second.iter().any(is_held) { (second, Vec::new()) } else { (first, second) };

        let source = line.socket.local().map(|source| source.ip()).ok();
        let attempts = |pairs: Vec<Pair>, mut line: Option<Line>| {
            let attempt = |&pair: &Pair| {
                let hosts: Vec<_> = match &offers[pair.theirs] {
                    Offer::Tcp { hosts, .. } => hosts.iter().map(|host| host.addr()).collect(),
                    Offer::Fabric => self.peer.hosts().collect(),
                };
                let sources = carriers.sources(Some(pair.ours));
                let suits = hosts.contains(&host)
                    && sources.is_none_or(|nets| nets.iter().any(|net| Some(net.addr()) == source));
                Attempt::new(pair, pairs.len() > 1, hosts, line.take_if(|_| suits))
            };
            pairs.iter().map(attempt).collect()
        };
        (self.attempts, self.last_resort) = (attempts(first, Some(line)), attempts(second, None));
    }
}
