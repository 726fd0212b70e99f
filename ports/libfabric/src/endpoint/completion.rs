//! Turns the engine's completions into queue entries and counts.

use std::{ffi::CString, ptr};

use prepost::{Completion, Envelope, Error, Request};

use super::{State, operation::Operation, stranded::has_left};
use crate::{
    counter::Counter,
    errno::{Errno, Result},
    object::Shared,
    queue::{ERROR_TEXT, Entry, Failure, Queue, Reading},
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

    /// Counts a success, and gives its entry if `outlet` shows one.
    #[inline(always)]
    fn shown(&self, outlet: &Outlet, mut entry: Entry) -> Option<Entry> {
        let flags = entry.fields.flags;
        self.count(flags, true);
        entry.fields.flags &= !PRIVATE;
        ((flags | outlet.forced) & (FI_COMPLETION | SILENT) == FI_COMPLETION).then_some(entry)
    }

    #[inline(always)]
    pub fn succeed(&self, entry: Entry) {
        let outlet = self.outlet(entry.fields.flags);
        if let (Some(entry), Some(queue)) = (self.shown(outlet, entry), &outlet.queue) {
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
    pub(super) fn progress(&mut self) -> bool {
        self.engine.progress() | self.report()
    }

    /// As [`progress`](Self::progress) for a reader of `queue`, which is empty. The entries of short
    /// receives go straight to `out`, up to the first completion of another kind.
    #[inline(always)]
    pub fn progress_into(&mut self, queue: &Queue, out: &mut Reading) -> bool {
        let busy = self.engine.progress();
        if !self.engine.has_completion() {
            return busy;
        }
        if self.reports.rx.queue.as_ref().is_some_and(|ours| ptr::eq(&***ours, queue)) {
            while out.has_room()
                && let Some((context, envelope)) = self.engine.next_received(|_| true)
            {
                let entry = self.entry(context.into(), Some(&envelope));
                if let Some(entry) = self.reports.shown(&self.reports.rx, entry) {
                    out.put(&entry);
                }
            }
        }
        if self.engine.has_completion() {
            self.report();
        }
        true
    }

    /// Reports what has finished, and says whether anything had.
    #[inline(never)]
    pub(super) fn report(&mut self) -> bool {
        let mut any = false;
        loop {
            let Some(completion) = self.engine.next_completion() else { return any };
            self.complete(completion);
            any = true;
        }
    }

    #[inline(always)]
    fn complete(&mut self, completion: Completion) {
        let mut operation = Operation::from(completion.context);
        if let Some((_, offset)) = completion.part_of {
            operation.flags = FI_MSG | FI_RECV | (operation.flags & FI_COMPLETION);
            operation.buffer = operation.buffer.wrapping_byte_add(offset);
        }
        let entry = self.entry(operation, completion.envelope.as_ref());
        match completion.result {
            Ok(()) => self.reports.succeed(entry),
            Err(error) => self.end_badly(operation, entry, completion.envelope.is_some(), error),
        }
    }

    #[cold]
    fn end_badly(&mut self, operation: Operation, entry: Entry, matched: bool, error: Error) {
        if operation.flags & (FI_RECV | FI_MULTI_RECV) != 0 && !matched && has_left(&error) {
            self.stranded.keep(operation, error);
        } else {
            self.fail(entry, &error);
        }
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
    pub(super) fn fail(&self, mut entry: Entry, error: &Error) {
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
            Ok(request) => Ok(self.engine.set_context(request, operation.into())?),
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
                if !self.progress() {
                    self.count_idle_poll();
                }
                Err(Errno::AGAIN)
            }
            _ => Err(error.into()),
        }
    }
}
