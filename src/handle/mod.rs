//! The thread-safe, async face of an endpoint.
//!
//! The endpoint keeps its one owner, the [`Driver`]. Handles queue commands for it and await its
//! replies, so they need nothing from an executor but a waker.

mod driver;
mod mailbox;
mod receives;
mod signal;

use std::{sync::Arc, thread, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_channel::oneshot;

pub use self::driver::Driver;
use self::{
    mailbox::{Command, Mailbox, Ticket},
    receives::Waiter,
};
use crate::{
    Address, Buffer, Endpoint, Envelope, Error, Filter, Lent, PeerEvent, PeerId, Place, Regions,
    Request, Result, Stats, To,
};

/// A message that a [`Handle`] has received.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// Who sent it, with which tag.
    pub envelope: Envelope,
    /// Its bytes.
    pub payload: Lent,
}

/// Uses an endpoint from any thread or task, on any executor.
///
/// Clones share the endpoint, which closes when the last is dropped. An operation begins when its
/// future is first polled. Once the endpoint has closed, operations fail with [`Error::Stopped`].
///
/// ```
/// use prepost::{Endpoint, Filter, Handle};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> prepost::Result<()> {
/// let client = Handle::spawn(Endpoint::new()?)?;
/// let server = Handle::spawn(Endpoint::new()?)?;
/// let peer = client.insert(&server.address()).await?;
/// client.send((peer, 7), "hello").await?;
/// assert_eq!(*server.recv(Filter::tag(7)).await?.payload, *b"hello");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Handle(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    mailbox: Arc<Mailbox>,
    address: Address,
    regions: Regions,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.mailbox.post(Command::Finish(None));
    }
}

impl Handle {
    /// Gives `endpoint` to a new progress thread, which sleeps while there is nothing to do.
    pub fn spawn(endpoint: Endpoint) -> Result<Self> {
        let (handle, driver) = Self::with_driver(endpoint)?;
        let thread = thread::Builder::new().name("prepost".into()).spawn(|| driver.run());
        thread.map(|_| handle).map_err(|error| Error::system("start a progress thread", error))
    }

    /// Gives `endpoint` to a driver that the caller runs, on a thread or in an event loop.
    pub fn with_driver(endpoint: Endpoint) -> Result<(Self, Driver)> {
        let (address, regions) = (endpoint.address(), endpoint.regions().clone());
        let driver = Driver::new(endpoint).map_err(|e| Error::system("create a driver", e))?;
        Ok((Self(Arc::new(Inner { mailbox: driver.mailbox(), address, regions })), driver))
    }

    /// The endpoint's address.
    pub fn address(&self) -> Address {
        self.0.address
    }

    /// As [`Endpoint::insert`].
    pub async fn insert(&self, address: &Address) -> Result<PeerId> {
        let address = *address;
        self.call(move |endpoint| endpoint.insert(&address)).await?
    }

    /// As [`Endpoint::forget`].
    pub async fn forget(&self, peer: PeerId) -> Result<()> {
        self.call(move |endpoint| endpoint.forget(peer)).await?
    }

    /// The next news of a peer that has joined, closed or failed: see
    /// [`Endpoint::next_peer_event`]. Dropping the future loses none.
    pub async fn peer_event(&self) -> Result<PeerEvent> {
        self.ask(Command::Watch, Command::DropWatch).await
    }

    /// As [`Endpoint::stats`].
    pub async fn stats(&self) -> Result<Stats> {
        self.call(|endpoint| endpoint.stats()).await
    }

    /// Sends `payload`. Waits while the peer has no room for it, which is the backpressure.
    ///
    /// Dropping the future cancels the send unless it is too late: the message arrives whole, or
    /// not at all.
    pub async fn send(&self, to: impl Into<To>, payload: impl Into<Bytes>) -> Result<()> {
        let (to, payload) = (to.into(), payload.into());
        self.request(move |endpoint| endpoint.start_send(to, payload)).await.map(drop)
    }

    /// Receives the next message that `filter` accepts, up to the `lend_limit` setting in length.
    ///
    /// Dropping the future loses nothing: a message that it had matched goes to the next receive
    /// that accepts it. So it is safe in a `select!` loop and under a timeout.
    pub async fn recv(&self, filter: impl Into<Filter>) -> Result<Message> {
        let filter = filter.into();
        let begin = |ticket, reply| Command::Recv(Waiter { ticket, filter, reply });
        Ok(self.ask(begin, Command::DropRecv).await??.message)
    }

    /// Writes `bytes` into a peer's region, and returns once they are there. Dropping the future
    /// does not stop the write.
    pub async fn put(&self, to: impl Into<Place>, bytes: impl Into<Bytes>) -> Result<()> {
        let (to, bytes) = (to.into(), bytes.into());
        self.request(move |endpoint| endpoint.start_put(to, bytes)).await.map(drop)
    }

    /// Reads `len` bytes from a peer's region.
    pub async fn get(&self, from: impl Into<Place>, len: usize) -> Result<BytesMut> {
        let from = from.into();
        match self.request(move |endpoint| endpoint.start_get(from, len, BytesMut::new())).await? {
            Buffer::Filled(bytes) => Ok(bytes),
            _ => unreachable!("a get gives back its buffer"),
        }
    }

    /// The table of regions that the endpoint serves.
    pub fn regions(&self) -> &Regions {
        &self.0.regions
    }

    /// As [`Endpoint::close`], for every clone. Their open operations fail.
    pub async fn close(self, timeout: Option<Duration>) -> Result<()> {
        let (reply, closed) = oneshot::channel();
        self.0.mailbox.post(Command::Finish(Some((timeout, reply))));
        closed.await.map_err(|_| Error::Stopped)?
    }

    /// Has the driver run `job`, which does not block.
    async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Endpoint) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        self.0.mailbox.post(Command::Call(Box::new(|endpoint| _ = reply.send(job(endpoint)))));
        result.await.map_err(|_| Error::Stopped)
    }

    /// Has the driver start a request, and waits for its completion.
    async fn request(
        &self,
        start: impl FnOnce(&mut Endpoint) -> Result<Request> + Send + 'static,
    ) -> Result<Buffer> {
        let begin = |ticket, reply| Command::Start(ticket, Box::new(start), reply);
        self.ask(begin, |ticket, _| Command::Cancel(ticket)).await?
    }

    /// Posts the command from `begin` and awaits the reply. If dropped first, posts the one from
    /// `abandon`, which may hand the driver a reply that is already there.
    async fn ask<T>(
        &self,
        begin: impl FnOnce(Ticket, oneshot::Sender<T>) -> Command,
        abandon: fn(Ticket, oneshot::Receiver<T>) -> Command,
    ) -> Result<T> {
        let mailbox = &self.0.mailbox;
        let (ticket, (reply, answer)) = (mailbox.ticket(), oneshot::channel());
        mailbox.post(begin(ticket, reply));
        let mut answer = scopeguard::guard(answer, |answer| mailbox.post(abandon(ticket, answer)));
        let answered = (&mut *answer).await;
        drop(scopeguard::ScopeGuard::into_inner(answer));
        answered.map_err(|_| Error::Stopped)
    }
}
