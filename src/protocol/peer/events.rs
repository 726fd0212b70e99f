//! Telling the caller of peers that come and go.

use std::{collections::VecDeque, sync::Arc};

use super::table::State;
use crate::{Cause, PeerFailure, PeerId, callbacks, protocol::Engine};

/// A change in the set of connected peers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PeerEvent {
    /// The peer is connected, whichever end began.
    Joined(PeerId),
    /// The peer has closed its endpoint. What it sent before can still be received.
    Closed(PeerId),
    /// The peer has died, has panicked or cannot be reached.
    Failed(Arc<PeerFailure>),
}

impl PeerEvent {
    /// The peer that it is about.
    pub fn peer(&self) -> PeerId {
        match self {
            Self::Joined(peer) | Self::Closed(peer) => *peer,
            Self::Failed(failure) => failure.peer,
        }
    }

    pub(super) fn departure(failure: &Arc<PeerFailure>) -> Self {
        match failure.cause {
            Cause::Closed => Self::Closed(failure.peer),
            _ => Self::Failed(failure.clone()),
        }
    }
}

/// What is told of each failed peer.
type FailureHandler = Box<dyn FnMut(&PeerFailure) + Send>;

#[derive(Default)]
pub(super) struct Events {
    pub on_failure: Option<FailureHandler>,
    /// `None` until the caller first asks, so that nothing piles up for one that never does.
    queue: Option<VecDeque<PeerEvent>>,
}

impl Events {
    pub fn tell(&mut self, event: PeerEvent) {
        if let (PeerEvent::Failed(failure), Some(handler)) = (&event, &mut self.on_failure) {
            callbacks::shield(|| handler(failure));
        }
        self.queue.iter_mut().for_each(|queue| queue.push_back(event.clone()));
    }
}

impl<R> Engine<R> {
    pub fn on_peer_failure(&mut self, handler: FailureHandler) {
        self.peers.events.on_failure = Some(handler);
    }

    /// The events that have not been taken. At first they are what the table of peers shows.
    pub fn peer_events(&mut self) -> &mut VecDeque<PeerEvent> {
        let mut past = VecDeque::new();
        for (id, state) in self.peers.iter().take_while(|_| self.peers.events.queue.is_none()) {
            match state {
                State::InUse(it) if it.life.started => past.push_back(PeerEvent::Joined(id)),
                State::Failed(failure) => {
                    past.extend(failure.rail.as_ref().map(|_| PeerEvent::Joined(id)));
                    past.push_back(PeerEvent::departure(failure));
                }
                _ => {}
            }
        }
        self.peers.events.queue.get_or_insert(past)
    }
}
