//! The libfabric provider `prepost`: a translation of libfabric's calls onto the engine's API.
//!
//! `object` is the one door from C. Each other module is one kind of libfabric object: its state,
//! then its table of calls.
#![allow(unsafe_code, reason = "every call comes from C, with pointers")]

mod address_vector;
mod c;
mod counter;
mod domain;
mod endpoint;
mod errno;
mod fabric;
mod info;
mod lock;
mod log;
mod object;
mod open_mpi;
mod queue;
mod region;
mod sys;
mod wait;

use std::{ffi::CStr, ptr};

const NAME: &CStr = c"prepost";

/// libfabric skips a provider whose interface is older than the one that the application asks for.
/// Its structures only grow, so one binary serves 1.x and 2.x.
const INTERFACE: u32 = (2 << 16) | 99;

/// Only libfabric writes to this, while it loads us.
static mut PROVIDER: sys::fi_provider = sys::fi_provider {
    version: (number(env!("CARGO_PKG_VERSION_MAJOR")) << 16)
        | number(env!("CARGO_PKG_VERSION_MINOR")),
    fi_version: INTERFACE,
    context: sys::fi_context { internal: [ptr::null_mut(); 4] },
    name: NAME.as_ptr(),
    getinfo: Some(info::get),
    fabric: Some(fabric::open),
    cleanup: None,
};

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("cargo gives versions as numbers"),
    }
}

/// The entry point that libfabric looks for.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut sys::fi_provider {
    &raw mut PROVIDER
}
