//! Open MPI's hooks on the release of memory, which let the engine keep its RDMA registrations.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use prepost::{Segment, Unmappings};

use super::symbols::{Missing, find};

/// `OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT`
const SUPPORTED: c_int = 3;

type Callback = extern "C" fn(*mut u8, usize, *mut c_void, bool);

/// An address that is being released as a test, until a hook has seen it.
static AWAITED: AtomicUsize = AtomicUsize::new(0);

/// While this lasts, the engine hears of all memory that is released.
pub struct Hooks {
    promise: Option<Unmappings>,
    unregister: extern "C" fn(Callback) -> c_int,
}

extern "C" fn released(ptr: *mut u8, len: usize, _: *mut c_void, _: bool) {
    Unmappings::report(Segment { ptr, len });
    let _ =
        AWAITED.fetch_update(SeqCst, SeqCst, |it| (it.wrapping_sub(ptr.addr()) < len).then_some(0));
}

impl Hooks {
    /// `None` if Open MPI has no hooks, or they are turned off, or they miss something.
    pub fn install() -> Option<Self> {
        let mut hooks = Self::register().ok().flatten()?;
        // SAFETY: the hooks report each release.
        hooks.promise = Some(are_working().then(|| unsafe { Unmappings::promise() })?);
        Some(hooks)
    }

    fn register() -> Result<Option<Self>, Missing> {
        // SAFETY: these are their types. The framework stays open, as its patches cannot be undone.
        unsafe {
            let open: extern "C" fn(*mut c_void, c_int) -> c_int =
                find(c"mca_base_framework_open")?;
            let support: extern "C" fn() -> c_int = find(c"opal_mem_hooks_support_level")?;
            let register: extern "C" fn(Callback, *mut c_void) -> c_int =
                find(c"opal_mem_hooks_register_release")?;
            let unregister = find(c"opal_mem_hooks_unregister_release")?;
            let registered = open(find(c"opal_memory_base_framework")?, 0) == 0
                && support() & SUPPORTED == SUPPORTED
                && register(released, ptr::null_mut()) == 0;
            Ok(registered.then(|| Self { promise: None, unregister }))
        }
    }
}

/// Releases memory in each way that a program does. Some releases of Open MPI miss a mapping that
/// replaces another, and a way of patching misses the C library's own calls.
fn are_working() -> bool {
    const LEN: usize = 1 << 16;
    /// The allocator gives anything this large a mapping of its own.
    const LARGE: usize = 64 << 20;
    let is_seen = |address: *mut c_void, release: &dyn Fn()| {
        AWAITED.store(address.addr(), SeqCst);
        release();
        !address.is_null() && AWAITED.swap(0, SeqCst) == 0
    };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: all of this memory is ours, and none is used.
    unsafe {
        let map = |at, flags| libc::mmap(at, LEN, libc::PROT_READ, flags, -1, 0);
        let pages = map(ptr::null_mut(), flags);
        if pages == libc::MAP_FAILED {
            return false;
        }
        let block = std::hint::black_box(libc::malloc(LARGE));
        is_seen(pages, &|| _ = map(pages, flags | libc::MAP_FIXED))
            & is_seen(pages, &|| _ = libc::madvise(pages, LEN, libc::MADV_DONTNEED))
            & is_seen(pages, &|| _ = libc::munmap(pages, LEN))
            & is_seen(block, &|| libc::free(block))
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        self.promise = None;
        (self.unregister)(released);
    }
}
