//! Handing the budget out to peers, and asking for it back.

use std::time::Duration;

use super::{
    Core,
    connection::{Connection, Peers},
    inbox,
};
use crate::{PeerId, error::Fault, matching::ALLOWANCE_FLOOR, rail::RailSet, wire::Control};

/// Serves the peers whose allowance has just run low.
pub(super) fn serve_due<R: RailSet>(core: &mut Core<R>, peers: &mut Peers) {
    core.budget.lent = core.loans.bytes_out();
    while let Some((peer, contested)) = core.budget.next_due() {
        if let Some(connection) = peers.connection_mut(peer) {
            serve(core, connection, contested);
            core.budget.served(peer, !connection.parked.is_empty());
        }
    }
}

/// Serves the peers that are still short: each up to its fair share, and then with what is left.
pub(super) fn serve_hungry<R: RailSet>(
    core: &mut Core<R>,
    peers: &mut Peers,
    round: &mut Vec<PeerId>,
) {
    core.budget.lent = core.loans.bytes_out();
    core.budget.begin_round(round);
    for &peer in round.iter() {
        if let Some(connection) = peers.connection_mut(peer) {
            serve(core, connection, true);
        }
    }
    for peer in round.drain(..) {
        if let Some(connection) = peers.connection_mut(peer) {
            serve(core, connection, false);
            core.budget.served(peer, !connection.parked.is_empty());
        }
    }
}

fn serve<R: RailSet>(core: &mut Core<R>, connection: &mut Connection, fair: bool) {
    inbox::fetch_parked(core, connection, fair);
    let bytes = core.budget.top_up(connection.peer, fair);
    if bytes > 0 {
        connection.post(core, Control::Allow { bytes });
    }
}

/// Raises the budget for `elapsed` more time, if the settings allow that and a peer is stuck.
/// Says whether the budget is overdrawn.
pub(super) fn overdraw<R>(core: &mut Core<R>, peers: &Peers, elapsed: Duration) -> bool {
    let rate = core.fabric.settings.overdraft;
    if rate > 0 {
        let has_parked = |peer| peers.connection(peer).is_some_and(|c| !c.parked.is_empty());
        core.budget.overdraw(rate, elapsed, has_parked);
    }
    core.budget.overdrawn() > 0
}

/// Asks a quiet peer for the allowance that it is not using.
pub(super) fn reclaim<R>(core: &mut Core<R>, connection: &mut Connection) {
    if core.budget.standing(connection.peer).1 > ALLOWANCE_FLOOR
        && !std::mem::replace(&mut connection.reclaiming, true)
    {
        connection.post(core, Control::Reclaim);
    }
}

/// The peer's side of [`reclaim`].
pub(super) fn reclaimed<R>(core: &mut Core<R>, connection: &mut Connection) {
    let bytes = connection.allowance.saturating_sub(ALLOWANCE_FLOOR);
    connection.allowance -= bytes;
    connection.post(core, Control::GiveBack { bytes });
}

/// The answer to [`reclaim`].
pub(super) fn given_back<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    bytes: u64,
) -> Result<(), Fault> {
    if std::mem::take(&mut connection.reclaiming) && core.budget.take_back(connection.peer, bytes) {
        return Ok(());
    }
    Err(Fault::protocol("the return of an allowance that it did not have"))
}
