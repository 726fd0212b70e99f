//! How links begin and end.

use std::time::Duration;

use super::{
    Host,
    link::{End, Parcel},
    world::{Due, EndId, News, World},
};
use crate::{address::Identity, error::Fault};

/// How long an attempt waits for the other host to close its end of an older link.
const RETRY: Duration = Duration::from_millis(1);

impl World {
    /// Makes a link on every rail that has none and is not severed.
    pub fn connect(&mut self, host: Host, identity: Identity) {
        if !self.hosts[host.0].alive {
            return;
        }
        let Some(&peer) = self.by_identity.get(&identity) else {
            return self.hosts[host.0].unreachable.push(identity);
        };
        let (mut linked, mut lingering) = (false, false);
        for rail in 0..if host == peer { 1 } else { self.fabrics.len() } {
            if self.route(host, peer, rail).is_some() {
                linked = true;
            } else if !self.hosts[peer.0].alive || self.severed.contains(&(host, peer, rail)) {
                continue;
            } else if self.route(peer, host, rail).is_some() {
                lingering = true;
            } else {
                self.link_up(host, peer, rail);
                linked = true;
            }
        }
        if lingering && !linked {
            self.schedule(self.now + RETRY, Due::Connect(host, identity));
        } else if !linked {
            self.hosts[host.0].unreachable.push(identity);
        }
    }

    /// The end that `host` has towards `peer` on `rail`, unless it is closed.
    pub fn route(&self, host: Host, peer: Host, rail: usize) -> Option<EndId> {
        self.routes.get(&(host, peer, rail)).copied().filter(|&end| !self.ends[end].closed)
    }

    fn link_up(&mut self, a: Host, b: Host, rail: usize) {
        let (near, far) = (self.ends.len(), self.ends.len() + usize::from(a != b));
        for (host, peer, end, other) in [(a, b, near, far), (b, a, far, near)] {
            if end == self.ends.len() {
                self.ends.push(End::new(host, rail, other));
                self.routes.insert((host, peer, rail), end);
            }
        }
        (near..=far).for_each(|end| self.send(end, Parcel::Opened));
    }

    /// Tells the host that the link is dead, once. Nothing arrives after that.
    pub fn break_end(&mut self, end: EndId, fault: Fault) {
        if !std::mem::replace(&mut self.ends[end].broken, true) {
            self.tell(end, News::Broken(fault));
        }
    }

    /// Sends a hang-up after what was flushed, and drops the rest.
    pub fn hang_up(&mut self, end: EndId) {
        self.ends[end].unflushed.clear();
        self.send(end, Parcel::HungUp);
        let this = &mut self.ends[end];
        (this.cut, this.revoked) = (true, true);
        this.transfers.clear();
    }

    pub fn close(&mut self, end: EndId) {
        self.hang_up(end);
        let End { host, rail, far, link, .. } = self.ends[end];
        let closed = End { closed: true, cut: true, revoked: true, ..End::new(host, rail, far) };
        self.ends[end] = closed;
        if let Some(link) = link {
            self.hosts[host.0].links.remove(link.index as usize);
        }
    }

    /// Ends the host as `kill -9` would. Its links stay nameable, but lead nowhere.
    pub fn kill(&mut self, host: Host) {
        if !std::mem::replace(&mut self.hosts[host.0].alive, false) {
            return;
        }
        let state = &self.hosts[host.0];
        let named = state.links.iter().map(|(_, &end)| end);
        let ends: Vec<_> = named.chain(state.news.iter().map(|news| news.0)).collect();
        ends.into_iter().for_each(|end| self.hang_up(end));
    }
}
