//! Makes up for two flaws in the way that Open MPI waits on libfabric, through functions that it
//! exports.
//!
//! A blocking send reads one completion queue and runs nothing else, so windows and non-blocking
//! collectives stand still. And a thread whose request another has completed spins until that one
//! has run again, which on a shared core is a whole time slice.

use std::{
    cell::Cell,
    env,
    ffi::{CStr, c_int, c_void},
    mem::{self, MaybeUninit},
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// How the names of Open MPI's libraries and components begin.
const LIBRARIES: [&str; 3] = ["libmpi.", "libopen-pal.", "mca_"];

type Progress = unsafe extern "C" fn() -> c_int;
type SetYield = unsafe extern "C" fn(bool) -> bool;

/// The Open MPI that has opened a domain.
pub struct OpenMpi {
    progress: Progress,
    /// `None` unless it has `MPI_THREAD_MULTIPLE`, and the user has left the choice open.
    set_yield: Option<SetYield>,
    /// The thread that last called.
    thread: AtomicUsize,
}

impl OpenMpi {
    /// The Open MPI that is calling us, if one is. That it is loaded does not say enough: another
    /// library may use us too, from a thread that must not enter MPI.
    pub fn calling() -> Option<Self> {
        let mut frames = [ptr::null_mut(); 32];
        // SAFETY: there is room for so many.
        let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
        let ours = library_of(Self::calling as *const c_void)?;
        let mut libraries = frames[..depth as usize].iter().map(|&frame| library_of(frame));
        let caller = libraries.find(|&library| library != Some(ours))??;
        let name = caller.to_bytes().rsplit(|&byte| byte == b'/').next()?;
        LIBRARIES.iter().find(|start| name.starts_with(start.as_bytes()))?;
        // SAFETY: the library is loaded, and stays so while its domain is open. The symbols have
        // these types in Open MPI 4 and 5.
        unsafe {
            let library = libc::dlopen(caller.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            ptr::NonNull::new(library)?;
            let [progress, set_yield, threaded] =
                [c"opal_progress", c"opal_progress_set_yield_when_idle", c"opal_uses_threads"]
                    .map(|name| libc::dlsym(library, name.as_ptr()));
            libc::dlclose(library);
            let wanted = *threaded.cast::<bool>().as_ref()?
                && env::var_os("OMPI_MCA_mpi_yield_when_idle").is_none();
            Some(Self {
                progress: mem::transmute::<*mut c_void, Option<Progress>>(progress)?,
                set_yield: mem::transmute::<*mut c_void, Option<SetYield>>(set_yield)
                    .filter(|_| wanted),
                thread: AtomicUsize::new(0),
            })
        }
    }

    /// Runs all of its progress functions once. They call us, so no lock of ours may be held.
    pub fn progress(&self) {
        thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
        if !INSIDE.replace(true) {
            // SAFETY: it is waiting on this thread, and its progress may be entered again.
            unsafe { (self.progress)() };
            INSIDE.set(false);
        }
    }

    /// Has it yield while it waits, once a second thread calls. One thread is faster without.
    #[inline]
    pub fn note_thread(&self) {
        let Some(set_yield) = self.set_yield else { return };
        // SAFETY: it cannot fail.
        let (this, last) = (unsafe { libc::pthread_self() } as usize, self.thread.load(Relaxed));
        if this != last {
            self.thread.store(this, Relaxed);
            if last != 0 {
                // SAFETY: it only sets a flag.
                unsafe { set_yield(true) };
            }
        }
    }
}

/// The path of the library that holds `code`.
fn library_of<'a>(code: *const c_void) -> Option<&'a CStr> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the answer is read only if it was given, and a library on the stack stays loaded.
    unsafe {
        let found = libc::dladdr(code, info.as_mut_ptr()) != 0;
        found.then(|| CStr::from_ptr(info.assume_init().dli_fname))
    }
}
