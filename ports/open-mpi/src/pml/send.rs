//! Sends, in each of MPI's modes.

use std::{
    ffi::c_int,
    hint::black_box,
    mem::MaybeUninit,
    ptr::{self, NonNull},
    slice,
};

use prepost::{Completion, Level, Packing, PeerId, Segment, To, limits};

use super::{
    request::{Handle, Holder},
    route::{self, Route},
};
use crate::{
    code::{Code, Result, boundary},
    mpi::{
        communicator::Communicator,
        datatype::{Buffer, Datatype},
        mpi,
        request::Request,
        walker::Walker,
    },
    runtime::{Runtime, escort, progress, with},
};

/// Values of `mca_pml_base_send_mode_t`. A ready send is a standard one.
const SYNCHRONOUS: c_int = 0;
const BUFFERED: c_int = 2;
const READY: c_int = 3;

#[derive(Clone, Copy)]
pub struct Send<'a> {
    pub buffer: Buffer<'a>,
    pub rank: c_int,
    pub tag: c_int,
    pub mode: c_int,
    pub communicator: &'a Communicator,
}

/// What becomes of a send that does not finish at once.
#[derive(Clone, Copy)]
pub struct Sequel<'a> {
    pub holder: Holder<'a>,
    /// The caller polls until it has finished.
    pub is_awaited: bool,
}

impl Send<'_> {
    /// Starts it, and gives its request unless it has finished.
    ///
    /// # Safety
    /// The buffer stays valid and unchanged until then.
    #[inline(always)]
    pub unsafe fn begin(self, sequel: Sequel<'_>) -> Result<Option<Handle>> {
        let route = Route::of(self.communicator);
        let (Some(bytes), Some(peer), READY..) =
            (self.buffer.plain(), route.known_peer(self.rank), self.mode)
        else {
            // SAFETY: the caller's promise. The copies keep the originals in registers.
            return unsafe { black_box(self).begin_any(black_box(sequel)) };
        };
        let to = route.to(peer, self.tag);
        let opened = with(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |runtime| match unsafe { runtime.engine.send_raw(to, &[bytes]) } {
                Ok(None) => Ok(None),
                Ok(Some(id)) => Ok(Some(runtime.await_send(id, peer, sequel))),
                Err(error) => Err(runtime.peers.report(&error)),
            },
        )?;
        Ok(opened.map(|opened| opened.see_off(peer)))
    }

    /// # Safety
    /// As for [`begin`](Self::begin).
    #[inline(never)]
    unsafe fn begin_any(self, sequel: Sequel<'_>) -> Result<Option<Handle>> {
        let peer = route::peer(self.communicator, self.rank)?;
        let to = Route::of(self.communicator).to(peer, self.tag);
        let to = match self.mode {
            // SAFETY: the caller's promise.
            BUFFERED => return unsafe { send_copy(self.buffer, peer, to) }.map(|()| None),
            SYNCHRONOUS => to.until(Level::Matched),
            // SAFETY: the caller's promise.
            _ if unsafe { send_short(self.buffer, peer, to) } => return Ok(None),
            _ => to,
        };
        // SAFETY: the caller's promise, and the request keeps the datatype.
        let payload = unsafe { self.buffer.describe() };
        let opened = with(|runtime| {
            let started = payload.and_then(|payload| runtime.engine.send_described(to, payload));
            let id = started.map_err(|error| runtime.peers.report(&error))?;
            let opened = id.map(|id| runtime.await_send(id, peer, sequel));
            opened.iter().for_each(|opened| opened.request.keep(self.buffer.datatype));
            Ok(opened)
        })?;
        Ok(opened.map(|opened| opened.see_off(peer)))
    }
}

struct Opened {
    request: Handle,
    needs_escort: bool,
}

impl Opened {
    #[inline(always)]
    fn see_off(self, peer: PeerId) -> Handle {
        if self.needs_escort {
            escort(peer);
        }
        self.request
    }
}

impl Runtime {
    #[inline(always)]
    fn await_send(&mut self, id: prepost::Request, peer: PeerId, sequel: Sequel<'_>) -> Opened {
        let request = self.follow_send(id, sequel.holder);
        Opened { request, needs_escort: !sequel.is_awaited && self.is_connecting(peer) }
    }
}

