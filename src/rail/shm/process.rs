//! Copying straight to and from a peer's memory, with `process_vm_readv` and `process_vm_writev`.
//!
//! A process id alone is not to be trusted: it may be another namespace's, or have been reused.
//! Each endpoint keeps a random cookie in its memory, and only a process that holds it is touched.

use std::{
    io, ptr,
    time::{Duration, Instant},
};

use rustix::process::Pid;
use smallvec::SmallVec;

use crate::{memory::Segment, rail::Access};

/// How long a cookie is believed. No process id comes round again so soon.
const FRESH: Duration = Duration::from_millis(10);

/// A value that only one process holds, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie {
    pub address: u64,
    pub value: u64,
}

/// A process whose memory we can reach.
#[derive(Debug)]
pub struct Process {
    pid: Pid,
    cookie: Cookie,
    verified: Instant,
}

impl Process {
    /// Fails if we may not read `pid`, or if it does not hold `cookie`.
    pub fn probe(pid: Pid, cookie: Cookie) -> io::Result<Self> {
        let mut process = Self { pid, cookie, verified: Instant::now() };
        process.verify().map(|()| process)
    }

    fn verify(&mut self) -> io::Result<()> {
        let (now, mut found) = (Instant::now(), [0; 8]);
        // SAFETY: `found` may be written.
        unsafe { self.copy_some(Access::Read, &[(&mut found[..]).into()], self.cookie.address)? };
        if u64::from_ne_bytes(found) != self.cookie.value {
            return Err(io::Error::other("the process id belongs to another process"));
        }
        self.verified = now;
        Ok(())
    }

    /// Copies between all of `local` and as many bytes at `address`.
    ///
    /// # Safety
    /// The memory of `local` must allow the copy.
    pub unsafe fn copy(
        &mut self,
        access: Access,
        mut local: &[Segment],
        mut address: u64,
    ) -> io::Result<()> {
        // How much of the first segment has moved. One call stops short of 2 GiB.
        let mut done = 0;
        loop {
            while let Some((first, rest)) = local.split_first()
                && done >= first.len
            {
                (local, done) = (rest, done - first.len);
            }
            let Some(first) = local.first() else { return Ok(()) };
            if self.verified.elapsed() > FRESH {
                self.verify()?;
            }
            let tail = [Segment { ptr: first.ptr.wrapping_add(done), len: first.len - done }];
            let whole = &local[..local.len().min(libc::UIO_MAXIOV as usize)];
            // SAFETY: both lists lie within `local`, which the caller vouches for.
            let moved =
                unsafe { self.copy_some(access, if done == 0 { whole } else { &tail }, address)? };
            done += moved;
            address = address.wrapping_add(moved as u64);
        }
    }

    /// Copies between each of a few short pieces and the address beside it, in one system call.
    ///
    /// # Safety
    /// The memory of the pieces must allow the copy.
    pub unsafe fn copy_pieces(
        &mut self,
        access: Access,
        pieces: impl Iterator<Item = (Segment, u64)>,
    ) -> io::Result<()> {
        if self.verified.elapsed() > FRESH {
            self.verify()?;
        }
        let (local, remote): (SmallVec<[_; 16]>, SmallVec<[_; 16]>) =
            pieces.map(|(piece, address)| (piece, far(address, piece.len))).unzip();
        // SAFETY: the caller's promise.
        let moved = unsafe { self.call(access, &local, &remote)? };
        let whole = moved == local.iter().map(|piece| piece.len).sum::<usize>();
        if whole { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// One system call, which moves at least one byte or fails.
    unsafe fn copy_some(
        &self,
        access: Access,
        local: &[Segment],
        address: u64,
    ) -> io::Result<usize> {
        let remote = far(address, local.iter().map(|segment| segment.len).sum());
        // SAFETY: the caller's promise.
        unsafe { self.call(access, local, &[remote]) }
    }

    unsafe fn call(
        &self,
        access: Access,
        local: &[Segment],
        remote: &[Segment],
    ) -> io::Result<usize> {
        let call = match access {
            Access::Read => libc::process_vm_readv,
            Access::Write => libc::process_vm_writev,
        };
        let pid = self.pid.as_raw_nonzero().get();
        // SAFETY: a segment is laid out like an `iovec`, and the caller vouches for its memory.
        match unsafe {
            let (near, far) = (local.as_ptr().cast(), remote.as_ptr().cast());
            call(pid, near, local.len() as _, far, remote.len() as _, 0)
        } {
            ..0 => Err(io::Error::last_os_error()),
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            moved => Ok(moved as usize),
        }
    }
}

/// Memory of the other process.
fn far(address: u64, len: usize) -> Segment {
    Segment { ptr: ptr::without_provenance_mut(address as usize), len }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    fn cookie(held: &AtomicU64, value: u64) -> Cookie {
        Cookie { address: held.as_ptr().expose_provenance() as u64, value }
    }

    #[test]
    fn a_process_without_the_cookie_is_refused() {
        let (pid, held) = (rustix::process::getpid(), AtomicU64::new(7));
        assert!(Process::probe(pid, cookie(&held, 7)).is_ok());
        assert!(Process::probe(pid, cookie(&held, 8)).is_err());
    }

    /// The source is almost all the zero page, and every piece is the same buffer.
    #[test]
    fn a_copy_goes_on_where_the_kernel_stops_at_two_gibibytes() {
        const PIECE: usize = 3 << 20;
        let (held, pieces) = (AtomicU64::new(7), (2usize << 30).div_ceil(PIECE));
        let mut process = Process::probe(rustix::process::getpid(), cookie(&held, 7)).unwrap();
        let (mut source, mut last) = (vec![0u8; pieces * PIECE], vec![0u8; PIECE]);
        let tail = &mut source[(pieces - 1) * PIECE..];
        tail.iter_mut().enumerate().for_each(|(at, byte)| *byte = (at % 251) as u8);
        let local = vec![Segment::from(&mut last[..]); pieces];
        let address = source.as_ptr().expose_provenance() as u64;
        // SAFETY: `last` may be written.
        unsafe { process.copy(Access::Read, &local, address) }.unwrap();
        assert!(source.ends_with(&last));
    }

    #[test]
    fn a_process_that_has_lost_the_cookie_is_not_written() {
        let held = AtomicU64::new(7);
        let mut process = Process::probe(rustix::process::getpid(), cookie(&held, 7)).unwrap();
        held.store(8, Ordering::SeqCst);
        std::thread::sleep(2 * FRESH);
        let mut target = [0u8; 4];
        let address = target.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the source is readable.
        assert!(unsafe { process.copy(Access::Write, &[b"lost"[..].into()], address) }.is_err());
        assert_eq!(target, [0; 4]);
    }
}
