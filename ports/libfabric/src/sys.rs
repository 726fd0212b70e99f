//! libfabric's types, flags and logging calls, as its headers declare them.
#![allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    nonstandard_style,
    unsafe_op_in_unsafe_fn,
    unused
)]

include!(concat!(env!("OUT_DIR"), "/libfabric.rs"));

/// No address: any source in a receive, and an unknown one in a completion.
pub const NO_ADDRESS: fi_addr_t = fi_addr_t::MAX;

/// A pointer that means something only to the application.
pub type Opaque = *mut std::ffi::c_void;

/// A pointer to bytes that we only read.
pub type Input = *const std::ffi::c_void;
