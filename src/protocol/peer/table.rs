//! The table of peers. The place of one that has left is given to a later one.

use std::{collections::VecDeque, sync::Arc};

use hashbrown::HashMap;

use super::events::Events;
use crate::{
    Address, Error, PeerFailure, PeerId, Result,
    address::Identity,
    ids::LinkId,
    limits,
    matching::Budget,
    protocol::{Connection, Request, Shared},
    rail::Rail,
};

/// So many peers that have left keep their places, and with them their addresses and errors.
const REMEMBERED: usize = 64;

#[derive(Debug)]
pub enum State {
    /// Nothing but the address is known.
    Unused,
    InUse(Box<Connection>),
    Failed(Arc<PeerFailure>),
}

#[derive(Debug)]
pub(super) struct Peer {
    address: Address,
    pub state: State,
    /// The [mark](PeerId::mark) of its id, which goes up with each peer that has this place.
    mark: u32,
    /// The caller has inserted it, so it keeps its place.
    inserted: bool,
    /// It is in [`Peers::departed`].
    listed: bool,
}

#[derive(Default)]
pub struct Peers {
    table: Vec<Peer>,
    by_identity: HashMap<Identity, PeerId>,
    /// The peers whose places may be taken, oldest first, among some that came back.
    departed: VecDeque<PeerId>,
    first_mark: u32,
    /// Whose each open link is.
    pub(super) owners: HashMap<LinkId, PeerId>,
    pub(super) channels_made: u32,
    /// The peers in use that have lingering links, and the connections that are only those.
    pub(super) lingering: Vec<PeerId>,
    pub(super) gone: Vec<Connection>,
    pub(super) events: Events,
}

impl Peers {
    /// Each endpoint has its own `first_mark`, so one's id means nothing to another.
    pub fn new(first_mark: u32) -> Self {
        Self { first_mark, ..Self::default() }
    }

    /// The id of the peer at `address`, which is new unless the peer is known.
    pub fn meet(&mut self, address: &Address, budget: &Budget) -> Result<PeerId> {
        if let Some(peer) = self.find(address.identity()) {
            let has_key = self.get(peer).is_some_and(|known| known.address.admits(address));
            return has_key.then_some(peer).ok_or(Error::Invalid("the address has the wrong key"));
        }
        let new = |mark| Peer {
            address: *address,
            state: State::Unused,
            mark,
            inserted: false,
            listed: false,
        };
        let id = if let Some(old) = self.free_place(budget) {
            let id = PeerId::new(old.index() as u32, old.mark().wrapping_add(1));
            let old = std::mem::replace(&mut self.table[id.index()], new(id.mark()));
            self.by_identity.remove(&old.address.identity());
            id
        } else {
            limits::check(self.table.len() + 1, limits::PEERS as u64, "peers")?;
            self.table.push(new(self.first_mark));
            PeerId::new(self.table.len() as u32 - 1, self.first_mark)
        };
        self.by_identity.insert(address.identity(), id);
        Ok(id)
    }

    /// A peer that left long ago, and whose messages have all been received.
    fn free_place(&mut self, budget: &Budget) -> Option<PeerId> {
        // A few tries for each newcomer get past those that must stay.
        for _ in 0..self.departed.len().saturating_sub(REMEMBERED).min(4) {
            let id = self.departed.pop_front()?;
            let peer = &mut self.table[id.index()];
            if peer.inserted || matches!(peer.state, State::InUse(_)) {
                peer.listed = false;
            } else if budget.is_clear(id) {
                return Some(id);
            } else {
                self.departed.push_back(id);
            }
        }
        None
    }

    /// Says whether the caller holds on to the peer.
    pub fn set_inserted(&mut self, id: PeerId, inserted: bool) -> Result<()> {
        let Some(peer) = self.get_mut(id) else {
            return if self.has_left(id) { Ok(()) } else { Err(FOREIGN) };
        };
        peer.inserted = inserted;
        self.note_departure(id);
        Ok(())
    }

    /// Offers the peer's place to newcomers, unless it is inserted or in use.
    pub fn note_departure(&mut self, id: PeerId) {
        if let Some(peer) = self.get_mut(id)
            && !(peer.inserted || peer.listed || matches!(peer.state, State::InUse(_)))
        {
            peer.listed = true;
            self.departed.push_back(id);
        }
    }

