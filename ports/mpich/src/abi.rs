//! The two binary interfaces that MPICH comes in: its own, and the standard one of MPI 5.

use std::ffi::{c_int, c_void};

/// A communicator, window, datatype or info. MPICH's own are `int`s, which are passed in the same
/// registers and stack slots as a word, with anything in the upper half.
pub type Handle = usize;

pub const UNDEFINED: c_int = -32766;

pub struct Abi {
    narrow_handles: bool,
    pub byte: Handle,
    pub info_null: Handle,
    pub proc_null: c_int,
    pub split_shared: c_int,
    /// The kinds of split that take the name of a resource from the info.
    pub split_guided: [c_int; 2],
    /// `MPI_WIN_CREATE_FLAVOR`, in each language.
    pub flavor_keys: &'static [c_int],
    pub flavor_shared: c_int,
    pub no_memory: c_int,
}

pub static MPICH: Abi = Abi {
    narrow_handles: true,
    byte: 0x4c00_010d,
    info_null: 0x1c00_0000,
    proc_null: -1,
    split_shared: 1,
    split_guided: [2, 4],
    flavor_keys: &[0x6600_0007, 0x6600_0008],
    flavor_shared: 4,
    no_memory: 34,
};

pub static STANDARD: Abi = Abi {
    narrow_handles: false,
    byte: 0x247,
    info_null: 0x130,
    proc_null: -3,
    split_shared: 221,
    split_guided: [223, 224],
    flavor_keys: &[604],
    flavor_shared: 314,
    no_memory: 39,
};

impl Abi {
    /// The form of an argument that can be compared.
    pub fn clean(&self, handle: Handle) -> Handle {
        if self.narrow_handles { handle as u32 as Handle } else { handle }
    }

    /// # Safety
    /// `place` holds a handle of this interface.
    pub unsafe fn read(&self, place: *const c_void) -> Handle {
        // SAFETY: by the caller's promise.
        unsafe { if self.narrow_handles { *place.cast::<u32>() as Handle } else { *place.cast() } }
    }
}
