//! A thread that sees the first sends to a peer through the handshake, and then ends.
//!
//! A handshake takes round trips. Without this, a program that starts a send and then computes
//! would keep its peer waiting until its next call. To wait in the send instead would stall every
//! program whose peer is the one that computes.

use std::{
    collections::HashSet,
    mem::MaybeUninit,
    ptr,
    thread::{self, JoinHandle},
    time::Duration,
};

use prepost::PeerId;

use super::{Runtime, lock, with};
use crate::{code::contain, mpi::mpi};

/// The pause between polls grows, since a peer may compute for hours before it answers.
const FIRST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// Up to here, sends wait for the handshake or for the credits that follow the first few frames.
const FIRST_BYTES: u64 = 4 << 10;

#[derive(Default)]
pub struct Escort {
    /// The peers whose first sends have not left.
    peers: HashSet<PeerId>,
    nap: Duration,
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

impl Runtime {
    /// Whether sends to `peer` wait for its connection to get going, and so need an [`escort`].
    #[inline]
    pub fn is_connecting(&self, peer: PeerId) -> bool {
        self.engine
            .peer_status(peer)
            .is_some_and(|it| it.backlog > 0 && it.bytes_sent < FIRST_BYTES)
    }

    /// Polls, and says when to do so again. Completions wait for the application's next call.
    fn escort_once(&mut self) -> Option<Duration> {
        let Escort { peers, nap, is_running, .. } = &mut self.escort;
        if !peers.is_empty() && !contain(false, || self.engine.progress() | true) {
            peers.clear();
        }
        peers.retain(|&peer| self.engine.peer_status(peer).is_some_and(|it| it.backlog > 0));
        *nap = LONGEST_NAP.min(*nap + *nap / 16);
        *is_running = !peers.is_empty();
        is_running.then_some(*nap)
    }
}

/// Has the sends to `peer` leave without another call. The runtime must not be in use.
#[cold]
pub fn escort(peer: PeerId) {
    // A copy from a device needs the context of the application's thread.
    if mpi().devices.are_present() {
        return;
    }
    let was_running = with(|runtime| {
        lock::admit_guest(runtime);
        let escort = &mut runtime.escort;
        if escort.peers.insert(peer) {
            escort.nap = FIRST_NAP;
        }
        std::mem::replace(&mut escort.is_running, true)
    });
    if was_running {
        return;
    }
    let thread = thread::Builder::new().name("prepost-connect".into());
    match without_signals(|| thread.spawn(run)) {
        Ok(thread) => with(|runtime| runtime.escort.thread = Some(thread)),
        Err(error) => {
            tracing::info!(%error, "no thread to connect, so a first send waits for a poll");
            lock::as_guest(|runtime| {
                runtime.escort.peers.clear();
                runtime.escort_once()
            });
        }
    }
}

fn run() {
    let mut nap = Some(FIRST_NAP);
    while let Some(time) = nap {
        thread::park_timeout(time);
        nap = lock::as_guest(Runtime::escort_once);
    }
}

/// Ends the thread, if there is one.
pub(super) fn dismiss() {
    let thread = with(|runtime| {
        runtime.escort.peers.clear();
        runtime.escort.thread.take()
    });
    if let Some(thread) = thread {
        thread.thread().unpark();
        let _ = thread.join();
    }
}

/// A thread that `spawn` starts gets none of the signals that are meant for the application.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        spawned
    }
}
