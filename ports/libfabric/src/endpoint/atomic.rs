//! The calls of `fi_atomic(3)`: updates, fetches and compares.

use std::ffi::c_int;

use prepost::{Element, Operation, Segment, limits};
use smallvec::SmallVec;

use super::{
    Endpoint, State,
    rma::{Call, Target},
    send::length,
};
use crate::{
    c::array,
    errno::{Errno, Result},
    object::{calls, shield},
    sys::*,
};

/// The family of calls that neither fetches nor compares.
const UPDATE: u64 = 0;

/// The engine's terms for an operation, if it belongs to `family` and the engine has it.
fn translate(datatype: fi_datatype, op: fi_op, family: u64) -> Result<(Element, Operation)> {
    let element = match datatype {
        FI_INT8 => Element::I8,
        FI_UINT8 => Element::U8,
        FI_INT16 => Element::I16,
        FI_UINT16 => Element::U16,
        FI_INT32 => Element::I32,
        FI_UINT32 => Element::U32,
        FI_INT64 => Element::I64,
        FI_UINT64 => Element::U64,
        FI_INT128 => Element::I128,
        FI_UINT128 => Element::U128,
        FI_FLOAT => Element::F32,
        FI_DOUBLE => Element::F64,
        FI_FLOAT_COMPLEX => Element::ComplexF32,
        FI_DOUBLE_COMPLEX => Element::ComplexF64,
        _ => return Err(Errno::NO_OPERATION),
    };
    let operation = match op {
        FI_MIN => Operation::Min,
        FI_MAX => Operation::Max,
        FI_SUM => Operation::Sum,
        FI_PROD => Operation::Product,
        FI_LOR => Operation::LogicalOr,
        FI_LAND => Operation::LogicalAnd,
        FI_BOR => Operation::BitOr,
        FI_BAND => Operation::BitAnd,
        FI_LXOR => Operation::LogicalXor,
        FI_BXOR => Operation::BitXor,
        FI_ATOMIC_READ if family == FI_FETCH_ATOMIC => Operation::Read,
        FI_ATOMIC_WRITE => Operation::Write,
        FI_CSWAP => Operation::SwapIfEqual,
        FI_CSWAP_NE => Operation::SwapIfNotEqual,
        FI_CSWAP_LE => Operation::SwapIfLessOrEqual,
        FI_CSWAP_LT => Operation::SwapIfLess,
        FI_CSWAP_GE => Operation::SwapIfGreaterOrEqual,
        FI_CSWAP_GT => Operation::SwapIfGreater,
        FI_MSWAP => Operation::MaskedSwap,
        _ => return Err(Errno::NO_OPERATION),
    };
    let fits = operation.supports(element) && operation.compares() == (family == FI_COMPARE_ATOMIC);
    Errno::NO_OPERATION.unless(fits).map(|()| (element, operation))
}

pub fn query(datatype: fi_datatype, op: fi_op, family: u64) -> Result<fi_atomic_attr> {
    Errno::NO_OPERATION.unless(matches!(family, UPDATE | FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC))?;
    let size = translate(datatype, op, family)?.0.size();
    Ok(fi_atomic_attr { count: limits::ATOMIC / size, size })
}

/// An atomic call's arguments, whatever its form. Lengths count elements.
struct Atomic<'a> {
    target: Target,
    call: Call,
    datatype: fi_datatype,
    op: fi_op,
    operands: &'a [fi_ioc],
}

impl<'a> Atomic<'a> {
    /// # Safety
    /// The message's arrays are valid.
    unsafe fn unpack(message: &fi_msg_atomic, flags: u64) -> Result<Self> {
        let fi_msg_atomic { addr: peer, datatype, op, context, .. } = *message;
        // SAFETY: the caller's promise.
        let (operands, remote) = unsafe {
            let operands = array(message.msg_iov, message.iov_count);
            (operands, array(message.rma_iov, message.rma_iov_count))
        };
        let &[fi_rma_ioc { addr: offset, key, .. }] = remote else { return Err(Errno::INVALID) };
        let (target, call) = (Target { peer, offset, key }, Call::Flagged(context, flags));
        Ok(Self { target, call, datatype, op, operands })
    }

    /// # Safety
    /// The arrays describe valid memory, and `results` stays so until the operation completes.
    unsafe fn start(
        self,
        state: &mut State,
        family: u64,
        comparands: &[fi_ioc],
        results: &[fi_ioc],
    ) -> Result<()> {
        let (element, op) = translate(self.datatype, self.op, family)?;
        let in_bytes = |part: &fi_ioc| Segment {
            ptr: part.addr.cast(),
            len: part.count.saturating_mul(element.size()),
        };
        let [operands, comparands, results] = [self.operands, comparands, results]
            .map(|parts| parts.iter().map(in_bytes).collect::<SmallVec<[_; 1]>>());
        for part in [&operands, &comparands, &results] {
            state.require_host(part, "an atomic's operands and results")?;
        }
        let kind = FI_ATOMIC | if family == UPDATE { FI_WRITE } else { FI_READ };
        let (place, operation) = state.prepare(self.target, self.call, kind, length(&operands))?;
        // SAFETY: the caller's promise.
        let started = unsafe {
            state.engine.atomic_raw(place, op, element, &operands, &comparands, &results)
        };
        state.track(started, operation)
    }
}

fn one(start: Input, count: usize) -> [fi_ioc; 1] {
    [fi_ioc { addr: start.cast_mut(), count }]
}

