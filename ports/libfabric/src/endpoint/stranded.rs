//! Receives from a peer that has left.
//!
//! The engine fails them. To libfabric and MPI, a peer that has left is one that sends nothing: a
//! program may probe for it, and test and cancel a receive from it.

use std::time::{Duration, Instant};

use prepost::{Cause, Error};

use super::{State, operation::Operation};
use crate::sys::Opaque;

/// A program that has looked so often, and for as long as the `timeout` setting, has probably hung,
/// and is told why. One that mostly computes has not.
const LOOKS: u32 = 1000;

/// Whether `error` says that a peer has closed. One that did so before we called is unreachable.
pub fn has_left(error: &Error) -> bool {
    matches!(error, Error::Peer(peer) if matches!(peer.cause, Cause::Closed | Cause::Unreachable))
}

pub struct Stranded {
    receives: Vec<Operation>,
    probed: bool,
    wait: Option<Wait>,
    patience: Duration,
}

struct Wait {
    /// Why the last peer to be waited for will not send.
    error: Error,
    since: Instant,
    looks: u32,
}

impl Stranded {
    pub fn new(patience: Duration) -> Self {
        Self { receives: Vec::new(), probed: false, wait: None, patience }
    }

    /// Keeps a receive until it is cancelled.
    pub fn keep(&mut self, receive: Operation, error: Error) {
        self.receives.push(receive);
        self.await_peer(error);
    }

    /// Notes a probe that found its peer gone.
    pub fn note(&mut self, error: Error) {
        self.probed = true;
        self.await_peer(error);
    }

    fn await_peer(&mut self, error: Error) {
        self.wait = Some(match self.wait.take() {
            Some(wait) => Wait { error, ..wait },
            None => Wait { error, since: Instant::now(), looks: 0 },
        });
    }

    pub fn warn_if_due(&mut self) {
        let Some(wait) = &mut self.wait else { return };
        wait.looks = wait.looks.saturating_add(1);
        if !std::mem::take(&mut self.probed) && self.receives.is_empty() {
            self.wait = None;
        } else if wait.looks >= LOOKS && wait.since.elapsed() >= self.patience {
            tracing::warn!("a receive or a probe still waits for {}", wait.error);
            self.wait = None;
        }
    }
}

impl State {
    pub(super) fn cancel_stranded(&mut self, context: Opaque) {
        let receives = &mut self.stranded.receives;
        if let Some(at) = receives.iter().position(|receive| receive.context == context) {
            let receive = receives.swap_remove(at);
            self.fail(self.entry(receive, None), &Error::Cancelled);
        }
    }
}
