//! The head that every component begins with.

use std::{cell::UnsafeCell, ffi::c_int};

use crate::code::boundary;

type Hook = Option<extern "C" fn() -> c_int>;

/// `mca_base_component_t`, and the `mca_base_component_data_t` that follows it.
#[repr(C)]
pub struct Head {
    mca_version: [c_int; 3],
    project: [u8; 16],
    project_version: [c_int; 3],
    pub(super) framework: [u8; 32],
    framework_version: [c_int; 3],
    pub(super) name: [u8; 64],
    version: [c_int; 3],
    open: Hook,
    close: Hook,
    query: Hook,
    pub(super) register: Hook,
    /// Flags, which Open MPI may write.
    rest: UnsafeCell<[u32; 17]>,
}

// SAFETY: we never read what Open MPI may write.
unsafe impl Sync for Head {}

impl Head {
    /// For the component `prepost` of `framework`, whose interface has `version`. It is left out
    /// of an MPI that it does not fit.
    pub const fn new(framework: &str, version: [c_int; 3]) -> Self {
        extern "C" fn register() -> c_int {
            boundary(super::load)
        }
        Self {
            mca_version: [2, 1, 0],
            project: padded("ompi"),
            project_version: [0; 3],
            framework: padded(framework),
            framework_version: version,
            name: padded("prepost"),
            version: [
                number(env!("CARGO_PKG_VERSION_MAJOR")),
                number(env!("CARGO_PKG_VERSION_MINOR")),
                number(env!("CARGO_PKG_VERSION_PATCH")),
            ],
            open: None,
            close: None,
            query: None,
            register: Some(register),
            rest: UnsafeCell::new([0; 17]),
        }
    }
}

const fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    bytes
}

const fn number(text: &str) -> c_int {
    match c_int::from_str_radix(text, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}
