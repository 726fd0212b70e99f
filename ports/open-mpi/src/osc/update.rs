//! What an accumulate does to memory. Open MPI does all but the simplest arithmetic.

use std::{ptr, sync::LazyLock};

use prepost::{Element, Operation};

use crate::{
    code::{Code, Result},
    mpi::{
        datatype::{Buffer, Datatype},
        window::Op,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Signed,
    Unsigned,
    Real,
    Complex,
}

/// The predefined types that the engine has atomics for, the likeliest first.
#[rustfmt::skip]
const TYPES: [(&str, Class); 40] = {
    use Class::*;
    [
        ("long", Signed), ("int", Signed), ("int64_t", Signed), ("uint64_t", Unsigned),
        ("long_long_int", Signed), ("unsigned_long", Unsigned), ("unsigned_long_long", Unsigned),
        ("unsigned", Unsigned), ("int32_t", Signed), ("uint32_t", Unsigned), ("integer", Signed),
        ("double", Real), ("float", Real), ("dblprec", Real), ("aint", Signed),
        ("byte", Unsigned), ("char", Signed), ("signed_char", Signed),
        ("unsigned_char", Unsigned), ("short", Signed), ("unsigned_short", Unsigned),
        ("int8_t", Signed), ("uint8_t", Unsigned), ("int16_t", Signed), ("uint16_t", Unsigned),
        ("count", Signed), ("offset", Signed), ("c_bool", Unsigned), ("cxx_bool", Unsigned),
        ("integer4", Signed), ("integer8", Signed), ("real", Real), ("real4", Real),
        ("real8", Real), ("c_float_complex", Complex), ("c_double_complex", Complex),
        ("cxx_cplex", Complex), ("cxx_dblcplex", Complex), ("cplex", Complex),
        ("dblcplex", Complex),
    ]
};

/// So many of them come first that are integers of 4 or 8 bytes.
const INTEGERS: usize = 11;

/// The predefined operations, and the engine's for each.
#[rustfmt::skip]
const OPS: [(&str, Option<Operation>); 14] = {
    use Operation::*;
    [
        ("sum", Some(Sum)), ("no_op", Some(Read)), ("replace", Some(Write)), ("max", Some(Max)),
        ("min", Some(Min)), ("prod", Some(Product)), ("bor", Some(BitOr)), ("band", Some(BitAnd)),
        ("bxor", Some(BitXor)), ("lor", Some(LogicalOr)), ("land", Some(LogicalAnd)),
        ("lxor", Some(LogicalXor)), ("maxloc", None), ("minloc", None),
    ]
};

/// Beyond so many elements, Open MPI's vector code is worth calling.
const FEW: usize = 8;

struct Handles {
    types: [Option<&'static Datatype>; TYPES.len()],
    elements: [Element; TYPES.len()],
    ops: [Option<Op>; OPS.len()],
}

// SAFETY: we read only what Open MPI never changes in a predefined datatype.
unsafe impl Send for Handles {}
// SAFETY: as above.
unsafe impl Sync for Handles {}

static HANDLES: LazyLock<Handles> = LazyLock::new(|| {
    let found = TYPES.map(|(name, class)| {
        let datatype = Datatype::predefined(name)?;
        Some((datatype, element(class, datatype.size)?))
    });
    Handles {
        types: found.map(|it| it.map(|(datatype, _)| datatype)),
        elements: found.map(|it| it.map_or(Element::U8, |(_, element)| element)),
        ops: OPS.map(|(name, _)| Op::predefined(name)),
    }
});

/// For the usual ones only.
#[inline(always)]
pub fn is_integer(datatype: &Datatype) -> bool {
    HANDLES.types[..INTEGERS].iter().any(|&it| is(it, datatype))
}

#[inline(always)]
fn is(known: Option<&Datatype>, datatype: &Datatype) -> bool {
    ptr::eq(known.map_or(ptr::null(), ptr::from_ref), datatype)
}

fn element(class: Class, size: usize) -> Option<Element> {
    use Element::*;
    let choices: &[_] = match class {
        Class::Signed => &[I8, I16, I32, I64],
        Class::Unsigned => &[U8, U16, U32, U64],
        Class::Real => &[F32, F64],
        Class::Complex => &[ComplexF32, ComplexF64],
    };
    choices.iter().copied().find(|element| element.size() == size)
}

/// A predefined operation or a compare-and-swap, by a number that is the same in every process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Action(pub u8);

impl Action {
    pub const SUM: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const SWAP: Self = Self(OPS.len() as u8);

    #[inline(always)]
    pub fn of(op: Op) -> Result<Self> {
        let at = HANDLES.ops.iter().position(|&known| known == Some(op));
        at.map(|at| Self(at as u8)).ok_or(Code::OP)
    }

    /// Whether the type of the elements matters.
    pub fn computes(self) -> bool {
        !matches!(self, Self::READ | Self::WRITE | Self::SWAP)
    }

    /// # Safety
    /// `memory` and the operands must each have room for `len` bytes.
    #[inline(always)]
    pub unsafe fn apply(
        self,
        memory: *mut u8,
        operands: Operands,
        len: usize,
        compute: impl FnOnce(),
    ) {
        // SAFETY: the caller's promise. MPI keeps the buffers of one call apart.
        unsafe {
            if !operands.results.is_null() {
                copy(memory, operands.results, len);
            }
            let bytes = |start: *mut u8| std::slice::from_raw_parts(start, len);
            let differs = || bytes(memory).iter().ne(bytes(operands.comparands));
            match self {
                Self::READ => {}
                Self::SWAP if differs() => {}
                Self::WRITE | Self::SWAP => copy(operands.values, memory, len),
                _ => compute(),
            }
        }
    }

    /// # Safety
    /// As for [`Op::reduce`].
    pub unsafe fn reduce(self, values: Buffer<'_>, memory: *mut u8) {
        if let Some(Some(op)) = HANDLES.ops.get(usize::from(self.0)) {
            // SAFETY: the caller's promise.
            unsafe { op.reduce(values, memory) };
        }
    }
}

/// Copies a word without a call.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            8 => to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned()),
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            _ => ptr::copy(from, to, len),
        }
    }
}

