//! The table of peers, and our state for each one that is in use.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::HashMap;
use slab::Slab;

use super::{
    Core,
    failover::{Numbering, Replay},
    inbox::HeldId,
    one_sided,
    packetizer::Assembly,
    rendezvous::Stream,
    request::Request,
};
use crate::{
    Address, Error, PeerFailure, PeerId, Result,
    address::Identity,
    channel::{Channel, Fabric},
    credit::Priority,
    ids::LinkId,
    limits,
    matching::ALLOWANCE_FLOOR,
    memory::SpanMut,
    rail::Rail,
    wire::{Cache, Control, Stamp},
};

#[derive(Debug)]
pub enum State {
    /// Nothing but the address is known.
    Unused,
    InUse(Box<Connection>),
    Failed(Arc<PeerFailure>),
}

#[derive(Debug)]
pub struct Peer {
    pub address: Address,
    pub state: State,
}

#[derive(Debug, Default)]
pub struct Peers {
    table: Slab<Peer>,
    by_identity: HashMap<Identity, PeerId>,
}

impl Peers {
    /// The id of the peer at `address`, which is new unless the peer is known.
    pub fn insert(&mut self, address: &Address) -> Result<PeerId> {
        if let Some(peer) = self.find(address.identity()) {
            return Ok(peer);
        }
        limits::check(self.table.len() + 1, limits::PEERS as u64, "peers")?;
        let peer = self.table.insert(Peer { address: *address, state: State::Unused });
        self.by_identity.insert(address.identity(), PeerId(peer as u32));
        Ok(PeerId(peer as u32))
    }

    pub fn find(&self, identity: Identity) -> Option<PeerId> {
        self.by_identity.get(&identity).copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = PeerId> + use<> {
        (0..self.table.len() as u32).map(PeerId)
    }

    pub fn get(&self, peer: PeerId) -> Option<&Peer> {
        self.table.get(peer.index())
    }

    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut Peer> {
        self.table.get_mut(peer.index())
    }

    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.ids().filter_map(|peer| self.connection(peer))
    }

    #[inline(always)]
    pub fn connection(&self, peer: PeerId) -> Option<&Connection> {
        match &self.table.get(peer.index())?.state {
            State::InUse(connection) => Some(connection),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn connection_mut(&mut self, peer: PeerId) -> Option<&mut Connection> {
        match &mut self.table.get_mut(peer.index())?.state {
            State::InUse(connection) => Some(connection),
            _ => None,
        }
    }

    /// The connection to `peer`, which is begun if this is its first use.
    #[inline(always)]
    pub fn reach<R: Rail>(&mut self, core: &mut Core<R>, peer: PeerId) -> Result<&mut Connection> {
        match self.table.get_mut(peer.index()) {
            Some(Peer { state: State::InUse(connection), .. }) => Ok(connection),
            other => first_use(core, peer, other),
        }
    }
}

#[cold]
fn first_use<'a, R: Rail>(
    core: &mut Core<R>,
    id: PeerId,
    peer: Option<&'a mut Peer>,
) -> Result<&'a mut Connection> {
    let peer = peer.ok_or(Error::Invalid("the peer id is not from this endpoint"))?;
    if let State::Unused = peer.state {
        core.fabric.rails.connect(&peer.address, &mut core.fabric.events);
    }
    peer.admit(core, id).map_err(Error::Peer)
}

impl Peer {
    /// The connection, with no channels yet if it is new. Or why the peer has failed.
    pub fn admit<R>(
        &mut self,
        core: &mut Core<R>,
        id: PeerId,
    ) -> Result<&mut Connection, Arc<PeerFailure>> {
        match self.state {
            State::InUse(ref mut connection) => Ok(connection),
            State::Failed(ref failure) => Err(failure.clone()),
            State::Unused => {
                core.budget.open(id);
                self.state = State::InUse(Box::new(Connection::new(id)));
                self.admit(core, id)
            }
        }
    }
}

/// Our state for one peer, across its rails.
///
/// Every frame but a notice goes on the first channel, so frames arrive in the order of sending.
#[derive(Debug)]
pub struct Connection {
    pub peer: PeerId,
    pub channels: Vec<Channel>,
    /// One of its links has been ready for frames.
    pub has_started: bool,
    /// Something waits to be sent.
    pub pending: bool,
    /// It is in [`Core::scheduled`].
    pub(super) scheduled: bool,
    /// The longest message that may go without a rendezvous.
    pub eager_limit: usize,
    /// Flushing is costly, so sends with a request wait for company.
    pub batches: bool,
    /// The poll count when a send last went at once.
    pub sent_alone: u64,
    /// The last long send followed another with no poll between them.
    pub streaming: bool,
    /// What is left of our share of the peer's budget.
    pub allowance: u64,
    pub labels_out: Cache,
    pub labels_in: Cache,
    /// Sends that wait for credit, in order, among `cancelled` ones.
    pub backlog: VecDeque<Request>,
    pub cancelled: usize,
    pub control: VecDeque<Control>,
    /// Parts of our messages that the peer has asked for in frames.
    pub streams: VecDeque<Stream>,
    /// Sends that wait to hear of their delivery, and how many have heard.
    pub undelivered: VecDeque<Request>,
    pub delivered: u32,
    /// Messages that asked for an acknowledgement, and how many of them have had one.
    pub arrived: u32,
    pub acknowledged: u32,
    /// The packetized message that is arriving.
    pub assembly: Option<Assembly>,
    /// The peer's unexpected messages that are only envelopes.
    pub envelopes: usize,
    /// Those of them that may be fetched, oldest first, among some that are gone.
    pub parked: VecDeque<HeldId>,
    /// The peer has been asked for its allowance, and has not answered.
    pub reclaiming: bool,
    /// The peer has said that it matches nothing more.
    pub closing: bool,
    /// Links that broke and have not been made again.
    pub links_lost: u8,
    /// Frames kept for sending again, if the peer may have several links.
    pub replay: Option<Box<Replay>>,
    pub numbering: Numbering,
    pub one_sided: Option<Box<one_sided::State>>,
    /// When the backlog last moved, unless it is empty.
    pub stalled_since: Option<Duration>,
}

