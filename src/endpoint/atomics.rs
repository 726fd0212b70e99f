//! Atomic operations on a peer's regions, at each level of the API.
#![allow(unsafe_code)]

use std::time::Duration;

use bytemuck::{bytes_of, bytes_of_mut, cast_slice};
use bytes::BytesMut;

use super::{
    Endpoint,
    one_sided::{extent, room},
};
use crate::{
    Buffer, Descriptor, Element, Error, Operation, Place, Request, Result, Scalar, Segment, limits,
    memory::{Payload, Span},
    protocol::{Kind, Notify, Op},
    rail::RailSet,
    region::Atomic,
};

/// Checks an atomic's arguments, and copies its operands and comparands.
fn prepare<P: Payload>(
    at: Place,
    (operation, element): (Operation, Element),
    [operands, comparands]: [P; 2],
    results: Option<usize>,
) -> Result<Op> {
    let atomic = Atomic::new(operation, element, results.is_some());
    let atomic = atomic.ok_or(Error::Invalid("the operation is not defined for that type"))?;
    let reads = operation == Operation::Read;
    let len = results.unwrap_or(operands.size());
    limits::check(len, limits::ATOMIC as u64, "bytes in an atomic operation")?;
    if !len.is_multiple_of(element.size()) || (!reads && operands.size() != len) {
        return Err(Error::Invalid("operands and results must be equally many whole elements"));
    }
    if comparands.size() != if operation.compares() { len } else { 0 } {
        return Err(Error::Invalid(
            "a swap takes a comparand for each operand, and others take none",
        ));
    }
    let mut op = Op::new(Kind::Atomic(atomic), extent(at, len), false);
    let staged = len + comparands.size();
    op.staged.try_reserve_exact(staged).map_err(|_| Error::no_memory(staged))?;
    op.staged.resize(staged, 0);
    let (first, second) = op.staged.split_at_mut(len);
    if !reads {
        operands.copy_out(0, first.into());
    }
    comparands.copy_out(0, second.into());
    Ok(op)
}

impl<R: RailSet> Endpoint<R> {
    /// Starts applying `operation` to as many elements of a peer's region as there are `operands`,
    /// which are copied.
    ///
    /// Each element changes atomically, on the peer's CPU. Our atomics on one peer take effect in
    /// the order in which they were started.
    pub fn start_update<T: Scalar>(
        &mut self,
        at: impl Into<Place>,
        operation: Operation,
        operands: &[T],
    ) -> Result<Request> {
        let (at, values) = (at.into(), [operands, &[]].map(|part| Span::from(cast_slice(part))));
        let op = prepare(at, (operation, T::ELEMENT), values, None)?;
        self.engine.start_access(at.peer, op, (Descriptor::default(), Buffer::None), Notify::Queue)
    }

    /// As [`start_update`](Self::start_update). The bytes that the elements held before come back
    /// as [`Buffer::Filled`].
    pub fn start_fetch<T: Scalar>(
        &mut self,
        at: impl Into<Place>,
        operation: Operation,
        operands: &[T],
    ) -> Result<Request> {
        self.start_compare(at, operation, operands, &[])
    }

    /// As [`start_fetch`](Self::start_fetch), for an operation that
    /// [compares](Operation::compares).
    pub fn start_compare<T: Scalar>(
        &mut self,
        at: impl Into<Place>,
        operation: Operation,
        operands: &[T],
        comparands: &[T],
    ) -> Result<Request> {
        let (at, len) = (at.into(), size_of_val(operands));
        let values = [operands, comparands].map(|part| Span::from(cast_slice(part)));
        let op = prepare(at, (operation, T::ELEMENT), values, Some(len))?;
        let mut results = BytesMut::new();
        // SAFETY: the request owns the buffer, whose bytes do not move, for as long as the descriptor.
        let memory = unsafe { room(&mut results, len)? };
        self.engine.start_access(at.peer, op, (memory, Buffer::Filled(results)), Notify::Queue)
    }

    /// Applies `operation` to one element of a peer's region, and returns what it held before.
    ///
    /// After [`Error::TimedOut`] the operation may still take effect.
    pub fn fetch<T: Scalar>(
        &mut self,
        at: impl Into<Place>,
        operation: Operation,
        operand: T,
        timeout: Option<Duration>,
    ) -> Result<T> {
        self.fetch_one(at.into(), operation, operand, &[], timeout)
    }

    /// Replaces one element of a peer's region with `new` if it equals `expected`, and returns
    /// what it held before. After [`Error::TimedOut`] the swap may still take effect.
    pub fn compare_swap<T: Scalar>(
        &mut self,
        at: impl Into<Place>,
        expected: T,
        new: T,
        timeout: Option<Duration>,
    ) -> Result<T> {
        self.fetch_one(at.into(), Operation::SwapIfEqual, new, bytes_of(&expected), timeout)
    }

    fn fetch_one<T: Scalar>(
        &mut self,
        at: Place,
        operation: Operation,
        mut value: T,
        comparand: &[u8],
        timeout: Option<Duration>,
    ) -> Result<T> {
        let values = [bytes_of(&value), comparand].map(Span::from);
        let op = prepare(at, (operation, T::ELEMENT), values, Some(size_of::<T>()))?;
        // SAFETY: `perform` does not return until it has finished with the memory.
        let memory = unsafe { Descriptor::whole(bytes_of_mut(&mut value).into()) };
        self.perform(at.peer, op, memory, timeout)?;
        Ok(value)
    }

    /// Starts any atomic. With no `results` it is an update. `comparands` are empty unless the
    /// operation [compares](Operation::compares), and [`Operation::Read`] ignores `operands`.
    ///
    /// # Safety
    /// `operands` and `comparands` must be readable; they are copied. `results` must stay
    /// writable, and unused, until the request has completed or the endpoint has [closed](Self::close).
    pub unsafe fn atomic_raw(
        &mut self,
        at: impl Into<Place>,
        operation: Operation,
        element: Element,
        operands: &[Segment],
        comparands: &[Segment],
        results: &[Segment],
    ) -> Result<Request> {
        // SAFETY: the caller vouches for the memory.
        let [operands, comparands, memory] =
            [operands, comparands, results].map(|it| unsafe { Descriptor::pieces(it) });
        let (operands, comparands, memory) = (operands?, comparands?, memory?);
        let (at, results) = (at.into(), (!results.is_empty()).then_some(memory.len()));
        let op = prepare(at, (operation, element), [&operands, &comparands], results)?;
        self.engine.start_access(at.peer, op, (memory, Buffer::None), Notify::Queue)
    }
}
