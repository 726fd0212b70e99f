//! Blocking on a completion queue or a counter: spin briefly, then sleep on the endpoints.

use std::{
    ffi::c_int,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use crate::{
    endpoint::{Endpoints, neighbours},
    errno::{Errno, Result},
    lock::Lock,
    sys::*,
};

const SPIN: Duration = Duration::from_micros(50);

/// A peer's message ends a sleep at once. What another thread does is seen after at most this.
const NAP: Duration = Duration::from_millis(5);

/// Whether an object with this wait object may block. We hand out none of our own.
pub fn may_block(wait_object: fi_wait_obj) -> Result<bool> {
    match wait_object {
        FI_WAIT_NONE => Ok(false),
        FI_WAIT_UNSPEC | FI_WAIT_YIELD => Ok(true),
        _ => Err(Errno::UNSUPPORTED),
    }
}

/// Repeats `attempt`, under the lock, until it gives something or the time is up. A negative time
/// has no end.
pub fn until<T>(
    lock: &Lock,
    endpoints: &Endpoints,
    milliseconds: c_int,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    let limit = u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis);
    let start = Instant::now();
    let mut busy_at = Duration::ZERO;
    let mut descriptors = Vec::new();
    loop {
        let held = lock.hold();
        endpoints.each(|endpoint| endpoint.napping = false);
        let busy = endpoints.progress();
        let (outcome, waited) = (attempt(), start.elapsed());
        if outcome.is_some() || waited >= limit {
            return outcome;
        }
        if busy {
            busy_at = waited;
        }
        if waited < busy_at + SPIN {
            endpoints.pause();
            continue;
        }
        let mut sleep = NAP.min(limit - waited);
        descriptors.clear();
        endpoints.each(|endpoint| {
            endpoint.napping = true;
            sleep = sleep.min(endpoint.engine.arm().unwrap_or_default());
            descriptors.extend(endpoint.engine.descriptor().map(|descriptor| libc::pollfd {
                fd: descriptor.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            }));
        });
        neighbours::poll(lock);
        drop(held);
        let sleep = sleep.as_micros().div_ceil(1000) as c_int;
        // SAFETY: the array is whole. A descriptor closed meanwhile only ends the sleep early.
        unsafe { libc::poll(descriptors.as_mut_ptr(), descriptors.len() as libc::nfds_t, sleep) };
    }
}
