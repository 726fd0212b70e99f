//! The launcher's store of keys and values, through which the ranks learn each other's addresses.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr::{self, NonNull},
};

use super::{
    communicator::Name,
    layout::Series,
    object::Object,
    symbols::{Missing, find},
};
use crate::code::{Code, Result};

/// For every process, on any host.
const GLOBAL: u8 = 3;
/// The type of a string, in either interface.
const STRING: u8 = 3;

/// Open MPI 4 wraps PMIx, and 5 calls it directly.
pub enum Modex {
    /// The table is filled once the launcher has been chosen.
    Wrapped(*const Wrapper),
    Direct {
        put: unsafe extern "C" fn(u8, *const c_char, &PmixValue) -> c_int,
        get: unsafe extern "C" fn(
            &PmixName,
            *const c_char,
            *const c_void,
            usize,
            &mut *mut PmixValue,
        ) -> c_int,
        namespace_of: extern "C" fn(&mut [c_char; 256], u32) -> c_int,
    },
}

/// The beginning of `opal_pmix_base_module_t`.
#[repr(C)]
pub struct Wrapper {
    before: [*const c_void; 8],
    pub(super) put: Option<unsafe extern "C" fn(c_int, &OpalValue) -> c_int>,
    pub(super) get: Option<
        unsafe extern "C" fn(&Name, *const c_char, *const c_void, &mut *mut OpalValue) -> c_int,
    >,
}

/// `opal_value_t`, holding a string.
#[repr(C)]
pub struct OpalValue {
    list_item: [usize; 5],
    pub(super) key: *const c_char,
    pub(super) kind: u8,
    pub(super) string: *const c_char,
    rest: [usize; 9],
}

/// `pmix_value_t`, holding a string.
#[repr(C)]
pub struct PmixValue {
    kind: u16,
    string: *const c_char,
    rest: [usize; 2],
}

/// `pmix_proc_t`
#[repr(C)]
pub struct PmixName {
    namespace: [c_char; 256],
    rank: u32,
}

impl Modex {
    pub(super) fn find(series: Series) -> Result<Self, Missing> {
        // SAFETY: these are their types in that series.
        unsafe {
            Ok(match series {
                Series::Four => Self::Wrapped(find(c"opal_pmix")?),
                Series::Five => Self::Direct {
                    put: find(c"PMIx_Put")?,
                    get: find(c"PMIx_Get")?,
                    namespace_of: find(c"opal_pmix_convert_jobid")?,
                },
            })
        }
    }

    /// Open MPI shares the value once its components have started.
    pub fn put(&self, key: &CStr, value: &CStr) -> Result<()> {
        let (key, string) = (key.as_ptr(), value.as_ptr());
        // SAFETY: both copy the strings.
        Code::check(unsafe {
            match *self {
                Self::Wrapped(table) => {
                    let value =
                        OpalValue { list_item: [0; 5], key, kind: STRING, string, rest: [0; 9] };
                    (*table).put.ok_or(Code::FAILED)?(GLOBAL.into(), &value)
                }
                Self::Direct { put, .. } => {
                    put(GLOBAL, key, &PmixValue { kind: STRING.into(), string, rest: [0; 2] })
                }
            }
        })
    }

    /// What `name` has put. This may block while the launcher fetches it.
    pub fn get(&self, name: Name, key: &CStr) -> Option<String> {
        // SAFETY: a value that is returned is ours to release, and its type is checked.
        unsafe {
            let copy = |string: *const c_char, is_string: bool| {
                (is_string && !string.is_null())
                    .then(|| CStr::from_ptr(string).to_string_lossy().into_owned())
            };
            match *self {
                Self::Wrapped(table) => {
                    let mut value = ptr::null_mut();
                    Code::check((*table).get?(&name, key.as_ptr(), ptr::null(), &mut value))
                        .ok()?;
                    let value = NonNull::new(value)?;
                    let text = copy(value.as_ref().string, value.as_ref().kind == STRING);
                    Object::release(value);
                    text
                }
                Self::Direct { get, namespace_of, .. } => {
                    let mut process = PmixName { namespace: [0; 256], rank: name.rank };
                    Code::check(namespace_of(&mut process.namespace, name.job)).ok()?;
                    let mut value = ptr::null_mut();
                    Code::check(get(&process, key.as_ptr(), ptr::null(), 0, &mut value)).ok()?;
                    let PmixValue { kind, string, .. } = *value.as_ref()?;
                    let text = copy(string, kind == u16::from(STRING))?;
                    libc::free(string.cast_mut().cast());
                    libc::free(value.cast());
                    Some(text)
                }
            }
        }
    }
}
