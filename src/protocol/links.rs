//! The life of a peer's links, and the failure of the peer when the last is lost.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::{
    Core,
    connection::{Connection, Peers, State},
    failover, incoming, one_sided,
    outgoing::Stage,
    packetizer, receive, rendezvous,
    request::Work,
};
use crate::{
    Address, Cause, Error, PeerFailure, PeerId,
    channel::Channel,
    error::Fault,
    ids::LinkId,
    rail::{Abilities, RailSet},
    wire,
};

/// A rail has made a link to the peer at `address`.
pub(super) fn opened<R: RailSet>(
    core: &mut Core<R>,
    peers: &mut Peers,
    link: LinkId,
    address: &Address,
    abilities: Abilities,
) {
    let id = peers.insert(address).ok();
    let connection = id.and_then(|id| peers.get_mut(id)?.admit(core, id).ok());
    let Some(connection) = connection else { return core.fabric.rails.close(link) };
    let peer = connection.peer;
    tracing::debug!("{peer} is connected on {}", core.fabric.rails.name(link.rail));
    core.channels_made = core.channels_made.checked_add(1).unwrap_or(1);
    core.owners.insert(link, peer);
    let mut channel = Channel::new(link, core.channels_made, abilities, &core.fabric.settings);
    let posted = channel.open(&mut core.fabric);
    connection.links_lost = connection.links_lost.saturating_sub(1);
    connection.channels.push(channel);
    if connection.channels.len() == 1 {
        connection.replay = abilities.siblings.then(Box::default);
        adopt_first(core, connection);
    }
    if let Err(fault) = posted {
        broken(core, peers, link, fault);
    }
}

/// The peer is ready for frames on `link`.
pub(super) fn started<R>(core: &mut Core<R>, connection: &mut Connection, at: usize) {
    connection.channels[at].started();
    connection.has_started = true;
    choose_first(core, connection);
    connection.schedule(core);
}

/// Makes the best channel that is up the first, if frames can be moved to it.
fn choose_first<R>(core: &mut Core<R>, connection: &mut Connection) {
    let rank = |&at: &usize| (!connection.channels[at].is_up(), connection.channels[at].link.rail);
    if let Some(best @ 1..) = (0..connection.channels.len()).min_by_key(rank)
        && connection.replay.is_some()
    {
        connection.channels.swap(0, best);
        adopt_first(core, connection);
    }
}

fn adopt_first<R>(core: &Core<R>, connection: &mut Connection) {
    let abilities = connection.channels[0].abilities;
    connection.eager_limit = core.fabric.settings.eager_limit.unwrap_or(wire::MAX_EAGER);
    connection.batches = abilities.batches;
    if let Some(replay) = &mut connection.replay {
        replay.rewind();
    }
}

/// The rail says that `link` is dead, or reading it has failed.
#[cold]
pub(super) fn broken<R: RailSet>(
    core: &mut Core<R>,
    peers: &mut Peers,
    link: LinkId,
    fault: Fault,
) {
    let Some(&peer) = core.owners.get(&link) else { return };
    let Some(connection) = peers.connection_mut(peer) else { return };
    let Some(at) = connection.position(link) else { return };
    let was_up = connection.channels[at].has_started();
    // What a peer did or said is about the peer. Anything else may be about this link alone.
    let ends_peer = |fault: &Fault| match fault.cause() {
        Cause::Protocol | Cause::Closed => true,
        Cause::Exhausted => was_up,
        _ => false,
    };
    let mut fault = fault;
    if !ends_peer(&fault)
        && was_up
        && let Err(last_word) = incoming::drain_all(core, connection, at)
        && ends_peer(&last_word)
    {
        fault = last_word;
    }
    let carries_on = connection.channels.len() > 1 && (at > 0 || connection.replay.is_some());
    if ends_peer(&fault) || !carries_on {
        return fail(core, peers, peer, Some(link), &fault);
    }
    let rail = core.fabric.rails.name(link.rail);
    tracing::warn!("{peer} on {rail}: {fault}; going on with its other rails");
    core.counters.failovers += 1;
    connection.links_lost = connection.links_lost.saturating_add(1);
    let channel = connection.channels.remove(at);
    if at == 0 {
        adopt_first(core, connection);
        choose_first(core, connection);
    }
    failover::remind(connection, true);
    retire(core, connection, channel);
    connection.schedule(core);
}

