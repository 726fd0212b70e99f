//! Windows, and what else of Open MPI only the one-sided component needs.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    num::NonZero,
    ptr,
    sync::atomic::AtomicPtr,
};

use bytemuck::Pod;

use super::{
    communicator::{Communicator, Group},
    datatype::{Buffer, Datatype},
    mpi,
    object::Object,
    symbols::{Missing, find},
};
use crate::code::{Code, Result};

/// `ompi_win_t`, which is the same in all known releases.
#[repr(C)]
pub struct Win {
    object: Object,
    between: std::cell::UnsafeCell<[usize; 18]>,
    pub(super) name: std::cell::UnsafeCell<[u8; 64]>,
    pub group: &'static Group,
    flags: u16,
    pub flavor: u16,
    more: std::cell::UnsafeCell<[u32; 9]>,
    /// The one-sided component's table of functions, and whatever follows that.
    pub module: AtomicPtr<c_void>,
    accumulate_order: i32,
}

impl Win {
    /// The name that the program has given it.
    pub fn name(&self) -> Option<String> {
        // SAFETY: any bytes will do, even if the program is renaming it.
        let bytes = unsafe { self.name.get().read_volatile() };
        let name = CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy();
        (!name.is_empty()).then(|| name.into())
    }
}

/// `ompi_osc_base_module_t`
pub type Module = [*const (); 29];

/// `ompi_op_t`, of which we know only the addresses of the predefined.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Op(NonZero<usize>);

/// `opal_info_t *`
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Info(*mut c_void);

type Bytes = *mut u8;

pub(super) struct Calls {
    byte: &'static Datatype,
    gather: unsafe extern "C" fn(
        Bytes,
        c_int,
        &Datatype,
        Bytes,
        c_int,
        &Datatype,
        &Communicator,
    ) -> c_int,
    translate: unsafe extern "C" fn(&Group, c_int, *const c_int, &Group, *mut c_int) -> c_int,
    element: extern "C" fn(&Datatype) -> Option<&'static Datatype>,
    copy: unsafe extern "C" fn(Bytes, i32, &Datatype, Bytes, i32, &Datatype) -> c_int,
    reduce: unsafe extern "C" fn(Bytes, i32, &Datatype, Bytes, i32, &Datatype, Op) -> c_int,
    reduce_checked: unsafe extern "C" fn(Bytes, Bytes, c_int, &Datatype, Op) -> c_int,
    /// Open MPI 4 has no such key.
    alignment: Option<unsafe extern "C" fn(Info, &mut usize)>,
}

impl Calls {
    pub(super) fn find() -> Result<Self, Missing> {
        // SAFETY: these are their types.
        unsafe {
            Ok(Self {
                byte: find(c"ompi_mpi_byte")?,
                gather: find(c"PMPI_Allgather")?,
                translate: find(c"PMPI_Group_translate_ranks")?,
                element: find(c"ompi_datatype_get_single_predefined_type_from_args")?,
                copy: find(c"ompi_datatype_sndrcv")?,
                reduce: find(c"ompi_osc_base_sndrcv_op")?,
                reduce_checked: find(c"PMPI_Reduce_local")?,
                alignment: find(c"ompi_osc_base_set_memory_alignment").ok(),
            })
        }
    }
}

/// # Safety
/// As for [`find`].
unsafe fn predefined<T>(name: String) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe { find(&CString::new(name).ok()?) }.ok()
}

impl Op {
    /// Such as "sum".
    pub fn predefined(name: &str) -> Option<Self> {
        // SAFETY: it is only an address.
        unsafe { predefined(format!("ompi_mpi_op_{name}")) }
    }

    /// Has Open MPI raise its error if the operation is not defined for `datatype`.
    pub fn check(self, datatype: &Datatype) -> Result<()> {
        let (check, none) = (mpi().windows.reduce_checked, ptr::null_mut());
        // SAFETY: there are no elements.
        Code::check(unsafe { check(none, none, 0, datatype, self) })
    }

    /// Combines `values` into as many elements at `memory`.
    ///
    /// # Safety
    /// Both are arrays of a predefined type for which the operation is defined.
    pub unsafe fn reduce(self, values: Buffer<'_>, memory: *mut u8) {
        let Buffer { base, count, datatype } = values;
        // SAFETY: the caller's promise. With one predefined type it cannot fail.
        unsafe {
            (mpi().windows.reduce)(base, count as _, datatype, memory, count as _, datatype, self)
        };
    }
}

impl Info {
    /// What the program asks of the memory of `MPI_Win_allocate`, or else one.
    pub fn alignment(self) -> usize {
        let mut alignment = 1;
        if let Some(read) = mpi().windows.alignment.filter(|_| !self.0.is_null()) {
            // SAFETY: Open MPI has given us the object.
            unsafe { read(self, &mut alignment) };
        }
        alignment
    }
}

impl Datatype {
    /// Such as "double".
    pub fn predefined(name: &str) -> Option<&'static Self> {
        // SAFETY: the names of datatypes have this form.
        unsafe { predefined(format!("ompi_mpi_{name}")) }
    }

    pub fn byte() -> &'static Self {
        mpi().windows.byte
    }

    /// The predefined type that it is made of, if there is just one.
    pub fn element(&self) -> Option<&'static Self> {
        (mpi().windows.element)(self)
    }
}

impl Buffer<'_> {
    /// # Safety
    /// Both are valid, with counts as the program gives them.
    pub unsafe fn copy_to(self, to: Buffer<'_>) -> Result<()> {
        let (copy, counts) = (mpi().windows.copy, [self.count, to.count].map(|it| it as i32));
        // SAFETY: the caller's promise.
        Code::check(unsafe {
            copy(self.base, counts[0], self.datatype, to.base, counts[1], to.datatype)
        })
    }
}

impl Communicator {
    /// What each rank has given. It is a collective call.
    pub fn gather<T: Pod>(&self, mut ours: T) -> Result<Vec<T>> {
        let Calls { byte, gather, .. } = mpi().windows;
        let (mut all, len) =
            (vec![ours; self.local_group().size as usize], size_of::<T>() as c_int);
        // SAFETY: there is room for every rank's.
        Code::check(unsafe {
            gather((&raw mut ours).cast(), len, byte, all.as_mut_ptr().cast(), len, byte, self)
        })?;
        Ok(all)
    }
}

impl Group {
    /// The ranks that our members have in `whole`, which must hold them all.
    pub fn ranks_in(&self, whole: &Self) -> Result<Vec<usize>> {
        let ours: Vec<_> = (0..self.size).collect();
        let (mut theirs, translate) = (ours.clone(), mpi().windows.translate);
        // SAFETY: both lists have that many.
        Code::check(unsafe {
            translate(self, self.size, ours.as_ptr(), whole, theirs.as_mut_ptr())
        })?;
        theirs.into_iter().map(|rank| rank.try_into().map_err(|_| Code::GROUP)).collect()
    }
}
