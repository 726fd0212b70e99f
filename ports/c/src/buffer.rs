//! Buffers that need not be one piece of memory.

use std::{
    ffi::{c_int, c_void},
    ops::Range,
    slice,
    task::Poll,
};

use prepost::{
    Descriptor, Error, Packing, Result, Segment,
    cuda::{self, Rows},
    limits,
};

use crate::{
    status::{PREPOST_OK, PREPOST_STARTED, prepost_status},
    structs::{self, Growing, segment},
};

/// Callbacks that copy straight between a message's frames and a buffer that only the caller can
/// walk, such as an MPI datatype. They run inside the endpoint's calls, so they must neither block nor
/// use the endpoint. Offsets mostly rise, but a range comes again if its link breaks.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_packing {
    pub size: usize,
    /// For a send: fills `frame` with the `len` bytes from `offset` on.
    pub pack: Option<
        unsafe extern "C" fn(state: *mut c_void, offset: usize, frame: *mut c_void, len: usize),
    >,
    /// For a receive: takes the `len` bytes that belong at `offset`. `frame` is used again at once.
    pub unpack: Option<
        unsafe extern "C" fn(state: *mut c_void, offset: usize, frame: *const c_void, len: usize),
    >,
    /// Optional, for a send: whether the range can be packed now. If not, each poll asks again.
    pub prepare:
        Option<unsafe extern "C" fn(state: *mut c_void, offset: usize, len: usize) -> bool>,
    /// Optional, asked at each poll once all is copied. PREPOST_STARTED holds the completion back,
    /// PREPOST_OK lets it go, and anything else fails the request with PREPOST_SYSTEM.
    pub finish: Option<unsafe extern "C" fn(state: *mut c_void) -> prepost_status>,
}

unsafe impl Growing for prepost_packing {}

/// A buffer of any kind. Give one of `data`, `pieces` and `packing`. The struct, the list of pieces
/// and the callbacks are copied.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_buffer {
    pub size: usize,
    /// One piece of `len` bytes.
    pub data: *mut c_void,
    pub len: usize,
    /// Up to 1,024 pieces, one after another.
    pub pieces: *const Segment,
    pub piece_count: usize,
    /// `len` bytes behind callbacks, which are given `state`.
    pub packing: *const prepost_packing,
    pub state: *mut c_void,
    /// PREPOST_CUDA if `data` or the pieces are device, managed or pinned memory, and otherwise 0.
    pub flags: u64,
    /// Only with that flag: `data` is the first of so many blocks, each of `len` bytes, which begin
    /// `stride` bytes apart. 0 stands for one.
    pub blocks: usize,
    pub stride: isize,
}

unsafe impl Growing for prepost_buffer {}

/// The memory is CUDA's. Finish the kernels that use it first. The driver is loaded on first use.
pub const PREPOST_CUDA: u64 = 256;

/// PREPOST_CUDA for device or managed memory and 0 for any other, for a caller that has not been told.
/// It costs a call of the driver, and does not load that.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_memory_kind(data: *const c_void) -> u64 {
    if cuda::classify(data.cast()).is_for_device() { PREPOST_CUDA } else { 0 }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Send,
    Receive,
}

pub unsafe fn describe(buffer: *const prepost_buffer, purpose: Use) -> Result<Descriptor> {
    let buffer = structs::read(buffer)?;
    let on_device = buffer.flags == PREPOST_CUDA && buffer.packing.is_null();
    if !on_device && buffer.flags != 0 || buffer.blocks > 1 && (!on_device || buffer.data.is_null())
    {
        return Err(Error::Invalid(
            "a buffer's flag is PREPOST_CUDA, which `blocks` need and `packing` excludes",
        ));
    }
    match (buffer.data.is_null(), buffer.pieces.is_null(), buffer.packing.is_null()) {
        (_, true, true) if on_device && buffer.piece_count == 0 => {
            let first = segment(buffer.data, buffer.len)?;
            cuda::describe([Rows::new(first, buffer.stride, buffer.blocks.max(1))])
        }
        (true, false, true) if on_device => {
            let pieces = slice::from_raw_parts(buffer.pieces, buffer.piece_count);
            cuda::describe(pieces.iter().map(|&piece| piece.into()))
        }
        (_, true, true) if buffer.piece_count == 0 => {
            Descriptor::pieces(&[segment(buffer.data, buffer.len)?])
        }
        (true, false, true) => {
            // One too many is enough for the engine to refuse.
            let count = buffer.piece_count.min(limits::SEGMENTS + 1);
            let pieces = slice::from_raw_parts(buffer.pieces, count);
            pieces.iter().try_for_each(|it| segment(it.ptr, it.len).map(drop))?;
            Descriptor::pieces(pieces)
        }
        (true, true, false) => {
            let table = structs::read(buffer.packing)?;
            if if purpose == Use::Send { table.pack.is_none() } else { table.unpack.is_none() } {
                return Err(Error::Invalid("a send needs `pack`, and a receive `unpack`"));
            }
            Ok(Descriptor::packed(buffer.len, Callbacks { table, state: buffer.state }))
        }
        _ => Err(Error::Invalid("a buffer has one of `data`, `pieces` and `packing`")),
    }
}

struct Callbacks {
    table: prepost_packing,
    state: *mut c_void,
}

// The caller moves its state between threads with the endpoint.
unsafe impl Send for Callbacks {}

impl Packing for Callbacks {
    fn prepare(&mut self, range: Range<usize>) -> bool {
        self.table.prepare.is_none_or(|it| unsafe { it(self.state, range.start, range.len()) })
    }

    unsafe fn pack(&mut self, offset: usize, frame: Segment) {
        self.table.pack.inspect(|it| it(self.state, offset, frame.ptr.cast(), frame.len));
    }

    unsafe fn unpack(&mut self, offset: usize, frame: Segment) {
        self.table.unpack.inspect(|it| it(self.state, offset, frame.ptr.cast(), frame.len));
    }

    fn finish(&mut self) -> Poll<Result<()>> {
        let status: c_int = self.table.finish.map_or(PREPOST_OK, |it| unsafe { it(self.state) });
        match status {
            PREPOST_STARTED => Poll::Pending,
            PREPOST_OK => Poll::Ready(Ok(())),
            _ => Poll::Ready(Err(Error::System(
                format!("the buffer's `finish` callback gave {status}").into(),
            ))),
        }
    }
}