    pub fn find(&self, identity: Identity) -> Option<PeerId> {
        self.by_identity.get(&identity).copied()
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (PeerId, &State)> {
        (0..).zip(&self.table).map(|(index, peer)| (PeerId::new(index, peer.mark), &peer.state))
    }

    pub fn address(&self, id: PeerId) -> Option<Address> {
        self.get(id).map(|peer| peer.address)
    }

    /// Why the peer has failed, if it has.
    pub fn failure(&self, id: PeerId) -> Option<Arc<PeerFailure>> {
        if let State::Failed(failure) = &self.get(id)?.state { Some(failure.clone()) } else { None }
    }

    #[inline]
    pub fn has_links(&self) -> bool {
        !self.owners.is_empty()
    }

    /// The connection that `link` belongs to, and where its channel is.
    #[inline(always)]
    pub fn on_link(&mut self, link: LinkId) -> Option<(&mut Connection, usize)> {
        let connection = self.connection_mut(*self.owners.get(&link)?)?;
        connection.position(link).map(|at| (connection, at))
    }

    /// The peers in use, in a list that does not borrow the table.
    pub fn in_use(&self) -> Vec<PeerId> {
        self.connections().map(|connection| connection.peer).collect()
    }

    #[inline(always)]
    fn get(&self, id: PeerId) -> Option<&Peer> {
        self.table.get(id.index()).filter(|peer| peer.mark == id.mark())
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.table.get_mut(id.index()).filter(|peer| peer.mark == id.mark())
    }

    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.iter().filter_map(|(id, _)| self.connection(id))
    }

    #[inline(always)]
    pub fn connection(&self, peer: PeerId) -> Option<&Connection> {
        match &self.table.get(peer.index())?.state {
            State::InUse(connection) if connection.peer == peer => Some(connection),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn connection_mut(&mut self, peer: PeerId) -> Option<&mut Connection> {
        match &mut self.table.get_mut(peer.index())?.state {
            State::InUse(connection) if connection.peer == peer => Some(connection),
            _ => None,
        }
    }

    /// The connection to `peer`, which is begun if this is its first use.
    #[inline(always)]
    pub fn reach<R: Rail>(
        &mut self,
        shared: &mut Shared<R>,
        id: PeerId,
    ) -> Result<&mut Connection> {
        if self.get(id).is_none() {
            return Err(self.why_unknown(id));
        }
        match &mut self.table[id.index()] {
            Peer { state: State::InUse(connection), .. } => Ok(connection),
            peer => first_use(shared, id, peer),
        }
    }

    /// As [`reach`](Self::reach), for a request that has been opened. If the peer is lost, so is
    /// the request, which says so in its completion.
    #[inline]
    pub fn reach_for<R: Rail>(
        &mut self,
        shared: &mut Shared<R>,
        id: PeerId,
        request: Request,
    ) -> Result<Option<&mut Connection>> {
        self.reach(shared, id).map(Some).or_else(|error| {
            if let Error::Peer(_) = error {
                shared.requests.abort(request.id(), &error);
                return Ok(None);
            }
            shared.requests.free(request.id());
            Err(error)
        })
    }

    /// Whether `id` named a peer whose place has been taken.
    fn has_left(&self, id: PeerId) -> bool {
        let age = |mark: u32| mark.wrapping_sub(self.first_mark);
        self.table.get(id.index()).is_some_and(|peer| age(id.mark()) < age(peer.mark))
    }

    #[cold]
    fn why_unknown(&self, peer: PeerId) -> Error {
        if self.has_left(peer) { Error::closed(peer, "it left long ago") } else { FOREIGN }
    }
}

const FOREIGN: Error = Error::Invalid("the peer id is not from this endpoint");

#[cold]
fn first_use<'a, R: Rail>(
    shared: &mut Shared<R>,
    id: PeerId,
    peer: &'a mut Peer,
) -> Result<&'a mut Connection> {
    if let State::Unused = peer.state {
        shared.transport.rails.connect(&peer.address, &mut shared.transport.events);
    }
    peer.admit(shared, id).map_err(Error::Peer)
}

impl Peer {
    /// The connection, with no channels yet if it is new. Or why the peer has failed.
    pub fn admit<R>(
        &mut self,
        shared: &mut Shared<R>,
        id: PeerId,
    ) -> Result<&mut Connection, Arc<PeerFailure>> {
        match self.state {
            State::InUse(ref mut connection) => Ok(connection),
            State::Failed(ref failure) => Err(failure.clone()),
            State::Unused => {
                shared.matcher.open(id);
                self.state = State::InUse(Box::new(Connection::new(id)));
                self.admit(shared, id)
            }
        }
    }
}
