//! The search for links to one peer: first contact, then an attempt for each pair of rails.

use std::{task::Poll, time::Duration};

use super::{
    Context, all_of,
    attempt::Attempt,
    dialling::{Attempts, Welcomed},
    message::Offer,
    pairing::{Pair, pair},
};
use crate::{
    Address, Cause,
    error::Fault,
    rail::{Event, network::Carriers, poller::Owner},
};

#[derive(Debug)]
pub struct Search {
    pub peer: Address,
    first_contact: Option<Attempts>,
    attempts: Vec<Attempt>,
    failures: Vec<Fault>,
    /// Why verbs does not reach the peer, if the search is its first and that is so.
    without_verbs: Option<String>,
}

impl Search {
    /// `failure` is why shared memory did not reach the peer, if that was tried.
    pub fn new(peer: Address, failure: Option<Fault>, context: &Context<'_>) -> Self {
        let mut failures = Vec::from_iter(failure);
        let listens = peer.hosts().next().is_some();
        if !listens {
            failures
                .push(Fault::new(Cause::Unreachable, "it has no network rail (see PREPOST_RAILS)"));
        }
        let first_contact = listens.then(|| context.attempts(peer.hosts(), None));
        let without_verbs = (!context.carriers.has_links(peer.identity())).then(String::new);
        Self { peer, first_contact, attempts: Vec::new(), failures, without_verbs }
    }

    /// Whether there is something to do that no socket will announce.
    pub fn is_due(&self, now: Duration) -> bool {
        self.first_contact.as_ref().is_some_and(|attempts| attempts.is_due(now))
            || self.attempts.iter().any(|attempt| attempt.is_due(now))
    }

    /// Ends with `Unreachable` if the peer has no link by then.
    pub fn advance(&mut self, owner: Owner, context: &mut Context<'_>) -> Poll<()> {
        if let Some(attempts) = &mut self.first_contact {
            match std::task::ready!(attempts.advance(&self.peer, owner, context)) {
                Ok(welcomed) => self.plan(welcomed, context),
                Err(fault) => self.failures.push(fault),
            }
            self.first_contact = None;
        }
        self.advance_attempts(owner, context);
        if !self.attempts.is_empty() {
            return Poll::Pending;
        }
        if !context.carriers.has_links(self.peer.identity()) {
            let fault = all_of("no rail reaches it: ", &self.failures);
            context.events.push_back(Event::Unreachable(self.peer.identity(), fault));
        } else if let Some(reason) = self.without_verbs.take() {
            context.carriers.warn_if_on_tcp(&self.peer, reason);
        }
        Poll::Ready(())
    }

    pub fn cancel(mut self, carriers: &mut Carriers) {
        self.attempts.iter_mut().for_each(|attempt| attempt.cancel(carriers));
    }

    fn advance_attempts(&mut self, owner: Owner, context: &mut Context<'_>) {
        self.attempts.retain_mut(|attempt| {
            let outcome = attempt.advance(&self.peer, owner, context);
            if let Poll::Ready(Err(fault)) = &outcome {
                let rail = context.carriers.name(attempt.rail());
                crate::log!(debug, peer = %self.peer.identity(), rail, %fault, "made no link");
                let fault = Fault::new(fault.cause(), format!("{rail}: {fault}"));
                if rail.starts_with("verbs") {
                    self.without_verbs.iter_mut().for_each(|reason| *reason = fault.to_string());
                }
                self.failures.push(fault);
            }
            outcome.is_pending()
        });
    }

    fn plan(&mut self, Welcomed { line, host, offers }: Welcomed, context: &Context<'_>) {
        let carriers = &*context.carriers;
        let pairs = pair(&carriers.offers(), &offers, context.leads(&self.peer));
        if pairs.is_empty() {
            let fault =
                Fault::new(Cause::Unreachable, "it has no network rail of a kind that we have");
            self.failures.push(fault);
        }
        let (source, mut line) = (line.socket.local().map(|source| source.ip()).ok(), Some(line));
        let attempt = |&pair: &Pair| {
            let hosts: Vec<_> = match &offers[pair.theirs] {
                Offer::Tcp(hosts) => hosts.iter().map(|host| host.addr()).collect(),
                Offer::RdmaRail => self.peer.hosts().collect(),
            };
            let sources = carriers.sources(Some(pair.ours));
            let suits = hosts.contains(&host)
                && sources.is_none_or(|nets| nets.iter().any(|net| Some(net.addr()) == source));
            Attempt::new(pair, pairs.len() > 1, hosts, line.take_if(|_| suits))
        };
        self.attempts = pairs.iter().map(attempt).collect();
    }
}
