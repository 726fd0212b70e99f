//! The MPICH that the process has loaded, and the calls that we make to it.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    mem,
    sync::OnceLock,
};

use bytemuck::Pod;

use crate::{
    abi::{self, Abi, Handle},
    symbols::{self, Symbol},
};

/// What an MPI call returns. The MPI has already run its error handler on one that is not zero.
pub type Code = c_int;
pub type Result<T> = std::result::Result<T, Code>;

/// An error in every MPI.
pub const FAILED: Code = 1;

pub fn check(code: Code) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(code) }
}

pub fn code(result: Result<()>) -> Code {
    result.err().unwrap_or(0)
}

/// The next definition of `name`, which ends in a zero byte, and the MPICH that it is part of.
///
/// # Safety
/// `F` is that function's type.
pub unsafe fn next<F>(name: &str) -> Option<(F, Option<&'static Mpi>)> {
    static MPI: OnceLock<Option<Mpi>> = OnceLock::new();
    let symbol = symbols::next(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)?;
    let library = symbols::library_of(symbol)?;
    let mpi = MPI.get_or_init(Mpi::find).as_ref().filter(|mpi| mpi.library == library);
    // SAFETY: by the caller's promise.
    Some((unsafe { mem::transmute_copy(&symbol) }, mpi))
}

macro_rules! calls {
    ($($field:ident: $name:literal($($type:ty),*);)*) => {
        pub struct Calls {
            $(pub $field: unsafe extern "C" fn($($type),*) -> Code,)*
        }

        impl Calls {
            fn find(library: &CStr) -> Option<Self> {
                // SAFETY: these are the types that the standard gives them.
                Some(Self { $($field: unsafe {
                    let symbol = symbols::within(library, $name)?;
                    mem::transmute::<Symbol, unsafe extern "C" fn($($type),*) -> Code>(symbol)
                },)* })
            }
        }
    };
}

calls! {
    allgather: c"PMPI_Allgather"(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle);
    call_errhandler: c"PMPI_Comm_call_errhandler"(Handle, Code);
    comm_free: c"PMPI_Comm_free"(*mut Handle);
    comm_rank: c"PMPI_Comm_rank"(Handle, *mut c_int);
    comm_set_info: c"PMPI_Comm_set_info"(Handle, Handle);
    comm_size: c"PMPI_Comm_size"(Handle, *mut c_int);
    comm_split: c"PMPI_Comm_split"(Handle, c_int, c_int, *mut c_void);
    info_get: c"PMPI_Info_get"(Handle, *const c_char, c_int, *mut u8, *mut c_int);
    library_version: c"PMPI_Get_library_version"(*mut u8, *mut c_int);
    merge: c"PMPI_Intercomm_merge"(Handle, c_int, *mut Handle);
    test_inter: c"PMPI_Comm_test_inter"(Handle, *mut c_int);
    win_create: c"PMPI_Win_create"(*mut u8, isize, c_int, Handle, Handle, *mut c_void);
    win_flush_local_all: c"PMPI_Win_flush_local_all"(Handle);
}

pub struct Mpi {
    library: CString,
    pub abi: &'static Abi,
    pub calls: Calls,
}

impl Mpi {
    fn find() -> Option<Self> {
        let library = symbols::library_of(symbols::next(c"PMPI_Comm_rank")?)?;
        let calls = Calls::find(&library)?;
        let mut version = vec![0; 8192];
        // SAFETY: no MPI's `MPI_MAX_LIBRARY_VERSION_STRING` is greater.
        check(unsafe { (calls.library_version)(version.as_mut_ptr(), &mut 0) }).ok()?;
        let version = String::from_utf8_lossy(&version);
        let title = version.lines().next()?;
        ["MPICH", "MVAPICH"].iter().find(|name| title.contains(*name))?;
        let standard = library.to_string_lossy().rsplit('/').next()?.starts_with("libmpi_abi");
        Some(Self { library, abi: if standard { &abi::STANDARD } else { &abi::MPICH }, calls })
    }

    pub fn rank(&self, comm: Handle) -> Result<usize> {
        let mut rank = 0;
        // SAFETY: it writes one `int`.
        check(unsafe { (self.calls.comm_rank)(comm, &raw mut rank) })?;
        Ok(rank as usize)
    }

    pub fn is_inter(&self, comm: Handle) -> Result<bool> {
        let mut inter = 0;
        // SAFETY: it writes one `int`.
        check(unsafe { (self.calls.test_inter)(comm, &raw mut inter) })?;
        Ok(inter != 0)
    }

    /// Every rank's `mine`. Those of both groups of an intercommunicator come in one order.
    pub fn gather<T: Pod>(&self, comm: Handle, mine: T) -> Result<Vec<T>> {
        // SAFETY: each call writes one handle, one `int`, or one `T` for each rank.
        unsafe {
            if self.is_inter(comm)? {
                let mut merged = 0;
                check((self.calls.merge)(comm, 0, &raw mut merged))?;
                let all = self.gather(merged, mine);
                check((self.calls.comm_free)(&raw mut merged))?;
                return all;
            }
            let mut ranks = 0;
            check((self.calls.comm_size)(comm, &raw mut ranks))?;
            let mut all = vec![T::zeroed(); ranks as usize];
            let (from, to) = ((&raw const mine).cast(), all.as_mut_ptr().cast());
            let (size, byte) = (size_of::<T>() as c_int, self.abi.byte);
            check((self.calls.allgather)(from, size, byte, to, size, byte, comm))?;
            Ok(all)
        }
    }

    /// Whether `info` gives `key` this value.
    pub fn hint_is(&self, info: Handle, key: &CStr, value: &CStr) -> Result<bool> {
        const LONGEST: usize = 63;
        let (mut text, mut found) = ([0; LONGEST + 1], 0);
        if self.abi.clean(info) != self.abi.info_null {
            let (key, room) = (key.as_ptr(), text.as_mut_ptr());
            // SAFETY: it writes so many characters at most, and a zero.
            check(unsafe {
                (self.calls.info_get)(info, key, LONGEST as c_int, room, &raw mut found)
            })?;
        }
        Ok(found != 0 && text.starts_with(value.to_bytes_with_nul()))
    }
}
