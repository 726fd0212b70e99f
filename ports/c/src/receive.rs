//! Receiving, and looking at messages before receiving them.

use std::ffi::c_void;

use prepost::{Endpoint, Envelope, Error, Filter, PeerId, Result};

use crate::{
    buffer::{Use, describe, prepost_buffer},
    completion::{prepost_request, started},
    endpoint::prepost_endpoint,
    handles::{call, perform},
    peers::{PREPOST_ANY_PEER, prepost_peer},
    send::{PREPOST_UNTAGGED, PREPOST_WITH_DATA},
    status::{PREPOST_NOTHING, PREPOST_OK, prepost_status},
    structs::{self, Growing, bytes_mut, deadline, out, segment},
};

/// The filter takes the message that `claim` names, and its other fields do not count.
pub const PREPOST_CLAIMED: u64 = 16;

/// Which messages a receive takes. One peer's messages match in the order of sending.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_filter {
    pub size: usize,
    /// The sender, or PREPOST_ANY_PEER. A receive from a named peer fails if that peer is lost.
    pub peer: prepost_peer,
    pub tag: u64,
    /// The bits in which a message's tag may differ.
    pub ignore: u64,
    /// From prepost_claim().
    pub claim: u64,
    /// PREPOST_UNTAGGED or PREPOST_CLAIMED.
    pub flags: u64,
}

unsafe impl Growing for prepost_filter {}

/// What is known of a message besides its payload.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_envelope {
    pub size: usize,
    pub peer: prepost_peer,
    pub tag: u64,
    /// Its length as sent, whatever the buffer held.
    pub len: u64,
    pub data: u64,
    /// PREPOST_WITH_DATA, if `data` counts.
    pub flags: u64,
}

unsafe impl Growing for prepost_envelope {}

/// Where the caller wants an envelope, if it does.
#[derive(Clone, Copy)]
struct Wanted(*mut prepost_envelope);

impl Wanted {
    #[inline(always)]
    unsafe fn new(place: *mut prepost_envelope) -> Result<Self> {
        if !place.is_null() {
            structs::size(place)?;
        }
        Ok(Self(place))
    }

    #[inline(always)]
    unsafe fn give(self, Envelope { peer, tag, data, len, .. }: Envelope) {
        let (flags, data) = (data.map_or(0, |_| PREPOST_WITH_DATA), data.unwrap_or(0));
        let (peer, tag) = (peer.to_bits(), tag.0);
        if !self.0.is_null() {
            structs::write(self.0, prepost_envelope { size: 0, peer, tag, len, data, flags });
        }
    }
}

#[inline(always)]
fn from(peer: prepost_peer, filter: Filter) -> Filter {
    if peer == PREPOST_ANY_PEER { filter } else { filter.source(PeerId::from_bits(peer)) }
}

#[inline(always)]
unsafe fn selection(endpoint: &mut Endpoint, filter: *const prepost_filter) -> Result<Filter> {
    let prepost_filter { peer, tag, ignore, claim, flags, .. } = structs::read(filter)?;
    match flags {
        0 => Ok(from(peer, Filter::tag(tag).ignore(ignore))),
        PREPOST_UNTAGGED => Ok(from(peer, Filter::untagged())),
        PREPOST_CLAIMED => endpoint.claim_from_bits(claim).map(Filter::from),
        _ => Err(Error::Invalid("a filter's flags are 0, PREPOST_UNTAGGED or PREPOST_CLAIMED")),
    }
}

/// Blocks until a message with `tag` from `peer`, which may be PREPOST_ANY_PEER, is in the buffer.
/// `envelope` may be NULL. It is filled only on success.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_recv(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    tag: u64,
    data: *mut c_void,
    capacity: usize,
    envelope: *mut prepost_envelope,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        let (wanted, filter) = (Wanted::new(envelope)?, from(peer, Filter::tag(tag)));
        let received = state.endpoint.recv(filter, bytes_mut(data, capacity)?, deadline(timeout));
        received.map(|it| wanted.give(it))
    })
}

