//! The network rails, and how far each has got towards a link with each peer.

use hashbrown::HashMap;
use ipnet::IpNet;

use super::{
    FIRST_RAIL, place,
    selection::{Carrier, Kind},
    side::SideChannels,
};
use crate::{
    Address,
    address::Identity,
    error::Fault,
    ids::{LinkId, RailId},
    rail::{
        Abilities, Event, Events, Rail,
        contact::{Line, message::Offer},
        fabric::Fabric,
        tcp::Tcp,
    },
};

/// What keeps a second link between one rail and one peer from being made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// We have asked for a link.
    Asked,
    /// We have accepted the peer's call, and wait for it to confirm.
    Promised,
    Linked,
}

/// Our half of a link that is not open yet. It ends in `open` or `abandon`.
#[derive(Debug)]
pub struct Half {
    peer: Address,
    rail: usize,
    hold: Hold,
    /// A verbs rail numbers its links before they open.
    link: Option<LinkId>,
}

impl Half {
    pub fn is_fabric(&self) -> bool {
        self.link.is_some()
    }
}

/// Rails are named here by their place in the list that peers are sent.
pub struct Carriers {
    /// Before `side`: a verbs rail that is dropped needs its side channels to finish sending.
    list: Vec<Carrier>,
    pub tcp: Tcp,
    side: SideChannels,
    holds: HashMap<(Identity, usize), Hold>,
    peers: HashMap<LinkId, Identity>,
}

impl Carriers {
    pub(super) fn new(list: Vec<Carrier>, tcp: Tcp, side: SideChannels) -> Self {
        Self { list, tcp, side, holds: HashMap::new(), peers: HashMap::new() }
    }

    pub fn list(&self) -> &[Carrier] {
        &self.list
    }

    pub fn name(&self, rail: usize) -> &str {
        self.list.get(rail).map_or("", |carrier| &carrier.name)
    }

    pub fn offers(&self) -> Vec<Offer> {
        let offer = |Carrier { hosts, kind, .. }: &Carrier| match kind {
            Kind::Fabric(_) => Offer::Fabric,
            _ => Offer::Tcp { hosts: hosts.clone(), last_resort: matches!(kind, Kind::DefaultTcp) },
        };
        self.list.iter().map(offer).collect()
    }

    pub fn hosts(&self) -> Vec<IpNet> {
        self.list.iter().flat_map(|carrier| carrier.hosts.iter().copied()).collect()
    }

    /// The only addresses that calls for `rail`, or for first contact, may come from.
    pub fn sources(&self, rail: Option<usize>) -> Option<Vec<IpNet>> {
        let named = |carrier: &Carrier| matches!(carrier.kind, Kind::NamedTcp);
        match rail.map(|rail| &self.list[rail]) {
            Some(carrier) if !matches!(carrier.kind, Kind::Fabric(_)) => {
                named(carrier).then(|| carrier.hosts.clone())
            }
            _ => self.list.iter().all(|it| named(it) || it.hosts.is_empty()).then(|| self.hosts()),
        }
    }

    pub fn hold(&self, peer: Identity, rail: usize) -> Option<Hold> {
        self.holds.get(&(peer, rail)).copied()
    }

    pub fn has_links(&self, peer: Identity) -> bool {
        (0..self.list.len()).any(|rail| self.hold(peer, rail) == Some(Hold::Linked))
    }

    pub(super) fn is_unlinked(&self) -> bool {
        self.peers.is_empty()
    }

    pub(super) fn has_fabric_links(&self) -> bool {
        !self.side.is_empty()
    }

    /// Our half of a link that we are about to ask for, and its card.
    pub fn ask(&mut self, peer: Address, rail: usize) -> Result<(Half, Vec<u8>), Fault> {
        self.prepare(peer, rail, Hold::Asked)
    }

    /// Our half of a link that the peer asks for with `card`, and our card.
    pub fn answer(
        &mut self,
        peer: Address,
        rail: usize,
        card: &[u8],
    ) -> Result<(Half, Abilities, Vec<u8>), Fault> {
        let (half, ours) = self.prepare(peer, rail, Hold::Promised)?;
        match self.join(&half, card) {
            Ok(abilities) => Ok((half, abilities, ours)),
            Err(fault) => {
                self.abandon(half);
                Err(fault)
            }
        }
    }

