//! Making progress, and sleeping until there is some to make.

use std::{ffi::c_int, os::fd::AsRawFd};

use prepost::Error;

use crate::{
    endpoint::prepost_endpoint,
    handles::{call, perform},
    status::{PREPOST_NOTHING, PREPOST_OK, prepost_status},
    structs::{deadline, out},
};

/// Reads what has arrived and sends what can go, and gives PREPOST_NOTHING if that was nothing. It
/// never blocks. Peers need it even while no request is open here: for credit, puts and gets.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_progress(endpoint: *mut prepost_endpoint) -> prepost_status {
    call(endpoint, |state| Ok(if state.endpoint.progress() { PREPOST_OK } else { PREPOST_NOTHING }))
}

/// For a caller that spins, after a poll that found nothing: gives the core away if another process
/// is waiting for it.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_pause(endpoint: *mut prepost_endpoint) -> prepost_status {
    perform(endpoint, |state| {
        state.endpoint.pause();
        Ok(())
    })
}

/// Makes progress until something has happened. It spins at first, and then sleeps.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_park(endpoint: *mut prepost_endpoint, timeout: i64) -> prepost_status {
    perform(endpoint, |it| it.endpoint.park(deadline(timeout)).then_some(()).ok_or(Error::TimedOut))
}

/// The file descriptor that becomes readable when an armed endpoint has something to do, for `poll`
/// or `epoll`. It is the endpoint's: neither read nor close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_descriptor(
    endpoint: *mut prepost_endpoint,
    descriptor: *mut c_int,
) -> prepost_status {
    perform(endpoint, |state| {
        let found = state.endpoint.descriptor().ok_or(Error::Invalid("it has no descriptor"))?;
        out(descriptor).map(|it| _ = it.write(found.as_raw_fd()))
    })
}

/// Prepares for the caller to sleep on the descriptor, and gives the most milliseconds that it may.
/// That is 0 if something has just happened. Any other call on the endpoint undoes this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_arm(
    endpoint: *mut prepost_endpoint,
    milliseconds: *mut c_int,
) -> prepost_status {
    perform(endpoint, |state| {
        let milliseconds = out(milliseconds)?;
        let longest = state.endpoint.arm().filter(|_| !state.endpoint.has_completion());
        let longest = longest.unwrap_or_default().as_micros().div_ceil(1000);
        milliseconds.write(longest.try_into().unwrap_or(c_int::MAX));
        Ok(())
    })
}
