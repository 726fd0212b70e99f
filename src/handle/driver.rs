//! The owner of an endpoint that handles share.

use std::{
    collections::BTreeMap,
    fmt, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_channel::oneshot::Sender;
use hashbrown::HashMap;

use super::{
    mailbox::{Closing, Command, Mailbox, Ticket},
    receives::Receives,
};
use crate::{
    Buffer, Endpoint, PeerEvent, Request, Result,
    rail::poller::{Interest, Owner, Poller},
};

/// How many commands one poll takes, so that busy handles cannot keep it from the rails.
const BATCH: usize = 256;
/// How long [`Driver::run`] keeps polling after its last work: about what a sleep would cost.
const SPIN: Duration = Duration::from_micros(50);

/// Polls an endpoint on behalf of its [`Handle`](crate::Handle)s.
///
/// Call [`run`](Self::run) on a thread, or wait on the driver's descriptor in an event loop:
///
/// ```
/// use tokio::{io::unix::AsyncFd, time::timeout};
///
/// async fn drive(driver: prepost::Driver) -> std::io::Result<()> {
///     // SAFETY: a driver keeps one descriptor open for as long as it lives.
///     let mut driver = unsafe { AsyncFd::register(driver)? };
///     while !driver.get_ref().is_finished() {
///         if driver.get_mut().progress() {
///             tokio::task::yield_now().await;
///         } else if let Some(limit) = driver.get_mut().arm()
///             && let Ok(ready) = timeout(limit, driver.readable_mut()).await
///         {
///             ready?.clear_ready();
///         }
///     }
///     Ok(())
/// }
/// ```
///
/// Dropping the driver closes the endpoint.
pub struct Driver {
    /// `None` only during the drop.
    endpoint: Option<Box<Endpoint>>,
    work: Work,
    mailbox: Arc<Mailbox>,
    poller: Poller,
    armed: bool,
    /// Something happened in the poll that comes with arming.
    moved: bool,
}

/// What handles have asked for and not yet been given.
#[derive(Default)]
struct Work {
    receives: Receives,
    /// The other requests.
    replies: HashMap<Request, (Ticket, Sender<Result<Buffer>>)>,
    requests: HashMap<Ticket, Request>,
    /// Those that wait for news of a peer, oldest first.
    watchers: BTreeMap<Ticket, Sender<PeerEvent>>,
    finished: bool,
    closing: Option<Closing>,
}

impl Driver {
    pub(super) fn new(endpoint: Endpoint) -> io::Result<Self> {
        let (mailbox, poller) = (Arc::new(Mailbox::new()?), Poller::new()?);
        for descriptor in endpoint.descriptor().into_iter().chain([mailbox.alarm()]) {
            poller.add(descriptor, Owner::Rail, Interest::IN)?;
        }
        let endpoint = Some(Box::new(endpoint));
        Ok(Self { endpoint, work: Work::default(), mailbox, poller, armed: false, moved: false })
    }

    pub(super) fn mailbox(&self) -> Arc<Mailbox> {
        self.mailbox.clone()
    }

    /// Takes the handles' commands, polls the endpoint once, and wakes the tasks whose operations
    /// have ended. Returns true if anything happened. Never blocks.
    pub fn progress(&mut self) -> bool {
        let Some(endpoint) = &mut self.endpoint else { return false };
        if std::mem::take(&mut self.armed) {
            self.mailbox.rise();
        }
        let mut busy = false;
        for command in std::iter::from_fn(|| self.mailbox.take()).take(BATCH) {
            self.work.obey(endpoint, command);
            self.work.answer(endpoint);
            busy = true;
        }
        let moved = endpoint.progress() | std::mem::take(&mut self.moved);
        if moved {
            self.work.receives.retry(endpoint);
        }
        busy | moved | self.work.answer(endpoint)
    }

    /// Prepares to wait. Gives the longest time for which the caller may wait for the descriptor
    /// to be readable before it calls [`progress`](Self::progress), or `None` if there is work.
    pub fn arm(&mut self) -> Option<Duration> {
        self.armed = true;
        if self.mailbox.sleep() && !self.is_finished() {
            let limit = self.endpoint.as_mut()?.arm();
            self.moved |= limit.is_none();
            limit
        } else {
            None
        }
    }

    /// Whether a handle has asked to close, or all are gone. The driver should then be dropped,
    /// which blocks while the endpoint closes.
    pub fn is_finished(&self) -> bool {
        self.work.finished
    }

    /// Drives the endpoint until it [is finished](Self::is_finished), and sleeps when it is idle.
    pub fn run(mut self) {
        let mut last_work = Instant::now();
        while !self.is_finished() {
            if self.progress() {
                last_work = Instant::now();
            } else if last_work.elapsed() < SPIN
                && let Some(endpoint) = &mut self.endpoint
            {
                endpoint.pause();
            } else if let Some(limit) = self.arm() {
                self.poller.sleep(limit);
            }
        }
    }
}

impl Work {
    fn obey(&mut self, endpoint: &mut Endpoint, command: Command) {
        match command {
            Command::Call(job) => job(endpoint),
            Command::Start(ticket, start, reply) => match start(endpoint) {
                Ok(request) => {
                    self.requests.insert(ticket, request);
                    self.replies.insert(request, (ticket, reply));
                }
                Err(error) => _ = reply.send(Err(error)),
            },
            Command::Cancel(ticket) => {
                if let Some(&request) = self.requests.get(&ticket) {
                    let _ = endpoint.cancel(request);
                }
            }
            Command::Recv(waiter) => self.receives.start(endpoint, waiter),
            Command::DropRecv(ticket, answer) => self.receives.abandon(endpoint, ticket, answer),
            Command::Watch(ticket, reply) => _ = self.watchers.insert(ticket, reply),
            Command::DropWatch(ticket, mut answer) => {
                self.watchers.remove(&ticket);
                answer.try_recv().into_iter().flatten().for_each(|it| endpoint.put_back_event(it));
            }
            Command::Finish(closing) => {
                self.finished = true;
                self.closing = self.closing.take().or(closing);
            }
        }
    }

    /// Passes on the endpoint's completions. Returns true if there were any.
    fn answer(&mut self, endpoint: &mut Endpoint) -> bool {
        let mut any = false;
        while let Some(completion) = endpoint.next_completion() {
            any = true;
            if let Some((ticket, reply)) = self.replies.remove(&completion.request) {
                self.requests.remove(&ticket);
                let _ = reply.send(completion.result.map(|()| completion.buffer));
            } else {
                self.receives.complete(completion);
            }
        }
        while let Some(watcher) = self.watchers.first_entry()
            && let Some(event) = endpoint.next_peer_event()
        {
            any = true;
            let _ = watcher.remove().send(event);
        }
        any
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.mailbox.shut();
        if let Some(((timeout, reply), endpoint)) =
            self.work.closing.take().zip(self.endpoint.take())
        {
            let _ = reply.send(endpoint.close(timeout));
        }
    }
}

/// Readable, after [`arm`](Driver::arm), when there is work.
impl AsFd for Driver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl AsRawFd for Driver {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
