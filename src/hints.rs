//! Keeping what is rare from costing anything on the common path.

/// A copy of a value that goes to a call off the common path. Without it, the
/// compiler would keep the value in memory on the common path too.
#[inline(always)]
pub fn spill<T: Copy>(value: T) -> T {
    std::hint::black_box(value)
}

/// The same for the result of such a call.
#[inline(always)]
pub fn unspill<T>(value: T) -> T {
    std::hint::black_box(&value);
    value
}

/// Marks a branch as the one that should pay for saving registers.
#[cold]
#[inline]
pub fn cold_path() {}
