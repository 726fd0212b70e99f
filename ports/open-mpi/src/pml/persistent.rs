//! Requests that remember an operation, and start it again and again.

use std::{ffi::c_int, ptr::NonNull, slice};

use super::{
    receive::Receive,
    request::{Handle, Holder, Request},
    send::{Send, Sequel},
};
use crate::{
    code::{Code, SUCCESS, boundary},
    mpi::{
        communicator::Communicator,
        datatype::{Buffer, Datatype},
        request::{self, Status, state},
    },
    runtime::with,
};

#[derive(Clone, Copy)]
enum Operation<'a> {
    Send(Send<'a>),
    Receive(Receive<'a>),
}

/// The request retains the communicator and the datatype that the operation refers to.
#[repr(C)]
struct Persistent<'a> {
    request: Request,
    operation: Operation<'a>,
}

fn create(operation: Operation<'_>) -> NonNull<request::Request> {
    let (Operation::Send(Send { buffer, communicator, .. })
    | Operation::Receive(Receive { buffer, communicator, .. })) = operation;
    let request = Request::new(|head| head.persisting(start));
    request.belong_to(communicator);
    request.keep(buffer.datatype);
    NonNull::from(Box::leak(Box::new(Persistent { request, operation }))).cast()
}

/// # Safety
/// `request` is persistent and closed, and nothing uses it again.
#[cold]
pub unsafe fn destroy(request: Handle) {
    // SAFETY: `create` made it.
    drop(unsafe { Box::from_raw(request.0.cast::<Persistent<'_>>().as_ptr()) });
}

/// A failure goes into the request, since `MPI_Startall` ignores what we return.
///
/// # Safety
/// `request` is persistent and closed.
#[inline(always)]
unsafe fn start_one(request: Handle) {
    request.head.state.set(state::ACTIVE);
    request.head.reset();
    let holder = Holder::Persistent(request);
    // SAFETY: the caller's promise, and MPI has the application leave the buffer alone.
    let started = unsafe {
        match request.0.cast::<Persistent<'_>>().as_ref().operation {
            Operation::Send(send) => send.begin(Sequel { holder, is_awaited: false }),
            Operation::Receive(receive) => receive.post(holder).map(Some),
        }
    };
    if !matches!(started, Ok(Some(_))) {
        let error = started.map_or_else(Code::get, |_| SUCCESS);
        with(|runtime| runtime.end(request, Status { error, ..Status::EMPTY }));
    }
}

pub unsafe extern "C" fn start(count: usize, requests: *const NonNull<request::Request>) -> c_int {
    boundary(|| {
        // SAFETY: Open MPI passes so many, each of which names this function.
        unsafe {
            for &request in slice::from_raw_parts(requests.cast::<Handle>(), count) {
                if request.is_open() {
                    return Err(Code::REQUEST);
                }
                start_one(request);
            }
        }
        Ok(())
    })
}

pub unsafe extern "C" fn send_init(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    rank: c_int,
    tag: c_int,
    mode: c_int,
    communicator: &Communicator,
    out: *mut NonNull<request::Request>,
) -> c_int {
    boundary(|| {
        let send = Send { buffer: Buffer { base, count, datatype }, rank, tag, mode, communicator };
        // SAFETY: `out` is for the request.
        unsafe { out.write(create(Operation::Send(send))) };
        Ok(())
    })
}

pub unsafe extern "C" fn receive_init(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    source: c_int,
    tag: c_int,
    communicator: &Communicator,
    out: *mut NonNull<request::Request>,
) -> c_int {
    boundary(|| {
        let receive =
            Receive { buffer: Buffer { base, count, datatype }, source, tag, communicator };
        // SAFETY: `out` is for the request.
        unsafe { out.write(create(Operation::Receive(receive))) };
        Ok(())
    })
}
