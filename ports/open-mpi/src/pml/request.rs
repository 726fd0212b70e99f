//! An operation that has not finished at once: from the pool, through its completion, and back.

use std::{
    cell::Cell,
    ffi::c_int,
    ops::Deref,
    ptr::{self, NonNull},
};

use prepost::{Completion, Context, Envelope, Error};

use super::{persistent, route, wait::TURNS};
use crate::{
    code::{Code, Result, boundary},
    mpi::{
        communicator::Communicator,
        datatype::Datatype,
        mpi,
        object::Object,
        request::{self, Status, kind},
    },
    runtime::{POINT_TO_POINT, Runtime, has_left, idle_turn, wait_until, with},
    witness::{Wait, Waiting},
};

/// How many requests the pool allocates at once.
const CHUNK: usize = 64;
/// The most polls after the cancel of a send.
const CANCEL_POLLS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Complete, or not started.
    Closed,
    Sending,
    Receiving,
    /// A receive whose source has left, which only a cancel ends.
    Stranded,
    /// Finished, with work left that cannot be done inside the runtime.
    Ending,
}

/// Once it has been started, its cells are used inside the runtime until it is closed.
#[repr(C, align(64))]
pub struct Request {
    pub head: request::Request,
    /// The engine's name for it.
    id: Cell<u64>,
    /// Retained, if the operation needs it after the call that starts it.
    datatype: Cell<Option<NonNull<Datatype>>>,
    next: Cell<Option<Handle>>,
    stage: Cell<Stage>,
    /// It was freed while it was open.
    is_orphan: Cell<bool>,
}

/// A request that has not been freed, or one that is in the pool.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(pub NonNull<Request>);

impl Deref for Handle {
    type Target = Request;

    #[inline(always)]
    fn deref(&self) -> &Request {
        // SAFETY: that is what a handle stands for.
        unsafe { self.0.as_ref() }
    }
}

#[derive(Default)]
pub struct Pool {
    first: Option<Handle>,
    chunks: Vec<Vec<Request>>,
}

impl Pool {
    #[inline(always)]
    fn take(&mut self) -> Handle {
        let request = self.first.unwrap_or_else(|| self.grow());
        self.first = request.next.get();
        request
    }

    #[inline(always)]
    fn put(&mut self, request: Handle) {
        request.next.set(self.first.replace(request));
    }

    #[cold]
    fn grow(&mut self) -> Handle {
        let chunk: Vec<_> = (0..CHUNK).map(|_| Request::new(|head| head)).collect();
        chunk.iter().rev().for_each(|request| self.put(Handle(request.into())));
        let first = Handle((&chunk[0]).into());
        self.chunks.push(chunk);
        first
    }
}

impl Request {
    pub fn new(adapt: impl FnOnce(request::Request) -> request::Request) -> Self {
        Self {
            head: adapt(request::Request::new(kind::POINT_TO_POINT, free, cancel)),
            id: Cell::new(0),
            datatype: Cell::new(None),
            next: Cell::new(None),
            stage: Cell::new(Stage::Closed),
            is_orphan: Cell::new(false),
        }
    }

    /// Keeps the communicator until the request is freed.
    #[inline(always)]
    pub fn belong_to(&self, communicator: &Communicator) {
        communicator.object.retain();
        self.head.owner.set(ptr::from_ref(communicator).cast());
    }

    /// Keeps the datatype until the request is freed.
    pub fn keep(&self, datatype: &Datatype) {
        if self.datatype.replace(Some(datatype.into())).is_none() {
            datatype.object.retain();
        }
    }

    pub fn is_open(&self) -> bool {
        self.stage.get() != Stage::Closed
    }
}

/// Which request is to stand for an operation.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    New(&'a Communicator),
    Persistent(Handle),
}

impl Runtime {
    #[inline(always)]
    pub(super) fn follow_send(&mut self, id: prepost::Request, holder: Holder<'_>) -> Handle {
        let request = self.open(holder, Stage::Sending);
        self.attach(id, request);
        request
    }

    #[inline(always)]
    pub(super) fn follow_receive(&mut self, id: prepost::Request, holder: Holder<'_>) -> Handle {
        let request = self.open_receive(holder);
        self.attach(id, request);
        request
    }

    #[inline(always)]
    pub(super) fn open_receive(&mut self, holder: Holder<'_>) -> Handle {
        self.open(holder, Stage::Receiving)
    }

    #[inline(always)]
    fn open(&mut self, holder: Holder<'_>, stage: Stage) -> Handle {
        let request = match holder {
            Holder::New(communicator) => {
                let request = self.pml.pool.take();
                request.belong_to(communicator);
                request.head.reset();
                request
            }
            Holder::Persistent(request) => request,
        };
        request.stage.set(stage);
        request
    }

    /// Has the completion of `id`, which the engine has just opened, go to `request`.
    #[inline(always)]
    pub(super) fn attach(&mut self, id: prepost::Request, request: Handle) {
        let context = [POINT_TO_POINT, request.0.as_ptr().expose_provenance(), 0];
        let _ = self.engine.set_context(id, context);
        request.id.set(id.to_bits());
    }

    /// Completes `request` with `status`.
    #[inline(always)]
    pub(super) fn end(&mut self, request: Handle, status: Status) {
        request.head.status.set(status);
        if request.head.has_callback() | request.is_orphan.get() {
            request.stage.set(Stage::Ending);
            // SAFETY: an open request stays.
            unsafe { self.later(end_outside, request.0.cast()) };
        } else {
            request.stage.set(Stage::Closed);
            request.head.signal();
        }
    }

