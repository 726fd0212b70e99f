//! The names of atomic operations and of the types that they work on.

use super::Rights;

/// The type of the elements of an atomic operation, in the host's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// `i8`.
    I8,
    /// `u8`.
    U8,
    /// `i16`.
    I16,
    /// `u16`.
    U16,
    /// `i32`.
    I32,
    /// `u32`.
    U32,
    /// `i64`.
    I64,
    /// `u64`.
    U64,
    /// `i128`.
    I128,
    /// `u128`.
    U128,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// Two `f32`s: the real part, then the imaginary part.
    ComplexF32,
    /// Two `f64`s: the real part, then the imaginary part.
    ComplexF64,
}

impl Element {
    /// Every type, each at the index that stands for it on the wire.
    const ALL: [Self; 14] = {
        use Element::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, I128, U128, F32, F64, ComplexF32, ComplexF64]
    };

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
            Self::I128 | Self::U128 | Self::ComplexF64 => 16,
        }
    }
}

/// What an atomic makes of each element, from its `old` value, an `operand` and, for the swaps,
/// a `comparand`. Integer arithmetic wraps. The logical operations give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// `operand` if `operand < old`.
    Min,
    /// `operand` if `operand > old`.
    Max,
    /// `old + operand`.
    Sum,
    /// `old * operand`.
    Product,
    /// Whether either is not zero.
    LogicalOr,
    /// Whether neither is zero.
    LogicalAnd,
    /// `old | operand`.
    BitOr,
    /// `old & operand`.
    BitAnd,
    /// Whether exactly one is zero.
    LogicalXor,
    /// `old ^ operand`.
    BitXor,
    /// No change; the operand is ignored.
    Read,
    /// `operand`.
    Write,
    /// `operand` if `comparand == old`.
    SwapIfEqual,
    /// `operand` if `comparand != old`.
    SwapIfNotEqual,
    /// `operand` if `comparand <= old`.
    SwapIfLessOrEqual,
    /// `operand` if `comparand < old`.
    SwapIfLess,
    /// `operand` if `comparand >= old`.
    SwapIfGreaterOrEqual,
    /// `operand` if `comparand > old`.
    SwapIfGreater,
    /// The bits of `operand` where `comparand` has ones, and of `old` elsewhere.
    MaskedSwap,
}

impl Operation {
    /// Every operation, each at the index that stands for it on the wire.
    #[rustfmt::skip]
    const ALL: [Self; 19] = {
        use Operation::*;
        [
            Min, Max, Sum, Product, LogicalOr, LogicalAnd, BitOr, BitAnd, LogicalXor, BitXor, Read,
            Write, SwapIfEqual, SwapIfNotEqual, SwapIfLessOrEqual, SwapIfLess,
            SwapIfGreaterOrEqual, SwapIfGreater, MaskedSwap,
        ]
    };

    /// Whether it is defined for `element`: only integers have bits, and complex numbers have no
    /// order.
    pub fn supports(self, element: Element) -> bool {
        use Operation::*;
        let complex = matches!(element, Element::ComplexF32 | Element::ComplexF64);
        match self {
            BitOr | BitAnd | BitXor | MaskedSwap => {
                !complex && !matches!(element, Element::F32 | Element::F64)
            }
            Min | Max | SwapIfLessOrEqual | SwapIfLess | SwapIfGreaterOrEqual | SwapIfGreater => {
                !complex
            }
            _ => true,
        }
    }

    /// Whether it takes comparands.
    pub fn compares(self) -> bool {
        self as u8 >= Self::SwapIfEqual as u8
    }
}

/// An operation on a type that it supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    pub(crate) operation: Operation,
    pub(crate) element: Element,
    /// Whether the old values go back to the initiator.
    pub(crate) fetches: bool,
}

impl Atomic {
    /// `None` if `operation` is not defined for `element`.
    pub fn new(operation: Operation, element: Element, fetches: bool) -> Option<Self> {
        operation.supports(element).then_some(Self { operation, element, fetches })
    }

    pub(crate) fn from_bytes([operation, element, fetches]: [u8; 3]) -> Option<Self> {
        let operation = *Operation::ALL.get(usize::from(operation))?;
        Self::new(operation, *Element::ALL.get(usize::from(element))?, fetches != 0)
    }

    pub(crate) fn to_bytes(self) -> [u8; 3] {
        [self.operation as u8, self.element as u8, self.fetches.into()]
    }

    /// The bytes that go to the target for each byte of its memory: the operand's and, for a swap,
    /// the comparand's.
    pub(crate) fn copies(self) -> usize {
        1 + usize::from(self.operation.compares())
    }

    pub(super) fn needs(self) -> Rights {
        match self.operation {
            Operation::Read => Rights::Read,
            _ if self.fetches => Rights::ReadWrite,
            _ => Rights::Write,
        }
    }
}

/// A Rust type that atomics work on: the integers, `f32`, `f64`, and `[f32; 2]` and `[f64; 2]`
/// for complex numbers.
pub trait Scalar: sealed::Sealed {
    /// Its name in the raw calls.
    const ELEMENT: Element;
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

macro_rules! scalars {
    ($($type:ty => $element:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Scalar for $type {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}

scalars!(
    i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64,
    i128 => I128, u128 => U128, f32 => F32, f64 => F64,
    [f32; 2] => ComplexF32, [f64; 2] => ComplexF64
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_supported_pair_survives_the_wire_and_no_other_parses() {
        let parsed = (0..=u16::MAX).filter_map(|code| {
            let [operation, element] = code.to_le_bytes();
            let atomic = Atomic::from_bytes([operation, element, 1])?;
            assert_eq!(atomic.to_bytes(), [operation, element, 1]);
            Some(atomic)
        });
        assert_eq!(parsed.count(), 10 * 19 + 2 * 15 + 2 * 9);
    }
}
