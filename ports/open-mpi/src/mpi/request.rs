//! Requests, statuses and matched messages. Open MPI completes a request in an inline function, so
//! we do that ourselves.

use std::{
    cell::{Cell, UnsafeCell},
    ffi::{c_int, c_void},
    ptr::{self, NonNull},
    sync::atomic::{
        AtomicBool, AtomicI32, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

use super::{
    ANY_SOURCE, ANY_TAG, UNDEFINED,
    communicator::Communicator,
    mpi,
    object::{self, Object},
};
use crate::code::{Code, SUCCESS};

/// `MPI_Status`
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
    pub cancelled: c_int,
    pub bytes: usize,
}

impl Status {
    pub const EMPTY: Self =
        Self { source: ANY_SOURCE, tag: ANY_TAG, error: SUCCESS, cancelled: 0, bytes: 0 };

    /// Fills the application's status, unless it ignores it. A call that completes one operation
    /// must leave the error field alone.
    #[inline(always)]
    pub fn give(self, out: Option<&mut Self>) {
        if let Some(out) = out {
            (out.source, out.tag, out.cancelled, out.bytes) =
                (self.source, self.tag, self.cancelled, self.bytes);
        }
    }
}

/// Values of [`Request::kind`].
pub mod kind {
    pub const POINT_TO_POINT: std::ffi::c_int = 0;
    pub const WINDOW: std::ffi::c_int = 3;
    pub const COLLECTIVE: std::ffi::c_int = 4;
    /// The making of a communicator.
    pub const COMMUNICATOR: std::ffi::c_int = 7;
}

/// Values of [`Request::state`].
pub mod state {
    pub const INACTIVE: std::ffi::c_int = 1;
    pub const ACTIVE: std::ffi::c_int = 2;
}

/// Values of [`Request::progress`]. Any other is the address of a [`Waiter`].
const PENDING: usize = 0;
const COMPLETE: usize = 1;

pub type Start = unsafe extern "C" fn(usize, *const NonNull<Request>) -> c_int;
pub type Free = unsafe extern "C" fn(&mut NonNull<Request>) -> c_int;
pub type Cancel = unsafe extern "C" fn(NonNull<Request>, c_int) -> c_int;
type Callback = unsafe extern "C" fn(NonNull<Request>) -> c_int;

pub type Wait = unsafe extern "C" fn(&mut NonNull<Request>, Option<&mut Status>) -> c_int;
pub type WaitAll = unsafe extern "C" fn(usize, *mut NonNull<Request>, *mut Status) -> c_int;
pub type WaitAny =
    unsafe extern "C" fn(usize, *mut NonNull<Request>, *mut c_int, *mut Status) -> c_int;
pub type WaitSome = unsafe extern "C" fn(
    usize,
    *mut NonNull<Request>,
    *mut c_int,
    *mut c_int,
    *mut Status,
) -> c_int;

/// The beginning of `ompi_request_fns_t`, through which every test and wait goes.
#[repr(C)]
pub struct Functions {
    tests: [Cell<usize>; 4],
    pub wait: Cell<Wait>,
    pub wait_any: Cell<WaitAny>,
    pub wait_all: Cell<WaitAll>,
    pub wait_some: Cell<WaitSome>,
}

/// `ompi_request_t`, with which a component's own request begins.
#[repr(C)]
pub struct Request {
    object: Object,
    list_item: [usize; 5],
    pub kind: c_int,
    pub status: Cell<Status>,
    pub(super) progress: AtomicUsize,
    pub state: Cell<c_int>,
    pub persistent: bool,
    pub(super) fortran_handle: Cell<c_int>,
    pub start: Option<Start>,
    pub free: Option<Free>,
    pub cancel: Option<Cancel>,
    pub(super) callback: Cell<Option<Callback>>,
    callback_data: Cell<*mut c_void>,
    /// The communicator or the window whose error handler is called if the request fails.
    pub owner: Cell<*const c_void>,
}

impl Request {
    /// One that is active and pending.
    pub fn new(kind: c_int, free: Free, cancel: Cancel) -> Self {
        Self {
            object: Object::new(mpi().request_class),
            list_item: [0; 5],
            kind,
            status: Cell::new(Status::EMPTY),
            progress: AtomicUsize::new(PENDING),
            state: Cell::new(state::ACTIVE),
            persistent: false,
            fortran_handle: Cell::new(UNDEFINED),
            start: None,
            free: Some(free),
            cancel: Some(cancel),
            callback: Cell::new(None),
            callback_data: Cell::new(ptr::null_mut()),
            owner: Cell::new(ptr::null()),
        }
    }

    /// Makes it persistent, and so inactive and complete until `start` is called.
    pub fn persisting(self, start: Start) -> Self {
        let (progress, state) = (AtomicUsize::new(COMPLETE), Cell::new(state::INACTIVE));
        Self { persistent: true, start: Some(start), progress, state, ..self }
    }

    /// Makes it pending again. Open MPI looks for an error even in a request that is not complete.
    #[inline(always)]
    pub fn reset(&self) {
        self.status.set(Status { error: SUCCESS, ..self.status.get() });
        self.progress.store(PENDING, Relaxed);
    }

    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        self.progress.load(Acquire) == COMPLETE
    }

    /// Whether completing it takes [`call_back`](Self::call_back).
    #[inline(always)]
    pub fn has_callback(&self) -> bool {
        self.callback.get().is_some()
    }

    /// Runs the callback that a collective component may have set, and says whether to go on and
    /// [`signal`](Self::signal). If not, the request may be gone.
    ///
    /// # Safety
    /// The request is alive, and the runtime is not in use: the callback may call us.
    pub unsafe fn call_back(request: NonNull<Self>) -> bool {
        // SAFETY: the caller's promise.
        unsafe { request.as_ref().callback.take().is_none_or(|callback| callback(request) == 0) }
    }

    /// Marks it complete, with the status that it has, and wakes whoever waits for it. Another
    /// thread may free it at once.
    #[inline(always)]
    pub fn signal(&self) {
        let failed = self.status.get().error != SUCCESS;
        let waiter = if mpi().is_threaded() {
            self.progress.swap(COMPLETE, AcqRel)
        } else {
            let waiter = self.progress.load(Relaxed);
            self.progress.store(COMPLETE, Release);
            waiter
        };
        if waiter > COMPLETE {
            // SAFETY: a waiter stays until each request that it gave its address has signalled.
            unsafe { Waiter::count_down(ptr::with_exposed_provenance(waiter), failed) };
        }
    }

    /// What freeing owes Open MPI, before the request is used again or dropped.
    #[inline(always)]
    pub fn retire(&self) {
        if self.fortran_handle.get() != UNDEFINED {
            mpi().request_handles.release(self.fortran_handle.replace(UNDEFINED));
        }
    }
}

