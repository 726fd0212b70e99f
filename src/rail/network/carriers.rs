//! The network rails, and how far each has got towards a link with each peer.

use hashbrown::HashMap;
use ipnet::IpNet;

use super::{
    FIRST_RAIL,
    neighbour::Neighbour,
    place,
    selection::{Carrier, Kind},
    side::{News, SideChannels},
};
use crate::{
    Address,
    address::Identity,
    error::Fault,
    ids::{LinkId, RailId},
    rail::{
        Abilities, Event, Events, Rail,
        contact::{Line, message::Offer},
        rdma::{self, RdmaRail},
        tcp::Tcp,
    },
    settings::Settings,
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
    /// What both ends call it, once it has both cards.
    name: u64,
}

/// A card's share of the name of its link. Each has a random sequence number.
fn share_of_name(card: &[u8]) -> u64 {
    blake2b_simd::blake2b(card).as_bytes().first_chunk().map_or(0, |&it| u64::from_le_bytes(it))
}

impl Half {
    pub fn is_fabric(&self) -> bool {
        self.link.is_some()
    }
}

/// Rails are named here by their place in the list that peers are sent.
pub struct Carriers {
    /// Before `list`: an exit may use a verbs link for as long as it has a side channel.
    side: SideChannels,
    list: Vec<Carrier>,
    pub tcp: Tcp,
    holds: HashMap<(Identity, usize), Hold>,
    peers: HashMap<LinkId, Identity>,
    neighbours: HashMap<LinkId, Neighbour>,
    /// The settings, if they ask for verbs and we have yet to warn of a peer that it does not reach.
    unwarned: Option<Settings>,
}

impl Carriers {
    pub(super) fn new(
        list: Vec<Carrier>,
        tcp: Tcp,
        side: SideChannels,
        settings: &Settings,
    ) -> Self {
        let (holds, peers, neighbours) = Default::default();
        let wants_verbs = settings.rails.is_empty() || list.iter().any(Carrier::is_fabric);
        let unwarned = wants_verbs.then(|| settings.clone());
        Self { list, tcp, side, holds, peers, neighbours, unwarned }
    }

    /// Warns, once, of a peer that has only TCP on a host that has RDMA ports. The `reason` is empty if
    /// no verbs link was tried.
    pub fn warn_if_on_tcp(&mut self, peer: &Address, reason: String) {
        let fabrics = || (0..self.list.len()).filter(|&rail| self.list[rail].is_fabric());
        if fabrics().any(|rail| self.hold(peer.identity(), rail).is_some()) {
            return;
        }
        let has_fabric = fabrics().next().is_some();
        let reason = self.unwarned.take().and_then(|settings| match has_fabric {
            true if reason.is_empty() => Some("it has no usable RDMA port".into()),
            true => Some(reason),
            false => rdma::obstacles(&settings),
        });
        if let Some((reason, host)) = reason.zip(peer.hosts().next()) {
            crate::log!(warn, "using TCP in place of verbs for a peer at {host}: {reason}");
        }
    }

    pub fn list(&self) -> &[Carrier] {
        &self.list
    }

    pub fn name(&self, rail: usize) -> &str {
        self.list.get(rail).map_or("", |carrier| &carrier.name)
    }

    pub fn offers(&self) -> Vec<Offer> {
        let offer = |Carrier { hosts, kind, .. }: &Carrier| match kind {
            Kind::RdmaRail(_) => Offer::RdmaRail,
            _ => Offer::Tcp(hosts.clone()),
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
            Some(carrier) if !matches!(carrier.kind, Kind::RdmaRail(_)) => {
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

    pub(super) fn is_same_user(&self, link: LinkId) -> bool {
        self.neighbours.get(&link).is_some_and(Neighbour::is_same_user)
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
        let (mut half, ours) = self.prepare(peer, rail, Hold::Promised)?;
        match self.join(&mut half, card) {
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
        let card = card.unwrap_or_default();
        Ok((Half { peer, rail, hold, link, name: share_of_name(&card) }, card))
    }

    pub fn join(&mut self, half: &mut Half, card: &[u8]) -> Result<Abilities, Fault> {
        half.name ^= share_of_name(card);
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
        let neighbour = Neighbour::of(&line.socket, &self.hosts());
        let receipt = self.fabric(half.rail).zip(half.link).map(|(it, link)| it.receipt(link));
        let opened = match half.link.zip(receipt) {
            Some((link, receipt)) => {
                self.side.add(half.peer.identity(), (link, half.name), line, receipt).map(|()| link)
            }
            None => self.tcp.adopt(
                RailId(FIRST_RAIL + half.rail as u8),
                half.peer.identity(),
                line.socket,
            ),
        };
        match opened {
            Ok(link) => {
                self.holds.insert((half.peer.identity(), half.rail), Hold::Linked);
                self.peers.insert(link, half.peer.identity());
                self.neighbours.extend(neighbour.map(|neighbour| (link, neighbour)));
                let standby = matches!(self.list[half.rail].kind, Kind::DefaultTcp);
                let abilities = Abilities { standby, ..abilities };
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
        if let Some(&peer) = self.peers.get(&link) {
            self.side.say_started(peer, link);
        }
    }

    /// Closes `link`, and gives its peer if that has no other.
    pub(super) fn close(&mut self, link: LinkId) -> Option<Identity> {
        if let Some(&peer) = self.peers.get(&link) {
            self.side.remove(peer, link);
        }
        self.rail(link.rail).close(link);
        self.neighbours.remove(&link);
        let peer = self.peers.remove(&link)?;
        self.holds.remove(&(peer, place(link.rail)));
        (!self.has_links(peer)).then_some(peer)
    }

    /// Serves a side channel that the poller has reported.
    pub(super) fn side_ready(&mut self, index: u32, events: &mut Events) {
        for (link, news) in self.side.hear(index) {
            let Some(fabric) = self.fabric(place(link.rail)) else { continue };
            match news {
                News::Started => fabric.peer_started(link, events),
                News::Lost(fault) => fabric.peer_lost(link, fault, events),
            }
        }
    }

    #[inline]
    pub(super) fn rail(&mut self, rail: RailId) -> &mut dyn Rail {
        match self.list.get_mut(place(rail)) {
            Some(Carrier { kind: Kind::RdmaRail(fabric), .. }) => &mut **fabric,
            _ => &mut self.tcp,
        }
    }

    pub(super) fn fabrics(&mut self) -> impl Iterator<Item = &mut Box<dyn RdmaRail>> {
        self.list.iter_mut().filter_map(Carrier::fabric)
    }

    fn fabric(&mut self, rail: usize) -> Option<&mut Box<dyn RdmaRail>> {
        self.list.get_mut(rail)?.fabric()
    }
}

impl Carrier {
    fn is_fabric(&self) -> bool {
        matches!(self.kind, Kind::RdmaRail(_))
    }

    fn fabric(&mut self) -> Option<&mut Box<dyn RdmaRail>> {
        if let Kind::RdmaRail(fabric) = &mut self.kind { Some(fabric) } else { None }
    }
}
