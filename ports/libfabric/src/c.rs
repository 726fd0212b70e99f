//! Small adapters to C's ways: tables of functions, arrays and output buffers.

use std::{ffi::c_char, slice};

use prepost::Segment;

use crate::{
    errno::Errno,
    sys::{Input, Opaque, iovec},
};

/// A type of function in a table, with a member that returns `-FI_ENOSYS`.
pub trait Refusing {
    const REFUSE: Self;
}

/// The entry for a call that we do not support. libfabric calls through tables without looking.
pub const fn unsupported<F: Refusing>() -> Option<F> {
    Some(F::REFUSE)
}

/// A table that refuses every call, for those that only later headers have.
///
/// # Safety
/// `T` is a size, and then up to 31 optional functions that return an error code.
pub const unsafe fn later_calls<T: Copy>() -> T {
    extern "C" fn refuse() -> isize {
        -Errno::UNSUPPORTED.0 as isize
    }
    #[repr(C)]
    struct Table(usize, [extern "C" fn() -> isize; 31]);
    // SAFETY: the caller's promise. A C function may be given arguments that it does not take.
    unsafe { std::mem::transmute_copy(&Table(size_of::<T>(), [refuse; 31])) }
}

macro_rules! refusing {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<R: From<i16>, $first, $($rest),*> Refusing
            for unsafe extern "C" fn($first, $($rest),*) -> R
        {
            const REFUSE: Self = {
                extern "C" fn refuse<R: From<i16>, $first, $($rest),*>(
                    _: $first, $(_: $rest),*
                ) -> R {
                    R::from(-Errno::UNSUPPORTED.0 as i16)
                }
                refuse
            };
        }
        refusing!($($rest)*);
    };
}
refusing!(A B C D E F G H I J K L);

/// A C array, whose pointer may be null if it is empty.
///
/// # Safety
/// As for `slice::from_raw_parts`, otherwise.
#[inline]
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

/// Copies as much of `bytes` as the `room` at `to` takes, and sets `room` to the whole length.
/// Says whether all of it fitted.
///
/// # Safety
/// `*room` bytes at `to` may be written.
pub unsafe fn give(bytes: &[u8], to: Opaque, room: &mut usize) -> bool {
    let fitting = bytes.len().min(std::mem::replace(room, bytes.len()));
    if fitting > 0 {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<u8>().copy_from(bytes.as_ptr(), fitting) };
    }
    fitting == bytes.len()
}

/// A table as a handle holds it. libfabric never writes to one.
pub const fn table<T>(table: &'static T) -> *mut T {
    std::ptr::from_ref(table).cast_mut()
}

/// Copies as much of `text` as fits, if there is a buffer. Returns the copy, or else `text`.
///
/// # Safety
/// `text` is a C string, and `buffer` is null or has `room` bytes.
pub unsafe fn give_text(text: *const c_char, buffer: *mut c_char, room: usize) -> *const c_char {
    if buffer.is_null() || room == 0 {
        return text;
    }
    // SAFETY: the caller's promise.
    unsafe { libc::snprintf(buffer, room, c"%s".as_ptr(), text) };
    buffer
}

/// A buffer in one piece.
#[inline]
pub fn one(start: Input, len: usize) -> [Segment; 1] {
    [Segment { ptr: start.cast_mut().cast(), len }]
}

/// # Safety
/// As for [`array`].
#[inline]
pub unsafe fn segments<'a>(first: *const iovec, count: usize) -> &'a [Segment] {
    // SAFETY: the caller's promise, and a segment is laid out like an `iovec`.
    unsafe { array(first.cast(), count) }
}