/// Sends a short buffer that has gaps by way of the stack, if it can go at once. That copy costs
/// less than a request with callbacks.
///
/// # Safety
/// The buffer is valid.
unsafe fn send_short(buffer: Buffer<'_>, peer: PeerId, to: To) -> bool {
    if buffer.len() > limits::TRY_SEND || buffer.is_on_device() || buffer.contiguous().is_some() {
        return false;
    }
    let mut room = MaybeUninit::<[u8; limits::TRY_SEND]>::uninit();
    let copy = Segment { ptr: room.as_mut_ptr().cast(), len: buffer.len() };
    // SAFETY: the caller's promise, and packing fills what is then read.
    let bytes = unsafe {
        Walker::new(buffer).pack(0, copy);
        slice::from_raw_parts(copy.ptr, copy.len)
    };
    with(|Runtime { engine, .. }| {
        engine.peer_status(peer).is_some_and(|it| !it.in_burst)
            && engine.try_send(to, bytes).is_ok()
    })
}

/// A buffered send: copies the data to the buffer that the application has attached, and sends it
/// from there.
///
/// # Safety
/// The buffer is valid.
unsafe fn send_copy(buffer: Buffer<'_>, peer: PeerId, to: To) -> Result<()> {
    let copy = Segment { ptr: take_room(buffer.len())?, len: buffer.len() };
    let mut packed = Ok(());
    // SAFETY: the caller's promise, and there is room for all of it.
    unsafe {
        match buffer.contiguous() {
            Some(Segment { len: 0, .. }) => {}
            Some(bytes) => ptr::copy_nonoverlapping(bytes.ptr, copy.ptr, copy.len),
            None => {
                let mut walker = Walker::new(buffer);
                walker.pack(0, copy);
                packed = walker.result();
            }
        }
    }
    let needs_escort = with(|runtime| {
        // SAFETY: the room is given back only once the send has finished.
        match packed.and_then(|()| unsafe { runtime.engine.send_raw(to, &[copy]) }) {
            Ok(Some(id)) => {
                runtime.track(id, copy_sent, [copy.ptr.expose_provenance(), 0]);
                // No wait follows, so it must not stay behind for the next poll.
                runtime.engine.progress();
                Ok(runtime.is_connecting(peer))
            }
            finished => {
                free_room(copy.ptr);
                finished.map(|_| false).map_err(|error| runtime.peers.report(&error))
            }
        }
    })?;
    if needs_escort {
        escort(peer);
    }
    Ok(())
}

fn take_room(len: usize) -> Result<*mut u8> {
    if len == 0 {
        return Ok(ptr::null_mut());
    }
    let take = || NonNull::new((mpi().take_attached)(len));
    // Sends that have finished give their room back only in a poll.
    let room = take().or_else(|| {
        progress();
        take()
    });
    room.map(NonNull::as_ptr).ok_or(Code::BUFFER)
}

fn free_room(room: *mut u8) {
    if !room.is_null() {
        // SAFETY: it came from `take_room`, and nothing reads it any more.
        unsafe { (mpi().free_attached)(room) };
    }
}

fn copy_sent(runtime: &mut Runtime, done: Completion) {
    free_room(ptr::with_exposed_provenance_mut(done.context[1]));
    if let Err(error) = done.result {
        runtime.peers.report(&error);
    }
}

pub unsafe extern "C" fn start(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    rank: c_int,
    tag: c_int,
    mode: c_int,
    communicator: &Communicator,
    out: *mut NonNull<Request>,
) -> c_int {
    boundary(
        #[inline(always)]
        || {
            let send =
                Send { buffer: Buffer { base, count, datatype }, rank, tag, mode, communicator };
            // SAFETY: MPI has the application leave the buffer alone, and `out` is for the request.
            unsafe {
                let request =
                    send.begin(Sequel { holder: Holder::New(communicator), is_awaited: false })?;
                out.write(request.map_or(mpi().request_empty.into(), |request| request.0.cast()));
            }
            Ok(())
        },
    )
}

pub unsafe extern "C" fn block(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    rank: c_int,
    tag: c_int,
    mode: c_int,
    communicator: &Communicator,
) -> c_int {
    #[inline(never)]
    fn finish(request: Handle) -> Result<()> {
        request.finish(None)
    }
    boundary(
        #[inline(always)]
        || {
            let send =
                Send { buffer: Buffer { base, count, datatype }, rank, tag, mode, communicator };
            // SAFETY: the send finishes before we return.
            unsafe { send.begin(Sequel { holder: Holder::New(communicator), is_awaited: true }) }?
                .map_or(Ok(()), finish)
        },
    )
}
