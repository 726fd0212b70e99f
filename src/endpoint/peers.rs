//! Naming peers, and hearing of those that come and go.

use std::time::Duration;

use super::Endpoint;
use crate::{Address, Error, PeerEvent, PeerFailure, PeerId, PeerStatus, Result, rail::RailSet};

impl<R: RailSet> Endpoint<R> {
    /// Names the peer at `address`, which may be our own. The connection is made on first use.
    ///
    /// The same address gives the same id, even if the peer has sent to us already. The endpoint
    /// remembers the peer, dead or alive, until it is told to [`forget`](Self::forget) it.
    pub fn insert(&mut self, address: &Address) -> Result<PeerId> {
        self.engine.insert(address)
    }

    /// Undoes [`insert`](Self::insert). A connection to the peer stays open, and what the endpoint
    /// keeps for it is used again some time after it has left.
    pub fn forget(&mut self, peer: PeerId) -> Result<()> {
        self.engine.forget(peer)
    }

    /// The address of a peer, be it inserted or one that sent to us first.
    pub fn peer_address(&self, peer: PeerId) -> Option<Address> {
        self.engine.peer_address(peer)
    }

    /// How sends to `peer` stand, if it is connected or being connected to.
    #[inline]
    pub fn peer_status(&self, peer: PeerId) -> Option<PeerStatus> {
        self.engine.peer_status(peer)
    }

    /// Has `handler` called once for each peer that is lost other than by closing its endpoint.
    pub fn on_peer_failure(&mut self, handler: impl FnMut(&PeerFailure) + Send + 'static) {
        self.engine.on_peer_failure(Box::new(handler));
    }

    /// The oldest news of a peer that has joined, closed or failed. It does not poll.
    ///
    /// The first call begins with the peers that the endpoint knows of then. From there on every
    /// event is kept until it is taken. A master that must notice a worker's end waits like this:
    ///
    /// ```
    /// # fn main() -> prepost::Result<()> {
    /// use prepost::{Endpoint, Filter, PeerEvent};
    /// # let mut master = Endpoint::builder().rails("shm").open()?;
    /// # let address = master.address();
    /// # std::thread::spawn(move || {
    /// #     let mut worker = Endpoint::builder().rails("shm").open()?;
    /// #     let master = worker.insert(&address)?;
    /// #     worker.send((master, 0), b"result", None)
    /// # });
    /// master.start_recv_lent(Filter::any())?;
    /// loop {
    ///     if let Some(result) = master.next_completion() {
    ///         println!("{:?}", result.buffer);
    ///         master.start_recv_lent(Filter::any())?;
    ///     } else if let Some(event) = master.next_peer_event() {
    ///         if let PeerEvent::Closed(_) | PeerEvent::Failed(_) = event {
    ///             break println!("{} has gone", event.peer());
    ///         }
    ///     } else {
    ///         master.park(None);
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn next_peer_event(&mut self) -> Option<PeerEvent> {
        self.engine.peer_events().pop_front()
    }

    /// Waits for [`next_peer_event`](Self::next_peer_event) to have one.
    pub fn wait_peer_event(&mut self, timeout: Option<Duration>) -> Result<PeerEvent> {
        self.block_until(timeout, |engine| !engine.peer_events().is_empty());
        self.next_peer_event().ok_or(Error::TimedOut)
    }

    /// Undoes [`next_peer_event`](Self::next_peer_event).
    pub(crate) fn put_back_event(&mut self, event: PeerEvent) {
        self.engine.peer_events().push_front(event);
    }
}
