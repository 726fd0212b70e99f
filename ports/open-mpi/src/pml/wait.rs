//! `MPI_Wait` and `MPI_Waitall`, for the usual case: requests of ours that end soon and well.
//!
//! Open MPI lets a component replace them. Its own go through the list twice, and free nothing
//! until the last request is complete. They still get all that is not the usual case, and
//! `MPI_Waitany` and `MPI_Waitsome`, once the witness has been told.

use std::{
    cell::Cell,
    ffi::c_int,
    ptr::{self, NonNull},
    slice,
    sync::OnceLock,
};

use super::request::Handle;
use crate::{
    code::{Code, SUCCESS, contain},
    mpi::{
        mpi,
        request::{Request, Status, Wait, WaitAll, WaitAny, WaitSome, state},
    },
    runtime::{idle_turn, with},
    witness::{self, Waiting},
};

/// After so many turns, a wait is left to Open MPI. That notices a later request that has failed,
/// and lets all but one of the threads that wait sleep.
pub(super) const TURNS: u32 = 256;

static THEIRS: OnceLock<(Wait, WaitAll, WaitAny, WaitSome)> = OnceLock::new();

/// Nothing undoes this: once we have no request, every call is passed on.
pub fn install() {
    let functions = mpi().request_functions;
    THEIRS.get_or_init(|| {
        let (one, all) = (functions.wait.replace(wait), functions.wait_all.replace(wait_all));
        (one, all, functions.wait_any.replace(wait_any), functions.wait_some.replace(wait_some))
    });
}

/// Waits for the request, `give`s its status, and frees it or makes it inactive. Returns false, with
/// the request as it was, if that is not for us to do.
///
/// # Safety
/// The request is alive.
#[inline(always)]
unsafe fn finish(
    slot: &mut NonNull<Request>,
    completes_soon: impl FnOnce(Handle) -> bool,
    give: impl FnOnce(&Cell<Status>),
) -> bool {
    let (null, empty) = (mpi().request_null, mpi().request_empty);
    if *slot == empty.into() {
        *slot = null.into();
        give(&empty.status);
        return true;
    }
    // SAFETY: the caller's promise.
    let Some(request) = (unsafe { Handle::of(*slot) }) else {
        return (*slot == null.into()).then(|| give(&Status::EMPTY.into())).is_some();
    };
    let head = &request.head;
    if !(head.is_complete() || completes_soon(request)) || head.status.get().error != SUCCESS {
        return false;
    }
    if !head.persistent {
        give(&head.status);
        *slot = null.into();
        request.free_as(false);
    } else if head.state.replace(state::INACTIVE) == state::INACTIVE {
        give(&Status::EMPTY.into());
    } else {
        give(&head.status);
    }
    true
}

#[inline(always)]
fn completes_soon(request: Handle) -> bool {
    with(
        #[inline(always)]
        |runtime| runtime.receive_postponed(request),
    );
    request.head.is_complete()
        || (1..TURNS).any(|turn| {
            idle_turn(turn);
            request.head.is_complete()
        })
}

unsafe extern "C" fn wait(slot: &mut NonNull<Request>, out: Option<&mut Status>) -> c_int {
    // SAFETY: the application's request is alive, and the arguments are passed on as they came.
    contain(Code::INTERN.get(), || unsafe {
        let mut out = out;
        let give = |status: &Cell<Status>| {
            out.iter_mut().for_each(|out| status.get().give(Some(out)));
        };
        if finish(slot, completes_soon, give) { SUCCESS } else { leave_one(slot, out) }
    })
}

unsafe extern "C" fn wait_all(
    count: usize,
    slots: *mut NonNull<Request>,
    mut out: *mut Status,
) -> c_int {
    #[inline(never)]
    fn apart(request: Handle) -> bool {
        completes_soon(request)
    }
    if count == 0 {
        return SUCCESS;
    }
    // SAFETY: there are so many requests, and as many statuses unless the application ignores them.
    contain(Code::INTERN.get(), || unsafe {
        for (at, slot) in slice::from_raw_parts_mut(slots, count).iter_mut().enumerate() {
            let give = |status: &Cell<Status>| {
                if !out.is_null() {
                    out.write(status.get());
                    out = out.add(1);
                }
            };
            if !finish(slot, apart, give) {
                return leave_all(count - at, slots.add(at), out);
            }
        }
        SUCCESS
    })
}

#[inline(never)]
unsafe fn leave_one(slot: &mut NonNull<Request>, out: Option<&mut Status>) -> c_int {
    let request = [*slot];
    let _waiting = Waiting::begin(witness::Wait::All(&request));
    // SAFETY: the arguments are passed on as they came.
    unsafe { THEIRS.wait().0(slot, out) }
}

#[inline(never)]
unsafe fn leave_all(count: usize, slots: *mut NonNull<Request>, out: *mut Status) -> c_int {
    let _waiting = Waiting::begin(witness::Wait::All(ptr::slice_from_raw_parts(slots, count)));
    // SAFETY: as above.
    unsafe { THEIRS.wait().1(count, slots, out) }
}

unsafe extern "C" fn wait_any(
    count: usize,
    slots: *mut NonNull<Request>,
    index: *mut c_int,
    out: *mut Status,
) -> c_int {
    let _waiting = Waiting::begin(witness::Wait::Any(ptr::slice_from_raw_parts(slots, count)));
    // SAFETY: as above.
    unsafe { THEIRS.wait().2(count, slots, index, out) }
}

unsafe extern "C" fn wait_some(
    count: usize,
    slots: *mut NonNull<Request>,
    finished: *mut c_int,
    indexes: *mut c_int,
    out: *mut Status,
) -> c_int {
    let _waiting = Waiting::begin(witness::Wait::Any(ptr::slice_from_raw_parts(slots, count)));
    // SAFETY: as above.
    unsafe { THEIRS.wait().3(count, slots, finished, indexes, out) }
}