/// As prepost_recv(), with any filter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_recv_matching(
    endpoint: *mut prepost_endpoint,
    filter: *const prepost_filter,
    data: *mut c_void,
    capacity: usize,
    envelope: *mut prepost_envelope,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        let (wanted, filter) = (Wanted::new(envelope)?, selection(&mut state.endpoint, filter)?);
        let received = state.endpoint.recv(filter, bytes_mut(data, capacity)?, deadline(timeout));
        received.map(|it| wanted.give(it))
    })
}

/// Starts a receive, and gives PREPOST_STARTED. Its completion has `context` and the envelope.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_recv(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    tag: u64,
    data: *mut c_void,
    capacity: usize,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        let room = [segment(data, capacity)?];
        let open = state.endpoint.recv_raw(from(peer, Filter::tag(tag)), &room)?;
        started(state, open, context, request)
    })
}

/// As prepost_start_recv(), with any filter and any kind of buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_recv_matching(
    endpoint: *mut prepost_endpoint,
    filter: *const prepost_filter,
    buffer: *const prepost_buffer,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        let filter = selection(&mut state.endpoint, filter)?;
        let open = state.endpoint.recv_described(filter, describe(buffer, Use::Receive)?)?;
        started(state, open, context, request)
    })
}

/// Starts a receive with no buffer, for a message of any length up to the setting `lend_limit`. Its
/// completion lends the `payload`, which counts against the budget until prepost_release().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_recv_lent(
    endpoint: *mut prepost_endpoint,
    filter: *const prepost_filter,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        let filter = selection(&mut state.endpoint, filter)?;
        let open = state.endpoint.start_recv_lent(filter)?;
        started(state, open, context, request)
    })
}

/// Gives back the payload that the completion of `request` has lent.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_release(
    endpoint: *mut prepost_endpoint,
    request: prepost_request,
) -> prepost_status {
    perform(endpoint, |state| {
        let loan = state.loans.remove(&request);
        loan.map(drop).ok_or(Error::Invalid("the request has lent nothing, or has had it back"))
    })
}

/// Starts a receive that takes message after message into one buffer, each at a multiple of 8 bytes,
/// until less than `min_free` is left. Each message has a completion with PREPOST_PART, and the
/// request's own comes after them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_recv_many(
    endpoint: *mut prepost_endpoint,
    filter: *const prepost_filter,
    data: *mut c_void,
    capacity: usize,
    min_free: usize,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        let filter = selection(&mut state.endpoint, filter)?;
        let open = state.endpoint.recv_many_raw(filter, segment(data, capacity)?, min_free)?;
        let status = started(state, open, context, request)?;
        state
            .endpoint
            .set_context(open, [context.expose_provenance(), data.expose_provenance(), 0])?;
        Ok(status)
    })
}

/// The envelope of the message that a receive with `filter` would take now, or PREPOST_NOTHING.
/// It polls once if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_probe(
    endpoint: *mut prepost_endpoint,
    filter: *const prepost_filter,
    envelope: *mut prepost_envelope,
) -> prepost_status {
    call(endpoint, |state| {
        let (wanted, filter) = (Wanted::new(envelope)?, selection(&mut state.endpoint, filter)?);
        let found = state.endpoint.probe(filter)?.inspect(|&it| wanted.give(it));
        Ok(found.map_or(PREPOST_NOTHING, |_| PREPOST_OK))
    })
}

/// As prepost_probe(), and keeps the message from every other receive. Receive it with
/// PREPOST_CLAIMED, or discard it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_claim(
    endpoint: *mut prepost_endpoint,
    filter: *const prepost_filter,
    envelope: *mut prepost_envelope,
    claim: *mut u64,
) -> prepost_status {
    call(endpoint, |state| {
        let (wanted, filter) = (Wanted::new(envelope)?, selection(&mut state.endpoint, filter)?);
        let claim = out(claim)?;
        let Some(found) = state.endpoint.claim(filter)? else { return Ok(PREPOST_NOTHING) };
        wanted.give(found.envelope());
        claim.write(found.to_bits());
        Ok(PREPOST_OK)
    })
}

/// Drops a claimed message. Its sender sees it as received.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_discard(endpoint: *mut prepost_endpoint, claim: u64) -> prepost_status {
    perform(endpoint, |state| {
        let claim = state.endpoint.claim_from_bits(claim)?;
        state.endpoint.discard(claim)
    })
}
