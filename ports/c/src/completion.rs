//! Open requests: cancelling them, and taking their results.

use std::{
    ffi::{c_char, c_int, c_void},
    ptr,
};

use prepost::{Buffer, Completion, Context, Envelope, Error, Request, Result};

use crate::{
    endpoint::{State, prepost_endpoint},
    handles::{call, perform},
    peers::prepost_peer,
    send::PREPOST_WITH_DATA,
    status::{self, PREPOST_OK, PREPOST_STARTED, prepost_status},
    structs::{self, Growing, deadline, offer},
};

/// Names an operation from its start until its completion is taken.
pub type prepost_request = u64;

/// The request has matched a message, whose envelope is in the completion, even if it then failed.
pub const PREPOST_MATCHED: u64 = 32;
/// It is one message of prepost_start_recv_many(), whose request stays open.
pub const PREPOST_PART: u64 = 64;
/// The payload is the caller's until prepost_release().
pub const PREPOST_LENT: u64 = 128;

/// The end of a request.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_completion {
    pub size: usize,
    /// What the request was started with.
    pub context: *mut c_void,
    /// PREPOST_MATCHED, PREPOST_WITH_DATA, PREPOST_PART and PREPOST_LENT.
    pub flags: u32,
    /// How it went.
    pub status: prepost_status,
    /// With PREPOST_MATCHED, these four are the envelope.
    pub peer: prepost_peer,
    pub tag: u64,
    pub len: u64,
    pub data: u64,
    /// Only with PREPOST_PART or PREPOST_LENT: where the message is, and which request took it.
    pub payload: *mut c_void,
    pub request: prepost_request,
    /// Only with an error: its cause. It lasts until completions are next taken from the endpoint.
    pub message: *const c_char,
}

unsafe impl Growing for prepost_completion {}

/// The first word of a request's context is the caller's. The second is the buffer of a receive for many.
#[inline(always)]
pub unsafe fn started(
    state: &mut State,
    open: Request,
    context: *mut c_void,
    request: *mut prepost_request,
) -> Result<prepost_status> {
    if !context.is_null() {
        state.endpoint.set_context(open, [context.expose_provenance(), 0, 0])?;
    }
    offer(request, open.to_bits());
    Ok(PREPOST_STARTED)
}

#[inline(always)]
unsafe fn write_received(to: *mut prepost_completion, context: Context, envelope: Envelope) {
    (*to).context = ptr::with_exposed_provenance_mut(context[0]);
    ((*to).peer, (*to).tag, (*to).len) = (envelope.peer.to_bits(), envelope.tag.0, envelope.len);
    ((*to).flags, (*to).status) = (PREPOST_MATCHED as u32, PREPOST_OK);
    if let Some(data) = envelope.data {
        ((*to).flags, (*to).data) = ((PREPOST_MATCHED | PREPOST_WITH_DATA) as u32, data);
    }
}

/// `failed` counts the failures that this call has handed out.
#[inline(always)]
unsafe fn write(
    state: &mut State,
    to: *mut prepost_completion,
    done: Completion,
    failed: &mut usize,
) {
    match done.envelope {
        Some(envelope) => write_received(to, done.context, envelope),
        None => {
            (*to).context = ptr::with_exposed_provenance_mut(done.context[0]);
            ((*to).flags, (*to).status) = (0, PREPOST_OK);
        }
    }
    if done.result.is_err() || done.part_of.is_some() || !matches!(done.buffer, Buffer::None) {
        write_rest(state, &mut *to, done, failed);
    } else {
        std::mem::forget(done);
    }
}

#[inline(never)]
fn write_rest(
    state: &mut State,
    to: &mut prepost_completion,
    done: Completion,
    failed: &mut usize,
) {
    if let Some((whole, offset)) = done.part_of {
        to.payload = ptr::with_exposed_provenance_mut(done.context[1] + offset);
        (to.request, to.flags) = (whole.to_bits(), to.flags | PREPOST_PART as u32);
    }
    if let Buffer::Lent(mut lent) = done.buffer {
        (to.payload, to.request) = (lent.as_mut_ptr().cast(), done.request.to_bits());
        to.flags |= PREPOST_LENT as u32;
        state.loans.insert(to.request, lent);
    }
    if let Err(error) = done.result {
        let text = status::text(&error);
        (to.status, to.message) = (status::of(&error), text.as_ptr());
        state.failures.truncate(*failed);
        state.failures.push(text);
        *failed += 1;
    }
}

/// Takes up to `capacity` completions, oldest first, and returns how many, or an error. If there is
/// none it polls until the timeout, and then returns 0; a timeout of 0 polls once. Set `size` in the
/// first element only. A request's failure is in its completion, and is not this call's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_wait_any(
    endpoint: *mut prepost_endpoint,
    completions: *mut prepost_completion,
    capacity: c_int,
    timeout: i64,
) -> c_int {
    call(endpoint, |state| {
        let (stride, mut next, failed) = (structs::size(completions)?, completions, &mut 0);
        if capacity < 1 {
            return Err(Error::Invalid("there must be room for at least one completion"));
        }
        for taken in 0..capacity {
            match state.endpoint.next_received(|_| true) {
                Some((context, envelope)) => write_received(next, context, envelope),
                None if take_other(state, next, (taken == 0).then_some(timeout), failed) => {}
                None => return Ok(taken),
            }
            next = next.byte_add(stride);
        }
        Ok(capacity)
    })
}

/// Takes the oldest completion, whatever its kind. With a timeout, it waits for one.
#[inline(never)]
unsafe fn take_other(
    state: &mut State,
    to: *mut prepost_completion,
    timeout: Option<i64>,
    failed: &mut usize,
) -> bool {
    let done = match timeout {
        None => state.endpoint.next_completion(),
        Some(0) if state.endpoint.has_completion() || state.endpoint.progress() => {
            state.endpoint.next_completion()
        }
        Some(0) => None,
        Some(timeout) => state.endpoint.wait_any(deadline(timeout)).ok(),
    };
    done.map(|done| write(state, to, done, failed)).is_some()
}

/// Waits for the completion of one request, and returns the request's own status. `completion` may
/// be NULL. After PREPOST_TIMED_OUT the request is still open; a timeout of 0 polls once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_wait(
    endpoint: *mut prepost_endpoint,
    request: prepost_request,
    completion: *mut prepost_completion,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        if completion.is_null() {
            return state.endpoint.wait(Request::from_bits(request), deadline(timeout))?.result;
        }
        structs::size(completion)?;
        let done = state.endpoint.wait(Request::from_bits(request), deadline(timeout))?;
        let result = done.result.clone();
        write(state, completion, done, &mut 0);
        result
    })
}

/// Tries to stop a send or a receive that has not matched. The request completes either way: with
/// PREPOST_CANCELLED if nothing was or will be received, and otherwise as usual.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_cancel(
    endpoint: *mut prepost_endpoint,
    request: prepost_request,
) -> prepost_status {
    perform(endpoint, |state| state.endpoint.cancel(Request::from_bits(request)))
}
