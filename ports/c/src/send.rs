//! Sending: with a peer and a tag, or with all that a message can have.

use std::ffi::c_void;

use prepost::{Error, Level, PeerId, Result, To};

use crate::{
    buffer::{Use, describe, prepost_buffer},
    completion::{prepost_request, started},
    endpoint::prepost_endpoint,
    handles::{call, perform},
    peers::prepost_peer,
    status::{PREPOST_OK, prepost_status},
    structs::{self, Growing, bytes, deadline, segment},
};

/// The message has no tag, and only a receive with this flag takes it.
pub const PREPOST_UNTAGGED: u64 = 1;
/// The message carries 64 bits of `data` beside its payload.
pub const PREPOST_WITH_DATA: u64 = 2;
/// The send completes when the peer's endpoint has the message, and not once its buffer is free.
pub const PREPOST_UNTIL_DELIVERED: u64 = 4;
/// The send completes when the message has matched a receive.
pub const PREPOST_UNTIL_MATCHED: u64 = 8;

/// Where a message goes, and what it carries besides its payload.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_to {
    pub size: usize,
    pub peer: prepost_peer,
    pub tag: u64,
    pub data: u64,
    /// PREPOST_UNTAGGED, PREPOST_WITH_DATA, PREPOST_UNTIL_DELIVERED and PREPOST_UNTIL_MATCHED.
    pub flags: u64,
}

unsafe impl Growing for prepost_to {}

#[inline(always)]
unsafe fn destination(to: *const prepost_to) -> Result<To> {
    let prepost_to { peer, tag, data, flags, .. } = structs::read(to)?;
    if flags >= 2 * PREPOST_UNTIL_MATCHED {
        return Err(Error::Invalid("a flag is not one for a send"));
    }
    let (peer, has) = (PeerId::from_bits(peer), |flag| flags & flag != 0);
    let to = if has(PREPOST_UNTAGGED) { To::untagged(peer) } else { To::new(peer, tag) };
    let to = if has(PREPOST_WITH_DATA) { to.data(data) } else { to };
    Ok(match () {
        _ if has(PREPOST_UNTIL_MATCHED) => to.until(Level::Matched),
        _ if has(PREPOST_UNTIL_DELIVERED) => to.until(Level::Delivered),
        _ => to,
    })
}

/// Sends a message, and blocks until its buffer is free. One that is long, or past the receiver's
/// budget, waits for its receive. Only a send with no timeout can go in a single copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_send(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    tag: u64,
    data: *const c_void,
    len: usize,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        state.endpoint.send((PeerId::from_bits(peer), tag), bytes(data, len)?, deadline(timeout))
    })
}

/// As prepost_send(), with flags and data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_send_to(
    endpoint: *mut prepost_endpoint,
    to: *const prepost_to,
    data: *const c_void,
    len: usize,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |it| it.endpoint.send(destination(to)?, bytes(data, len)?, deadline(timeout)))
}

/// Copies a message of up to 1,024 bytes to the peer, with no request. PREPOST_WOULD_BLOCK lasts
/// while the connection is being made, and for as long as the peer's budget is full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_try_send(
    endpoint: *mut prepost_endpoint,
    to: *const prepost_to,
    data: *const c_void,
    len: usize,
) -> prepost_status {
    perform(endpoint, |state| state.endpoint.try_send(destination(to)?, bytes(data, len)?))
}

/// Starts a send. PREPOST_OK means that it is complete already, and no completion follows.
/// After PREPOST_STARTED one follows, with `context`. `request` may be NULL, here and elsewhere.
/// The loss of the peer shows in the completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_send(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    tag: u64,
    data: *const c_void,
    len: usize,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        match state.endpoint.send_raw((PeerId::from_bits(peer), tag), &[segment(data, len)?])? {
            None => Ok(PREPOST_OK),
            Some(open) => started(state, open, context, request),
        }
    })
}

/// As prepost_start_send(), with flags, data and any kind of buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_send_to(
    endpoint: *mut prepost_endpoint,
    to: *const prepost_to,
    buffer: *const prepost_buffer,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        match state.endpoint.send_described(destination(to)?, describe(buffer, Use::Send)?)? {
            None => Ok(PREPOST_OK),
            Some(open) => started(state, open, context, request),
        }
    })
}
