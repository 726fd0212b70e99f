//! Reading and writing the caller's pointers, and the structs that can grow.

use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    ptr, slice,
    time::Duration,
};

use prepost::{Error, Result, Segment};

const NULL: Error = Error::Invalid("a pointer that the call needs is null");
const TOO_SMALL: Error = Error::Invalid("set the struct's `size` to its sizeof");

/// As a timeout: none.
pub const PREPOST_FOREVER: i64 = -1;

#[inline(always)]
pub fn deadline(nanoseconds: i64) -> Option<Duration> {
    u64::try_from(nanoseconds).ok().map(Duration::from_nanos)
}

/// A `#[repr(C)]` struct that begins with its size, and for which all zeros are a value.
///
/// A field that is added later needs the size of the first release here, in place of today's.
pub unsafe trait Growing: Copy {}

/// The size that the caller's struct has.
#[inline(always)]
pub unsafe fn size<T: Growing>(given: *const T) -> Result<usize> {
    if given.is_null() {
        return Err(NULL);
    }
    let size = given.cast::<usize>().read();
    if size < size_of::<T>() { Err(TOO_SMALL) } else { Ok(size) }
}

/// A program that was built against a later header may leave its new fields at zero.
#[inline(always)]
pub unsafe fn read<T: Growing>(given: *const T) -> Result<T> {
    let rest = size(given)? - size_of::<T>();
    if slice::from_raw_parts(given.add(1).cast::<u8>(), rest).iter().any(|&byte| byte != 0) {
        return Err(Error::Invalid("the struct uses a field that this libprepost is too old for"));
    }
    Ok(given.read())
}

/// Fills all of a struct but its size, which [`size`] has checked.
#[inline(always)]
pub unsafe fn write<T: Growing>(to: *mut T, value: T) {
    let (from, to) = (ptr::from_ref(&value).cast::<usize>(), to.cast::<usize>());
    ptr::copy_nonoverlapping(from.add(1), to.add(1), size_of::<T>() / size_of::<usize>() - 1);
}

/// Where a result goes. It is checked before the call has any effect.
#[inline(always)]
pub unsafe fn out<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    pointer.cast::<MaybeUninit<T>>().as_mut().ok_or(NULL)
}

/// Gives a result that the caller may not want.
#[inline(always)]
pub unsafe fn offer<T>(pointer: *mut T, value: T) {
    if !pointer.is_null() {
        pointer.write(value);
    }
}

pub unsafe fn given<'a, T>(pointer: *const T) -> Result<&'a T> {
    pointer.as_ref().ok_or(NULL)
}

pub unsafe fn string<'a>(text: *const c_char) -> Result<&'a str> {
    CStr::from_ptr(given(text)?).to_str().map_err(|_| Error::Invalid("the text is not UTF-8"))
}

/// A buffer. An empty one may be null.
#[inline(always)]
pub fn segment<T>(data: *const T, len: usize) -> Result<Segment> {
    if data.is_null() {
        return empty(len).map(|()| Segment { ptr: ptr::dangling_mut(), len: 0 });
    }
    if len > isize::MAX as usize {
        return Err(Error::Invalid("the length is negative, or larger than any buffer"));
    }
    Ok(Segment { ptr: data.cast_mut().cast(), len })
}

#[cold]
fn empty(len: usize) -> Result<()> {
    if len == 0 { Ok(()) } else { Err(Error::Invalid("the buffer is null, and not empty")) }
}

#[inline(always)]
pub unsafe fn bytes<'a, T>(data: *const T, len: usize) -> Result<&'a [u8]> {
    segment(data, len).map(|it| slice::from_raw_parts(it.ptr, it.len))
}

#[inline(always)]
pub unsafe fn bytes_mut<'a, T>(data: *mut T, len: usize) -> Result<&'a mut [u8]> {
    segment(data, len).map(|it| slice::from_raw_parts_mut(it.ptr, it.len))
}
