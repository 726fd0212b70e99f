//! Memory that the ranks of a window all map.

use std::{io, ptr};

use rustix::{
    fs::{Mode, ftruncate},
    mm::{MapFlags, ProtFlags, mmap, munmap},
    shm::{self, OFlags},
};

/// A segment's name, which cannot be guessed. The maker removes it once all ranks have opened it.
pub struct Name(String);

impl Name {
    pub fn new(token: [u8; 16]) -> Self {
        Self(format!("/prepost-window-{:032x}", u128::from_le_bytes(token)))
    }

    pub fn create(&self, len: usize) -> io::Result<Segment> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR;
        ftruncate(shm::open(&self.0, flags, Mode::RUSR | Mode::WUSR)?, len as u64)?;
        self.open(len)
    }

    pub fn open(&self, len: usize) -> io::Result<Segment> {
        let file = shm::open(&self.0, OFlags::RDWR, Mode::empty())?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses a free address.
        let base = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0)? };
        Ok(Segment { address: base.expose_provenance(), len })
    }

    pub fn remove(&self) {
        // It fails if the segment was never made.
        let _ = shm::unlink(&self.0);
    }
}

pub struct Segment {
    address: usize,
    len: usize,
}

impl Segment {
    pub fn at(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address + offset)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the window over it is gone.
        let _ = unsafe { munmap(self.at(0).cast(), self.len) };
    }
}
