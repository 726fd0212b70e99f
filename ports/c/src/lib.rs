//! The C interface. `include/prepost.h` is generated from these files, and their comments are its own.
//!
//! The header's opening comment says once what every call requires of its pointers. That is the
//! contract that each `unsafe` function here relies on.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, non_camel_case_types)]
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

mod status;

mod endpoint;
mod handles;
#[allow(dead_code, reason = "some constants are only for the header")]
mod structs;

#[allow(dead_code, reason = "some constants are only for the header")]
mod peers;

mod buffer;
mod send;

mod receive;

mod completion;
mod waiting;

#[allow(dead_code, reason = "some constants are only for the header")]
mod one_sided;

mod atomics;

mod counters;
mod memory;
