//! The packets of one-sided operations.

use super::{
    Malformed, Remote, Sink, Source,
    field::Field,
    header::{CreditHeader, SHORT_HEADER, write_front},
    packets::packets,
};
use crate::Refusal;

packets! {
    /// Packets that name an initiator's operations by their numbers, which count up and wrap.
    /// Each piece of an operation repeats its whole extent, so none is applied unless all can be.
    OneSided {
        /// Bytes to write, from the `at`th of the extent on.
        32 Put { op: u32, extent: Extent, at: u64 },
        /// Asks for the bytes of the extent.
        33 Get { op: u32, extent: Extent },
        /// Operands, then as many comparands if it takes any, from the `at`th byte on.
        34 Atomic { op: u32, extent: Extent, at: u64, code: [u8; 3] },
        /// The next bytes of a get, or the next old values of an atomic.
        35 Fetched { op: u32 },
        /// So many operations in a row, which fetch nothing, have been applied.
        36 Applied { first: u32, count: u32 },
        /// The operation is refused, and the rest of it will be ignored.
        37 Refused { op: u32, reason: Refusal },
    }
}

packets! {
    /// Notices about single copies. They name memory that is open to one link, and die with it.
    Direct {
        /// On a stream, answers `Copy` for a put: the initiator is to write its bytes to `buffer`.
        46 Room { op: u32, buffer: Remote },
        /// It has, or will not.
        47 Filled { op: u32, moved: bool },
        /// Asks the target to copy between the extent and the initiator's `buffer`.
        58 Copy { op: u32, extent: Extent, put: bool, buffer: Remote },
        /// It has, or the operation must be sent in packets.
        59 Copied { op: u32, moved: bool },
        /// Asks for the adapter's key to a region, for puts or for gets.
        60 WantKey { key: u64, put: bool },
        /// The region of `size` bytes is open at `region`. A size of zero says that it is not.
        /// The byte at `sign` is zero until the region is withdrawn.
        61 Key { key: u64, put: bool, size: u64, region: Remote, sign: Remote },
        /// Asks for the adapter's key back.
        62 RecallKey { key: u64, put: bool },
        /// The adapter's key is no longer in use.
        63 ReturnKey { key: u64, put: bool },
    }
}

/// All the bytes that one operation touches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The region.
    pub key: u64,
    /// The first byte within it.
    pub offset: u64,
    /// The number of bytes.
    pub len: u64,
}

impl Extent {
    /// Whether it lies within a region of `size` bytes.
    pub fn fits(self, size: u64) -> bool {
        self.offset.checked_add(self.len).is_some_and(|end| end <= size)
    }
}

impl Field for Extent {
    const SIZE: usize = 24;

    fn read(frame: &impl Source, at: &mut usize) -> Result<Self, Malformed> {
        let mut next = || u64::read(frame, at);
        Ok(Self { key: next()?, offset: next()?, len: next()? })
    }

    fn write(self, out: &mut impl Sink) {
        [self.key, self.offset, self.len].into_iter().for_each(|field| field.write(out));
    }
}

impl Field for [u8; 3] {
    const SIZE: usize = 3;

    fn read(frame: &impl Source, at: &mut usize) -> Result<Self, Malformed> {
        Ok([Field::read(frame, at)?, Field::read(frame, at)?, Field::read(frame, at)?])
    }

    fn write(self, out: &mut impl Sink) {
        out.put(self);
    }
}

impl Field for Refusal {
    const SIZE: usize = 1;

    fn read(frame: &impl Source, at: &mut usize) -> Result<Self, Malformed> {
        use Refusal::*;
        let code = u8::read(frame, at)?;
        let all = [
            UnknownKey,
            OutOfRange,
            Forbidden,
            UnknownRegister,
            ReadOnly,
            BadValue,
            OtherUser,
            Device,
        ];
        all.into_iter().find(|&reason| reason as u8 == code).ok_or(Malformed::Kind)
    }

    fn write(self, out: &mut impl Sink) {
        (self as u8).write(out);
    }
}
