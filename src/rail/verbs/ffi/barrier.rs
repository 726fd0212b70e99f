//! Ordering our accesses to memory against those of an adapter.
//!
//! On AArch64, Rust's fences and atomics order accesses only among the cores, which are the *inner*
//! shareable domain. An adapter is in the outer one.

#[cfg(not(target_arch = "aarch64"))]
use std::sync::atomic::{Ordering, fence};

/// Keeps later loads and stores behind the loads that saw what the adapter has written.
#[inline(always)]
pub fn after_loads() {
    // SAFETY: it only orders accesses.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("dmb oshld", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    fence(Ordering::Acquire);
}

/// Keeps later stores, which the adapter may read, behind all that we have done.
#[inline(always)]
pub fn before_stores() {
    #[cfg(target_arch = "aarch64")]
    full();
    #[cfg(not(target_arch = "aarch64"))]
    fence(Ordering::Release);
}

/// Keeps everything on its side.
#[inline(always)]
pub fn full() {
    // SAFETY: it only orders accesses.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    fence(Ordering::SeqCst);
}
