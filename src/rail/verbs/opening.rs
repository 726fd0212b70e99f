//! The start of a link, as the side channel drives it.

use std::time::{Duration, Instant};

use super::{
    adapter::Adapter,
    control::Control,
    fast_path::FastPath,
    ffi::Op,
    link::Link,
    port::{Card, NUMBERS, Station},
    resources::pinning,
    ring,
    sends::Hold,
};
use crate::{
    error::{Cause, Fault},
    ids::LinkId,
    rail::{
        Abilities, Events,
        rdma::{RdmaRail, Receipt},
    },
};

/// How long two ports get to show that they are on the same fabric: time for two lost packets.
const PROBE: Duration = Duration::from_secs(3);

impl RdmaRail for Adapter {
    fn prepare(&mut self) -> Result<(LinkId, Vec<u8>), Fault> {
        // Old news of the port must not break the new link, and its addresses may have changed.
        self.heed();
        let device = self.resources.device.clone();
        let port =
            device.port(self.port).map_err(|error| Fault::system("query the port", error))?;
        let station = Station::choose(&port, &self.settings)
            .map_err(|reason| Fault::new(Cause::Unreachable, reason))?;
        // So that a late packet for an earlier pair with the same number is out of sequence.
        let random = getrandom::u32().map_err(|e| Fault::new(Cause::System, e.to_string()))?;
        let control = Control::new(&device).map_err(|error| pinning("register a page", error))?;
        // SAFETY: `links` drops before `resources`.
        let pair = unsafe { self.resources.queue_pair((self.port, station.partition.1)) }?;
        let reads = device.limits.max_qp_rd_atom.min(device.limits.max_qp_init_rd_atom);
        let card = Card {
            station,
            number: pair.0.number(),
            sequence: random % NUMBERS,
            reads: reads.clamp(1, 16) as u8,
            longest_message: port.longest_message.min(1 << 30),
            control: control.remote(),
            scratch: self.resources.scratch.registration.remote(),
        };
        let id = LinkId { rail: self.id, index: self.links.vacant_key() as u32 };
        self.numbered.insert(card.number, self.links.insert(Link::new(pair, id, card, control)));
        Ok((id, card.emit()))
    }

    fn join(&mut self, link: LinkId, card: &[u8]) -> Result<Abilities, Fault> {
        let link = &mut self.links[link.index as usize];
        let peer = Card::parse(card).ok_or_else(|| Fault::protocol("a damaged verbs address"))?;
        let route = link.card.route(&peer, self.port, &self.settings)?;
        link.pair.connect(&route).map_err(|error| {
            let detail = format!("no route to its port ({}): {error}", peer.station);
            Fault::new(Cause::Unreachable, detail)
        })?;
        link.card.longest_message = link.card.longest_message.min(peer.longest_message);
        (link.card.station.mtu, link.card.scratch) = (route.mtu, peer.scratch);
        link.fast_path = link.control.take().map(|mut control| {
            control.peer = peer.control;
            FastPath::new(control)
        });
        Ok(Abilities {
            read: true,
            write: true,
            batches: true,
            // A rendezvous registers memory at both ends, which costs more than these copies.
            ring_frame: ring::LONGEST,
            ring_bytes: ring::BYTES,
            ..Abilities::default()
        })
    }

    fn probe(&mut self, link: LinkId) -> Option<Result<(), Fault>> {
        let index = link.index as usize;
        let link = &mut self.links[index];
        let Card { station: Station { mtu, .. }, scratch, .. } = link.card;
        let (answered, whole) = (link.sends.have_ended(1), link.sends.have_ended(3));
        // An empty packet finds the port, and then one of full size goes each way.
        if link.sends.count() == u64::from(answered) {
            if answered {
                let packet = self.resources.scratch.registration.piece(0, mtu as usize);
                link.sends.stage(Op::Write(scratch), packet, Hold::Nothing);
                link.sends.stage(Op::Read(scratch), packet, Hold::Nothing);
            } else {
                link.sends.stage_empty(Hold::Nothing);
            }
            link.probed = Some(Instant::now());
            link.settle();
            self.push(index);
            return None;
        }
        let is_late = link.probed.is_some_and(|sent| sent.elapsed() > PROBE);
        let lost = match link.fault.clone() {
            _ if whole => return Some(Ok(())),
            Some(fault) if fault.cause() != Cause::Silent => return Some(Err(fault)),
            None if !is_late => return None,
            _ if answered => format!(
                "its port answers, but packets of {mtu} bytes are lost: something between the two \
                 has a smaller MTU; see PREPOST_VERBS_MTU"
            ),
            _ => "its port does not answer ours".into(),
        };
        Some(Err(Fault::new(Cause::Unreachable, lost)))
    }

    fn receipt(&mut self, link: LinkId) -> Receipt {
        match &self.links[link.index as usize] {
            Link { fast_path: Some(fast_path), pair, .. } => fast_path.control.receipt(pair),
            _ => Box::new(|| true),
        }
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
}
