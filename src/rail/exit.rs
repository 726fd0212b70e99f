//! Holds an exiting process back until what it has sent has arrived.
//!
//! An exit runs no destructor. The kernel then resets each connection that has unread bytes and
//! destroys each queue pair, with whatever they had not yet delivered. The wait changes nothing
//! that an endpoint can see, since other threads and later exit handlers may go on using it.

use std::{
    process,
    sync::{Mutex, MutexGuard, Once, PoisonError, TryLockError},
    thread,
    time::{Duration, Instant},
};

use slab::Slab;

use super::{
    socket::{Patience, Socket},
    unforked::without_forks,
};

const RECHECK: Duration = Duration::from_millis(1);
/// How long to try for the list. A signal handler that exits may have interrupted its holder.
const LOCK_TRIES: usize = 1000;

/// Says whether all that a link had sent when it was first asked has arrived, or never can.
/// Any thread may ask, whatever the link's owner is doing.
pub type Receipt = Box<dyn FnMut() -> bool + Send>;

struct Entry {
    /// A forked child has its parent's entries, and must not wait for them.
    owner: u32,
    /// Ends when the peer has left.
    socket: Socket,
    patience: Patience,
    receipt: Receipt,
}

static LINKS: Mutex<Slab<Entry>> = Mutex::new(Slab::new());

/// Has an exit wait for one link, until this is dropped.
#[derive(Debug)]
pub struct Linger(usize);

impl Linger {
    pub fn new(socket: &Socket, patience: Patience, receipt: Receipt) -> Self {
        static HANDLER: Once = Once::new();
        let entry = Entry { owner: process::id(), socket: socket.clone(), patience, receipt };
        without_forks(|| {
            // SAFETY: a plain function, which libc calls early if this library is unloaded.
            HANDLER.call_once(|| _ = unsafe { libc::atexit(wait_for_links) });
            Self(LINKS.lock().unwrap_or_else(PoisonError::into_inner).insert(entry))
        })
    }

    /// From now on it is `socket` that ends when the peer has left.
    pub fn watch(&self, socket: &Socket) {
        let mut socket = socket.clone();
        without_forks(|| {
            let mut links = LINKS.lock().unwrap_or_else(PoisonError::into_inner);
            std::mem::swap(&mut links[self.0].socket, &mut socket);
        });
    }
}

impl Drop for Linger {
    fn drop(&mut self) {
        without_forks(|| LINKS.lock().unwrap_or_else(PoisonError::into_inner).remove(self.0));
    }
}

fn try_lock() -> Option<MutexGuard<'static, Slab<Entry>>> {
    for _ in 0..LOCK_TRIES {
        match LINKS.try_lock() {
            Ok(links) => return Some(links),
            Err(TryLockError::Poisoned(links)) => return Some(links.into_inner()),
            Err(TryLockError::WouldBlock) => thread::sleep(RECHECK),
        }
    }
    None
}

extern "C" fn wait_for_links() {
    let Some(mut links) = try_lock() else { return };
    let (us, start, mut late) = (process::id(), Instant::now(), false);
    let mut open: Vec<_> = links.iter_mut().filter(|(_, link)| link.owner == us).collect();
    loop {
        open.retain_mut(|(_, link)| {
            let waiting = !link.socket.has_ended() && !(link.receipt)();
            let expired = waiting && start.elapsed() >= link.patience.get();
            late |= expired;
            waiting && !expired
        });
        if open.is_empty() {
            break;
        }
        thread::sleep(RECHECK);
    }
    if late {
        // A subscriber of `tracing` may need thread-local state, which is gone by now.
        let text = b"prepost: exiting, though a peer's host has not acknowledged our last \
                     messages within the timeout\n";
        // SAFETY: the text has that length.
        unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
    }
}
