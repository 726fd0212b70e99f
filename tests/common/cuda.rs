//! The CUDA driver as a test's own application would use it, apart from the engine.
#![allow(unsafe_code, dead_code)]

use std::{ffi::c_int, sync::LazyLock};

use libloading::{Library, Symbol};
use prepost::Segment;

// SAFETY: the driver's initialisers are its own affair.
static DRIVER: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());

fn symbol<T>(name: &str) -> Symbol<'static, T> {
    // SAFETY: each function that the tests name takes up to three integers, and returns one or none.
    unsafe { DRIVER.get(name.as_bytes()) }.unwrap()
}

#[track_caller]
pub fn call(name: &str, [a, b, c]: [usize; 3]) {
    let code = symbol::<extern "C" fn(usize, usize, usize) -> c_int>(name)(a, b, c);
    assert_eq!(code, 0, "{name}");
}

/// The result that a call writes through its first argument.
#[track_caller]
pub fn ask(name: &str, [b, c]: [usize; 2]) -> usize {
    let mut result = 0usize;
    call(name, [(&raw mut result).expose_provenance(), b, c]);
    result
}

/// One of the stand-in's functions for tests.
pub fn stand_in(name: &str, argument: isize) -> isize {
    symbol::<extern "C" fn(isize) -> isize>(&format!("stand_in_{name}"))(argument)
}

/// Runs `work` in the first GPU's context, and leaves the thread without it.
pub fn in_context<T>(work: impl FnOnce() -> T) -> T {
    static CONTEXT: LazyLock<usize> = LazyLock::new(|| {
        call("cuInit", [0; 3]);
        ask("cuDevicePrimaryCtxRetain", [0, 0])
    });
    call("cuCtxPushCurrent_v2", [*CONTEXT, 0, 0]);
    let result = work();
    ask("cuCtxPopCurrent_v2", [0, 0]);
    result
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Cuda {
    Device,
    /// From `cuMemAllocAsync`, which cannot be exported.
    Pool,
    Managed,
    Pinned,
}

pub struct Allocation(pub Cuda, pub Segment);

impl Allocation {
    pub fn holding(kind: Cuda, bytes: &[u8]) -> Self {
        let (name, last) = match kind {
            Cuda::Device => ("cuMemAlloc_v2", 0),
            Cuda::Pool => ("cuMemAllocAsync", 0),
            Cuda::Managed => ("cuMemAllocManaged", 1),
            Cuda::Pinned => ("cuMemAllocHost_v2", 0),
        };
        in_context(|| {
            let address = ask(name, [bytes.len(), last]);
            call("cuMemcpy", [address, bytes.as_ptr().expose_provenance(), bytes.len()]);
            // A copy from pageable memory may return before it has reached the device.
            call("cuStreamSynchronize", [0; 3]);
            Self(
                kind,
                Segment { ptr: std::ptr::with_exposed_provenance_mut(address), len: bytes.len() },
            )
        })
    }

    /// What it holds now, on a stream that waits for none of the engine's.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.1.len];
        let to = bytes.as_mut_ptr().expose_provenance();
        in_context(|| call("cuMemcpy", [to, self.1.ptr.addr(), self.1.len]));
        bytes
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let name = if self.0 == Cuda::Pinned { "cuMemFreeHost" } else { "cuMemFree_v2" };
        in_context(|| call(name, [self.1.ptr.addr(), 0, 0]));
    }
}
