//! Which ranks share a host.

use std::{
    ffi::{c_int, c_void},
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroU64,
    os::unix::fs::MetadataExt,
};

use crate::{
    Next,
    abi::{Handle, UNDEFINED},
    mpi::{Mpi, Result, check},
};

/// The same for processes that can open one shared segment. Containers with the host's name may
/// each have a `/dev/shm` of their own.
pub fn identity() -> NonZeroU64 {
    let mut hasher = DefaultHasher::new();
    rustix::system::uname().nodename().hash(&mut hasher);
    fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
    fs::metadata("/dev/shm").map(|shm| (shm.dev(), shm.ino())).ok().hash(&mut hasher);
    NonZeroU64::MIN | hasher.finish()
}

/// `MPI_Comm_split_type`. A rank that passes `MPI_UNDEFINED` cannot tell which kind of split the
/// others want, so all ranks first compare notes.
///
/// # Safety
/// `made` has room for a handle.
pub unsafe fn split(
    mpi: &Mpi,
    next: Next,
    comm: Handle,
    kind: c_int,
    key: c_int,
    info: Handle,
    made: *mut c_void,
) -> Result<()> {
    let by_host = kind == mpi.abi.split_shared
        || mpi.abi.split_guided.contains(&kind)
            && mpi.hint_is(info, c"mpi_hw_resource_type", c"mpi_shared_memory")?;
    let mine = by_host.then(identity);
    let hosts = mpi.gather(comm, mine)?;
    if hosts.iter().all(Option::is_none) {
        return check(next());
    }
    let first = hosts.iter().position(|&host| by_host && host == mine);
    let colour = first.map_or(UNDEFINED, |rank| rank as c_int);
    // SAFETY: by the caller's promise.
    unsafe {
        check((mpi.calls.comm_split)(comm, colour, key, made))?;
        if by_host && mpi.abi.clean(info) != mpi.abi.info_null && !mpi.is_inter(comm)? {
            check((mpi.calls.comm_set_info)(mpi.abi.read(made), info))?;
        }
    }
    Ok(())
}
