//! A buffer of any datatype, as a walk over its pieces.

use std::ptr;

use prepost::{Packing, Segment};
use smallvec::SmallVec;

use super::update::copy;
use crate::{
    code::{Code, Result},
    mpi::{datatype::Buffer, walker::Walker},
};

/// How many pieces are listed, and gathered, at once.
const BATCH: usize = 128;
const NOTHING: Segment = Segment { ptr: ptr::null_mut(), len: 0 };

pub type List = SmallVec<[Segment; 4]>;

pub struct Pieces {
    current: Segment,
    rest: Option<Box<Rest>>,
}

struct Rest {
    walk: Walker,
    batch: [Segment; BATCH],
    left: std::ops::Range<usize>,
}

impl From<Segment> for Pieces {
    fn from(current: Segment) -> Self {
        Self { current, rest: None }
    }
}

impl Pieces {
    /// # Safety
    /// The datatype outlives the walk. The memory need not be of this process.
    pub unsafe fn of(buffer: Buffer<'_>) -> Self {
        buffer.whole().map(Self::from).unwrap_or_else(|| {
            // SAFETY: the caller's promise, and it is only asked for lists.
            let (walk, batch) = (unsafe { Walker::new(buffer) }, [NOTHING; BATCH]);
            Self { current: NOTHING, rest: Some(Box::new(Rest { walk, batch, left: 0..0 })) }
        })
    }

    /// How many bytes lie together from here on. None do only at the end.
    #[inline]
    pub fn ahead(&mut self) -> usize {
        while let (0, Some(rest)) = (self.current.len, &mut self.rest) {
            match rest.left.next() {
                Some(at) => self.current = rest.batch[at],
                None => match rest.walk.list(&mut rest.batch) {
                    0 => self.rest = None,
                    found => rest.left = 0..found,
                },
            }
        }
        self.current.len
    }

    /// The next bytes that lie together, up to `most`.
    #[inline]
    pub fn take(&mut self, most: usize) -> Segment {
        let taken = Segment { len: self.ahead().min(most), ptr: self.current.ptr };
        self.current =
            Segment { ptr: taken.ptr.wrapping_add(taken.len), len: self.current.len - taken.len };
        taken
    }

    /// Replaces `list` with the next pieces, up to `most` bytes, and returns their length.
    #[inline]
    pub fn gather(&mut self, most: usize, list: &mut List) -> usize {
        let mut len = 0;
        list.clear();
        while len < most && list.len() < BATCH && self.ahead() > 0 {
            let piece = self.take(most - len);
            list.push(piece);
            len += piece.len;
        }
        len
    }

    /// Copies the next bytes into `bytes`, or if they are `arriving`, out of it.
    ///
    /// # Safety
    /// The pieces must be memory of ours that allows the copy.
    pub unsafe fn exchange(&mut self, mut bytes: &mut [u8], arriving: bool) {
        while let Segment { ptr, len: len @ 1.. } = self.take(bytes.len()) {
            let (from, to) =
                if arriving { (bytes.as_mut_ptr(), ptr) } else { (ptr, bytes.as_mut_ptr()) };
            // SAFETY: the caller's promise, and `bytes` has that many.
            unsafe { copy(from, to, len) };
            bytes = &mut bytes[len..];
        }
    }
}

/// Copies the first `len` bytes of data between two buffers of this process.
///
/// # Safety
/// Both are valid and have that many, and one has no more.
pub unsafe fn convert(from: Buffer<'_>, to: Buffer<'_>, len: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    let walker = unsafe {
        match (from.contiguous(), to.contiguous()) {
            (_, Some(to)) => {
                let mut walker = Walker::new(from);
                walker.pack(0, Segment { len, ..to });
                walker
            }
            (Some(from), _) => {
                let mut walker = Walker::new(to);
                walker.unpack(0, Segment { len, ..from });
                walker
            }
            _ => return from.copy_to(to),
        }
    };
    walker.result().map_err(|_| Code::TYPE)
}
