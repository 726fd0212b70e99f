//! Receives, of a message that is still to match and of one that a probe has claimed.

use std::{ffi::c_int, hint::black_box, ptr::NonNull};

use prepost::Filter;

use super::{
    postponed::receive_direct,
    request::{Handle, Holder},
    route::{self, Route},
};
use crate::{
    code::{Result, boundary},
    mpi::{
        ANY_SOURCE,
        communicator::Communicator,
        datatype::{Buffer, Datatype},
        mpi,
        object::Object,
        request::{Message, Request, Status},
    },
    runtime::{progress, with},
};

#[derive(Clone, Copy)]
pub struct Receive<'a> {
    pub buffer: Buffer<'a>,
    pub source: c_int,
    pub tag: c_int,
    pub communicator: &'a Communicator,
}

impl Receive<'_> {
    /// # Safety
    /// The buffer stays valid, and is left alone, until the request has completed.
    #[inline(always)]
    pub unsafe fn post(self, holder: Holder<'_>) -> Result<Handle> {
        let route = Route::of(self.communicator);
        let filter = match route.known_peer(self.source) {
            Some(peer) => Some(route.filter(self.tag).source(peer)),
            None => (self.source == ANY_SOURCE).then(|| route.filter(self.tag)),
        };
        let (Some(filter), Some(bytes)) = (filter, self.buffer.plain()) else {
            // The copies keep the originals in registers.
            let Self { buffer, source, tag, communicator } = black_box(self);
            // SAFETY: the caller's promise.
            return unsafe {
                post_any(buffer, route::filter(communicator, source, tag)?, black_box(holder))
            };
        };
        with(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |runtime| unsafe {
                if runtime.matching().is_idle() {
                    return Ok(runtime.postpone(filter, bytes, holder));
                }
                match runtime.engine.recv_raw(filter, &[bytes]) {
                    Ok(id) => Ok(runtime.follow_receive(id, holder)),
                    Err(error) => Err(runtime.peers.report(&error)),
                }
            },
        )
    }

    /// Receives with no request, if the message comes at once and by the shortest way.
    ///
    /// # Safety
    /// The buffer is valid.
    #[inline(always)]
    unsafe fn at_once(self) -> Option<Status> {
        let route = Route::of(self.communicator);
        let filter = route.filter(self.tag).source(route.known_peer(self.source)?);
        let room = self.buffer.plain()?;
        with(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |runtime| unsafe {
                receive_direct(runtime.matching(), filter, room).as_ref().map(route::status)
            },
        )
    }
}

/// # Safety
/// As for [`Receive::post`].
#[inline(never)]
unsafe fn post_any(buffer: Buffer<'_>, filter: Filter, holder: Holder<'_>) -> Result<Handle> {
    // SAFETY: the caller's promise, and the request keeps the datatype.
    let room = match unsafe { buffer.describe() } {
        Ok(room) => room,
        Err(error) => return Err(with(|runtime| runtime.peers.report(&error))),
    };
    with(
        #[inline(always)]
        |runtime| match runtime.matching().recv_described(filter, room) {
            Ok(id) => {
                let request = runtime.follow_receive(id, holder);
                request.keep(buffer.datatype);
                Ok(request)
            }
            Err(error) => Err(runtime.peers.report(&error)),
        },
    )
}

/// Takes the message from the application, and starts receiving it.
///
/// # Safety
/// As for [`Receive::post`], and one of our probes has made the message.
unsafe fn post_claimed(buffer: Buffer<'_>, message: &mut *mut Message) -> Result<Handle> {
    // SAFETY: the caller's promises. The message had retained its communicator.
    unsafe {
        let message = Box::from_raw(std::mem::replace(message, mpi().message_null.cast()));
        let claim = with(|runtime| {
            runtime
                .engine
                .claim_from_bits(message.claim)
                .map_err(|error| runtime.peers.report(&error))
        });
        let holder = Holder::New(message.communicator.as_ref());
        let request = claim.and_then(|claim| post_any(buffer, claim.into(), holder));
        // On Open MPI's own layers a rank's message to itself arrives at once, even one that was
        // sent synchronously. Programs count on that, and drop the buffer.
        if let Ok(request) = request
            && message.source == message.communicator.as_ref().rank()
        {
            while request.is_open() && progress() > 0 {}
        }
        Object::release(message.communicator);
        request
    }
}

pub unsafe extern "C" fn start(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    source: c_int,
    tag: c_int,
    communicator: &Communicator,
    out: *mut NonNull<Request>,
) -> c_int {
    boundary(
        #[inline(always)]
        || {
            let receive =
                Receive { buffer: Buffer { base, count, datatype }, source, tag, communicator };
            // SAFETY: MPI has the application leave the buffer alone, and `out` is for the request.
            unsafe { out.write(receive.post(Holder::New(communicator))?.0.cast()) };
            Ok(())
        },
    )
}

pub unsafe extern "C" fn block(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    source: c_int,
    tag: c_int,
    communicator: &Communicator,
    out: Option<&mut Status>,
) -> c_int {
    #[inline(never)]
    unsafe fn post_and_wait(receive: Receive<'_>, out: Option<&mut Status>) -> Result<()> {
        // SAFETY: the receive finishes before we return.
        unsafe { receive.post(Holder::New(receive.communicator)) }?.finish(out)
    }
    boundary(
        #[inline(always)]
        || {
            let receive =
                || Receive { buffer: Buffer { base, count, datatype }, source, tag, communicator };
            // SAFETY: the application's buffer is valid.
            unsafe {
                let Some(status) = receive().at_once() else {
                    return post_and_wait(receive(), out);
                };
                status.give(out);
            }
            Ok(())
        },
    )
}

pub unsafe extern "C" fn start_claimed(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    message: &mut *mut Message,
    out: *mut NonNull<Request>,
) -> c_int {
    boundary(|| {
        // SAFETY: as in `start`.
        unsafe { out.write(post_claimed(Buffer { base, count, datatype }, message)?.0.cast()) };
        Ok(())
    })
}

pub unsafe extern "C" fn block_claimed(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    message: &mut *mut Message,
    out: Option<&mut Status>,
) -> c_int {
    // SAFETY: the receive finishes before we return.
    boundary(|| unsafe { post_claimed(Buffer { base, count, datatype }, message) }?.finish(out))
}
