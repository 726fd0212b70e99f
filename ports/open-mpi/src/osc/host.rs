//! What the kernel offers ranks on one host: memory that they all map, and copies straight between
//! processes. Neither needs a connection, or anything of the other rank's CPU.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    num::NonZero,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    ptr,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytemuck::{Pod, Zeroable, bytes_of_mut};
use prepost::Segment;
use rustix::{
    fs::MemfdFlags,
    mm::{self, MapFlags, ProtFlags},
    time::{ClockId, clock_gettime},
};

use super::Direction;

/// The most pieces, and bytes, that the kernel copies in one call.
pub const PIECES: usize = libc::UIO_MAXIOV as usize;
pub const BYTES: usize = 1 << 30;
/// For how many milliseconds a cookie is believed. No process id comes round again so soon.
const FRESH: u64 = 10;

/// What processes have in common if the `shm` rail joins them and they know each other's ids.
pub fn identity() -> Option<NonZero<u64>> {
    static IDENTITY: LazyLock<Option<NonZero<u64>>> = LazyLock::new(|| {
        let space = |kind| fs::metadata(format!("/proc/self/ns/{kind}")).ok().map(|it| it.ino());
        let boot = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
        let mut hasher = DefaultHasher::new();
        (boot, space("pid")?, space("net")?, rustix::process::geteuid()).hash(&mut hasher);
        NonZero::new(hasher.finish())
    });
    *IDENTITY
}

/// Zeroed memory whose pages are taken only once they are touched.
pub struct Mapping(Segment);

impl Mapping {
    pub fn private(len: usize) -> io::Result<Self> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE)? };
        Ok(Self(Segment { ptr: start.cast(), len }))
    }

    fn shared(file: impl AsFd, len: usize) -> io::Result<Self> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: as above.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, rights, MapFlags::SHARED, file, 0)? };
        Ok(Self(Segment { ptr: start.cast(), len }))
    }

    pub fn address(&self) -> usize {
        self.0.ptr.expose_provenance()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // Open MPI's hooks see only what goes through the C library.
        prepost::Unmappings::report(self.0);
        // SAFETY: this is the range that was mapped, and its window has gone.
        let _ = unsafe { mm::munmap(self.0.ptr.cast(), self.0.len) };
    }
}

/// How to find a file that no directory lists, for as long as its maker keeps it open.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pid: u32,
    descriptor: i32,
    device: u64,
    inode: u64,
}

impl Ticket {
    pub fn issue(len: usize) -> io::Result<(Self, OwnedFd)> {
        let file = fs::File::from(rustix::fs::memfd_create("prepost-window", MemfdFlags::CLOEXEC)?);
        file.set_len(len as u64)?;
        let (pid, descriptor, about) = (std::process::id(), file.as_raw_fd(), file.metadata()?);
        Ok((Self { pid, descriptor, device: about.dev(), inode: about.ino() }, file.into()))
    }

    pub fn map(&self, len: usize) -> io::Result<Mapping> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        let about = fs::metadata(&path)?;
        if (about.dev(), about.ino(), about.len()) != (self.device, self.inode, len as u64) {
            return Err(io::Error::other("the descriptor is that of another file"));
        }
        Mapping::shared(fs::File::options().read(true).write(true).open(path)?, len)
    }
}

/// A process's id, and where it holds a random cookie. An id alone may have been reused.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Nameplate {
    pid: u64,
    address: usize,
    cookie: u64,
}

impl Nameplate {
    pub fn is_given(&self) -> bool {
        self.pid != 0
    }

    pub fn ours() -> Option<Self> {
        static COOKIE: LazyLock<Option<AtomicU64>> =
            LazyLock::new(|| getrandom::u64().ok().map(AtomicU64::new));
        let (pid, cookie) = (std::process::id().into(), COOKIE.as_ref()?);
        Some(Self {
            pid,
            address: cookie.as_ptr().expose_provenance(),
            cookie: cookie.load(Relaxed),
        })
    }
}

/// A process whose memory we can read and write.
pub struct Process {
    name: Nameplate,
    verified: AtomicU64,
}

impl Process {
    /// Tries both directions, since a sandbox may forbid either.
    pub fn reach(name: Nameplate) -> Option<Self> {
        let (process, mut cookie) = (Self { name, verified: 0.into() }, name.cookie);
        name.is_given().then_some(())?;
        let local = [bytes_of_mut(&mut cookie).into()];
        // SAFETY: `cookie` is ours, and the other's gets the value that it has.
        let copied = unsafe { process.copy(Direction::Put, &local, &[process.cookie()]) };
        copied.ok().map(|()| process)
    }

    /// Copies between two lists of as many bytes, within [`PIECES`] and [`BYTES`].
    ///
    /// # Safety
    /// The memory of `local` must allow the copy.
    pub unsafe fn copy(
        &self,
        direction: Direction,
        local: &[Segment],
        remote: &[Segment],
    ) -> io::Result<()> {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        let now = now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000;
        if now.abs_diff(self.verified.load(Relaxed)) > FRESH {
            let mut found = 0u64;
            // SAFETY: `found` may be written.
            unsafe {
                self.call(Direction::Get, &[bytes_of_mut(&mut found).into()], &[self.cookie()])?
            };
            if found != self.name.cookie {
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
            self.verified.store(now, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { self.call(direction, local, remote) }
    }

    fn cookie(&self) -> Segment {
        Segment { ptr: ptr::without_provenance_mut(self.name.address), len: size_of::<u64>() }
    }

    unsafe fn call(
        &self,
        direction: Direction,
        local: &[Segment],
        remote: &[Segment],
    ) -> io::Result<()> {
        let call = match direction {
            Direction::Put => libc::process_vm_writev,
            Direction::Get => libc::process_vm_readv,
        };
        let (near, far) = (local.as_ptr().cast(), remote.as_ptr().cast());
        // SAFETY: a segment is laid out like an `iovec`, and the caller vouches for its memory.
        match unsafe { call(self.name.pid as _, near, local.len() as _, far, remote.len() as _, 0) }
        {
            ..0 => Err(io::Error::last_os_error()),
            moved if moved as usize == remote.iter().map(|piece| piece.len).sum::<usize>() => {
                Ok(())
            }
            _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_without_the_cookie_is_not_reached() {
        let ours = Nameplate::ours().unwrap();
        assert!(Process::reach(ours).is_some());
        assert!(Process::reach(Nameplate { cookie: !ours.cookie, ..ours }).is_none());
        assert_eq!(Nameplate::ours().unwrap().cookie, ours.cookie);
    }

    #[test]
    fn a_ticket_maps_its_own_file_and_no_other() {
        let ((ticket, _file), (other, _other)) =
            (Ticket::issue(4096).unwrap(), Ticket::issue(4096).unwrap());
        let [first, second] = [(); 2].map(|()| ticket.map(4096).unwrap());
        // SAFETY: both mappings have that byte.
        unsafe {
            first.0.ptr.write(7);
            assert_eq!(second.0.ptr.read_volatile(), 7);
        }
        assert!(Ticket { descriptor: other.descriptor, ..ticket }.map(4096).is_err());
    }
}
