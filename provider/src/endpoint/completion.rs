//! Turns the engine's completions into queue entries and counts.

use std::ffi::CString;

use prepost::{Completion, Envelope, Error, Request};

use super::{State, operations::Operation};
use crate::{
    counter::Counter,
    errno::{Errno, Result},
    object::Shared,
    queue::{ERROR_TEXT, Entry, Failure, Queue},
    sys::*,
};

/// The kinds of operation that a counter can be bound for.
pub const COUNTED: [u64; 4] = [FI_SEND, FI_RECV, FI_READ, FI_WRITE];

/// Where one direction's entries go.
#[derive(Default)]
pub struct Outlet {
    pub queue: Option<Shared<Queue>>,
    /// `FI_COMPLETION`, unless the binding is selective.
    pub forced: u64,
}

#[derive(Default)]
pub struct Reports {
    pub tx: Outlet,
    pub rx: Outlet,
    /// In the order of [`COUNTED`].
    pub counters: [Option<Shared<Counter>>; 4],
    /// The kinds that have a counter.
    pub counted: u64,
}

impl Reports {
    /// A multi-receive buffer's last entry has no other flag.
    #[inline]
    fn outlet(&self, flags: u64) -> &Outlet {
        if flags & (FI_RECV | FI_MULTI_RECV) != 0 { &self.rx } else { &self.tx }
    }

    #[inline]
    pub fn count(&self, flags: u64, succeeded: bool) {
        if flags & self.counted != 0 && flags & FI_PEEK == 0 {
            let kind = COUNTED.iter().position(|kind| flags & kind != 0);
            if let Some(counter) = kind.and_then(|kind| self.counters[kind].as_ref()) {
                counter.count(succeeded);
            }
        }
    }

    #[inline(always)]
    pub fn succeed(&self, mut entry: Entry) {
        let flags = entry.fields.flags;
        self.count(flags, true);
        let outlet = self.outlet(flags);
        if let Some(queue) = &outlet.queue
            && (flags | outlet.forced) & FI_COMPLETION != 0
            && flags & SILENT == 0
        {
            entry.fields.flags &= !PRIVATE;
            queue.push(entry);
        }
    }

    /// A failure is reported even if no entry was asked for.
    pub fn fail(&self, mut entry: Entry, failure: Failure) {
        let flags = entry.fields.flags;
        self.count(flags, false);
        if let Some(queue) = &self.outlet(flags).queue {
            entry.fields.flags &= !PRIVATE;
            queue.push_failure(entry, failure);
        }
    }
}

/// Marks an inject, whose success never makes an entry. libfabric leaves the bit to providers.
pub const SILENT: u64 = 1 << 62;

/// An operation's flags that do not show in its entry.
const PRIVATE: u64 = FI_COMPLETION | FI_PEEK | SILENT;

impl State {
    #[inline]
    pub(super) fn progress(&mut self) -> bool {
        let mut busy = self.engine.progress();
        while let Some(completion) = self.engine.next_completion() {
            self.complete(completion);
            busy = true;
        }
        busy
    }

    #[inline(always)]
    fn complete(&mut self, completion: Completion) {
        let operation = match completion.part_of {
            None => self.operations.remove(completion.request),
            Some((buffer, offset)) => self.part(buffer, offset),
        };
        let Some(operation) = operation else { return };
        let entry = self.entry(operation, completion.envelope.as_ref());
        match completion.result {
            Ok(()) => self.reports.succeed(entry),
            Err(error) => self.fail(entry, &error),
        }
    }

    /// One message in a multi-receive buffer.
    fn part(&self, buffer: Request, offset: usize) -> Option<Operation> {
        let whole = self.operations.get(buffer)?;
        let flags = FI_MSG | FI_RECV | (whole.flags & FI_COMPLETION);
        Some(Operation { flags, buffer: whole.buffer.wrapping_byte_add(offset), ..whole })
    }

    #[inline(always)]
    pub(super) fn entry(&self, operation: Operation, envelope: Option<&Envelope>) -> Entry {
        let mut entry = Entry::new(operation.context, operation.flags);
        if let Some(envelope) = envelope {
            entry.fields.buf = operation.buffer;
            entry.fields.len = envelope.len as usize;
            entry.fields.tag = envelope.tag.0;
            if let Some(data) = envelope.data {
                entry.fields.data = data;
                entry.fields.flags |= FI_REMOTE_CQ_DATA;
            }
            entry.source = self.numbers.get(envelope.peer.index()).copied().unwrap_or(NO_ADDRESS);
        }
        entry
    }

    #[cold]
    fn fail(&self, mut entry: Entry, error: &Error) {
        let mut failure = Failure { code: Errno::of(error), overflow: 0, text: None };
        match *error {
            Error::Truncated { sent, capacity } => {
                entry.fields.len = capacity as usize;
                failure.overflow = (sent - capacity) as usize;
            }
            Error::Cancelled => {}
            _ => {
                tracing::warn!("{error}");
                let mut text = error.to_string().into_bytes();
                text.truncate(ERROR_TEXT - 1);
                failure.text = CString::new(text).ok();
            }
        }
        self.reports.fail(entry, failure);
    }

    /// Remembers an operation that the engine has taken.
    #[inline(always)]
    pub(super) fn track(
        &mut self,
        started: prepost::Result<Request>,
        operation: Operation,
    ) -> Result<()> {
        match started {
            Ok(request) => {
                self.operations.insert(request, operation);
                Ok(())
            }
            Err(error) => self.refuse(error, operation),
        }
    }

    /// A peer's failure gives an error entry, whether it came before the operation or during it.
    /// Only an inject, which has no context to report, fails at once.
    #[cold]
    pub(super) fn refuse(&mut self, error: Error, operation: Operation) -> Result<()> {
        match error {
            Error::Peer(_) if operation.flags & SILENT == 0 => {
                self.fail(self.entry(operation, None), &error);
                Ok(())
            }
            Error::WouldBlock => {
                // Not every caller reads its queue before it tries again.
                self.progress();
                Err(Errno::AGAIN)
            }
            _ => Err(error.into()),
        }
    }
}