impl Connection {
    pub fn new(peer: PeerId) -> Self {
        Self {
            peer,
            channels: Vec::with_capacity(1),
            has_started: false,
            pending: false,
            scheduled: false,
            eager_limit: 0,
            batches: false,
            sent_alone: u64::MAX,
            streaming: false,
            allowance: ALLOWANCE_FLOOR,
            labels_out: Cache::default(),
            labels_in: Cache::default(),
            backlog: VecDeque::new(),
            cancelled: 0,
            control: VecDeque::new(),
            streams: VecDeque::new(),
            undelivered: VecDeque::new(),
            delivered: 0,
            arrived: 0,
            acknowledged: 0,
            assembly: None,
            envelopes: 0,
            parked: VecDeque::new(),
            reclaiming: false,
            closing: false,
            links_lost: 0,
            replay: None,
            numbering: Numbering::default(),
            one_sided: None,
            stalled_since: None,
        }
    }

    /// Frees the room that its queues grew to.
    pub fn trim(&mut self) {
        if !self.pending {
            self.backlog.shrink_to_fit();
            self.control.shrink_to_fit();
            self.streams.shrink_to_fit();
            self.undelivered.shrink_to_fit();
            self.parked.shrink_to_fit();
            self.one_sided.iter_mut().for_each(|state| state.trim());
        }
    }

    /// Where the channel of `link` is in `channels`.
    #[inline(always)]
    pub fn position(&self, link: LinkId) -> Option<usize> {
        self.channels.iter().position(|channel| channel.link == link)
    }

    /// The channel with that serial number, if it is still there.
    pub fn by_serial(&mut self, serial: u32) -> Option<&mut Channel> {
        self.channels.iter_mut().find(|channel| channel.serial == serial)
    }

    /// Whether a send with a request should wait for the poll after number `polls`.
    #[inline(always)]
    pub fn waits_for_company(&self, polls: u64) -> bool {
        self.batches && self.sent_alone == polls
    }

    /// The longest frame that [`emit`](Self::emit) takes now.
    #[inline(always)]
    pub fn frame_limit(&self) -> usize {
        self.channels.first().map_or(0, Channel::frame_limit)
    }

    /// Sends the peer's next frame, of `len` bytes that `write` fills, if it can go now.
    #[inline(always)]
    pub fn emit<R: Rail>(
        &mut self,
        fabric: &mut Fabric<R>,
        priority: Priority,
        len: usize,
        write: impl FnOnce(&mut Cache, Stamp, SpanMut<'_>),
    ) -> bool {
        let Some(channel) = self.channels.first_mut() else { return false };
        let Some(replay) = &mut self.replay else {
            let write = |stamp, out: SpanMut<'_>| write(&mut self.labels_out, stamp, out);
            return channel.send(fabric, priority, len, write);
        };
        let Some(mut copy) = replay.room(&mut fabric.pool, priority, len) else { return false };
        let sent = channel.send(fabric, priority, len, |stamp, mut out| {
            write(&mut self.labels_out, stamp, copy.span_mut().first(len));
            out.copy_from(copy.span());
        });
        replay.keep(&mut fabric.pool, copy, sent.then_some(len));
        sent
    }

    /// Sends a control packet ahead of those that are queued.
    pub fn emit_control<R: Rail>(
        &mut self,
        fabric: &mut Fabric<R>,
        priority: Priority,
        control: Control,
    ) -> bool {
        let write = |_: &mut Cache, stamp, mut out: SpanMut<'_>| control.emit(stamp, &mut out);
        self.emit(fabric, priority, control.size(), write)
    }

    /// Queues a control packet.
    pub fn post<R>(&mut self, core: &mut Core<R>, control: Control) {
        self.control.push_back(control);
        self.schedule(core);
    }

    /// Has the connection pumped at the end of this poll, or of the next.
    #[inline]
    pub fn schedule<R>(&mut self, core: &mut Core<R>) {
        self.pending = true;
        if !std::mem::replace(&mut self.scheduled, true) {
            core.scheduled.push(self.peer);
        }
    }
}
