//! The application has its own signal handlers and its own allocator.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs, ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use prepost::{Cause, Error};

use crate::*;

static ALARMS: AtomicUsize = AtomicUsize::new(0);

/// Interrupts this process every 200 µs, with a handler after which calls are not restarted.
fn start_alarms() {
    extern "C" fn count(_: i32) {
        ALARMS.fetch_add(1, Relaxed);
    }
    let period = libc::timeval { tv_sec: 0, tv_usec: 200 };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: zero is a valid `sigaction`, and the handler touches only an atomic.
    unsafe {
        let action =
            libc::sigaction { sa_sigaction: count as *const () as usize, ..std::mem::zeroed() };
        assert_eq!(libc::sigaction(libc::SIGALRM, &action, ptr::null_mut()), 0);
        assert_eq!(libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()), 0);
    }
}

/// Which signals are blocked, ignored and caught.
fn dispositions() -> Vec<String> {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let wanted = |line: &&str| ["SigBlk", "SigIgn", "SigCgt"].iter().any(|s| line.starts_with(s));
    status.lines().filter(wanted).map(str::to_owned).collect()
}

#[test]
fn interrupted_calls_neither_fail_nor_end_early_and_handlers_are_untouched() {
    for rails in RAILS {
        isolated(rails.to_owned(), |rails| {
            start_alarms();
            let before = dispositions();
            let mut endpoint = open(&rails);
            let (mut process, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
                start_alarms();
                (0..5).for_each(|_| follow(&mut side.endpoint, side.peer));
                side.line.barrier(&mut side.endpoint);
            });
            (0..5).for_each(|_| lead(&mut endpoint, peer));

            let (start, alarms, wait) =
                (Instant::now(), ALARMS.load(Relaxed), Duration::from_millis(200));
            assert!(matches!(endpoint.recv((peer, 1), &mut [], Some(wait)), Err(Error::TimedOut)));
            assert!(start.elapsed() >= wait && ALARMS.load(Relaxed) > alarms);
            assert_eq!(dispositions(), before);
            process.line.barrier(&mut endpoint);
            process.join();
        });
    }
}

#[test]
fn sending_to_a_sleeping_peer_that_has_died_raises_no_sigpipe() {
    for rails in RAILS {
        isolated(rails.to_owned(), |rails| {
            // SAFETY: this restores the default, by which the signal would end the process.
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
            let mut endpoint = open(&rails);
            let (mut process, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
                follow(&mut side.endpoint, side.peer);
                side.line.barrier(&mut side.endpoint);
                while side.endpoint.progress() || side.endpoint.arm().is_none() {}
                side.line.say(());
                side.line.hear()
            });
            lead(&mut endpoint, peer);
            process.line.barrier(&mut endpoint);
            process.line.hear::<()>();
            process.kill();
            let error = (0..).find_map(|_| endpoint.send((peer, 1), b"anyone?", PATIENCE).err());
            assert_eq!(lost(error.unwrap(), peer), Cause::Died);
        });
    }
}

/// Counts what it has out, and spoils what comes back. Every test of this binary runs on it.
struct Counting;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every block comes from the system's allocator and goes back to it.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the block is ours to write until it is freed.
        unsafe {
            std::hint::black_box(block).write_bytes(0xdd, layout.size());
            System.dealloc(std::hint::black_box(block), layout);
        }
    }
}

#[test]
fn the_applications_allocator_is_used_and_gets_everything_back() {
    for rails in RAILS {
        isolated(rails.to_owned(), |rails| {
            let job = || {
                let (before, mut endpoint) = (ALLOCATED.load(Relaxed), open(&rails));
                assert!(ALLOCATED.load(Relaxed) > before);
                let (process, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
                    follow(&mut side.endpoint, side.peer);
                });
                lead(&mut endpoint, peer);
                process.join();
                drop(endpoint);
                ALLOCATED.load(Relaxed)
            };
            // The first run also makes what a process makes once.
            assert_eq!(job(), job());
        });
    }
}
