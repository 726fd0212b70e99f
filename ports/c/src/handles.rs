//! The table behind endpoint handles.
//!
//! A handle points at nothing: it is a slot's number under a count that never repeats. So a stale
//! one is found out without reading freed memory.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*},
};

use prepost::{Error, Result};

use crate::{
    endpoint::{State, prepost_endpoint},
    status::{self, prepost_status},
};

const SLOTS: usize = 4096;
/// A handle has its slot's offset in these bits.
const OFFSET: usize = (SLOTS - 1) * size_of::<Slot>();
/// Set in the stamp after a panic. No handle has it.
const BROKEN: usize = 1 << 63;

/// On a cache line of its own, because each call writes it.
#[repr(align(64))]
struct Slot {
    /// The handle, or zero during a call, which refuses a callback that calls back.
    stamp: AtomicUsize,
    state: AtomicPtr<State>,
}

static TABLE: [Slot; SLOTS] =
    [const { Slot { stamp: AtomicUsize::new(0), state: AtomicPtr::new(ptr::null_mut()) } }; SLOTS];
static OPENED: AtomicUsize = AtomicUsize::new(1);

#[inline(always)]
fn slot(handle: *mut prepost_endpoint) -> &'static Slot {
    &TABLE[(handle.addr() & OFFSET) / size_of::<Slot>()]
}

pub fn admit(state: State) -> Result<*mut prepost_endpoint> {
    let state = Box::into_raw(Box::new(state));
    let is_ours =
        |slot: &Slot| slot.state.compare_exchange(ptr::null_mut(), state, AcqRel, Relaxed).is_ok();
    let Some(index) = TABLE.iter().position(is_ours) else {
        drop(unsafe { Box::from_raw(state) });
        return Err(Error::Limit { what: "open endpoints in a process", limit: SLOTS as u64 });
    };
    let handle = (OPENED.fetch_add(1, Relaxed) * SLOTS + index) * size_of::<Slot>();
    TABLE[index].stamp.store(handle, Release);
    Ok(ptr::without_provenance_mut(handle))
}

/// Takes the endpoint out of the table.
pub fn remove(handle: *mut prepost_endpoint) -> Result<Box<State>> {
    let slot = slot(handle);
    let is_ours = |mark| slot.stamp.compare_exchange(handle.addr() | mark, 0, Acquire, Relaxed);
    if handle.is_null() || is_ours(0).or_else(|_| is_ours(BROKEN)).is_err() {
        return Err(Error::Invalid(refusal(handle)));
    }
    Ok(unsafe { Box::from_raw(slot.state.swap(ptr::null_mut(), AcqRel)) })
}

#[cold]
fn refusal(handle: *mut prepost_endpoint) -> &'static str {
    match slot(handle).stamp.load(Relaxed) {
        _ if handle.is_null() => "the endpoint is null",
        stamp if stamp == handle.addr() | BROKEN => "the endpoint has had a fault; close it",
        _ => "the endpoint is closed, or another call is using it",
    }
}

#[cold]
#[inline(never)]
fn refuse(handle: *mut prepost_endpoint) -> prepost_status {
    status::invalid(refusal(handle))
}

/// Runs the body of a call on the endpoint behind `handle`.
#[inline(always)]
pub fn call(
    handle: *mut prepost_endpoint,
    body: impl FnOnce(&mut State) -> Result<prepost_status>,
) -> prepost_status {
    let (slot, stamp) = (slot(handle), handle.addr());
    if stamp == 0 || slot.stamp.load(Acquire) != stamp {
        return refuse(handle);
    }
    slot.stamp.store(0, Relaxed);
    let state = unsafe { &mut *slot.state.load(Relaxed) };
    match catch_unwind(AssertUnwindSafe(|| body(state).unwrap_or_else(status::fail))) {
        Ok(status) => {
            slot.stamp.store(stamp, Release);
            status
        }
        Err(panic) => {
            slot.stamp.store(stamp | BROKEN, Release);
            status::panicked(panic)
        }
    }
}

/// The same, for a call that either is done or fails.
#[inline(always)]
pub fn perform(
    handle: *mut prepost_endpoint,
    body: impl FnOnce(&mut State) -> Result<()>,
) -> prepost_status {
    call(
        handle,
        #[inline(always)]
        |state| body(state).map(|()| status::PREPOST_OK),
    )
}