    #[cold]
    pub(super) fn end_badly(&mut self, request: Handle, envelope: Option<Envelope>, error: Error) {
        let mut status = envelope.as_ref().map_or(Status::EMPTY, route::status);
        let is_unmatched = request.stage.get() == Stage::Receiving && envelope.is_none();
        match error {
            Error::Cancelled => status.cancelled = 1,
            Error::Truncated { capacity, .. } => {
                (status.error, status.bytes) = (Code::TRUNCATE.get(), capacity as usize);
            }
            _ if is_unmatched && has_left(&error) => {
                request.stage.set(Stage::Stranded);
                return self.peers.strand_receive(error);
            }
            _ => status.error = self.peers.report(&error).get(),
        }
        self.end(request, status);
    }
}

#[inline(always)]
fn followed(context: Context) -> Handle {
    // SAFETY: `attach` put the address there, and an open request stays.
    Handle(unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(context[1])) })
}

/// Takes the completion of a request that the runtime follows.
#[inline(always)]
pub fn completed(runtime: &mut Runtime, done: &Completion) {
    let request = followed(done.context);
    match &done.result {
        Ok(()) => runtime.end(request, done.envelope.as_ref().map_or(Status::EMPTY, route::status)),
        Err(error) => runtime.end_badly(request, done.envelope, error.clone()),
    }
}

/// The same for a receive that has gone well.
#[inline(always)]
pub fn received(runtime: &mut Runtime, context: Context, envelope: &Envelope) {
    runtime.end(followed(context), route::status(envelope));
}

/// # Safety
/// `request` is one that is ending.
unsafe fn end_outside(request: NonNull<()>) {
    let request = Handle(request.cast());
    let is_orphan = with(|_| {
        request.stage.set(Stage::Closed);
        request.is_orphan.replace(false)
    });
    // SAFETY: the runtime is not in use.
    if unsafe { request::Request::call_back(request.0.cast()) } {
        request.head.signal();
    }
    if is_orphan {
        request.free();
    }
}

impl Handle {
    /// The request, if it is one of this component's.
    ///
    /// # Safety
    /// It is alive.
    #[inline(always)]
    pub unsafe fn of(request: NonNull<request::Request>) -> Option<Self> {
        // SAFETY: the caller's promise.
        let theirs = unsafe { request.as_ref() }.cancel?;
        ptr::fn_addr_eq(theirs, cancel as request::Cancel).then(|| Self(request.cast()))
    }

    /// Waits for one that is not persistent, and frees it.
    #[inline(always)]
    pub fn finish(self, out: Option<&mut Status>) -> Result<()> {
        let mut turn = 0;
        while !self.head.is_complete() {
            turn += 1;
            if turn == TURNS {
                self.wait_long();
                break;
            }
            idle_turn(turn);
        }
        let status = self.head.status.get();
        self.free_as(false);
        status.give(out);
        Code::check(status.error)
    }

    #[cold]
    fn wait_long(self) {
        let request = [self.0.cast()];
        let _waiting = Waiting::begin(Wait::All(&request));
        wait_until(|| self.head.is_complete());
    }

    /// Frees it now, or once it has finished.
    #[inline(always)]
    pub fn free(self) {
        self.free_as(self.head.persistent);
    }

    /// The same, for a caller that knows which kind it is.
    #[inline(always)]
    pub fn free_as(self, is_persistent: bool) {
        self.head.retire();
        let (communicator, datatype) = (self.head.owner.get().cast_mut(), self.datatype.get());
        let is_closed = with(
            #[inline(always)]
            |runtime| {
                if self.is_open() {
                    self.is_orphan.set(true);
                    return false;
                }
                if !is_persistent {
                    self.datatype.set(None);
                    runtime.pml.pool.put(self);
                }
                true
            },
        );
        if is_closed {
            // SAFETY: the request had retained both, and nothing else will use a persistent one.
            unsafe {
                if is_persistent {
                    persistent::destroy(self);
                }
                datatype.into_iter().for_each(|datatype| Object::release(datatype));
                Object::release(NonNull::new_unchecked(communicator));
            }
        }
    }
}

/// The engine's request, if it has one for `request`.
///
/// # Safety
/// It is alive, and the runtime is in use by this thread.
pub unsafe fn engines(request: NonNull<request::Request>) -> Option<prepost::Request> {
    // SAFETY: the caller's promise.
    let request = unsafe { Handle::of(request) }?;
    let is_open = matches!(request.stage.get(), Stage::Sending | Stage::Receiving);
    is_open.then(|| prepost::Request::from_bits(request.id.get()))
}

unsafe extern "C" fn free(request: &mut NonNull<request::Request>) -> c_int {
    boundary(|| {
        Handle(std::mem::replace(request, mpi().request_null.into()).cast()).free();
        Ok(())
    })
}

unsafe extern "C" fn cancel(request: NonNull<request::Request>, _: c_int) -> c_int {
    let request = Handle(request.cast());
    boundary(|| {
        with(|runtime| {
            runtime.matching();
            if matches!(request.stage.get(), Stage::Sending | Stage::Receiving) {
                // It may have finished already, and then its completion says so.
                let _ = runtime.engine.cancel(prepost::Request::from_bits(request.id.get()));
                // A send to ourselves has its answer within these, and programs count on that.
                (0..CANCEL_POLLS)
                    .all(|_| request.stage.get() == Stage::Sending && runtime.engine.progress());
                runtime.dispatch();
            }
            if request.stage.get() == Stage::Stranded {
                runtime.peers.cancel_stranded();
                runtime.end(request, Status { cancelled: 1, ..Status::EMPTY });
            }
        });
        Ok(())
    })
}
