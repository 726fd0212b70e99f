//! The queue of commands from handles to the driver.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use crossbeam_queue::SegQueue;
use futures_channel::oneshot::{Receiver, Sender};
use rustix::event::{EventfdFlags, eventfd};

use super::{
    receives::{Delivery, Waiter},
    signal::{Duty, Signal},
};
use crate::{Buffer, Endpoint, PeerEvent, Request, Result};

/// The name of one future, in the order that futures began.
pub type Ticket = u64;
/// Work for the endpoint's owner.
pub type Job<T> = Box<dyn FnOnce(&mut Endpoint) -> T + Send>;
/// The timeout of a close, and who waits for its result.
pub type Closing = (Option<Duration>, Sender<Result<()>>);

/// Dropping a command drops its sender, which fails its future.
pub enum Command {
    Call(Job<()>),
    Start(Ticket, Job<Result<Request>>, Sender<Result<Buffer>>),
    /// The future of a `Start` was dropped.
    Cancel(Ticket),
    Recv(Waiter),
    /// The future of a `Recv` was dropped. Its channel comes along, so that the driver alone
    /// decides whether a message is in it.
    DropRecv(Ticket, Receiver<Result<Delivery>>),
    Watch(Ticket, Sender<PeerEvent>),
    /// As `DropRecv`, for a `Watch`.
    DropWatch(Ticket, Receiver<PeerEvent>),
    /// A handle closes the endpoint, or the last one was dropped.
    Finish(Option<Closing>),
}

#[derive(Debug)]
pub struct Mailbox {
    commands: SegQueue<Command>,
    tickets: AtomicU64,
    signal: Signal,
    /// An eventfd that ends the driver's sleep.
    alarm: OwnedFd,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { commands: SegQueue::new(), tickets: 0.into(), signal: Signal::default(), alarm })
    }

    pub fn ticket(&self) -> Ticket {
        self.tickets.fetch_add(1, Ordering::Relaxed)
    }

    pub fn post(&self, command: Command) {
        self.commands.push(command);
        match self.signal.queued() {
            Duty::Nothing => {}
            // It fails only if the count is full, and then the driver is woken already.
            Duty::Wake => _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes()),
            Duty::Discard => self.discard(),
        }
    }

    pub fn take(&self) -> Option<Command> {
        self.commands.pop()
    }

    /// From now on a command sets off the alarm. Returns false if one is waiting already.
    pub fn sleep(&self) -> bool {
        self.signal.sleep();
        self.commands.is_empty()
    }

    pub fn rise(&self) {
        self.signal.rise();
        let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
    }

    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    /// Fails every command, queued or still to come.
    pub fn shut(&self) {
        self.signal.leave();
        self.discard();
    }

    fn discard(&self) {
        while self.take().is_some() {}
    }
}
