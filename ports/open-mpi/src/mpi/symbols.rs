//! Finding Open MPI's functions and variables in the process.

use std::{
    ffi::{CStr, CString, c_void},
    mem,
};

pub struct Missing(CString);

impl From<Missing> for String {
    fn from(Missing(name): Missing) -> Self {
        format!("it lacks the symbol {}", name.to_string_lossy())
    }
}

/// The address of `name`, as a `T`.
///
/// # Safety
/// `T` is a pointer or a reference to what the symbol is.
pub unsafe fn find<T>(name: &CStr) -> Result<T, Missing> {
    const { assert!(size_of::<T>() == size_of::<*mut c_void>()) };
    // SAFETY: the names are strings, and a library that is found stays loaded.
    let address = unsafe {
        // A program has its own copy of each variable that it names, which is then the one in use.
        let global = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        // Under Python, say, the library is not in the global scope.
        let library = libc::dlopen(c"libmpi.so.40".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if global.is_null() && !library.is_null() {
            libc::dlsym(library, name.as_ptr())
        } else {
            global
        }
    };
    // SAFETY: the caller's promise.
    (!address.is_null())
        .then(|| unsafe { mem::transmute_copy(&address) })
        .ok_or_else(|| Missing(name.into()))
}
