//! The pinned host memory through which device buffers are staged: 8 MiB for a process.

use std::sync::OnceLock;

use crossbeam_queue::ArrayQueue;

use super::{device::Device, driver::CU_MEMHOSTREGISTER_PORTABLE};
use crate::{Error, Result};

/// The longest fragment.
pub const LONGEST: usize = 256 << 10;
/// Each size, and how many there are of it.
const CLASSES: [(usize, usize); 2] = [(16 << 10, 64), (LONGEST, 28)];

static FREE: OnceLock<[ArrayQueue<usize>; 2]> = OnceLock::new();

/// A staging buffer, which goes back when it is dropped.
pub struct Fragment {
    pub address: usize,
    class: usize,
}

impl Fragment {
    /// One for at least `len` bytes, or else for [`LONGEST`]. `None` if all are in use.
    pub fn take(device: &Device, len: usize) -> Option<Self> {
        let free = FREE.get_or_init(|| carve(device));
        let classes = usize::from(len > CLASSES[0].0)..CLASSES.len();
        classes.into_iter().find_map(|class| Some(Self { address: free[class].pop()?, class }))
    }

    pub fn capacity(&self) -> usize {
        CLASSES[self.class].0
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address + offset)
    }
}

impl Drop for Fragment {
    fn drop(&mut self) {
        let _ = FREE.get().map(|free| free[self.class].push(self.address));
    }
}

fn carve(device: &Device) -> [ArrayQueue<usize>; 2] {
    let mut next = pin(device, CLASSES.iter().map(|(len, count)| len * count).sum())
        .inspect_err(|error| crate::log!(warn, "each copy for a GPU will be waited for: {error}"))
        .ok();
    CLASSES.map(|(len, count)| {
        let free = ArrayQueue::new(count);
        while let Some(address) = next.filter(|&address| free.push(address).is_ok()) {
            next = Some(address + len);
        }
        free
    })
}

fn pin(device: &Device, len: usize) -> Result<usize> {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
    let (driver, rights) = (device.driver, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the kernel chooses the address, and the mapping is never undone.
    unsafe {
        let start = mmap_anonymous(std::ptr::null_mut(), len, rights, MapFlags::PRIVATE)
            .map_err(|error| Error::system("map staging buffers", error))?;
        let register = || (driver.cuMemHostRegister_v2)(start, len, CU_MEMHOSTREGISTER_PORTABLE);
        device.with(|| driver.check("pin staging buffers", register()))?;
        Ok(start.expose_provenance())
    }
}
