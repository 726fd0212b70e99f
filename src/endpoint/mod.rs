//! The public API.

mod atomics;
mod audit;
mod closing;
mod completion;
mod one_sided;
mod receiving;
mod registers;
mod select;
mod sending;
mod stats;
mod waiting;

pub use audit::{Audit, ChannelAudit};
pub use completion::Completion;
pub use select::{Claim, Filter, To};

use std::fmt;

use crate::{
    Address, Error, PeerFailure, PeerId, Request, Result,
    protocol::{Engine, outgoing, receive, request::Work},
    rail::{RailSet, Rails},
    settings::Settings,
};

/// One end of any number of conversations.
///
/// An endpoint has one owner and runs no thread: messages move during its calls. It has four
/// levels of API, which mix freely:
///
/// | Calls | Buffers |
/// | --- | --- |
/// | [`try_send`](Self::try_send) | copied at once |
/// | [`send`](Self::send), [`recv`](Self::recv) | borrowed while the call blocks |
/// | [`start_send`](Self::start_send), [`start_recv`](Self::start_recv), [`start_recv_lent`](Self::start_recv_lent) | owned until the [`Completion`] |
/// | [`send_raw`](Self::send_raw), [`recv_raw`](Self::recv_raw) | the caller's promise |
///
/// ```
/// # fn main() -> prepost::Result<()> {
/// let mut endpoint = prepost::Endpoint::builder().set("rails", "shm").open()?;
/// let myself = endpoint.insert(&endpoint.address())?;
/// endpoint.send((myself, 7), b"hello", None)?;
/// let mut buffer = [0; 16];
/// let envelope = endpoint.recv((myself, 7), &mut buffer, None)?;
/// assert_eq!(&buffer[..envelope.len as usize], b"hello");
/// # Ok(()) }
/// ```
pub struct Endpoint<R: RailSet = Rails> {
    engine: Engine<R>,
    waiter: waiting::Waiter,
    /// The process that opened it, until it is closed. A forked child must not speak for it.
    owner: Option<u32>,
}

impl<R: RailSet> Endpoint<R> {
    #[doc(hidden)]
    pub fn with_rails(rails: R, settings: Settings) -> Self {
        let (waiter, owner) = (Default::default(), Some(std::process::id()));
        Self { engine: Engine::new(rails, settings), waiter, owner }
    }

    /// Lets `prepost why` and `prepost top` see the endpoint.
    pub(crate) fn with_status_page(mut self) -> Result<Self> {
        self.engine.page = Some(crate::status::Page::new(&self.address())?);
        self.engine.publish();
        Ok(self)
    }

    #[doc(hidden)]
    pub fn rails_mut(&mut self) -> &mut R {
        &mut self.engine.core.fabric.rails
    }

    /// What a peer needs in order to reach this endpoint.
    pub fn address(&self) -> Address {
        *self.engine.core.fabric.rails.address()
    }

    /// Names the peer at `address`, which may be our own. The connection is made on first use.
    ///
    /// The same address always gives the same id, even if the peer has sent to us already.
    pub fn insert(&mut self, address: &Address) -> Result<PeerId> {
        self.engine.peers.insert(address)
    }

    /// The address of a peer, be it inserted or one that sent to us first.
    pub fn peer_address(&self, peer: PeerId) -> Option<Address> {
        self.engine.peers.get(peer).map(|peer| peer.address)
    }

    /// Has `handler` called once for each peer that is lost other than by closing its endpoint.
    pub fn on_peer_failure(&mut self, handler: impl FnMut(&PeerFailure) + Send + 'static) {
        self.engine.core.on_failure = Some(Box::new(handler));
    }

    /// Tries to stop a send or a receive that has not matched.
    ///
    /// The request completes either way: with [`Error::Cancelled`] if nothing was or will be
    /// received, and otherwise as usual. For a send, the answer may need the peer to poll.
    pub fn cancel(&mut self, request: Request) -> Result<()> {
        let Engine { core, peers, .. } = &mut self.engine;
        core.disband_lineup();
        let entry = core.requests.get(request).ok_or(completion::UNKNOWN)?;
        match (&entry.work, entry.peer.and_then(|peer| peers.connection_mut(peer))) {
            (Work::Recv(_), _) => _ = receive::withdraw(core, request.id(), Error::Cancelled),
            (Work::Send(_), Some(connection)) => outgoing::cancel(core, connection, request),
            _ => {}
        }
        Ok(())
    }
}

impl<R: RailSet> fmt::Debug for Endpoint<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.address()).finish()
    }
}
