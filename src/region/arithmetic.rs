//! Atomic arithmetic, on the target's CPU.
//!
//! An aligned element of up to 8 bytes changes by compare-and-swap, so the update is atomic
//! against any thread or process. The rest rely on the table's lock.

use std::{
    cmp::Ordering::{Equal, Greater, Less},
    sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering},
};

use bytemuck::{Pod, bytes_of, cast, pod_read_unaligned};

use super::{Atomic, Element, Operation};

/// Applies `atomic` to the elements at `target`, with the operands in `values`, and leaves the
/// old elements in their place. Missing comparands count as zero.
///
/// # Safety
/// `values.len()` bytes at `target` must be readable and, unless the operation is `Read`, writable.
pub unsafe fn apply(atomic: Atomic, target: *mut u8, values: &mut [u8], comparands: &[u8]) {
    let apply = match atomic.element {
        Element::I8 => apply_as::<i8>,
        Element::U8 => apply_as::<u8>,
        Element::I16 => apply_as::<i16>,
        Element::U16 => apply_as::<u16>,
        Element::I32 => apply_as::<i32>,
        Element::U32 => apply_as::<u32>,
        Element::I64 => apply_as::<i64>,
        Element::U64 => apply_as::<u64>,
        Element::I128 => apply_as::<i128>,
        Element::U128 => apply_as::<u128>,
        Element::F32 => apply_as::<f32>,
        Element::F64 => apply_as::<f64>,
        Element::ComplexF32 => apply_as::<[f32; 2]>,
        Element::ComplexF64 => apply_as::<[f64; 2]>,
    };
    // SAFETY: the caller's promise is passed on.
    unsafe { apply(atomic.operation, target, values, comparands) }
}

/// # Safety
/// As for [`apply`].
unsafe fn apply_as<T: Number>(
    operation: Operation,
    target: *mut u8,
    values: &mut [u8],
    comparands: &[u8],
) {
    let mut comparands = comparands.chunks_exact(size_of::<T>()).map(pod_read_unaligned);
    for (index, value) in values.chunks_exact_mut(size_of::<T>()).enumerate() {
        let (operand, comparand) = (pod_read_unaligned(value), comparands.next());
        let change = |old| changed(operation, old, operand, comparand.unwrap_or(T::zeroed()));
        // SAFETY: the element is among the caller's, and `Read` never changes one.
        let old: T = unsafe { update(target.cast::<T>().add(index), change) };
        value.copy_from_slice(bytes_of(&old));
    }
}

/// Replaces `*element` with what `change` makes of it, if anything, and returns the old value.
///
/// # Safety
/// The element must be readable, and writable if `change` ever returns a value.
unsafe fn update<T: Pod>(element: *mut T, change: impl Fn(T) -> Option<T>) -> T {
    macro_rules! through {
        ($atomic:ty) => {{
            // SAFETY: the element has the size of this atomic, and is aligned to it. The load is
            // relaxed, which read-only memory allows.
            let word = unsafe { <$atomic>::from_ptr(element.cast()) };
            let (Ok(old) | Err(old)) =
                word.fetch_update(Ordering::SeqCst, Ordering::Relaxed, |old| {
                    change(cast(old)).map(cast)
                });
            std::sync::atomic::fence(Ordering::Acquire);
            cast(old)
        }};
    }
    match (size_of::<T>(), element.addr() % size_of::<T>()) {
        (1, _) => through!(AtomicU8),
        (2, 0) => through!(AtomicU16),
        (4, 0) => through!(AtomicU32),
        (8, 0) => through!(AtomicU64),
        // SAFETY: the caller vouches for the element, and any bytes are a valid `T`.
        _ => unsafe {
            let old = element.read_unaligned();
            if let Some(new) = change(old) {
                element.write_unaligned(new);
            }
            old
        },
    }
}

/// The element's new value, or `None` if it stays as it is.
#[inline]
fn changed<T: Number>(operation: Operation, old: T, operand: T, comparand: T) -> Option<T> {
    let truth = |value: T| value != T::zeroed();
    let logical = |value| Some(if value { T::ONE } else { T::zeroed() });
    let swap_if = |orders: &[_]| orders.contains(&comparand.partial_cmp(&old)?).then_some(operand);
    match operation {
        Operation::Min => (operand < old).then_some(operand),
        Operation::Max => (operand > old).then_some(operand),
        Operation::Sum => Some(old.sum(operand)),
        Operation::Product => Some(old.product(operand)),
        Operation::LogicalOr => logical(truth(old) || truth(operand)),
        Operation::LogicalAnd => logical(truth(old) && truth(operand)),
        Operation::LogicalXor => logical(truth(old) != truth(operand)),
        Operation::BitOr => Some(bitwise(old, operand, |a, b| a | b)),
        Operation::BitAnd => Some(bitwise(old, operand, |a, b| a & b)),
        Operation::BitXor => Some(bitwise(old, operand, |a, b| a ^ b)),
        Operation::Read => None,
        Operation::Write => Some(operand),
        Operation::SwapIfEqual => swap_if(&[Equal]),
        Operation::SwapIfNotEqual => (comparand != old).then_some(operand),
        Operation::SwapIfLessOrEqual => swap_if(&[Less, Equal]),
        Operation::SwapIfLess => swap_if(&[Less]),
        Operation::SwapIfGreaterOrEqual => swap_if(&[Greater, Equal]),
        Operation::SwapIfGreater => swap_if(&[Greater]),
        Operation::MaskedSwap => {
            let kept = bitwise(old, comparand, |bits, mask| bits & !mask);
            Some(bitwise(kept, bitwise(operand, comparand, |bits, mask| bits & mask), |a, b| a | b))
        }
    }
}