pub static CALLS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: Some(update),
    writev: Some(update_vector),
    writemsg: Some(update_message),
    inject: Some(inject),
    readwrite: Some(fetch),
    readwritev: Some(fetch_vector),
    readwritemsg: Some(fetch_message),
    compwrite: Some(compare),
    compwritev: Some(compare_vector),
    compwritemsg: Some(compare_message),
    writevalid: Some(valid::<UPDATE>),
    readwritevalid: Some(valid::<FI_FETCH_ATOMIC>),
    compwritevalid: Some(valid::<FI_COMPARE_ATOMIC>),
};

unsafe extern "C" fn valid<const FAMILY: u64>(
    _: *mut fid_ep,
    datatype: fi_datatype,
    op: fi_op,
    count: *mut usize,
) -> c_int {
    shield(|| {
        let most = query(datatype, op, FAMILY)?.count;
        // SAFETY: the arguments are those of `fi_atomicvalid(3)`.
        unsafe { count.write(most) };
        Ok(())
    }) as c_int
}

calls! {
    Endpoint, fid_ep;

    fn update(
        ep, buf: Input, count: usize, _: Opaque, peer: fi_addr_t, offset: u64, key: u64,
        datatype: fi_datatype, op: fi_op, context: Opaque,
    ) -> isize {
        let (target, call) = (Target { peer, offset, key }, Call::Plain(context));
        let atomic = Atomic { target, call, datatype, op, operands: &one(buf, count) };
        atomic.start(&mut ep.state(), UPDATE, &[], &[])
    }

    fn update_vector(
        ep, iov: *const fi_ioc, _: *mut Opaque, count: usize, peer: fi_addr_t, offset: u64,
        key: u64, datatype: fi_datatype, op: fi_op, context: Opaque,
    ) -> isize {
        let (target, call) = (Target { peer, offset, key }, Call::Plain(context));
        let atomic = Atomic { target, call, datatype, op, operands: array(iov, count) };
        atomic.start(&mut ep.state(), UPDATE, &[], &[])
    }

    fn update_message(ep, message: *const fi_msg_atomic, flags: u64) -> isize {
        Atomic::unpack(&*message, flags)?.start(&mut ep.state(), UPDATE, &[], &[])
    }

    fn inject(
        ep, buf: Input, count: usize, peer: fi_addr_t, offset: u64, key: u64,
        datatype: fi_datatype, op: fi_op,
    ) -> isize {
        let (target, call) = (Target { peer, offset, key }, Call::Inject);
        let atomic = Atomic { target, call, datatype, op, operands: &one(buf, count) };
        atomic.start(&mut ep.state(), UPDATE, &[], &[])
    }

    fn fetch(
        ep, buf: Input, count: usize, _: Opaque, result: Opaque, _: Opaque, peer: fi_addr_t,
        offset: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Opaque,
    ) -> isize {
        let (target, call) = (Target { peer, offset, key }, Call::Plain(context));
        let atomic = Atomic { target, call, datatype, op, operands: &one(buf, count) };
        atomic.start(&mut ep.state(), FI_FETCH_ATOMIC, &[], &one(result, count))
    }

    fn fetch_vector(
        ep, iov: *const fi_ioc, _: *mut Opaque, count: usize,
        results: *mut fi_ioc, _: *mut Opaque, result_count: usize,
        peer: fi_addr_t, offset: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Opaque,
    ) -> isize {
        let (target, call) = (Target { peer, offset, key }, Call::Plain(context));
        let atomic = Atomic { target, call, datatype, op, operands: array(iov, count) };
        atomic.start(&mut ep.state(), FI_FETCH_ATOMIC, &[], array(results, result_count))
    }

    fn fetch_message(
        ep, message: *const fi_msg_atomic,
        results: *mut fi_ioc, _: *mut Opaque, result_count: usize, flags: u64,
    ) -> isize {
        let atomic = Atomic::unpack(&*message, flags)?;
        atomic.start(&mut ep.state(), FI_FETCH_ATOMIC, &[], array(results, result_count))
    }

    fn compare(
        ep, buf: Input, count: usize, _: Opaque, comparand: Input, _: Opaque,
        result: Opaque, _: Opaque,
        peer: fi_addr_t, offset: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Opaque,
    ) -> isize {
        let (target, call) = (Target { peer, offset, key }, Call::Plain(context));
        let atomic = Atomic { target, call, datatype, op, operands: &one(buf, count) };
        let (comparands, results) = (one(comparand, count), one(result, count));
        atomic.start(&mut ep.state(), FI_COMPARE_ATOMIC, &comparands, &results)
    }

    fn compare_vector(
        ep, iov: *const fi_ioc, _: *mut Opaque, count: usize,
        comparands: *const fi_ioc, _: *mut Opaque, comparand_count: usize,
        results: *mut fi_ioc, _: *mut Opaque, result_count: usize,
        peer: fi_addr_t, offset: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Opaque,
    ) -> isize {
        let (target, call) = (Target { peer, offset, key }, Call::Plain(context));
        let atomic = Atomic { target, call, datatype, op, operands: array(iov, count) };
        let comparands = array(comparands, comparand_count);
        atomic.start(&mut ep.state(), FI_COMPARE_ATOMIC, comparands, array(results, result_count))
    }

    fn compare_message(
        ep, message: *const fi_msg_atomic,
        comparands: *const fi_ioc, _: *mut Opaque, comparand_count: usize,
        results: *mut fi_ioc, _: *mut Opaque, result_count: usize, flags: u64,
    ) -> isize {
        let atomic = Atomic::unpack(&*message, flags)?;
        let comparands = array(comparands, comparand_count);
        atomic.start(&mut ep.state(), FI_COMPARE_ATOMIC, comparands, array(results, result_count))
    }
}
