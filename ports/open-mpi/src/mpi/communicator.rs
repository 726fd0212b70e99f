//! Communicators, their groups, and the names of the processes in those.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    fmt,
    sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::Relaxed},
};

use super::{layout::Series, mpi, object::Object};

/// Set if the communicator has the same index in every process.
const GLOBAL_INDEX: u32 = 0x1_0000;
const IS_NAMED: u32 = 2;

/// `ompi_communicator_t`. Where its fields lie depends on the release.
#[repr(C)]
pub struct Communicator {
    pub object: Object,
}

/// What all the processes of a communicator call it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Id {
    Index(u32),
    /// One that was made from a group alone, as in a session.
    Extended([u64; 2]),
}

impl Communicator {
    /// # Safety
    /// A `T` lies at `offset`.
    #[inline(always)]
    unsafe fn field<T>(&self, offset: usize) -> &T {
        let address = std::ptr::from_ref(self).expose_provenance() + offset;
        // SAFETY: the caller's promise. C allocated the whole communicator.
        unsafe { &*std::ptr::with_exposed_provenance(address) }
    }

    pub fn id(&self) -> Id {
        let offsets = &mpi().layout.communicator;
        // SAFETY: the layout says so.
        unsafe {
            let is_global =
                self.field::<AtomicU32>(offsets.flags).load(Relaxed) & GLOBAL_INDEX != 0;
            match offsets.extended_id {
                Some(offset) if !is_global => Id::Extended(*self.field(offset)),
                _ => Id::Index(*self.field(offsets.index)),
            }
        }
    }

    /// The name that MPI or the program has given it.
    pub fn name(&self) -> Option<String> {
        let layout = &mpi().layout;
        // SAFETY: the layout says so. With that flag, the name is there and ends in a zero.
        unsafe {
            let flags = self.field::<AtomicU32>(layout.communicator.flags).load(Relaxed);
            let name = match layout.series {
                Series::Four => self.field(layout.communicator.name),
                Series::Five => *self.field::<*const c_char>(layout.communicator.name),
            };
            (flags & IS_NAMED != 0).then(|| CStr::from_ptr(name).to_string_lossy().into())
        }
    }

    pub fn rank(&self) -> c_int {
        // SAFETY: the layout says so.
        *unsafe { self.field(mpi().layout.communicator.rank) }
    }

    pub fn local_group(&self) -> &Group {
        // SAFETY: the layout says so, and a communicator retains its groups.
        unsafe { self.field::<&Group>(mpi().layout.communicator.local_group) }
    }

    /// Those whom a send or a receive names: the local group, unless it is an inter-communicator.
    pub fn remote_group(&self) -> &Group {
        // SAFETY: as above.
        unsafe { self.field::<&Group>(mpi().layout.communicator.remote_group) }
    }

    /// The pointer that it keeps for the point-to-point component.
    #[inline(always)]
    pub fn pml(&self) -> &AtomicPtr<c_void> {
        // SAFETY: the layout says so.
        unsafe { self.field(mpi().layout.communicator.pml) }
    }
}

/// The beginning of `ompi_group_t`.
#[repr(C)]
pub struct Group {
    pub object: Object,
    pub size: c_int,
    /// Ours, or `UNDEFINED`.
    pub rank: c_int,
    fortran_handle: c_int,
    pub(super) members: *const AtomicUsize,
}

/// The beginning of `opal_proc_t`.
#[repr(C)]
pub(super) struct Process {
    list_item: [usize; 5],
    pub(super) name: Name,
}

impl Group {
    pub fn member(&self, rank: c_int) -> Option<Name> {
        // SAFETY: the group has so many, and retains those that are pointers.
        (0..self.size).contains(&rank).then(|| unsafe {
            let member = (*self.members.add(rank as usize)).load(Relaxed);
            // A process that has not been needed yet has its name packed in place of a pointer.
            if member & 1 == 1 {
                let job = (member as u32 & 0xffff_0000) | (member as u32 & 0xffff) >> 1;
                Name { job, rank: (member >> 32) as u32 }
            } else {
                (*std::ptr::with_exposed_provenance::<Process>(member)).name
            }
        })
    }
}

/// `opal_process_name_t`: a job, and a rank in its world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Name {
    pub job: u32,
    pub rank: u32,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of job {}", self.rank, self.job & 0xffff)
    }
}
