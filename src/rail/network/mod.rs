//! The rails that leave the host, and when each is worth a system call.

mod carriers;
pub mod interfaces;
mod neighbour;
mod selection;
mod side;

use std::{sync::Arc, time::Duration};

pub(super) use self::{
    carriers::{Carriers, Half, Hold},
    selection::Carrier,
};
use self::{selection::Kind, side::SideChannels};
use super::{
    AdapterWork, Events, Rail,
    contact::{Contact, Context, Listener},
    poller::{Interest, Owner, Poller},
    socket::Patience,
    system::coarse_now,
    tcp::Tcp,
};
use crate::{
    Address, Error, Result,
    address::Identity,
    error::Fault,
    ids::{LinkId, RailId},
    settings::Settings,
};

/// The id of the first network rail.
const FIRST_RAIL: u8 = 2;
/// While links are idle, one poll in this many asks the poller. That is a few microseconds apart in
/// a tight loop, and costs shared memory next to nothing.
const IDLE_STRIDE: u32 = 512;
/// The same while there are hot links, which make a poll slower.
const HOT_STRIDE: u32 = 32;
/// For how long after a step of a handshake the next is expected at once.
const EAGERNESS: Duration = Duration::from_millis(10);

/// A rail's place in the list of network rails.
fn place(rail: RailId) -> usize {
    usize::from(rail.0.wrapping_sub(FIRST_RAIL))
}

pub(super) struct Network {
    address: Address,
    patience: Patience,
    poller: Arc<Poller>,
    carriers: Carriers,
    contact: Contact,
    /// Polls since the poller was last asked.
    unasked: u32,
    /// When a handshake last moved, if that was a moment ago.
    shaking: Option<Duration>,
}

impl Network {
    /// Opens the network rails that `settings` select, if any, and adds to `address` where they listen.
    pub fn open(
        address: &mut Address,
        settings: &Settings,
        poller: &Arc<Poller>,
    ) -> Result<Option<Self>> {
        let mut list = selection::select(settings)?;
        if list.is_empty() {
            return Ok(None);
        }
        let (ports, start) = (settings.tcp_ports.clone(), address.identity().0 as usize);
        let listener = match Listener::open(&selection::contact_hosts(&list), ports, start, poller)?
        {
            Ok(listener) => listener,
            Err(ban) => return selection::do_without(ban, settings).map(|()| None),
        };
        for carrier in &mut list {
            carrier.hosts.retain(|host| listener.listens_on(host.addr()));
        }
        *address = address.with_contact(listener.port(), &selection::contact_hosts(&list));

        let patience = Patience::new(settings.timeout);
        let tcp = Tcp::new(poller.clone(), patience);
        let side = SideChannels::new(address.identity(), poller.clone(), patience);
        let mut carriers = Carriers::new(list, tcp, side, settings);
        for descriptor in carriers.fabrics().filter_map(|fabric| fabric.descriptor()) {
            let added = poller.add(descriptor, Owner::Rail, Interest::IN);
            added.map_err(|error| Error::system("watch a rail", error))?;
        }
        let (address, poller, contact) = (*address, poller.clone(), Contact::new(listener));
        Ok(Some(Self { address, patience, poller, carriers, contact, unasked: 0, shaking: None }))
    }

    pub fn carriers(&self) -> &[Carrier] {
        self.carriers.list()
    }

    pub fn work(&self, rail: RailId) -> Option<AdapterWork> {
        match &self.carriers().get(place(rail))?.kind {
            Kind::RdmaRail(fabric) => fabric.work(rail),
            _ => None,
        }
    }

    pub fn name(&self, rail: RailId) -> &str {
        self.carriers.name(place(rail))
    }

    pub fn has_links(&self, peer: Identity) -> bool {
        self.carriers.has_links(peer)
    }

    pub fn is_same_user(&self, link: LinkId) -> bool {
        self.carriers.is_same_user(link)
    }

    /// The rail for calls about a link, other than `start` and `close`.
    #[inline]
    pub fn rail(&mut self, rail: RailId) -> &mut dyn Rail {
        self.carriers.rail(rail)
    }

    /// `failure` is why shared memory did not reach the peer, if that was tried.
    pub fn connect(&mut self, peer: &Address, failure: Option<Fault>, events: &mut Events) {
        self.shake(events, |contact, context| contact.search(peer, failure, context));
    }

    pub fn start(&mut self, link: LinkId) {
        self.carriers.start(link);
    }

    pub fn close(&mut self, link: LinkId) {
        if let Some(peer) = self.carriers.close(link) {
            self.contact.cancel(peer, &mut self.carriers);
        }
    }

    /// Polls, and says after how many of the endpoint's polls to do so again.
    #[inline]
    pub fn poll(&mut self, events: &mut Events) -> u32 {
        let verbs = self.carriers.has_fabric_links();
        if verbs {
            self.carriers.fabrics().for_each(|fabric| fabric.poll(events));
        }
        let tcp = &mut self.carriers.tcp;
        tcp.poll(events);
        let (hot, hurried) = (tcp.has_hot_links(), tcp.is_crowded() || self.shaking.is_some());
        if !hurried && self.carriers.is_unlinked() {
            return u32::MAX;
        }
        let spinning = verbs || hot || hurried;
        self.unasked += if hot { IDLE_STRIDE / HOT_STRIDE } else { 1 };
        if hurried || !spinning || self.unasked >= IDLE_STRIDE {
            self.serve_ready(events);
        }
        if spinning || self.carriers.tcp.has_hot_links() { 1 } else { IDLE_STRIDE }
    }

    pub fn tick(&mut self, now: Duration, events: &mut Events) {
        self.serve_ready(events);
        self.carriers.tcp.tick(now, events);
        self.carriers.fabrics().for_each(|fabric| fabric.tick(now, events));
        self.shaking.take_if(|since| now.saturating_sub(*since) >= EAGERNESS);
        let (contact, mut context) = self.context(now, events);
        contact.tick(&mut context);
    }

    pub fn set_sleeping(&mut self, sleeping: bool) {
        self.carriers.tcp.set_sleeping(sleeping);
        self.carriers.fabrics().for_each(|fabric| fabric.set_sleeping(sleeping));
    }

    fn serve_ready(&mut self, events: &mut Events) {
        self.unasked = 0;
        for owner in self.poller.ready() {
            match owner {
                Owner::Rail => {}
                Owner::Link(index) => self.carriers.tcp.ready(index, events),
                Owner::SideChannel(index) => self.carriers.side_ready(index, events),
                _ => self.shake(events, |contact, context| contact.ready(owner, context)),
            }
        }
    }

    /// Takes a step of a handshake. Only those with the key can make us hurry.
    fn shake(&mut self, events: &mut Events, step: impl FnOnce(&mut Contact, &mut Context<'_>)) {
        let now = coarse_now();
        let (contact, mut context) = self.context(now, events);
        step(contact, &mut context);
        if contact.is_shaking() {
            self.shaking = Some(now);
        }
    }

    fn context<'a>(
        &'a mut self,
        now: Duration,
        events: &'a mut Events,
    ) -> (&'a mut Contact, Context<'a>) {
        let Self { address, patience, poller, carriers, contact, .. } = self;
        (contact, Context { address, patience: *patience, poller, carriers, events, now })
    }
}