/// Where an accumulate's buffers begin. Those that it has not are null.
#[derive(Clone, Copy)]
pub struct Operands {
    pub values: *mut u8,
    pub comparands: *mut u8,
    pub results: *mut u8,
}

/// An action on one of [`TYPES`], by numbers that are the same in every process.
#[derive(Clone, Copy)]
pub struct Update {
    pub action: Action,
    pub kind: u8,
}

impl Update {
    #[inline(always)]
    pub fn new(action: Action, datatype: &Datatype) -> Option<Self> {
        let kind = HANDLES.types.iter().position(|&it| is(it, datatype))?;
        Some(Self { action, kind: kind as u8 })
    }

    #[inline(always)]
    pub fn element(self) -> Element {
        HANDLES.elements.get(usize::from(self.kind)).copied().unwrap_or(Element::U8)
    }

    /// Whether it is a sum of numbers, which needs no check. Some types of one byte are none.
    #[inline(always)]
    pub fn is_plain_sum(self) -> bool {
        self.action == Action::SUM && self.element() != Element::U8
    }

    pub fn for_engine(self) -> Result<(Operation, Element)> {
        let listed = OPS.get(usize::from(self.action.0));
        let operation = listed.map_or(Some(Operation::SwapIfEqual), |it| it.1);
        operation.filter(|it| it.supports(self.element())).zip(Some(self.element())).ok_or(Code::OP)
    }

    /// # Safety
    /// `memory` and the operands must each have room for `len` bytes, at most `i32::MAX` elements.
    #[inline(always)]
    pub unsafe fn apply(self, memory: *mut u8, operands: Operands, len: usize) {
        macro_rules! add {
            ($type:ty, $sum:expr) => {{
                let (to, from) = (memory.cast::<$type>(), operands.values.cast::<$type>());
                for at in 0..len / size_of::<$type>() {
                    let sum = $sum(to.add(at).read_unaligned(), from.add(at).read_unaligned());
                    to.add(at).write_unaligned(sum);
                }
            }};
        }
        let adds = self.action == Action::SUM && len <= FEW * 8;
        // SAFETY: the caller's promise.
        unsafe {
            self.action.apply(memory, operands, len, || match self.element() {
                Element::I64 | Element::U64 if adds && len == 8 => add!(u64, u64::wrapping_add),
                Element::I32 | Element::U32 if adds && len == 4 => add!(u32, u32::wrapping_add),
                Element::F64 if adds => add!(f64, std::ops::Add::add),
                _ => self.reduce(operands.values, memory, len),
            });
        }
    }

    #[inline(never)]
    unsafe fn reduce(self, values: *mut u8, memory: *mut u8, len: usize) {
        if let Some(&Some(datatype)) = HANDLES.types.get(usize::from(self.kind)) {
            // SAFETY: as for `apply`. The origin has checked that the operation suits the type.
            unsafe {
                self.action
                    .reduce(Buffer { base: values, count: len / datatype.size, datatype }, memory)
            };
        }
    }
}
