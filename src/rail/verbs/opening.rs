//! The start of a link, as the side channel drives it.

use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};

use super::{
    adapter::Adapter,
    control::Control,
    fast_path::FastPath,
    link::Link,
    port::{Card, NUMBERS, Station},
    ring,
    sends::Hold,
};
use crate::{
    error::{Cause, Fault},
    ids::LinkId,
    rail::{Abilities, Events, fabric::Fabric},
    wire::Remote,
};

/// How long two ports get to show that they are on the same fabric: time for two lost packets.
const PROBE: Duration = Duration::from_secs(3);

impl Fabric for Adapter {
    fn prepare(&mut self) -> Result<(LinkId, Vec<u8>), Fault> {
        // Old news of the port must not break the new link, and its addresses may have changed.
        self.heed();
        let device = self.commons.device.clone();
        let port =
            device.port(self.port).map_err(|error| Fault::system("query the port", error))?;
        let station = Station::choose(&port, &self.settings)
            .map_err(|reason| Fault::new(Cause::Unreachable, reason))?;
        // So that a late packet for an earlier pair with the same number is out of sequence.
        let random = getrandom::u32().map_err(|e| Fault::new(Cause::System, e.to_string()))?;
        // SAFETY: `links` drops before `commons`.
        let pair = unsafe { self.commons.queue_pair(self.port) }?;
        let control = Control::new(&device).ok();
        let reads = device.limits.max_qp_rd_atom.min(device.limits.max_qp_init_rd_atom);
        let card = Card {
            station,
            number: pair.number(),
            sequence: random % NUMBERS,
            reads: reads.clamp(1, 16) as u8,
            longest_message: port.longest_message.min(1 << 30),
            control: control.as_ref().map_or(Remote::default(), Control::remote),
        };
        let id = LinkId { rail: self.id, index: self.links.vacant_key() as u32 };
        self.numbered.insert(card.number, self.links.insert(Link::new(pair, id, card, control)));
        Ok((id, card.emit()))
    }

    fn join(&mut self, link: LinkId, card: &[u8]) -> Result<Abilities, Fault> {
        let link = &mut self.links[link.index as usize];
        let peer = Card::parse(card).ok_or_else(|| Fault::protocol("a damaged verbs address"))?;
        let route = link.card.route(&peer, self.port, self.settings.timeout)?;
        link.pair.connect(&route).map_err(|error| {
            let detail = format!("no route to its port ({}): {error}", peer.station);
            Fault::new(Cause::Unreachable, detail)
        })?;
        link.card.longest_message = link.card.longest_message.min(peer.longest_message);
        let control = link.control.take().filter(|_| peer.control.address != 0);
        link.fast_path = control.map(|mut control| {
            control.peer = peer.control;
            FastPath::new(control)
        });
        Ok(Abilities {
            read: true,
            write: true,
            batches: true,
            // A rendezvous registers memory at both ends, which costs more than these copies.
            ring_frame: if link.fast_path.is_some() { ring::LONGEST } else { 0 },
            ring_bytes: ring::BYTES,
            ..Abilities::default()
        })
    }

    fn probe(&mut self, link: LinkId) -> Option<Result<(), Fault>> {
        let index = link.index as usize;
        let link = &mut self.links[index];
        let Some(sent) = link.probed else {
            link.probed = Some(Instant::now());
            link.sends.stage_empty(Hold::Nothing);
            link.settle();
            self.push(index);
            return None;
        };
        if link.sends.have_ended(1) {
            return Some(Ok(()));
        }
        let silent = || Fault::new(Cause::Unreachable, "its port does not answer ours");
        link.fault.clone().or_else(|| (sent.elapsed() > PROBE).then(silent)).map(Err)
    }

    fn peer_started(&mut self, link: LinkId, events: &mut Events) {
        let link = &mut self.links[link.index as usize];
        link.peer_started = true;
        link.announce_start(events);
    }

    fn peer_lost(&mut self, link: LinkId, fault: Fault, events: &mut Events) {
        // The adapter may know a better reason.
        self.harvest(events);
        self.fail(link.index as usize, fault);
        self.harvest(events);
    }

    fn linger(&mut self, link: LinkId, side_channel: Box<dyn AsFd + Send>) {
        let closed = self.closing.iter_mut().rfind(|closed| closed.index == link.index as usize);
        if let Some(closed) = closed {
            closed.side_channel = Some(side_channel);
        }
    }
}
