//! Counters of finished operations.

use std::{cell::Cell, ffi::c_int};

use crate::{
    c::table,
    domain::Domain,
    endpoint::Endpoints,
    errno::{Errno, Result},
    object::{Kind, Object, Shared, calls, shield},
    sys::*,
    wait,
};

pub struct Counter {
    pub domain: Shared<Domain>,
    pub endpoints: Endpoints,
    successes: Cell<u64>,
    failures: Cell<u64>,
    may_block: bool,
}

impl Counter {
    pub fn new(domain: Shared<Domain>, attributes: &fi_cntr_attr) -> Result<Self> {
        Errno::UNSUPPORTED.unless(attributes.events == FI_CNTR_EVENTS_COMP)?;
        Errno::BAD_FLAGS.unless(attributes.flags == 0)?;
        let may_block = wait::may_block(attributes.wait_obj)?;
        let (endpoints, successes, failures) = Default::default();
        Ok(Self { domain, endpoints, successes, failures, may_block })
    }

    #[inline]
    pub fn count(&self, succeeded: bool) {
        raise(if succeeded { &self.successes } else { &self.failures }, 1);
    }

    fn read(&self, count: &Cell<u64>) -> Result<usize> {
        if !self.endpoints.progress() {
            self.endpoints.pause();
        }
        Ok(count.get() as usize)
    }
}

#[inline]
fn raise(count: &Cell<u64>, by: u64) {
    count.set(count.get().wrapping_add(by));
}

impl Kind for Counter {
    type Handle = fid_cntr;
    const CLASS: u32 = FI_CLASS_CNTR;

    fn handle(&self, fid: fid) -> fid_cntr {
        fid_cntr { fid, ops: table(&CALLS) }
    }

    fn close(counter: &Shared<Self>) -> Result<()> {
        counter.endpoints.require_none()
    }
}

#[allow(clippy::needless_update)]
static CALLS: fi_ops_cntr = fi_ops_cntr {
    size: size_of::<fi_ops_cntr>(),
    read: Some(read),
    readerr: Some(read_failures),
    add: Some(add),
    set: Some(set),
    wait: Some(wait_for),
    adderr: Some(add_failures),
    seterr: Some(set_failures),
    // SAFETY: it is such a table.
    ..unsafe { crate::c::later_calls() }
};

calls! {
    Counter, fid_cntr;

    fn read(counter) -> u64 {
        counter.read(&counter.successes)
    }

    fn read_failures(counter) -> u64 {
        counter.read(&counter.failures)
    }

    fn add(counter, value: u64) -> c_int {
        raise(&counter.successes, value);
        Ok(())
    }

    fn add_failures(counter, value: u64) -> c_int {
        raise(&counter.failures, value);
        Ok(())
    }

    fn set(counter, value: u64) -> c_int {
        counter.successes.set(value);
        Ok(())
    }

    fn set_failures(counter, value: u64) -> c_int {
        counter.failures.set(value);
        Ok(())
    }
}

unsafe extern "C" fn wait_for(handle: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int {
    // SAFETY: this table is reached only through an open counter.
    let counter = unsafe { Object::<Counter>::of(handle) };
    shield(|| {
        Errno::INVALID.unless(counter.may_block)?;
        let failures = {
            let _held = counter.lock.hold();
            counter.failures.get()
        };
        let outcome = wait::until(&counter.lock, &counter.endpoints, timeout, || {
            let reached = counter.successes.get() >= threshold;
            (reached || counter.failures.get() != failures).then_some(reached)
        });
        Errno::AVAILABLE.unless(outcome.ok_or(Errno::TIMED_OUT)?)
    }) as c_int
}
