//! The life of a peer's links, and the failure of the peer when the last is lost.

use std::sync::Arc;

use super::{PeerEvent, Peers, failover, table::State};
use crate::{
    Address, Cause, Error, PeerFailure, PeerId,
    address::Identity,
    channel::Channel,
    error::Fault,
    ids::LinkId,
    protocol::{Connection, Shared, bulk, one_sided, receive, send},
    rail::{Abilities, RailSet},
    wire,
};

/// A rail has made a link to the peer at `address`.
pub fn opened<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    link: LinkId,
    address: &Address,
    abilities: Abilities,
) {
    let id = peers.meet(address, shared.matcher.budget()).ok();
    let Some(peer) =
        id.filter(|&id| peers.get_mut(id).is_some_and(|it| it.admit(shared, id).is_ok()))
    else {
        return shared.transport.rails.close(link);
    };
    crate::log!(debug, "{peer} is connected on {}", shared.transport.rails.name(link.rail));
    peers.channels_made = peers.channels_made.checked_add(1).unwrap_or(1);
    peers.owners.insert(link, peer);
    let mut channel =
        Channel::new(link, peers.channels_made, abilities, &shared.transport.settings);
    let Some(connection) = peers.connection_mut(peer) else { return };
    let posted = channel.open(&mut shared.transport);
    connection.life.links_lost = connection.life.links_lost.saturating_sub(1);
    connection.channels.push(channel);
    if connection.channels.len() == 1 {
        connection.replay = abilities.siblings.then(Box::default);
        adopt_first(shared, connection);
    }
    if let Err(fault) = posted {
        broken(shared, peers, link, fault);
    }
}

/// The peer is ready for frames on `link`.
pub fn started<R>(shared: &mut Shared<R>, peers: &mut Peers, link: LinkId) {
    let Some((connection, at)) = peers.on_link(link) else { return };
    connection.channels[at].started();
    choose_first(shared, connection);
    connection.schedule(&mut shared.agenda);
    if let (peer, false) = (connection.peer, std::mem::replace(&mut connection.life.started, true))
    {
        peers.events.tell(PeerEvent::Joined(peer));
    }
}

/// A call has made no link. The peer may have reached us meanwhile.
pub fn unreachable<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    identity: Identity,
    fault: &Fault,
) {
    if let Some(peer) = peers.find(identity)
        && peers.connection(peer).is_some_and(|connection| connection.channels.is_empty())
    {
        fail(shared, peers, peer, None, fault);
    }
}

/// Makes the best channel that is up the first, if frames can be moved to it.
fn choose_first<R>(shared: &mut Shared<R>, connection: &mut Connection) {
    let rank = |&at: &usize| (!connection.channels[at].is_up(), connection.channels[at].link.rail);
    if let Some(best @ 1..) = (0..connection.channels.len()).min_by_key(rank)
        && connection.replay.is_some()
    {
        connection.channels.swap(0, best);
        adopt_first(shared, connection);
    }
}

fn adopt_first<R>(shared: &Shared<R>, connection: &mut Connection) {
    let eager_limit = shared.transport.settings.eager_limit.unwrap_or(wire::MAX_EAGER);
    connection.outbound.adopt(eager_limit, connection.channels[0].abilities.batches);
    if let Some(replay) = &mut connection.replay {
        replay.rewind();
    }
}

/// The rail says that `link` is dead, or reading it has failed.
#[cold]
pub fn broken<R: RailSet>(shared: &mut Shared<R>, peers: &mut Peers, link: LinkId, fault: Fault) {
    let Some((connection, at)) = peers.on_link(link) else { return };
    let peer = connection.peer;
    let was_up = connection.channels[at].has_started();
    let mut fault = fault;
    if was_up
        && !ends_peer(connection, &fault, was_up)
        && let Some(last_word) = hear_out(shared, connection, at)
    {
        fault = last_word;
    }
    // Hanging up is how a peer answers a goodbye.
    if connection.life.said_bye && fault.cause() == Cause::Died {
        fault = Fault::new(Cause::Closed, "it has taken our goodbye");
    }
    let carries_on = connection.channels.len() > 1 && (at > 0 || connection.replay.is_some());
    if ends_peer(connection, &fault, was_up) || !carries_on {
        return fail(shared, peers, peer, Some(link), &fault);
    }
    let rail = shared.transport.rails.name(link.rail);
    crate::log!(warn, "{peer} on {rail}: {fault}; going on with its other rails");
    shared.counters.failovers += 1;
    connection.life.links_lost = connection.life.links_lost.saturating_add(1);
    let channel = connection.channels.remove(at);
    if at == 0 {
        adopt_first(shared, connection);
        choose_first(shared, connection);
    }
    failover::remind(connection, true);
    retire(shared, connection, channel);
    connection.schedule(&mut shared.agenda);
    if !connection.life.lingering.is_empty() {
        peers.lingering.push(peer);
    }
    peers.owners.remove(&link);
}

