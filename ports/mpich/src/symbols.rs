//! Finds the definitions that ours hide.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    mem::MaybeUninit,
    ptr::NonNull,
};

pub type Symbol = NonNull<c_void>;

/// The definition that the program would have reached without us. Python and its like load the MPI
/// outside the global scope, so every library is asked.
pub fn next(name: &CStr) -> Option<Symbol> {
    // SAFETY: the name is a C string.
    let global = NonNull::new(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) });
    global.or_else(|| {
        let ours = library_of(NonNull::new(next as *mut c_void)?);
        let mut found = loaded().into_iter().filter_map(|library| within(&library, name));
        found.find(|&symbol| library_of(symbol) != ours)
    })
}

/// The definition in a library that is loaded, or in one that it needs.
pub fn within(library: &CStr, name: &CStr) -> Option<Symbol> {
    // SAFETY: nothing is loaded or run. A library that answers stays open, so its symbol lasts.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        NonNull::new(handle)?;
        let symbol = NonNull::new(libc::dlsym(handle, name.as_ptr()));
        if symbol.is_none() {
            libc::dlclose(handle);
        }
        symbol
    }
}

pub fn library_of(symbol: Symbol) -> Option<CString> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the answer is read only if it was given.
    unsafe {
        let found = libc::dladdr(symbol.as_ptr(), info.as_mut_ptr()) != 0;
        found.then(|| CStr::from_ptr(info.assume_init().dli_fname).into())
    }
}

fn loaded() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader gives a name, and `to` is the vector below.
        unsafe { (*to.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut paths: Vec<CString> = Vec::new();
    // SAFETY: `add` takes this vector.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    // The program itself has no name, and its scope is the global one.
    paths.retain(|path| !path.is_empty());
    paths
}
