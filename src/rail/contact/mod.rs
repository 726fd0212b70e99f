//! Making contact over TCP: finding a peer, proving keys, and agreeing on links.
//!
//! Every network link begins as a connection made here. A TCP rail then sends over it, and a verbs
//! rail keeps one for each peer as its side channel.

mod attempt;
mod call;
mod callers;
mod dialling;
mod line;
mod listener;
pub mod message;
mod pairing;
mod search;

use std::{
    io::{self, ErrorKind},
    net::IpAddr,
    time::Duration,
};

use hashbrown::HashMap;
use slab::Slab;

use self::{callers::Callers, dialling::Attempts, message::Message, search::Search};
pub(super) use self::{line::Line, listener::Listener};
use super::{
    Events,
    network::Carriers,
    poller::{Owner, Poller},
    socket::Patience,
};
use crate::{Address, Cause, address::Identity, error::Fault};

/// What every step of a handshake works with.
pub(super) struct Context<'a> {
    pub address: &'a Address,
    pub patience: Patience,
    pub poller: &'a Poller,
    pub carriers: &'a mut Carriers,
    pub events: &'a mut Events,
    pub now: Duration,
}

impl Context<'_> {
    /// Whether ours is the choice that counts, where the two ends could differ.
    fn leads(&self, peer: &Address) -> bool {
        self.address.identity() < peer.identity()
    }

    /// Calls `hosts` from `rail`, or from any rail.
    fn attempts(&self, hosts: impl Iterator<Item = IpAddr>, rail: Option<usize>) -> Attempts {
        Attempts::new(hosts, self.carriers.sources(rail), &self.carriers.hosts())
    }
}

/// The handshakes that are under way, begun by either end.
#[derive(Debug)]
pub(super) struct Contact {
    callers: Callers,
    searches: Slab<Search>,
    sought: HashMap<Identity, usize>,
}

impl Contact {
    pub fn new(listener: Listener) -> Self {
        Self { callers: Callers::new(listener), searches: Slab::new(), sought: HashMap::new() }
    }

    /// Looks for links to `peer`. `failure` is why shared memory did not reach it.
    pub fn search(&mut self, peer: &Address, failure: Option<Fault>, context: &mut Context<'_>) {
        if !self.sought.contains_key(&peer.identity()) {
            let index = self.searches.insert(Search::new(*peer, failure, context));
            self.sought.insert(peer.identity(), index);
            self.advance(index, context);
        }
    }

    /// Stops looking for links to `peer`.
    pub fn cancel(&mut self, peer: Identity, carriers: &mut Carriers) {
        if let Some(index) = self.sought.remove(&peer) {
            self.searches.remove(index).cancel(carriers);
        }
    }

    /// Whether a handshake with someone who has the key is under way.
    pub fn is_shaking(&self) -> bool {
        !self.searches.is_empty() || self.callers.any_known()
    }

    /// Serves a socket that the poller has reported.
    pub fn ready(&mut self, owner: Owner, context: &mut Context<'_>) {
        match owner {
            Owner::Listener => self.callers.accept(context),
            Owner::Caller(index) => self.callers.serve(index as usize, context),
            Owner::Search(index) => self.advance(index as usize, context),
            _ => {}
        }
    }

    pub fn tick(&mut self, context: &mut Context<'_>) {
        self.callers.tick(context);
        if self.searches.is_empty() {
            return self.searches.shrink_to_fit();
        }
        let due = self.searches.iter().filter(|(_, search)| search.is_due(context.now));
        for index in due.map(|(index, _)| index).collect::<Vec<_>>() {
            self.advance(index, context);
        }
    }

    fn advance(&mut self, index: usize, context: &mut Context<'_>) {
        if let Some(search) = self.searches.get_mut(index)
            && search.advance(Owner::Search(index as u32), context).is_ready()
        {
            self.sought.remove(&self.searches.remove(index).peer.identity());
        }
    }
}

/// Whether the other end hung up.
fn was_dropped(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

/// Why a call failed.
fn explain(error: io::Error) -> Fault {
    let (cause, detail) = match error.kind() {
        ErrorKind::TimedOut => (Cause::Silent, "no answer within the timeout".into()),
        ErrorKind::ConnectionRefused => (Cause::Unreachable, "nothing listens there".into()),
        _ if was_dropped(&error) => (Cause::Unreachable, "it hung up during the handshake".into()),
        _ if error.raw_os_error().is_none() => (Cause::Unreachable, error.to_string()),
        _ => return Fault::system("connect", error),
    };
    Fault::new(cause, detail)
}

/// The fault in an answer that does not take the handshake further.
fn unexpected(message: Message) -> Fault {
    match message {
        Message::Refuse(true, reason) => Fault::new(Cause::Exhausted, reason),
        Message::Refuse(false, reason) => Fault::new(Cause::Unreachable, reason),
        _ => explain(message::Garbled::Rubbish.into()),
    }
}

/// Tells a caller of our own `fault`.
fn refusal(fault: &Fault) -> Message {
    Message::Refuse(fault.cause() == Cause::Exhausted, format!("at its end, {fault}"))
}

/// One fault that lists all that was tried.
fn all_of(heading: &str, faults: &[Fault]) -> Fault {
    let any = |cause| faults.iter().any(|fault| fault.cause() == cause);
    let cause = [Cause::Exhausted, Cause::Silent].into_iter().find(|&cause| any(cause));
    let list = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("; ");
    Fault::new(cause.unwrap_or(Cause::Unreachable), format!("{heading}{list}"))
}