/// What a peer did or said is about the peer. Anything else may be about one link alone.
fn ends_peer(connection: &Connection, fault: &Fault, link_was_up: bool) -> bool {
    connection.life.panicked
        || match fault.cause() {
            Cause::Protocol | Cause::Closed => true,
            Cause::Exhausted => link_was_up,
            _ => false,
        }
}

/// Reads all that has arrived on the first channel, where a goodbye would be, and on the channel
/// `at`. Gives what ends the peer, if any of it does.
fn hear_out<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
) -> Option<Fault> {
    let first = (at > 0 && connection.channels[0].has_started()).then_some(0);
    first.into_iter().chain([at]).find_map(|at| {
        let fault = receive::drain_all(shared, connection, at).err()?;
        ends_peer(connection, &fault, true).then_some(fault)
    })
}

/// Closes the link of a channel that is no longer among the connection's.
fn retire<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection, channel: Channel) {
    shared.agenda.rings.retain(|&(ring, _)| ring != channel.link);
    shared.counters.absorb(&channel);
    shared.profile.iter_mut().for_each(|ledger| ledger.absorb(connection, &channel));
    connection.life.lingering.push(channel.link);
    channel.dissolve(&mut shared.transport);
    try_close(shared, connection);
}

/// Closes the dead links over which the peer can no longer reach a buffer, which takes the pins off
/// those buffers. Says whether there were any.
fn try_close<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    let revoked =
        connection.life.lingering.extract_if(.., |link| shared.transport.rails.revoke(*link));
    let revoked: Vec<_> = revoked.collect();
    for &link in &revoked {
        shared.transport.rails.close(link);
        bulk::break_off(shared, connection, Some(link));
        one_sided::link_closed(shared, connection, link);
    }
    !revoked.is_empty()
}

/// Tries again to close the links that a peer was using, and says whether any has closed.
pub fn close_lingering<R: RailSet>(shared: &mut Shared<R>, peers: &mut Peers) -> bool {
    let mut any = false;
    let mut lingers = |connection: &mut Connection| {
        any |= try_close(shared, connection);
        !connection.life.lingering.is_empty()
    };
    let mut lingering = std::mem::take(&mut peers.lingering);
    lingering.retain(|&peer| peers.connection_mut(peer).is_some_and(&mut lingers));
    peers.lingering = lingering;
    peers.gone.retain_mut(lingers);
    any
}

/// Ends all that we have with `peer`, which was lost on `link` or never reached. Its requests fail,
/// each once nothing can touch its buffer.
#[cold]
pub fn fail<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    peer: PeerId,
    link: Option<LinkId>,
    fault: &Fault,
) {
    let Some(entry) = peers.get_mut(peer).filter(|p| matches!(p.state, State::InUse(_))) else {
        return;
    };
    let (rail, cause) =
        (link.map(|link| shared.transport.rails.name(link.rail).to_owned()), fault.cause());
    let failure = Arc::new(PeerFailure { peer, rail, cause, detail: fault.to_string() });
    let was = std::mem::replace(&mut entry.state, State::Failed(failure.clone()));
    let State::InUse(mut connection) = was else { return };
    if cause == Cause::Exhausted && !connection.life.started {
        entry.state = State::Unused;
    }
    peers.note_departure(peer);
    let error = &Error::Peer(failure.clone());
    send::abort_all(&mut shared.requests, &mut connection.outbound, error);
    receive::abort_all(shared, &mut connection, error);
    connection.bulk.abort_all(&mut shared.requests, error);
    one_sided::abort_all(&mut shared.requests, &mut connection, error);
    while let Some(channel) = connection.channels.pop() {
        peers.owners.remove(&channel.link);
        retire(shared, &mut connection, channel);
    }
    bulk::break_off(shared, &mut connection, None);
    if !connection.life.lingering.is_empty() {
        peers.gone.push(*connection);
    }
    receive::repost(shared, peers);
    // One that cannot be reached may just have closed before we called. Its caller gets the error.
    if matches!(cause, Cause::Closed | Cause::Unreachable) {
        crate::log!(debug, "{failure}");
    } else {
        crate::log!(warn, "{failure}");
    }
    shared.counters.peers_failed += u64::from(cause != Cause::Closed);
    peers.events.tell(PeerEvent::departure(&failure));
}
