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
    Context, all_of, explain,
    line::Line,
    message::{Message, Offer},
    unexpected, was_dropped,
};
use crate::{
    Address,
    error::Fault,
    rail::{
        poller::{Interest, Owner},
        socket::Socket,
    },
};

/// The head start of each call, unless the timeout is short.
const STAGGER: Duration = Duration::from_millis(250);
/// How often calls may be dropped unanswered, as they are when we greet late or strangers crowd in.
const REDIALS: u8 = 8;

/// A connection on which the key has been accepted.
#[derive(Debug)]
pub struct Welcomed {
    pub line: Line,
    pub host: IpAddr,
    pub offers: Vec<Offer>,
}

#[derive(Debug)]
struct Call {
    line: Line,
    host: IpAddr,
    greeted: bool,
}

#[derive(Debug)]
pub struct Race {
    untried: VecDeque<IpAddr>,
    /// The addresses to call from, or `None` to leave that to the routing table.
    sources: Option<Vec<IpNet>>,
    calls: Vec<Call>,
    next_call: Duration,
    redials: u8,
    failures: Vec<Fault>,
}

impl Race {
    pub fn new(
        hosts: impl Iterator<Item = IpAddr>,
        sources: Option<Vec<IpNet>>,
        ours: &[IpNet],
    ) -> Self {
        let mut hosts: Vec<_> = hosts.collect();
        // Neighbours first. An address that we have too, such as a container bridge's, leads back
        // here unless the peer is on this host.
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
        !self.untried.is_empty() && now >= self.next_call
    }

    pub fn advance(
        &mut self,
        peer: &Address,
        owner: Owner,
        context: &Context<'_>,
    ) -> Poll<Result<Welcomed, Fault>> {
        loop {
            if self.is_due(context.now) {
                self.dial(peer, owner, context);
            }
            for mut call in std::mem::take(&mut self.calls) {
                match call.advance(peer, owner, context) {
                    Ok(None) => self.calls.push(call),
                    Ok(Some(Message::Welcome(offers, timeout))) => {
                        let watched = call.line.socket.watch(context.patience.shared_with(timeout));
                        let welcomed = Welcomed { line: call.line, host: call.host, offers };
                        return Poll::Ready(watched.map(|()| welcomed).map_err(explain));
                    }
                    Ok(Some(other)) => self.fail(peer, call.host, &unexpected(other)),
                    Err(error) if was_dropped(&error) && self.redials < REDIALS => {
                        self.redials += 1;
                        self.untried.push_front(call.host);
                        self.next_call = Duration::ZERO;
                    }
                    Err(error) => self.fail(peer, call.host, &explain(error)),
                }
            }
            if self.calls.is_empty() && self.untried.is_empty() {
                return Poll::Ready(Err(all_of("", &self.failures)));
            }
            if !self.is_due(context.now) {
                return Poll::Pending;
            }
        }
    }

    fn dial(&mut self, peer: &Address, owner: Owner, context: &Context<'_>) {
        let Some(host) = self.untried.pop_front() else { return };
        let socket = self.source(host).and_then(|source| {
            let socket =
                Socket::dial(source, SocketAddr::new(host, peer.port()), context.patience)?;
            context.poller.add(&socket, owner, Interest::OUT)?;
            Ok(socket)
        });
        match socket {
            Ok(socket) => {
                self.calls.push(Call { line: Line::new(socket), host, greeted: false });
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

impl Call {
    /// Greets once the socket has connected, and gives the answer.
    fn advance(
        &mut self,
        peer: &Address,
        owner: Owner,
        context: &Context<'_>,
    ) -> io::Result<Option<Message>> {
        if self.greeted {
            return self.line.hear();
        }
        let hello = Message::Hello(*peer, *context.address, context.patience.get());
        self.greeted = self.line.try_say(&hello)?;
        if self.greeted {
            context.poller.change(&self.line.socket, owner, Interest::IN)?;
        }
        Ok(None)
    }
}
