//! What a program can do so that its buffers move faster.

use std::{
    collections::BTreeMap,
    ffi::c_void,
    sync::{Mutex, OnceLock, PoisonError},
};

use prepost::{Error, Segment, SharedBuffer, Unmappings};

use crate::{
    status::{guarded, prepost_status},
    structs::out,
};

/// By their addresses.
static SHARED: Mutex<BTreeMap<usize, SharedBuffer>> = Mutex::new(BTreeMap::new());

/// Zeroed memory to send from, which a peer on this host reads with one plain copy, and which verbs
/// registers once. A peer that has read part of it can read all of it. Each takes a file descriptor,
/// so make a few and keep them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_alloc_shared(
    len: usize,
    data: *mut *mut c_void,
) -> prepost_status {
    guarded(|| {
        let (data, mut buffer) = (out(data)?, SharedBuffer::new(len)?);
        let start = data.write(buffer.as_mut_ptr().cast());
        SHARED.lock().unwrap_or_else(PoisonError::into_inner).insert(start.addr(), buffer);
        Ok(())
    })
}

/// Frees what prepost_alloc_shared() gave.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_free_shared(data: *mut c_void) -> prepost_status {
    guarded(|| {
        let buffer = SHARED.lock().unwrap_or_else(PoisonError::into_inner).remove(&data.addr());
        buffer.map(drop).ok_or(Error::Invalid("it is not from prepost_alloc_shared, or is freed"))
    })
}

/// For an MPI that has hooks on munmap and its kin: promises to call prepost_report_unmapping() from
/// now on. A buffer that goes over verbs again and again is then registered once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_promise_unmappings() {
    static PROMISE: OnceLock<Unmappings> = OnceLock::new();
    PROMISE.get_or_init(|| Unmappings::promise());
}

/// Says that pages are about to be unmapped, replaced, moved or discarded. It takes no lock and
/// allocates nothing, so any thread may call it from within an allocator.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_report_unmapping(data: *mut c_void, len: usize) {
    Unmappings::report(Segment { ptr: data.cast(), len });
}
