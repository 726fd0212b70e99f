//! One-sided operations: puts, gets and atomics on a peer's regions.
//!
//! The `initiator` numbers its operations and sends them in packets, which the `target` applies as
//! they arrive and answers through its `outbox`. A long put or get first tries a single copy:
//! `direct`, on a `stream`, or with an adapter's `keys`. Whatever goes wrong with that, it is sent in packets
//! instead, so that only packets are ever refused.
//!
//! The initiator keeps to [`WINDOW`] and [`FETCH_WINDOW`], which bound what the target holds.

mod direct;
mod initiator;
mod keys;
mod operations;
mod outbox;
mod stream;
mod target;

use std::time::Duration;

pub(super) use initiator::give_up;
pub use operations::{Kind, Op};
use serde::Serialize;

use super::{Connection, Peers, Requests, Shared};
use crate::{
    Error, Regions,
    error::Fault,
    ids::LinkId,
    limits,
    memory::Span,
    rail::Rail,
    wire::{Direct, OneSided},
};

/// The most operations that a peer has been told of and that have not completed.
const WINDOW: usize = 256;
/// The most bytes that a target holds for short gets and for atomics that fetch.
const FETCH_WINDOW: usize = 64 << 10;
/// The longest put or get that takes effect on arrival, and the most operands in one packet.
const SHORT: usize = limits::TRY_SEND;
/// Set in the tokens of our transfers. The low bits are those of the operation's number.
pub(super) const TOKEN: u32 = 1 << 31;
/// Set too if the operation is the peer's.
const SERVING: u32 = 1 << 30;

/// An endpoint's one-sided operations.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct OneSidedStats {
    /// Puts started.
    pub puts: u64,
    /// Gets started.
    pub gets: u64,
    /// Atomics started.
    pub atomics: u64,
    /// Those puts and gets whose bytes moved in one copy.
    pub single_copy: u64,
    /// Peers' operations that were carried out. Those that an adapter served are not seen.
    pub served: u64,
    /// Peers' operations that were refused.
    pub refused: u64,
}

/// What belongs to the whole endpoint.
#[derive(Default)]
pub struct Common {
    regions: Regions,
    grants: keys::Grants,
    signs: direct::Signs,
    services: stream::Services,
}

/// Our state for one peer, which is made on first use.
#[derive(Debug, Default)]
pub struct State {
    pub operations: operations::Operations,
    keys: keys::Keys,
    /// The operations at [`direct::Step::Cleared`].
    cleared: Vec<u32>,
    outbox: outbox::Outbox,
    /// The peer's last operation that was refused, whose later pieces are ignored.
    refused: Option<u32>,
}

impl State {
    /// Whether nothing waits to be sent.
    pub fn is_drained(&self) -> bool {
        self.outbox.is_empty() && self.cleared.is_empty() && self.operations.is_drained()
    }

    /// Frees the room that its queues grew to.
    pub fn trim(&mut self) {
        self.outbox.trim();
        self.operations.trim();
    }
}

/// What one step of a peer's operations works on. The state is out of the connection meanwhile.
struct Turn<'a, R> {
    shared: &'a mut Shared<R>,
    connection: &'a mut Connection,
    state: &'a mut State,
}

fn turn<R, T>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    act: impl FnOnce(&mut Turn<'_, R>) -> T,
) -> T {
    let mut state = connection.one_sided.take().unwrap_or_default();
    let result = act(&mut Turn { shared, connection, state: &mut state });
    connection.one_sided = Some(state);
    result
}

/// As [`turn`], for something that may have finished operations or made work.
fn on_event<R, T>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    act: impl FnOnce(&mut Turn<'_, R>) -> T,
) -> T {
    turn(shared, connection, |turn| {
        let result = act(turn);
        turn.state.operations.complete(&mut turn.shared.requests, turn.connection.peer);
        if !turn.state.is_drained() {
            turn.connection.schedule(&mut turn.shared.agenda);
        }
        result
    })
}

/// Sends at most one frame of answers and one of our own, and says whether either went.
#[inline]
pub(super) fn send_next<R: Rail>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    connection.one_sided.is_some()
        && turn(shared, connection, |turn| {
            turn.move_cleared() | turn.admit() | outbox::send_next(turn) | turn.send_packet()
        })
}

