//! Whether this thread has had to share its core.
#![allow(unsafe_code)]

use std::{cell::Cell, mem::MaybeUninit};

/// Whether another thread has run on our core, while we could have, since the last call. A kernel
/// that will not say is taken to mean yes.
pub fn happened() -> bool {
    thread_local!(static SWITCHES: Cell<libc::c_long> = const { Cell::new(0) });
    let mut usage = MaybeUninit::uninit();
    // SAFETY: there is room for the answer, which is read only if it was given.
    let switches = unsafe {
        if libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr()) != 0 {
            return true;
        }
        usage.assume_init().ru_nivcsw
    };
    SWITCHES.replace(switches) != switches
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicBool, Ordering::Relaxed},
        thread,
    };

    use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

    #[test]
    fn a_yield_to_another_thread_is_reported_and_undisturbed_running_is_not() {
        assert!((0..1000).any(|_| !super::happened()));

        let mut core = CpuSet::new();
        core.set(sched_getcpu());
        sched_setaffinity(None, &core).unwrap();
        let (ran, done) = (AtomicBool::new(false), AtomicBool::new(false));
        let reported = thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    ran.store(true, Relaxed);
                    thread::yield_now();
                }
            });
            super::happened();
            ran.store(false, Relaxed);
            while !ran.load(Relaxed) {
                thread::yield_now();
            }
            done.store(true, Relaxed);
            super::happened()
        });
        assert!(reported);
    }
}
