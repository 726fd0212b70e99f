//! What each process waits for and holds, in the program's own terms.

use std::{collections::HashMap, time::Duration};

use prepost::internals::status::{Obstacle, OpenSend, Receive, Unexpected};

use crate::local::{Process, STALL, absence};

/// The processes under examination, and the names of all endpoints on the host.
pub struct Scene<'a> {
    pub actors: Vec<Actor<'a>>,
    owners: HashMap<String, &'a Process>,
}

/// One process, with all its endpoints taken together.
pub struct Actor<'a> {
    pub process: &'a Process,
    /// The time since any of its endpoints had traffic.
    pub quiet: Duration,
    pub receives: Vec<&'a Receive>,
    pub held: Vec<&'a Unexpected>,
    pub sends: Vec<&'a OpenSend>,
}

impl<'a> Scene<'a> {
    pub fn new(all: &'a [Process], chosen: &[&'a Process]) -> Self {
        let owned = |process: &'a Process| {
            process.endpoints.iter().map(move |endpoint| (endpoint.identity(), process))
        };
        let actors = chosen.iter().map(|process| Actor::new(process)).collect();
        Self { actors, owners: all.iter().flat_map(owned).collect() }
    }

    /// The local process that has the endpoint `identity`.
    pub fn owner(&self, identity: &str) -> Option<&'a Process> {
        self.owners.get(identity).copied()
    }

    pub fn name(&self, identity: &str) -> String {
        match self.owner(identity) {
            Some(process) => process.to_string(),
            None => format!("endpoint {} (not on this host)", identity.escape_debug()),
        }
    }

    /// "a message from pid 5 with tag 7".
    pub fn wanted(&self, receive: &Receive) -> String {
        let source = receive.source.as_ref().map_or("anyone".into(), |source| self.name(source));
        let tag = describe(receive.tag, receive.ignore);
        format!("a message from {source} with {tag}")
    }

    /// "a message of 4 bytes from pid 5 with tag 7".
    pub fn held(&self, held: &Unexpected) -> String {
        let tag = describe(held.tag, 0);
        format!("a message of {} bytes from {} with {tag}", held.len, self.name(&held.source))
    }

    /// "a send to pid 5 with tag 7 waits for credit: ...".
    pub fn send(&self, send: &OpenSend) -> String {
        let (kind, obstacle) = match send.waits_for {
            Obstacle::Connection => ("send", "the connection to be accepted"),
            Obstacle::Credit => ("send", "credit, which the peer returns when it polls"),
            Obstacle::Budget => (
                "send",
                "a matching receive, as the peer's budget for unexpected messages is spent",
            ),
            Obstacle::Match => ("long send", "a matching receive"),
            Obstacle::SynchronousMatch => ("synchronous send", "a matching receive"),
            Obstacle::Delivery => ("send", "the peer to take it"),
            Obstacle::Service => {
                let target = self.name(&send.target);
                return format!("a one-sided operation on {target} waits to be served");
            }
        };
        let tag = describe(send.tag, 0);
        format!("a {kind} to {} with {tag} waits for {obstacle}", self.name(&send.target))
    }
}

impl<'a> Actor<'a> {
    fn new(process: &'a Process) -> Self {
        let reports = || process.endpoints.iter().map(|endpoint| &endpoint.report);
        let sends = reports().flat_map(|report| &report.sends.listed).collect();
        let receives = reports().flat_map(|report| &report.receives.listed);
        let receives = receives.filter(|receive| !receive.standing).collect();
        let held = reports().flat_map(|report| &report.held.listed).collect();
        Self { process, quiet: process.least(|endpoint| endpoint.quiet), receives, held, sends }
    }

    /// Whether it polls and nothing comes of it. One that does not poll is busy, not waiting.
    pub fn is_waiting(&self) -> bool {
        self.quiet >= STALL && absence(self.process).is_none()
    }
}

/// Words that follow "with": "tag 7", "any tag", "no tag".
fn describe(tag: Option<u64>, ignore: u64) -> String {
    match (tag, ignore) {
        (None, _) => "no tag".into(),
        (_, u64::MAX) => "any tag".into(),
        (Some(tag), 0) if tag < 1 << 32 => format!("tag {tag}"),
        (Some(tag), 0) => format!("tag {tag:#x}"),
        (Some(tag), _) => format!("tag {tag:#x} (ignoring {ignore:#x})"),
    }
}
