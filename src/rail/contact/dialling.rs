//! Reaching an endpoint that has several addresses: calls begin one after another, a moment apart,
//! and the first to be welcomed wins.

use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, SocketAddr},
    task::Poll,
    time::Duration,
};

use ipnet::IpNet;

use super::{
    Context, all_of,
    call::{Call, Ended},
    explain,
    line::Line,
    message::Offer,
};
use crate::{Address, error::Fault, rail::poller::Owner};

/// The head start of each call, unless the timeout is short.
const STAGGER: Duration = Duration::from_millis(250);
/// How often calls may be dropped unanswered, as they are when we greet late or strangers crowd in.
const REDIALS: u8 = 8;

/// A connection on which both ends have shown the key.
#[derive(Debug)]
pub struct Welcomed {
    pub line: Line,
    pub host: IpAddr,
    pub offers: Vec<Offer>,
}

#[derive(Debug)]
pub struct Attempts {
    untried: VecDeque<IpAddr>,
    /// The addresses to call from, or `None` to leave that to the routing table.
    sources: Option<Vec<IpNet>>,
    calls: Vec<Call>,
    next_call: Duration,
    redials: u8,
    failures: Vec<Fault>,
}

impl Attempts {
    pub fn new(
        hosts: impl Iterator<Item = IpAddr>,
        sources: Option<Vec<IpNet>>,
        ours: &[IpNet],
    ) -> Self {
        let mut hosts: Vec<_> = hosts.collect();
        // Neighbours first. An address that we have too leads back here unless the peer is on this
        // host.
        hosts.sort_by_key(|host| {
            (ours.iter().any(|net| net.addr() == *host), !ours.iter().any(|net| net.contains(host)))
        });
        let (calls, failures) = Default::default();
        Self {
            untried: hosts.into(),
            sources,
            calls,
            next_call: Duration::ZERO,
            redials: 0,
            failures,
        }
    }

    /// Whether there is something to do that no socket will announce.
    pub fn is_due(&self, now: Duration) -> bool {
        self.may_dial(now) || self.calls.iter().any(|call| call.is_due(now))
    }

    fn may_dial(&self, now: Duration) -> bool {
        !self.untried.is_empty() && now >= self.next_call
    }

    pub fn advance(
        &mut self,
        peer: &Address,
        owner: Owner,
        context: &Context<'_>,
    ) -> Poll<Result<Welcomed, Fault>> {
        loop {
            if self.may_dial(context.now) {
                self.dial(peer, owner, context);
            }
            for mut call in std::mem::take(&mut self.calls) {
                let host = call.place.ip();
                match call.advance(peer, owner, context) {
                    Poll::Pending => self.calls.push(call),
                    Poll::Ready(Ok(offers)) => {
                        return Poll::Ready(Ok(Welcomed { line: call.line, host, offers }));
                    }
                    Poll::Ready(Err(Ended::Dropped(_))) if self.redials < REDIALS => {
                        self.redials += 1;
                        self.untried.push_front(host);
                        self.next_call = Duration::ZERO;
                    }
                    Poll::Ready(Err(Ended::Dropped(fault) | Ended::Failed(fault))) => {
                        self.fail(peer, host, &fault);
                    }
                }
            }
            if self.calls.is_empty() && self.untried.is_empty() {
                return Poll::Ready(Err(all_of("", &self.failures)));
            }
            if !self.may_dial(context.now) {
                return Poll::Pending;
            }
        }
    }

    fn dial(&mut self, peer: &Address, owner: Owner, context: &Context<'_>) {
        let Some(host) = self.untried.pop_front() else { return };
        let place = SocketAddr::new(host, peer.port());
        match self.source(host).and_then(|source| Call::dial(source, place, owner, context)) {
            Ok(call) => {
                self.calls.push(call);
                self.next_call = context.now + STAGGER.min(context.patience.get() / 64);
            }
            Err(error) => self.fail(peer, host, &explain(error)),
        }
    }

    fn source(&self, host: IpAddr) -> io::Result<Option<IpAddr>> {
        let Some(sources) = &self.sources else { return Ok(None) };
        let usable = sources.iter().filter(|net| net.addr().is_ipv4() == host.is_ipv4());
        let best = usable.min_by_key(|net| (!net.contains(&host), net.addr().is_loopback()));
        let none = || io::Error::other("our rails have no address of that family");
        best.map(|net| Some(net.addr())).ok_or_else(none)
    }

    fn fail(&mut self, peer: &Address, host: IpAddr, fault: &Fault) {
        let place = SocketAddr::new(host, peer.port());
        self.failures.push(Fault::new(fault.cause(), format!("{place}: {fault}")));
        self.next_call = Duration::ZERO;
    }
}
