//! One-sided operations: puts, gets and atomics on a peer's regions.
//!
//! The `initiator` numbers its operations and sends them in packets, which the `target` applies as
//! they arrive and answers through its `outbox`. A long put or get first tries a single copy:
//! `direct`, or with the `keys` of an adapter. Whatever goes wrong with that, it is sent in packets
//! instead, so that only packets are ever refused.
//!
//! The initiator keeps to [`WINDOW`] and [`FETCH_WINDOW`], which bound what the target holds.

mod direct;
mod initiator;
mod keys;
mod operations;
mod outbox;
mod target;

pub use initiator::{abandon, detach, start, try_put};
pub use keys::recall_withdrawn;
pub use operations::{Kind, Op};
use serde::Serialize;

use super::{Core, connection::Connection, request::Request};
use crate::{
    Regions,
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
/// Set in the tokens of our transfers. The other bits are those of the operation's number.
pub(super) const TOKEN: u32 = 1 << 31;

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
pub struct Shared {
    pub regions: Regions,
    grants: keys::Grants,
    /// Requests of failed peers whose buffers a link that is not yet closed can reach.
    pinned: Vec<(LinkId, Request)>,
}

/// Our state for one peer, which is made on first use.
#[derive(Debug, Default)]
pub struct State {
    pub operations: operations::Operations,
    keys: keys::Keys,
    outbox: outbox::Outbox,
    /// The peer's last operation that was refused, whose later pieces are ignored.
    refused: Option<u32>,
}

impl State {
    /// Whether nothing waits to be sent.
    pub fn is_drained(&self) -> bool {
        self.outbox.is_empty() && self.operations.is_drained()
    }

    /// Frees the room that its queues grew to.
    pub fn trim(&mut self) {
        self.outbox.trim();
        self.operations.trim();
    }
}

/// Runs `act` on the connection's state, which is out of the connection meanwhile.
fn with_state<T>(
    connection: &mut Connection,
    act: impl FnOnce(&mut State, &mut Connection) -> T,
) -> T {
    let mut state = connection.one_sided.take().unwrap_or_default();
    let result = act(&mut state, connection);
    connection.one_sided = Some(state);
    result
}

/// As [`with_state`], for something that may have finished operations or made work.
fn on_event<R: Rail, T>(
    core: &mut Core<R>,
    connection: &mut Connection,
    act: impl FnOnce(&mut Core<R>, &mut State, &mut Connection) -> T,
) -> T {
    with_state(connection, |state, connection| {
        let result = act(core, state, connection);
        state.operations.complete(&mut core.requests, connection.peer);
        if !state.is_drained() {
            connection.schedule(core);
        }
        result
    })
}

/// Sends at most one frame of answers and one of our own, and says whether either went.
#[inline]
pub(super) fn send_next<R: Rail>(core: &mut Core<R>, connection: &mut Connection) -> bool {
    connection.one_sided.is_some()
        && with_state(connection, |state, connection| {
            initiator::admit(core, connection, state)
                | outbox::send_next(core, connection, &mut state.outbox)
                | initiator::send_next(core, connection, &mut state.operations)
        })
}

/// Acts on an arriving packet.
pub(super) fn receive<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    packet: OneSided,
    payload: Span<'_>,
) -> Result<(), Fault> {
    on_event(core, connection, |core, state, _| {
        match packet {
            OneSided::Put { op, extent, at } => target::put(core, state, op, extent, at, payload),
            OneSided::Get { op, extent } => target::get(core, state, op, extent),
            OneSided::Atomic { op, extent, at, code } => {
                target::atomic(core, state, op, extent, at, code, payload)
            }
            OneSided::Fetched { op } => state.operations.fetched(&mut core.requests, op, payload),
            OneSided::Applied { first, count } => state.operations.applied(first, count),
            OneSided::Refused { op, reason } => {
                let key = state.operations.refused(op, reason)?;
                state.keys.forget_closed(key);
                Ok(())
            }
        }?;
        state.outbox.check()
    })
}

/// Acts on a notice that came over the channel `at`.
pub(super) fn notice<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    packet: Direct,
) -> Result<(), Fault> {
    on_event(core, connection, |core, state, connection| {
        let link = connection.channels[at].link;
        let name = |key, put| keys::Name { link, key, put };
        match packet {
            Direct::Copy { op, extent, put, buffer } => {
                let moved = direct::copy(core, &mut connection.channels[at], extent, put, buffer);
                state.outbox.notify(link, Direct::Copied { op, moved });
            }
            Direct::Copied { op, moved } => {
                direct::copied(core, connection, state, link, op, moved)?
            }
            Direct::WantKey { key, put } => {
                let answer = keys::grant(core, &connection.channels[at], name(key, put))?;
                state.outbox.notify(link, answer);
            }
            Direct::Key { key, put, size, region } => {
                state.keys.arrived(name(key, put), size, region)?;
                direct::resume(core, connection, state);
            }
            Direct::RecallKey { key, put } => {
                state.keys.recalled(name(key, put), &mut state.outbox)
            }
            Direct::ReturnKey { key, put } => keys::returned(core, name(key, put)),
        }
        state.outbox.check()
    })
}

/// One of our transfers has ended.
pub(super) fn transferred<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    token: u32,
    moved: bool,
) {
    on_event(core, connection, |core, state, connection| {
        direct::transferred(core, connection, state, token, moved);
    });
}

/// `link` is closed, so nothing reaches memory over it any more.
pub(super) fn link_closed<R: Rail>(core: &mut Core<R>, connection: &mut Connection, link: LinkId) {
    core.one_sided.grants.remove(&link);
    for (_, request) in core.one_sided.pinned.extract_if(.., |pinned| pinned.0 == link) {
        core.requests.finish(request.id());
    }
    if connection.one_sided.is_some() {
        on_event(core, connection, |_, state, _| {
            state.keys.forget_link(link);
            state.outbox.forget_link(link);
            state.operations.resend_from(link);
        });
    }
}

/// Finishes the requests of a failed peer, which have their errors already. Its links are about to
/// be closed, and the requests that they can reach wait for that.
pub(super) fn peer_failed<R>(core: &mut Core<R>, connection: &mut Connection) {
    let Some(state) = connection.one_sided.take() else { return };
    for (request, link) in state.operations.into_requests() {
        match link {
            Some(link) => core.one_sided.pinned.push((link, request)),
            None => core.requests.finish(request.id()),
        }
    }
}