/// Closes the link of a channel that is no longer among the connection's.
fn retire<R: RailSet>(core: &mut Core<R>, connection: &mut Connection, channel: Channel) {
    let link = channel.link;
    core.owners.remove(&link);
    core.rings.retain(|&(ring, _)| ring != link);
    core.counters.absorb(&channel);
    channel.dissolve(&mut core.fabric);
    if !try_close(core, connection, link) {
        core.lingering.push((link, connection.peer));
    }
}

/// Closes `link` and frees the buffers that were exposed on it, unless the peer is writing one.
fn try_close<R: RailSet>(core: &mut Core<R>, connection: &mut Connection, link: LinkId) -> bool {
    let revoked = core.fabric.rails.revoke(link);
    if revoked {
        core.fabric.rails.close(link);
        rendezvous::break_off(core, connection, Some(link));
        one_sided::link_closed(core, connection, link);
    }
    revoked
}

/// Tries again to close the links that a peer was writing over.
pub(super) fn close_lingering<R: RailSet>(core: &mut Core<R>, peers: &mut Peers) {
    for (link, peer) in std::mem::take(&mut core.lingering) {
        let gone = &mut Connection::new(peer);
        if !try_close(core, peers.connection_mut(peer).unwrap_or(gone), link) {
            core.lingering.push((link, peer));
        }
    }
}

/// Ends all that we have with `peer`, which was lost on `link` or never reached.
#[cold]
pub fn fail<R: RailSet>(
    core: &mut Core<R>,
    peers: &mut Peers,
    peer: PeerId,
    link: Option<LinkId>,
    fault: &Fault,
) {
    let Some(entry) = peers.get_mut(peer).filter(|p| matches!(p.state, State::InUse(_))) else {
        return;
    };
    let rail = link.map(|link| core.fabric.rails.name(link.rail).to_owned());
    let cause = fault.cause();
    let failure = Arc::new(PeerFailure { peer, rail, cause, detail: fault.to_string() });
    let was = std::mem::replace(&mut entry.state, State::Failed(failure.clone()));
    let State::InUse(mut connection) = was else { return };
    if cause == Cause::Exhausted && !connection.has_started {
        entry.state = State::Unused;
    }
    core.disband_lineup();
    end_requests(core, &mut connection, &Error::Peer(failure.clone()));
    packetizer::discard(core, &mut connection);
    core.budget.close(peer);
    if cause == Cause::Closed {
        return tracing::debug!("{failure}");
    }
    tracing::warn!("{failure}");
    core.counters.peers_failed += 1;
    // A panic must not unwind through a blocking call while the engine has its buffer.
    if let Some(handler) = &mut core.on_failure
        && catch_unwind(AssertUnwindSafe(|| handler(&failure))).is_err()
    {
        tracing::error!("the handler for failed peers panicked");
    }
}

/// Closes a failed connection's links, and fails its requests as their buffers come free.
fn end_requests<R: RailSet>(core: &mut Core<R>, connection: &mut Connection, error: &Error) {
    let theirs = core.census.requests_of(&core.requests, connection.peer);
    for request in &theirs {
        let entry = &mut core.requests[request.id()];
        // A send that the peer has finished with waits only for a transfer of our own.
        let stage = entry.as_send().map(|send| std::mem::replace(&mut send.stage, Stage::Ended));
        if !matches!(stage, Some(Stage::Ended)) {
            entry.fail(error.clone());
        }
    }
    one_sided::peer_failed(core, connection);
    while let Some(channel) = connection.channels.pop() {
        retire(core, connection, channel);
    }
    rendezvous::break_off(core, connection, None);
    for request in theirs {
        match core.requests.unfinished(request).map(|entry| &entry.work) {
            Some(Work::Send(send)) if send.rendezvous.transfers == 0 => {
                core.requests.finish(request.id());
            }
            Some(Work::Recv(recv)) if recv.parts == 0 => {
                let was_posted = receive::withdraw(core, request.id(), error.clone());
                if !was_posted {
                    receive::complete(core, request.id());
                }
            }
            _ => {}
        }
    }
}
