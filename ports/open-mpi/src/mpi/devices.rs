//! Memory on an accelerator, which only Open MPI can recognise and copy.

use std::{
    ffi::{c_int, c_void},
    sync::atomic::{AtomicU16, Ordering::Relaxed},
};

use super::{
    datatype::NO_GAPS,
    layout::Series,
    symbols::{Missing, find},
};

const ANY_DEVICE: c_int = -1;
const ANY_DIRECTION: c_int = 0;

/// The beginning of `opal_accelerator_base_module_t`.
#[repr(C)]
struct Accelerator {
    check_address: Option<extern "C" fn(*const u8, &mut c_int, &mut u64) -> c_int>,
    between: [*const c_void; 5],
    copy: Option<unsafe extern "C" fn(c_int, c_int, *mut u8, *const u8, usize, c_int) -> c_int>,
}

pub struct Devices {
    /// The accelerator in use, and the one that stands for none.
    tables: Option<[*const Accelerator; 2]>,
    /// The flag of a datatype whose buffers need no other test: none, if there is an accelerator.
    plain: AtomicU16,
}

impl Devices {
    /// A build of Open MPI 4 with CUDA has other layouts, and does not get here.
    pub(super) fn find(series: Series) -> Result<Self, Missing> {
        let tables = match series {
            Series::Four => None,
            // SAFETY: both are such tables.
            Series::Five => unsafe {
                Some([find(c"opal_accelerator")?, find(c"opal_accelerator_null_module")?])
            },
        };
        Ok(Self { tables, plain: AtomicU16::new(0) })
    }

    fn accelerator(&self) -> Option<&Accelerator> {
        // SAFETY: Open MPI fills the tables before it starts us.
        let [used, none] = self.tables?.map(|table| unsafe { &*table });
        (used.check_address? as usize != none.check_address? as usize).then_some(used)
    }

    /// For when Open MPI has chosen its accelerator.
    pub fn settle(&self) {
        self.plain.store(if self.accelerator().is_none() { NO_GAPS } else { 0 }, Relaxed);
    }

    #[inline(always)]
    pub(super) fn plain_flag(&self) -> u16 {
        self.plain.load(Relaxed)
    }

    #[inline]
    pub fn are_present(&self) -> bool {
        self.plain_flag() == 0
    }

    #[inline]
    pub(super) fn holds(&self, address: *const u8) -> bool {
        let check = || self.accelerator()?.check_address;
        self.are_present() && check().is_some_and(|check| check(address, &mut 0, &mut 0) > 0)
    }

    /// Says whether it worked.
    ///
    /// # Safety
    /// Both hold `len` bytes, on the host or on a device.
    pub(super) unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize) -> bool {
        let Some(copy) = self.accelerator().and_then(|it| it.copy) else { return false };
        // SAFETY: the caller's promise.
        unsafe { copy(ANY_DEVICE, ANY_DEVICE, to, from, len, ANY_DIRECTION) == 0 }
    }
}