/// `ompi_wait_sync_t`: a call that waits for a number of requests.
#[repr(C)]
pub(super) struct Waiter {
    pub(super) count: AtomicI32,
    pub(super) status: AtomicI32,
    pub(super) condition: UnsafeCell<libc::pthread_cond_t>,
    pub(super) lock: UnsafeCell<libc::pthread_mutex_t>,
    neighbours: [Cell<*const Waiter>; 2],
    pub(super) signalling: AtomicBool,
}

impl Waiter {
    /// # Safety
    /// `waiter` was taken from a request.
    #[inline(always)]
    unsafe fn count_down(waiter: *const Self, failed: bool) {
        // SAFETY: under threads, it stays until `signalling` is cleared. Otherwise it is our caller.
        unsafe {
            if failed {
                (*waiter).status.store(Code::FAILED.get(), Relaxed);
                (*waiter).count.swap(0, AcqRel);
            } else if object::add(&(*waiter).count, -1) != 0 {
                return;
            }
            if mpi().is_threaded() {
                libc::pthread_mutex_lock((*waiter).lock.get());
                libc::pthread_cond_signal((*waiter).condition.get());
                libc::pthread_mutex_unlock((*waiter).lock.get());
                (*waiter).signalling.store(false, Release);
            }
        }
    }
}

/// `ompi_message_t`: what a matched probe has taken.
#[repr(C)]
pub struct Message {
    object: Object,
    list_item: [usize; 5],
    pub(super) fortran_handle: Cell<c_int>,
    pub communicator: NonNull<Communicator>,
    /// The component's own word.
    pub claim: u64,
    pub source: c_int,
    pub(super) bytes: usize,
}

impl Message {
    pub fn new(communicator: NonNull<Communicator>, claim: u64, status: &Status) -> Self {
        let (object, fortran_handle) = (Object::new(mpi().message_class), Cell::new(UNDEFINED));
        let Status { source, bytes, .. } = *status;
        Self { object, list_item: [0; 5], fortran_handle, communicator, claim, source, bytes }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if self.fortran_handle.get() != UNDEFINED {
            mpi().message_handles.release(self.fortran_handle.get());
        }
    }
}