    fn prepare(
        &mut self,
        peer: Address,
        rail: usize,
        hold: Hold,
    ) -> Result<(Half, Vec<u8>), Fault> {
        let (link, card) = self.fabric(rail).map(|fabric| fabric.prepare()).transpose()?.unzip();
        self.holds.insert((peer.identity(), rail), hold);
        Ok((Half { peer, rail, hold, link }, card.unwrap_or_default()))
    }

    pub fn join(&mut self, half: &Half, card: &[u8]) -> Result<Abilities, Fault> {
        self.fabric(half.rail)
            .zip(half.link)
            .map_or(Ok(Tcp::ABILITIES), |(fabric, link)| fabric.join(link, card))
    }

    /// Whether the link works, once that is known.
    pub fn probe(&mut self, half: &Half) -> Option<Result<(), Fault>> {
        self.fabric(half.rail)
            .zip(half.link)
            .map_or(Some(Ok(())), |(fabric, link)| fabric.probe(link))
    }

    pub fn open(
        &mut self,
        half: Half,
        abilities: Abilities,
        line: Line,
        events: &mut Events,
    ) -> Result<(), Fault> {
        let opened = match half.link {
            Some(link) => self.side.add(link, line).map(|()| link),
            None => self.tcp.adopt(RailId(FIRST_RAIL + half.rail as u8), line.socket),
        };
        match opened {
            Ok(link) => {
                self.holds.insert((half.peer.identity(), half.rail), Hold::Linked);
                self.peers.insert(link, half.peer.identity());
                events.push_back(Event::Opened { link, peer: Box::new(half.peer), abilities });
                Ok(())
            }
            Err(error) => {
                self.abandon(half);
                Err(Fault::system("set up the connection", error))
            }
        }
    }

    pub fn abandon(&mut self, half: Half) {
        // The peer's call may have overtaken ours, and then the hold is that call's.
        if self.hold(half.peer.identity(), half.rail) == Some(half.hold) {
            self.holds.remove(&(half.peer.identity(), half.rail));
        }
        if let Some((fabric, link)) = self.fabric(half.rail).zip(half.link) {
            fabric.close(link);
        }
    }

    pub(super) fn start(&mut self, link: LinkId) {
        self.rail(link.rail).start(link);
        self.side.say_started(link);
    }

    /// Closes `link`, and gives its peer if that has no other.
    pub(super) fn close(&mut self, link: LinkId) -> Option<Identity> {
        self.rail(link.rail).close(link);
        if let Some((line, fabric)) = self.side.remove(link).zip(self.fabric(place(link.rail))) {
            fabric.linger(link, Box::new(line.socket));
        }
        let peer = self.peers.remove(&link)?;
        self.holds.remove(&(peer, place(link.rail)));
        (!self.has_links(peer)).then_some(peer)
    }

    /// Serves a side channel that the poller has reported.
    pub(super) fn side_ready(&mut self, index: u32, events: &mut Events) {
        if let Some((link, news)) = self.side.hear(index)
            && let Some(fabric) = self.fabric(place(link.rail))
        {
            match news {
                Ok(()) => fabric.peer_started(link, events),
                Err(fault) => fabric.peer_lost(link, fault, events),
            }
        }
    }

    #[inline]
    pub(super) fn rail(&mut self, rail: RailId) -> &mut dyn Rail {
        match self.list.get_mut(place(rail)) {
            Some(Carrier { kind: Kind::Fabric(fabric), .. }) => &mut **fabric,
            _ => &mut self.tcp,
        }
    }

    pub(super) fn fabrics(&mut self) -> impl Iterator<Item = &mut Box<dyn Fabric>> {
        self.list.iter_mut().filter_map(Carrier::fabric)
    }

    fn fabric(&mut self, rail: usize) -> Option<&mut Box<dyn Fabric>> {
        self.list.get_mut(rail)?.fabric()
    }
}

impl Carrier {
    fn fabric(&mut self) -> Option<&mut Box<dyn Fabric>> {
        if let Kind::Fabric(fabric) = &mut self.kind { Some(fabric) } else { None }
    }
}