fn bitwise<T: Pod>(mut a: T, b: T, combine: impl Fn(u8, u8) -> u8) -> T {
    for (a, &b) in bytemuck::bytes_of_mut(&mut a).iter_mut().zip(bytes_of(&b)) {
        *a = combine(*a, b);
    }
    a
}

trait Number: Pod + PartialOrd {
    const ONE: Self;
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($($type:ty),+: $one:expr, |$a:ident, $b:ident| $sum:expr, $product:expr) => {$(
        impl Number for $type {
            const ONE: Self = $one;
            fn sum(self, $b: Self) -> Self {
                let $a = self;
                $sum
            }
            fn product(self, $b: Self) -> Self {
                let $a = self;
                $product
            }
        }
    )+};
}

numbers!(i8, u8, i16, u16, i32, u32, i64, u64, i128, u128:
    1, |a, b| a.wrapping_add(b), a.wrapping_mul(b));
numbers!(f32, f64: 1.0, |a, b| a + b, a * b);
numbers!([f32; 2], [f64; 2]: [1.0, 0.0],
    |a, b| [a[0] + b[0], a[1] + b[1]], [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]);

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::{super::Scalar, Operation::*, *};

    /// The element after `operation`, which must be the same aligned and not, between guards.
    fn after<T: Scalar + PartialEq + Debug>(operation: Operation, old: T, with: [T; 2]) -> T {
        let atomic = Atomic::new(operation, T::ELEMENT, true).unwrap();
        assert_eq!(T::ELEMENT.size(), size_of::<T>());
        let [aligned, unaligned] = [16, 17].map(|at| {
            let mut words = [0u128; 3];
            let (memory, end) =
                (bytemuck::cast_slice_mut::<_, u8>(&mut words), at + size_of::<T>());
            memory[at..end].copy_from_slice(bytes_of(&old));
            let mut value = bytes_of(&with[0]).to_vec();
            // SAFETY: one element lies at `at`.
            unsafe { apply(atomic, memory[at..].as_mut_ptr(), &mut value, bytes_of(&with[1])) };
            assert_eq!(value, bytes_of(&old));
            assert_eq!((memory[at - 1], memory[end]), (0, 0));
            pod_read_unaligned::<T>(&memory[at..end])
        });
        assert_eq!(aligned, unaligned);
        aligned
    }

    #[test]
    fn each_operation_gives_its_result_for_every_integer_type() {
        #[rustfmt::skip]
        let cases = [
            (Min, 10), (Max, 12), (Sum, 22), (Product, 120), (LogicalOr, 1), (LogicalAnd, 1),
            (LogicalXor, 0), (BitOr, 14), (BitAnd, 8), (BitXor, 6), (Read, 12), (Write, 10),
            (MaskedSwap, 14),
        ];
        macro_rules! check {
            ($($type:ty),*) => {$(for (operation, new) in cases {
                assert_eq!(after::<$type>(operation, 12, [10, 3]), new as $type, "{operation:?}");
            })*};
        }
        check!(i8, u8, i16, u16, i32, u32, i64, u64, i128, u128);
    }

    #[test]
    fn swaps_compare_the_comparand_with_the_old_value() {
        for (operation, swapped) in [
            (SwapIfEqual, [false, true, false]),
            (SwapIfNotEqual, [true, false, true]),
            (SwapIfLessOrEqual, [true, true, false]),
            (SwapIfLess, [true, false, false]),
            (SwapIfGreaterOrEqual, [false, true, true]),
            (SwapIfGreater, [false, false, true]),
        ] {
            assert_eq!([-1, 5, 6].map(|c| after(operation, 5i32, [9, c]) == 9), swapped);
            assert_eq!([-1.0, 5.0, 6.0].map(|c| after(operation, 5f64, [9.0, c]) == 9.0), swapped);
        }
    }

    #[test]
    fn signs_overflow_and_odd_floats_follow_c() {
        assert_eq!(after(Min, 1i8, [-1, 0]), -1);
        assert_eq!(after(Min, 1u8, [255, 0]), 1);
        assert_eq!(after(Sum, u64::MAX, [2, 0]), 1);
        assert_eq!(after(Product, i16::MIN, [-1, 0]), i16::MIN);
        assert_eq!(after(Max, 1f32, [f32::NAN, 0.0]), 1.0);
        assert_eq!(after(LogicalOr, -0f64, [0.0, 0.0]), 0.0);
        assert_eq!(after(LogicalAnd, 2f32, [0.0, 0.0]), 0.0);
        assert_eq!(after(SwapIfEqual, -0f64, [7.0, 0.0]), 7.0);
    }

    #[test]
    fn complex_numbers_multiply_as_such() {
        assert_eq!(after(Product, [1f32, 2.0], [[3.0, 4.0]; 2]), [-5.0, 10.0]);
        assert_eq!(after(Sum, [1f64, 2.0], [[3.0, 4.0]; 2]), [4.0, 6.0]);
        assert_eq!(after(LogicalXor, [0f64, 2.0], [[0.0; 2]; 2]), [1.0, 0.0]);
    }
}
