//! Device memory with an owner, for the safe API.

use std::{fmt, ptr};

use super::{
    device::{Device, Lane},
    layout::Layout,
};
use crate::{Error, Result, Segment, limits};

/// A copy of some of CUDA's memory, for a call that may not keep its buffer. It waits for the GPU.
///
/// # Safety
/// The memory is not freed meanwhile.
pub unsafe fn read(memory: Segment) -> Result<Vec<u8>> {
    let Some(layout) = Layout::new([memory.into()])? else { return Ok(Vec::new()) };
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(memory.len).map_err(|_| Error::no_memory(memory.len))?;
    bytes.resize(memory.len, 0);
    // SAFETY: the driver has vouched for the one, and the other is as long.
    unsafe { layout.device.copy(memory.ptr, bytes.as_mut_ptr(), memory.len) }.map(|()| bytes)
}

/// Memory on a GPU, which is freed when this is dropped.
pub struct DeviceBuffer {
    device: &'static Device,
    address: usize,
    len: usize,
}

impl DeviceBuffer {
    /// `len` bytes of zeros on the GPU with that number, in its primary context.
    pub fn new(gpu: usize, len: usize) -> Result<Self> {
        limits::check(len, limits::MESSAGE, "bytes in a device buffer")?;
        let device = Device::get(gpu.try_into().unwrap_or(-1))?;
        let (driver, room, mut address) = (device.driver, len.max(1), 0);
        let check = |code| driver.check("allocate memory on a GPU", code);
        // SAFETY: the first call writes only the address, and the second only what that has allocated.
        unsafe {
            device.with(|| check((driver.cuMemAlloc_v2)(&mut address, room)))?;
            let buffer = Self { device, address, len };
            let clear = |stream| check((driver.cuMemsetD8Async)(address, 0, room, stream));
            device.start(Lane::Across, clear)?.wait().map(|()| buffer)
        }
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Its device address and length, for kernels. The CPU cannot touch it.
    pub fn segment(&self) -> Segment {
        Segment { ptr: ptr::with_exposed_provenance_mut(self.address), len: self.len }
    }

    /// Copies `bytes` to `offset`, and waits for that.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the part lies within the buffer.
        unsafe {
            self.device.copy(bytes.as_ptr(), self.part(offset, bytes.len())?.ptr, bytes.len())
        }
    }

    /// Copies the bytes at `offset` into `into`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe {
            self.device.copy(self.part(offset, into.len())?.ptr, into.as_mut_ptr(), into.len())
        }
    }

    pub(crate) fn part(&self, offset: usize, len: usize) -> Result<Segment> {
        let part = Segment { ptr: self.segment().ptr.wrapping_add(offset), len };
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len);
        fits.then_some(part).ok_or(Error::Invalid("the range lies outside the device buffer"))
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and a request that used it has waited for its copies.
        let _ = self.device.with(|| Ok(unsafe { (self.device.driver.cuMemFree_v2)(self.address) }));
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceBuffer({} bytes on {:?})", self.len, self.device)
    }
}
