//! The calls that the current thread is in, in a form that another process can look up.
#![allow(unsafe_code)]

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    mem::MaybeUninit,
    ptr,
};

use serde::{Deserialize, Serialize};

/// Enough to get out of us and an MPI's collectives, and into the program.
const DEPTH: usize = 48;
const RTLD_DL_LINKMAP: c_int = 2;

/// One call that has not returned.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The program or library that made it.
    pub file: String,
    /// An address in the calling instruction, as that file numbers them.
    pub address: u64,
    /// The function that made it, if the file exports that.
    pub symbol: Option<String>,
}

/// The beginning of the loader's `struct link_map`.
#[repr(C)]
struct Loaded {
    shift: usize,
    path: *const c_char,
}

/// The innermost call comes first.
pub fn frames() -> Vec<Frame> {
    let mut returns = [ptr::null_mut(); DEPTH];
    // SAFETY: there is room for so many.
    let count = unsafe { libc::backtrace(returns.as_mut_ptr(), DEPTH as c_int) };
    returns.iter().take(count as usize).filter_map(|&to| frame(to.wrapping_byte_sub(1))).collect()
}

fn frame(address: *mut c_void) -> Option<Frame> {
    let (mut info, mut loaded) = (MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: success fills both, and what they point to stays while we are called from that file.
    unsafe {
        if libc::dladdr1(address, info.as_mut_ptr(), &mut loaded, RTLD_DL_LINKMAP) == 0 {
            return None;
        }
        let text = |text: *const c_char| {
            (!text.is_null() && *text != 0).then(|| CStr::from_ptr(text).to_string_lossy().into())
        };
        let Loaded { shift, path } = *loaded.cast();
        Some(Frame {
            file: text(path).or_else(|| Some(env::current_exe().ok()?.display().to_string()))?,
            address: address.addr().wrapping_sub(shift) as u64,
            symbol: text(info.assume_init().dli_sname),
        })
    }
}
