//! The requests of `MPI_Rput` and its like.

use std::{
    cell::Cell,
    ffi::c_int,
    ptr::{self, NonNull},
};

use super::{
    far::Through,
    window::{Route, Window},
};
use crate::{
    code::{Code, Result, SUCCESS, boundary},
    mpi::{
        mpi,
        request::{self, Status, kind},
        window::Win,
    },
    runtime::{Runtime, with},
};

/// Its cells are used inside the runtime until it is complete.
#[repr(C)]
pub struct Request {
    head: request::Request,
    /// It was freed before it was complete.
    is_orphan: Cell<bool>,
}

impl Window {
    /// A request that completes once our operations on `rank` have let go of their buffers.
    pub fn request_for(&self, rank: c_int, win: &Win) -> Result<NonNull<request::Request>> {
        let target = self.target(rank)?;
        if let Route::Copied(_) = target.route {
            self.submit()?;
        }
        if target.link.has_passed(Through::Holding) {
            self.breathe();
            return target.link.health().map(|()| mpi().request_empty.into());
        }
        let head = request::Request::new(kind::WINDOW, free, cancel);
        head.owner.set(ptr::from_ref(win).cast());
        let request = Box::new(Request { head, is_orphan: Cell::new(false) });
        let request = NonNull::from(Box::leak(request));
        if let Err(code) = self.follow_with(target, request) {
            // SAFETY: nothing else has it.
            unsafe { destroy(request.cast()) };
            return Err(code);
        }
        Ok(request.cast())
    }
}

/// # Safety
/// The request was followed, and has not been completed.
pub unsafe fn complete(runtime: &mut Runtime, request: NonNull<Request>, result: Result<()>) {
    // SAFETY: one that is freed meanwhile stays, as an orphan.
    unsafe {
        let Request { head, is_orphan } = request.as_ref();
        if is_orphan.get() {
            return runtime.later(destroy, request.cast());
        }
        head.status
            .set(Status { error: result.map_or_else(Code::get, |()| SUCCESS), ..Status::EMPTY });
        head.signal();
    }
}

unsafe fn destroy(request: NonNull<()>) {
    // SAFETY: it is a request that nothing will use again.
    unsafe { Box::from_raw(request.cast::<Request>().as_ptr()) }.head.retire();
}

unsafe extern "C" fn free(request: &mut NonNull<request::Request>) -> c_int {
    boundary(|| {
        let request = std::mem::replace(request, mpi().request_null.into()).cast::<Request>();
        // SAFETY: only our requests have this function, and the program has given it up.
        unsafe {
            let Request { head, is_orphan } = request.as_ref();
            let orphan = |_: &mut _| {
                is_orphan.set(!head.is_complete());
                is_orphan.get()
            };
            if !with(orphan) {
                destroy(request.cast());
            }
        }
        Ok(())
    })
}

unsafe extern "C" fn cancel(_: NonNull<request::Request>, _: c_int) -> c_int {
    Code::REQUEST.get()
}
