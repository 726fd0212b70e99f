//! The process's endpoints, so that waiting on one moves the others: the peer that would end the
//! wait may itself be waiting on one of them.

use std::{
    mem,
    sync::{Arc, Once},
};

use parking_lot::Mutex;

use super::Endpoint;
use crate::{lock::Lock, object::Shared};

struct Neighbour(Shared<Endpoint>);

// SAFETY: an endpoint is touched only under its domain's lock, or by a call on its domain.
unsafe impl Send for Neighbour {}

static OPEN: Mutex<Vec<Neighbour>> = Mutex::new(Vec::new());

pub fn add(endpoint: &Shared<Endpoint>) {
    /// A child must not speak for its parent's endpoints.
    extern "C" fn forked() {
        mem::forget(OPEN.try_lock().map(|mut open| mem::take(&mut *open)));
    }
    static HOOK: Once = Once::new();
    // SAFETY: the library is never unloaded.
    HOOK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forked)) });
    OPEN.lock().push(Neighbour(endpoint.clone()));
}

pub fn remove(endpoint: &Shared<Endpoint>) {
    OPEN.lock().retain(|other| !Arc::ptr_eq(&other.0, endpoint));
}

/// Polls those that are not in use, for a call on the domain whose lock is `ours`. What finishes
/// is reported when their own queues are read.
pub fn poll(ours: &Lock) {
    let Some(open) = OPEN.try_lock() else { return };
    for Neighbour(endpoint) in open.iter() {
        let held =
            if endpoint.lock.is(ours) { Some(None) } else { endpoint.lock.try_hold().map(Some) };
        if held.is_some()
            && let Ok(mut state) = endpoint.state.try_borrow_mut()
            && !state.napping
        {
            state.engine.progress();
        }
    }
}