/// Acts on an arriving packet.
pub(super) fn receive<R: Rail>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    packet: OneSided,
    payload: Span<'_>,
) -> Result<(), Fault> {
    on_event(shared, connection, |turn| {
        let State { operations, keys, .. } = turn.state;
        match packet {
            OneSided::Put { op, extent, at } => turn.put(op, extent, at, payload)?,
            OneSided::Get { op, extent } => turn.get(op, extent),
            OneSided::Atomic { op, extent, at, code } => {
                turn.atomic(op, extent, at, code, payload)?
            }
            OneSided::Fetched { op } => {
                operations.fetched(&mut turn.shared.requests, op, payload)?
            }
            OneSided::Applied { first, count } => operations.applied(first, count)?,
            OneSided::Refused { op, reason } => keys.forget_closed(operations.refused(op, reason)?),
        }
        turn.state.outbox.check()
    })
}

/// Acts on a notice that came over the channel `at`.
pub(super) fn notice<R: Rail>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
    packet: Direct,
) -> Result<(), Fault> {
    on_event(shared, connection, |turn| {
        let Turn { shared, connection, state: State { outbox, keys, .. } } = turn;
        let link = connection.channels[at].link;
        let name = |key, put| keys::Name { link, key, put };
        match packet {
            Direct::Copy { op, extent, put, buffer }
                if stream::is_stream(connection.channels[at].abilities) =>
            {
                let channel = &mut connection.channels[at];
                let answer = stream::begin(shared, channel, (op, extent, put), buffer)?;
                answer.into_iter().for_each(|answer| outbox.notify(link, answer));
            }
            Direct::Room { op, buffer } => turn.fill_room(link, op, buffer)?,
            Direct::Filled { op, moved } => {
                outbox.notify(link, stream::filled(shared, link, op, moved)?);
            }
            Direct::Copy { op, extent, put, buffer } => {
                let moved = direct::copy(shared, &mut connection.channels[at], extent, put, buffer);
                outbox.notify(link, Direct::Copied { op, moved });
            }
            Direct::Copied { op, moved } => turn.copied(link, op, moved)?,
            Direct::WantKey { key, put } => {
                outbox.notify(link, keys::grant(shared, &connection.channels[at], name(key, put))?);
            }
            Direct::Key { key, put, size, region, sign } => {
                keys.arrived(name(key, put), keys::Opening { size, region, sign })?;
                turn.resume();
            }
            Direct::RecallKey { key, put } => keys.recalled(name(key, put), outbox),
            Direct::ReturnKey { key, put } => keys::returned(shared, name(key, put)),
        }
        turn.state.outbox.check()
    })
}

/// One of our transfers has ended.
pub(super) fn transferred<R: Rail>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    (link, token): (LinkId, u32),
    moved: bool,
) {
    on_event(shared, connection, |turn| {
        if token & SERVING == 0 {
            turn.transferred(token, moved);
        } else if let Some(answer) = stream::end(turn.shared, link, token, moved) {
            turn.state.outbox.notify(link, answer);
        }
    });
}

/// Takes the regions that have been withdrawn away from the rails.
pub(super) fn recall_withdrawn<R: Rail>(shared: &mut Shared<R>, peers: &mut Peers, now: Duration) {
    keys::recall_withdrawn(shared, peers, now);
    stream::release_withdrawn(shared);
}

/// `link` is closed, so nothing reaches memory over it any more.
pub(super) fn link_closed<R>(shared: &mut Shared<R>, connection: &mut Connection, link: LinkId) {
    shared.one_sided.grants.remove(&link);
    shared.one_sided.signs.remove(&link);
    shared.one_sided.services.remove(&link);
    if connection.one_sided.is_some() {
        on_event(shared, connection, |Turn { shared, state, .. }| {
            state.keys.forget_link(link);
            state.outbox.forget_link(link);
            state.operations.resend_from(&mut shared.requests, link);
        });
    }
}

/// Fails the operations on a peer that is lost. Their pins go as its links close.
pub(super) fn abort_all(requests: &mut Requests, connection: &mut Connection, error: &Error) {
    let open = connection.one_sided.iter_mut().flat_map(|state| state.operations.take_requests());
    open.for_each(|request| requests.abort(request.id(), error));
}
