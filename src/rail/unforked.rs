//! Descriptors that a forked child does not share.
//!
//! A child that kept a copy of a socket would hide its parent's death from the peer, and one that
//! dropped its copy of an endpoint would say goodbye in its parent's name. So in the child each of
//! these descriptors turns into a socket that leads nowhere, and keeps its number.

use std::{
    cell::Cell,
    collections::BTreeSet,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Mutex, MutexGuard, Once, PoisonError},
};

type Open = MutexGuard<'static, BTreeSet<RawFd>>;

static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// The lock, while this thread forks.
    static FORKING: Cell<Option<Open>> = const { Cell::new(None) };
}

/// A descriptor that is cut off in every forked child.
#[derive(Debug)]
pub struct Unforked<T: AsFd>(T);

impl<T: AsFd> Unforked<T> {
    /// Opens a descriptor with `open`, which must not block: other threads cannot fork meanwhile.
    pub fn new<E>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        let mut all = lock();
        let opened = open()?;
        all.insert(opened.as_fd().as_raw_fd());
        Ok(Self(opened))
    }
}

impl<T: AsFd> std::ops::Deref for Unforked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> AsFd for Unforked<T> {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<T: AsFd> Drop for Unforked<T> {
    fn drop(&mut self) {
        lock().remove(&self.0.as_fd().as_raw_fd());
    }
}

/// Runs `act` while no thread forks, so that no child inherits a lock that `act` holds. It must
/// not open or drop an [`Unforked`].
pub fn without_forks<T>(act: impl FnOnce() -> T) -> T {
    let _all = lock();
    act()
}

fn lock() -> Open {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers are plain functions, which libc forgets if this library is unloaded.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let _ = FORKING.try_with(|held| held.set(Some(lock())));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(Cell::take);
}

extern "C" fn in_child() {
    let Ok(Some(open)) = FORKING.try_with(Cell::take) else { return };
    let Some(&first) = open.first() else { return };
    // SAFETY: the descriptors are ours, each number is open again at the end, and these calls are
    // allowed between fork and exec. One is closed first so that there is room under the limit.
    unsafe {
        libc::close(first);
        let nowhere = libc::socket(libc::AF_UNIX, libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC, 0);
        for &descriptor in open.iter().filter(|&&descriptor| descriptor != nowhere) {
            libc::dup3(nowhere, descriptor, libc::O_CLOEXEC);
        }
        if nowhere != first {
            libc::close(nowhere);
        }
    }
}
