//! A thread that sees the first sends to a peer through the handshake, and then ends.
//!
//! A handshake takes round trips, and so do the first credits. Without this, a program that starts a send and then computes
//! would keep its peer waiting until its next call. To wait in the send instead would stall every
//! program whose peer is the one that computes.

use std::{
    collections::HashSet,
    mem::MaybeUninit,
    ptr,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use prepost::PeerId;

use super::{Endpoint, State};
use crate::{lock::Guest, object::Object};

/// The pause between polls grows, since a peer may compute for hours before it answers.
const FIRST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Escort {
    /// The peers whose first sends have not left. There is a thread while there are any.
    peers: HashSet<PeerId>,
    nap: Duration,
}

impl Object<Endpoint> {
    /// Has the sends to `peer` leave without another call.
    ///
    /// # Safety
    /// This is the last thing that the application's call does with the domain.
    #[cold]
    pub(super) unsafe fn escort(&self, peer: PeerId) {
        {
            let escort = &mut self.state().escort;
            let running = !escort.peers.is_empty();
            if escort.peers.insert(peer) {
                escort.nap = FIRST_NAP;
            }
            if running {
                return;
            }
        }
        // SAFETY: the caller's promise.
        let errand = Errand(Arc::downgrade(&self.share()), unsafe { self.lock.admit() });
        let thread = thread::Builder::new().name("prepost-connect".into());
        if let Err(error) = without_signals(|| thread.spawn(|| errand.run())) {
            tracing::info!(%error, "no thread to connect, so a first send waits for a poll");
            self.state().escort.peers.clear();
        }
    }
}

struct Errand(Weak<Object<Endpoint>>, Guest);

// SAFETY: the endpoint is touched only under its domain's lock, which the guest has made real.
unsafe impl Send for Errand {}

impl Errand {
    fn run(self) {
        let mut nap = Some(FIRST_NAP);
        while let Some(time) = nap {
            thread::sleep(time);
            let _held = self.1.hold();
            nap = self.0.upgrade().and_then(|endpoint| endpoint.state().escort_once());
        }
    }
}

impl State {
    /// Polls, and says when to do so again.
    fn escort_once(&mut self) -> Option<Duration> {
        self.engine.progress();
        let Escort { peers, nap } = &mut self.escort;
        peers.retain(|&peer| self.engine.peer_status(peer).is_some_and(|it| it.backlog > 0));
        *nap = LONGEST_NAP.min(*nap + *nap / 16);
        (!peers.is_empty()).then_some(*nap)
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
