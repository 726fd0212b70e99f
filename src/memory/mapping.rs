//! Sealed anonymous files, mapped into two or more processes.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    ops::Range,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    ptr::{self, NonNull},
};

use rustix::{
    fs::{self, MemfdFlags, SealFlags},
    mm::{self, Advice, MapFlags, ProtFlags},
};

/// A shared mapping. Its pages take memory only once they are touched.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to the process, and this type itself never accesses its contents.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Makes and maps a file of `len` zero bytes that no directory lists and nobody can resize.
    pub fn create(name: &str, len: usize) -> io::Result<(Self, OwnedFd)> {
        Self::create_sealed(name, len, SealFlags::empty())
    }

    /// As [`create`](Self::create), but only this mapping can ever write the file. Linux has no
    /// such seal before 5.1, so there the descriptor is one that can only read.
    pub fn create_for_readers(name: &str, len: usize) -> io::Result<(Self, OwnedFd)> {
        match Self::create_sealed(name, len, SealFlags::FUTURE_WRITE) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                let (mapping, file) = Self::create(name, len)?;
                // Or whoever gets it could open it again for writing, as we do for reading.
                fs::fchmod(&file, fs::Mode::RUSR)?;
                let reader = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
                Ok((mapping, reader.into()))
            }
            made => made,
        }
    }

    fn create_sealed(name: &str, len: usize, seals: SealFlags) -> io::Result<(Self, OwnedFd)> {
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        let mapping = Self::open(&file, len)?;
        fs::fcntl_add_seals(&file, seals | SealFlags::SEAL)?;
        Ok((mapping, file))
    }

    /// Maps a file that another process made. One that could shrink is refused, because an
    /// access past its end would kill us with `SIGBUS`.
    pub fn open(file: impl AsFd, len: usize) -> io::Result<Self> {
        Self::map(file, len, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// As [`open`](Self::open), for a mapping that must not be written.
    pub fn open_to_read(file: impl AsFd, len: usize) -> io::Result<Self> {
        Self::map(file, len, ProtFlags::READ)
    }

    fn map(file: impl AsFd, len: usize, rights: ProtFlags) -> io::Result<Self> {
        let sealed = fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !sealed || fs::fstat(&file)?.st_size != len as i64 {
            return Err(io::Error::other("the segment is not sealed at the agreed size"));
        }
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, rights, MapFlags::SHARED, file, 0)? };
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { start, len })
    }

    /// The first byte, which is aligned to a page.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Maps the pages of `range`, now and not at their first use.
    pub fn populate(&self, range: Range<usize>) {
        let range = range.start - range.start % rustix::param::page_size()..range.end;
        let (start, len) = (self.start.as_ptr().wrapping_add(range.start), range.len());
        // SAFETY: this changes no contents. A failure only leaves the pages for later.
        let _ = unsafe { mm::madvise(start.cast(), len, Advice::LinuxPopulateWrite) };
    }

    /// Gives the whole pages within `range` back to the system. They read as zero afterwards.
    ///
    /// # Safety
    /// No reference to those bytes may be in use, other than to atomics.
    pub unsafe fn discard(&self, range: Range<usize>) {
        let page = rustix::param::page_size();
        let (from, to) =
            (range.start.next_multiple_of(page), range.end.min(self.len) / page * page);
        if from < to {
            // SAFETY: the range is within the mapping, and the caller lets its contents change.
            // A failure only leaves the pages in place.
            let _ = unsafe {
                mm::madvise(self.start.add(from).as_ptr().cast(), to - from, Advice::LinuxRemove)
            };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `open` mapped, and views of it do not outlive `self`.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
