//! Gives MPICH and MVAPICH back the knowledge of which ranks share a host.
//!
//! They hand a host's own messages to libfabric only under `MPIR_CVAR_NOLOCAL`, which also makes
//! them take every rank for a host of its own. `prepost mpi` preloads this library, which answers
//! the few calls where a program would notice. It is in the way of no message, and under any other
//! MPI it only passes calls on.
#![allow(unsafe_code, reason = "every call comes from C, with pointers")]

mod abi;
mod host;
mod mpi;
mod segment;
mod symbols;
mod window;

use std::{
    ffi::{c_char, c_int, c_void},
    sync::OnceLock,
};

use self::{
    abi::Handle,
    mpi::{Code, Mpi},
};

/// Defines a function under each of `names`. Its body runs only where the next definition is
/// MPICH's own: a profiling tool comes first, and reaches us again under the name with `P`.
/// `else` is for an MPI that lacks the function.
macro_rules! intercept {
    ([$($name:ident),+] $arguments:tt $body:expr, else $missing:expr) => {
        $(intercept!(@one $name $arguments $body, $missing);)+
    };
    ([$($name:ident),+] $arguments:tt $body:expr) => {
        intercept!([$($name),+] $arguments $body, else mpi::FAILED);
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) $body:expr, $missing:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> Code {
            type Function = unsafe extern "C" fn($($type),*) -> Code;
            static NEXT: OnceLock<Option<(Function, Option<&Mpi>)>> = OnceLock::new();
            // SAFETY: a function of this name has this type, and the program vouches for its
            // arguments as it would to the MPI.
            unsafe {
                let name = concat!(stringify!($name), "\0");
                match *NEXT.get_or_init(|| mpi::next(name)) {
                    Some((next, Some(mpi))) => $body(mpi, &|| next($($argument),*)),
                    Some((next, None)) => next($($argument),*),
                    None => $missing,
                }
            }
        }
    };
}

/// The call as the program made it, for the MPI itself.
type Next<'a> = &'a dyn Fn() -> Code;

intercept! {
    [MPI_Comm_split_type, PMPI_Comm_split_type]
    (comm: Handle, kind: c_int, key: c_int, info: Handle, made: *mut c_void)
    |mpi, next| mpi::code(host::split(mpi, next, comm, kind, key, info, made))
}

intercept! {
    [MPI_Win_allocate_shared, PMPI_Win_allocate_shared]
    (size: isize, unit: c_int, info: Handle, comm: Handle, base: *mut *mut u8, made: *mut c_void)
    |mpi, next| mpi::code(window::allocate(mpi, next, (size, unit as _), info, comm, base, made))
}

// A program that links the calls with large counts weakly finds ours, even if its MPI has none.
intercept! {
    [MPI_Win_allocate_shared_c, PMPI_Win_allocate_shared_c]
    (size: isize, unit: isize, info: Handle, comm: Handle, base: *mut *mut u8, made: *mut c_void)
    |mpi, next| mpi::code(window::allocate(mpi, next, (size, unit), info, comm, base, made)),
    else PMPI_Win_allocate_shared(size, unit.try_into().unwrap_or(-1), info, comm, base, made)
}

intercept! {
    [MPI_Win_shared_query, PMPI_Win_shared_query]
    (window: Handle, rank: c_int, size: *mut isize, unit: *mut c_int, base: *mut *mut u8)
    |mpi, next| window::query(mpi, next, window, rank, |part| {
        (*size, *unit, *base) = (part.size, part.unit as c_int, part.base);
    })
}

intercept! {
    [MPI_Win_shared_query_c, PMPI_Win_shared_query_c]
    (window: Handle, rank: c_int, size: *mut isize, unit: *mut isize, base: *mut *mut u8)
    |mpi, next| window::query(mpi, next, window, rank, |part| {
        (*size, *unit, *base) = (part.size, part.unit, part.base);
    }),
    else {
        let mut narrow = 0;
        let code = PMPI_Win_shared_query(window, rank, size, &raw mut narrow, base);
        *unit = narrow as isize;
        code
    }
}

intercept! {
    [MPI_Win_get_attr, PMPI_Win_get_attr]
    (window: Handle, key: c_int, value: *mut usize, found: *mut c_int)
    |mpi, next| window::attribute(mpi, next, window, key, value)
}

// The Fortran bindings' way to the same.
intercept! {
    [MPII_Win_get_attr]
    (window: Handle, key: c_int, value: *mut usize, found: *mut c_int, language: c_int)
    |mpi, next| window::attribute(mpi, next, window, key, value)
}

intercept! {
    [MPI_Win_sync, PMPI_Win_sync]
    (window: Handle)
    |mpi, next| window::sync(mpi, next, window)
}

intercept! {
    [MPI_Win_free, PMPI_Win_free]
    (window: *mut c_void)
    |mpi, next| window::free(mpi, next, window)
}

/// AddressSanitizer refuses to start behind a preloaded library, for fear that it replaces `malloc`.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
