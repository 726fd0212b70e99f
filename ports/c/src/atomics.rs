//! Atomic operations on a peer's regions.

use std::{
    ffi::{c_int, c_void},
    slice,
};

use prepost::{Element, Error, Operation, Result};

use crate::{
    completion::{prepost_request, started},
    endpoint::prepost_endpoint,
    handles::{call, perform},
    one_sided::{place, prepost_place},
    status::prepost_status,
    structs::{self, Growing, deadline, offer, segment},
};

/// The types that atomics work on, in the host's byte order.
#[repr(C)]
#[allow(dead_code, reason = "C passes numbers, which index `ELEMENTS`")]
pub enum prepost_element {
    PREPOST_INT8,
    PREPOST_UINT8,
    PREPOST_INT16,
    PREPOST_UINT16,
    PREPOST_INT32,
    PREPOST_UINT32,
    PREPOST_INT64,
    PREPOST_UINT64,
    PREPOST_INT128,
    PREPOST_UINT128,
    PREPOST_FLOAT,
    PREPOST_DOUBLE,
    PREPOST_COMPLEX_FLOAT,
    PREPOST_COMPLEX_DOUBLE,
}

const ELEMENTS: [Element; 14] = {
    use Element::*;
    [I8, U8, I16, U16, I32, U32, I64, U64, I128, U128, F32, F64, ComplexF32, ComplexF64]
};

/// What an atomic makes of each element. Integer arithmetic wraps.
#[repr(C)]
#[allow(dead_code, reason = "C passes numbers, which index `OPERATIONS`")]
pub enum prepost_operation {
    PREPOST_MIN,
    PREPOST_MAX,
    PREPOST_SUM,
    PREPOST_PRODUCT,
    PREPOST_LOGICAL_OR,
    PREPOST_LOGICAL_AND,
    PREPOST_LOGICAL_XOR,
    PREPOST_BIT_OR,
    PREPOST_BIT_AND,
    PREPOST_BIT_XOR,
    /// No change. It needs no operands.
    PREPOST_LOAD,
    /// The operand.
    PREPOST_STORE,
    /// The operand, if the comparand equals the old value. The next five compare in that order too.
    PREPOST_SWAP_IF_EQUAL,
    PREPOST_SWAP_IF_NOT_EQUAL,
    PREPOST_SWAP_IF_LESS_OR_EQUAL,
    PREPOST_SWAP_IF_LESS,
    PREPOST_SWAP_IF_GREATER_OR_EQUAL,
    PREPOST_SWAP_IF_GREATER,
    /// The operand's bits where the comparand has ones.
    PREPOST_MASKED_SWAP,
}

#[rustfmt::skip]
const OPERATIONS: [Operation; 19] = {
    use Operation::*;
    [
        Min, Max, Sum, Product, LogicalOr, LogicalAnd, LogicalXor, BitOr, BitAnd, BitXor, Read, Write,
        SwapIfEqual, SwapIfNotEqual, SwapIfLessOrEqual, SwapIfLess, SwapIfGreaterOrEqual,
        SwapIfGreater, MaskedSwap,
    ]
};

fn operation_of(number: c_int) -> Result<Operation> {
    OPERATIONS.get(number as usize).copied().ok_or(Error::Invalid("there is no such operation"))
}

/// An operation on `count` elements that lie side by side. Each changes atomically.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_atomic {
    pub size: usize,
    /// A prepost_operation.
    pub operation: c_int,
    /// A prepost_element.
    pub element: c_int,
    pub count: usize,
    /// Copied before the call returns, like `comparands`.
    pub operands: *const c_void,
    /// For the swaps only.
    pub comparands: *const c_void,
    /// Where the old values go, or NULL.
    pub results: *mut c_void,
}

unsafe impl Growing for prepost_atomic {}

/// Starts an atomic, and gives PREPOST_STARTED. It runs on the peer's CPU, when that polls. Our atomics
/// on one peer take effect in the order in which they were started.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_atomic(
    endpoint: *mut prepost_endpoint,
    at: *const prepost_place,
    atomic: *const prepost_atomic,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        let (at, atomic) = (place(at)?, structs::read(atomic)?);
        let (operation, element) = (operation_of(atomic.operation)?, atomic.element as usize);
        let element = *ELEMENTS.get(element).ok_or(Error::Invalid("there is no such element"))?;
        let len = atomic.count.saturating_mul(element.size());
        let part = |data: *const c_void| (!data.is_null()).then(|| segment(data, len)).transpose();
        let parts = [part(atomic.operands)?, part(atomic.comparands)?, part(atomic.results)?];
        let [operands, comparands, results] =
            parts.each_ref().map(|part| part.as_ref().map_or(&[][..], slice::from_ref));
        if operands.is_empty() && operation != Operation::Read {
            return Err(Error::Invalid("the operands are null"));
        }
        let open =
            state.endpoint.atomic_raw(at, operation, element, operands, comparands, results)?;
        started(state, open, context, request)
    })
}

/// Applies a prepost_operation that needs no comparand to one uint64_t, and blocks for its `old`
/// value, which may be NULL. After PREPOST_TIMED_OUT it may still take effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_fetch(
    endpoint: *mut prepost_endpoint,
    at: *const prepost_place,
    operation: c_int,
    operand: u64,
    old: *mut u64,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        let (at, operation) = (place(at)?, operation_of(operation)?);
        state.endpoint.fetch(at, operation, operand, deadline(timeout)).map(|it| offer(old, it))
    })
}

/// As prepost_fetch(), and replaces the value with `desired` if it equals `expected`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_compare_swap(
    endpoint: *mut prepost_endpoint,
    at: *const prepost_place,
    expected: u64,
    desired: u64,
    old: *mut u64,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        let swapped = state.endpoint.compare_swap(place(at)?, expected, desired, deadline(timeout));
        swapped.map(|it| offer(old, it))
    })
}
