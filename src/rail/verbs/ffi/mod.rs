//! A thin layer over libibverbs: owned handles, and errors in place of null pointers.

pub mod barrier;
mod completions;
mod device;
mod library;
mod memory;
mod queues;

use std::{
    ffi::{CStr, c_char, c_int},
    io,
    ptr::NonNull,
};

pub use completions::{Completion, CompletionQueues};
pub use device::{Device, Gid, GidKind, Notice, PortState};
pub use memory::{Block, Piece, Pinned, Registration, Rights};
pub use queues::{Op, QueuePair, Route, SharedQueue, Work};
use rustix::process::{Pid, getpid};

/// A libibverbs object, with the function that destroys it.
struct Handle<T> {
    raw: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    owner: Pid,
}

// SAFETY: libibverbs allows any thread to use its objects, and locks them itself.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes what a constructor has just returned, which is null with `errno` set on failure.
    ///
    /// # Safety
    /// `raw` must be null or ours to pass to `destroy`, for as long as the handle lives.
    unsafe fn new(raw: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { raw, destroy, owner: getpid() })
    }

    #[inline]
    fn get(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// Whether we are a forked child, which shares the kernel's object with its parent.
    fn is_inherited(&self) -> bool {
        self.owner != getpid()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: `new` was promised this. It fails only on a device that is gone.
            unsafe { (self.destroy)(self.get()) };
        }
    }
}

/// Most calls return an error number, and some return -1 and set `errno`.
#[inline]
fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.abs())),
    }
}

/// An entry of a device's table of functions, which is how posting and polling are reached.
#[inline]
fn supported<F>(function: Option<F>) -> io::Result<F> {
    function.ok_or_else(|| io::ErrorKind::Unsupported.into())
}

/// # Safety
/// `text` must point to a C string.
unsafe fn owned(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
