//! Handing the budget out to peers as eager credit, and asking for it back.

use std::time::Duration;

use super::{fetch, withheld};
use crate::{
    PeerId,
    error::Fault,
    matching::{EAGER_CREDIT_FLOOR, ENVELOPE},
    protocol::{Connection, Peers, Shared},
    rail::RailSet,
    wire::Control,
};

/// Serves the peers whose eager credit has just run low.
pub fn serve_due<R: RailSet>(shared: &mut Shared<R>, peers: &mut Peers) {
    while let Some((peer, contested)) = shared.matcher.budget.next_due() {
        serve(shared, peers, peer, contested, true);
    }
}

/// Serves the peers that are still short: each up to its fair share, and then with what is left.
pub fn serve_hungry<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    round: &mut Vec<PeerId>,
) {
    shared.matcher.budget.begin_round(round);
    round.iter().for_each(|&peer| serve(shared, peers, peer, true, false));
    round.drain(..).for_each(|peer| serve(shared, peers, peer, false, true));
}

fn serve<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    peer: PeerId,
    fair: bool,
    last: bool,
) {
    let Some(connection) = peers.connection_mut(peer) else { return };
    shared.matcher.take_stock();
    connection.inbound.shrink();
    fetch::fetch_deferred(shared, connection, fair);
    let bytes = shared.matcher.budget.top_up(peer, fair);
    if bytes > 0 {
        connection.post(&mut shared.agenda, Control::Allow { bytes });
    }
    if last {
        shared.matcher.budget.served(peer, !connection.inbound.deferred.is_empty());
        if shared.matcher.budget.standing(peer).1 < ENVELOPE {
            withheld::begin(shared, connection);
        }
    }
}

/// Raises the budget for `elapsed` more time, if the settings allow that and a peer is stuck.
/// Says whether the budget is overdrawn.
pub fn overdraw<R>(shared: &mut Shared<R>, peers: &Peers, elapsed: Duration) -> bool {
    let (rate, budget) = (shared.transport.settings.overdraft, &mut shared.matcher.budget);
    if rate > 0 {
        let has_deferred =
            |peer| peers.connection(peer).is_some_and(|it| !it.inbound.deferred.is_empty());
        budget.overdraw(rate, elapsed, has_deferred);
    }
    budget.overdrawn() > 0
}

/// Asks a quiet peer for the eager credit that it is not using, and frees its receives' spare room.
pub fn reclaim<R>(shared: &mut Shared<R>, connection: &mut Connection) {
    shared.matcher.posted.iter_mut().for_each(|posted| posted.trim(Some(connection.peer.0)));
    if shared.matcher.budget.standing(connection.peer).1 > EAGER_CREDIT_FLOOR
        && !std::mem::replace(&mut connection.inbound.reclaiming, true)
    {
        connection.post(&mut shared.agenda, Control::Reclaim);
    }
}

/// The answer to [`reclaim`].
pub(super) fn given_back<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    bytes: u64,
) -> Result<(), Fault> {
    if std::mem::take(&mut connection.inbound.reclaiming)
        && shared.matcher.budget.take_back(connection.peer, bytes)
    {
        return Ok(());
    }
    Err(Fault::protocol("the return of eager credit that it did not have"))
}
