//! The little-endian fields that headers are made of.

use super::{Malformed, Remote, Sink, Source};

/// A value with a fixed size on the wire.
pub trait Field: Sized {
    const SIZE: usize;
    /// Reads one at `at`, and moves `at` past it.
    fn read(frame: &impl Source, at: &mut usize) -> Result<Self, Malformed>;
    fn write(self, out: &mut impl Sink);
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl Field for $int {
            const SIZE: usize = size_of::<Self>();

            #[inline(always)]
            fn read(frame: &impl Source, at: &mut usize) -> Result<Self, Malformed> {
                let bytes = frame.get(*at).ok_or(Malformed::Short)?;
                *at += Self::SIZE;
                Ok(Self::from_le_bytes(bytes))
            }

            #[inline(always)]
            fn write(self, out: &mut impl Sink) {
                out.put(self.to_le_bytes());
            }
        }
    )*};
}
integers!(u8, u16, u32, u64);

impl Field for bool {
    const SIZE: usize = 1;

    fn read(frame: &impl Source, at: &mut usize) -> Result<Self, Malformed> {
        Ok(u8::read(frame, at)? != 0)
    }

    fn write(self, out: &mut impl Sink) {
        u8::from(self).write(out);
    }
}

impl Field for Remote {
    const SIZE: usize = 12;

    fn read(frame: &impl Source, at: &mut usize) -> Result<Self, Malformed> {
        Ok(Self { address: Field::read(frame, at)?, key: Field::read(frame, at)? })
    }

    fn write(self, out: &mut impl Sink) {
        self.address.write(out);
        self.key.write(out);
    }
}
