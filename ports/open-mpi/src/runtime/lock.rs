//! Where the runtime lives, and its lock, which is taken only if threads can meet.

use std::{
    cell::{Cell, UnsafeCell},
    env,
    mem::MaybeUninit,
    ptr,
    sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use parking_lot::{
    RawMutex,
    lock_api::{RawMutex as _, RawMutexFair},
};

use super::Runtime;
use crate::mpi::mpi;

const ABSENT: u8 = 0;
const FREE: u8 = 1;
const IN_USE: u8 = 2;

static ALWAYS: AtomicBool = AtomicBool::new(true);

struct Home {
    /// Points to whether to lock: Open MPI's flag for threads, or [`ALWAYS`].
    locking: AtomicPtr<AtomicBool>,
    /// Changes under the lock, if that is needed.
    state: AtomicU8,
    mutex: RawMutex,
    /// The application's thread that last took the lock.
    thread: AtomicUsize,
    has_seen_threads: Cell<bool>,
    runtime: UnsafeCell<MaybeUninit<Runtime>>,
}

// SAFETY: the cells are used under the lock, or while only one thread at a time calls us.
unsafe impl Sync for Home {}

static HOME: Home = Home {
    locking: AtomicPtr::new(ptr::from_ref(&ALWAYS).cast_mut()),
    state: AtomicU8::new(ABSENT),
    mutex: RawMutex::INIT,
    thread: AtomicUsize::new(0),
    has_seen_threads: Cell::new(false),
    runtime: UnsafeCell::new(MaybeUninit::uninit()),
};

/// The right to the runtime, and whether the lock was taken for it.
struct Turn(bool);

impl Turn {
    #[inline(always)]
    fn needs_lock() -> bool {
        // SAFETY: it only ever points to statics.
        unsafe { &*HOME.locking.load(Acquire) }.load(Relaxed)
    }

    #[inline(always)]
    fn take() -> Self {
        let locks = Self::needs_lock();
        if locks {
            lock();
        }
        Self(locks)
    }

    /// Nothing if the runtime is absent, or if the caller is using it already.
    #[inline(always)]
    fn enter<T>(&self, work: impl FnOnce(&mut Runtime) -> T) -> Option<T> {
        struct Leave;
        impl Drop for Leave {
            #[inline(always)]
            fn drop(&mut self) {
                HOME.state.store(FREE, Relaxed);
            }
        }
        if HOME.state.load(Relaxed) != FREE {
            return None;
        }
        HOME.state.store(IN_USE, Relaxed);
        let _leave = Leave;
        // SAFETY: it is there, it is our turn, and no other reference to it lives.
        Some(work(unsafe { (*HOME.runtime.get()).assume_init_mut() }))
    }
}

impl Drop for Turn {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0 {
            unlock();
        }
    }
}

#[inline(never)]
fn lock() {
    HOME.mutex.lock();
    note_thread();
}

#[inline(never)]
fn try_lock() -> bool {
    let locked = HOME.mutex.try_lock();
    if locked {
        note_thread();
    }
    locked
}

/// It is fair, or a thread that polls would keep it from one that wants to send.
#[inline(never)]
fn unlock() {
    // SAFETY: only a turn that has locked calls this.
    unsafe { HOME.mutex.unlock_fair() };
}

/// Has waits yield once a second thread calls, or one that waits would keep a shared core from one
/// that has work. A single thread is faster without.
#[inline(always)]
fn note_thread() {
    // SAFETY: it cannot fail.
    let (this, last) = (unsafe { libc::pthread_self() } as usize, HOME.thread.load(Relaxed));
    if this != last {
        HOME.thread.store(this, Relaxed);
        if last != 0
            && mpi().is_threaded()
            && !HOME.has_seen_threads.replace(true)
            && env::var_os("OMPI_MCA_mpi_yield_when_idle").is_none()
        {
            mpi().yields_when_idle.store(true, Relaxed);
        }
    }
}

/// Runs `work` on the runtime, which must be open. `work` must not come back here.
#[inline(always)]
pub fn with<T>(work: impl FnOnce(&mut Runtime) -> T) -> T {
    Turn::take().enter(work).expect("the runtime is open, and not in use by the caller")
}

/// As [`with`], but does nothing if the runtime is closed, or if someone is using it.
#[inline(always)]
pub(super) fn try_with<T>(work: impl FnOnce(&mut Runtime) -> T) -> Option<T> {
    let locks = Turn::needs_lock();
    if locks && !try_lock() {
        // Its holder may be waiting for our core.
        std::thread::yield_now();
        return None;
    }
    Turn(locks).enter(work)
}

/// For a thread of our own, which [`admit_guest`] has let in. If `work` gives nothing, the guest
/// has left, and must not come back.
pub(super) fn as_guest<T>(work: impl FnOnce(&mut Runtime) -> Option<T>) -> Option<T> {
    HOME.mutex.lock();
    let turn = Turn(true);
    let result = turn.enter(work).flatten();
    if result.is_none() {
        lock_as_needed();
    }
    result
}

/// Makes later calls lock, until the guest leaves. The guest must start after this use has ended.
pub(super) fn admit_guest(_: &mut Runtime) {
    HOME.locking.store(ptr::from_ref(&ALWAYS).cast_mut(), Relaxed);
}

fn lock_as_needed() {
    HOME.locking.store(ptr::from_ref(mpi().uses_threads).cast_mut(), Release);
}

pub(super) fn install(runtime: Runtime) {
    let _turn = Turn::take();
    if HOME.state.load(Relaxed) == ABSENT {
        // SAFETY: it is our turn, and there is none.
        unsafe { (*HOME.runtime.get()).write(runtime) };
        HOME.state.store(FREE, Relaxed);
        HOME.has_seen_threads.set(false);
        lock_as_needed();
    }
}

pub(super) fn remove() -> Option<Runtime> {
    let _turn = Turn::take();
    let is_free = HOME.state.compare_exchange(FREE, ABSENT, Relaxed, Relaxed).is_ok();
    // SAFETY: it is our turn, and it was there.
    is_free.then(|| unsafe { (*HOME.runtime.get()).assume_init_read() })
}

pub(super) fn is_installed() -> bool {
    HOME.state.load(Relaxed) != ABSENT
}
