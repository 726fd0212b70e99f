//! What we know of Open MPI. Nothing is linked and no header is read: [`load`] finds the symbols in
//! the process, and declines an MPI whose layouts are not those in `layout`.

pub mod communicator;
pub mod component;
pub mod datatype;
pub mod devices;
pub mod hooks;
pub mod layout;
pub mod modex;
pub mod object;
pub mod request;
pub mod symbols;
pub mod walker;
pub mod window;

use std::{
    cell::UnsafeCell,
    ffi::{CStr, c_char, c_int, c_void},
    mem::MaybeUninit,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use self::{
    devices::Devices,
    layout::Layout,
    modex::Modex,
    object::Class,
    request::Request,
    symbols::{Missing, find},
};
use crate::{
    code::{Code, Result},
    log,
};

pub const ANY_SOURCE: c_int = -1;
pub const ANY_TAG: c_int = -1;
pub const PROC_NULL: c_int = -2;
pub const UNDEFINED: c_int = -32766;

/// A table from Fortran's handles to objects.
#[repr(C)]
pub struct Handles(UnsafeCell<[u8; 0]>);

/// The Open MPI in this process.
pub struct Mpi {
    pub layout: Layout,
    /// Whether several threads may call at once. A later session can turn it on.
    pub uses_threads: &'static AtomicBool,
    /// Whether a wait should give its core away after each poll that finds nothing.
    pub yields_when_idle: &'static AtomicBool,
    /// Runs every progress function once, ours included.
    pub progress: extern "C" fn() -> c_int,
    pub request_null: &'static Request,
    /// A request that is always complete, and that freeing leaves alone.
    pub request_empty: &'static Request,
    pub request_functions: &'static request::Functions,
    pub request_class: &'static Class,
    pub request_handles: &'static Handles,
    pub message_null: *mut c_void,
    pub message_class: &'static Class,
    pub message_handles: &'static Handles,
    set_handle: extern "C" fn(&Handles, c_int, *const c_void) -> c_int,
    pub check_selected: unsafe extern "C" fn(*const c_char, *mut c_void, usize) -> c_int,
    /// Takes room in the buffer of `MPI_Buffer_attach`. It may run [`progress`](Self::progress).
    pub take_attached: extern "C" fn(usize) -> *mut u8,
    pub free_attached: unsafe extern "C" fn(*mut u8) -> c_int,
    pub modex: Modex,
    /// The bytes in each basic type, by its number.
    basic_sizes: *const usize,
    pub devices: Devices,
    windows: window::Calls,
}

struct Loaded(UnsafeCell<MaybeUninit<Mpi>>);

// SAFETY: it is written once, in `load`, before anything reads it.
unsafe impl Sync for Loaded {}

static MPI: Loaded = Loaded(UnsafeCell::new(MaybeUninit::uninit()));

#[inline(always)]
pub fn mpi() -> &'static Mpi {
    // SAFETY: Open MPI calls a component only after its register hook, which is `load`, succeeded.
    unsafe { (*MPI.0.get()).assume_init_ref() }
}

/// Finds the MPI and checks that it fits, or says why not. Every component's register hook.
pub fn load() -> Result<()> {
    static FITS: OnceLock<bool> = OnceLock::new();
    let fits = FITS.get_or_init(|| {
        log::start();
        // SAFETY: this happens once, and nothing reads it before.
        let loaded = Mpi::find().map(|mpi| unsafe { (*MPI.0.get()).write(mpi) });
        loaded.inspect_err(|why| tracing::warn!("our Open MPI components stay out: {why}")).is_ok()
    });
    if *fits { Ok(()) } else { Err(Code::NOT_AVAILABLE) }
}

impl Mpi {
    fn find() -> Result<Self, String> {
        // SAFETY: every release has this string.
        let version = unsafe { CStr::from_ptr(find(c"ompi_version_string")?) }.to_string_lossy();
        let layout = Layout::of(&version)
            .ok_or_else(|| format!("they know Open MPI {}, not {version}", Layout::known()))?;
        let misfit = |why| format!("this build of Open MPI {version} is not one they know: {why}");
        layout.check().map_err(misfit)?;
        Self::with(layout).map_err(|missing| misfit(missing.into()))
    }

    fn with(layout: Layout) -> Result<Self, Missing> {
        // SAFETY: these are their types in the releases that have a layout.
        unsafe {
            Ok(Self {
                layout,
                uses_threads: find(c"opal_uses_threads")?,
                yields_when_idle: find(c"opal_progress_yield_when_idle")?,
                progress: find(c"opal_progress")?,
                request_null: find(c"ompi_request_null")?,
                request_empty: find(c"ompi_request_empty")?,
                request_functions: find(c"ompi_request_functions")?,
                request_class: find(c"ompi_request_t_class")?,
                request_handles: find(c"ompi_request_f_to_c_table")?,
                message_null: find(c"ompi_message_null")?,
                message_class: find(c"ompi_message_t_class")?,
                message_handles: find(c"ompi_message_f_to_c_table")?,
                set_handle: find(c"opal_pointer_array_set_item")?,
                check_selected: find(c"mca_pml_base_pml_check_selected")?,
                take_attached: find(c"mca_pml_base_bsend_request_alloc_buf")?,
                free_attached: find(c"mca_pml_base_bsend_request_free")?,
                modex: Modex::find(layout.series)?,
                basic_sizes: find(c"opal_datatype_local_sizes")?,
                devices: Devices::find(layout.series)?,
                windows: window::Calls::find()?,
            })
        }
    }

    #[inline(always)]
    pub fn is_threaded(&self) -> bool {
        self.uses_threads.load(Relaxed)
    }

    #[inline(always)]
    pub fn yields(&self) -> bool {
        self.yields_when_idle.load(Relaxed)
    }
}

impl Handles {
    /// Gives up the handle of an object that is going away.
    #[cold]
    pub fn release(&self, index: c_int) {
        (mpi().set_handle)(self, index, std::ptr::null());
    }
}

#[cfg(test)]
mod tests;
