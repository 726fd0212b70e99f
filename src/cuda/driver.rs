//! The calls of `libcuda.so.1` that we use, and its loading. `tests/gpu` checks them against `cuda.h`.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    ptr,
    sync::OnceLock,
};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::{Error, Result};

const NAME: &str = "libcuda.so.1";

pub const CUDA_ERROR_ALREADY_MAPPED: c_int = 208;
pub const CUDA_ERROR_NOT_READY: c_int = 600;
pub const CU_STREAM_NON_BLOCKING: c_uint = 1;
pub const CU_EVENT_DISABLE_TIMING: c_uint = 2;
pub const CU_MEMHOSTREGISTER_PORTABLE: c_uint = 1;
pub const CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub const CU_MEMORYTYPE_HOST: c_uint = 1;
pub const CU_MEMORYTYPE_UNIFIED: c_uint = 4;
pub const CU_DEVICE_ATTRIBUTE_MAX_PITCH: c_uint = 11;
pub const CU_POINTER_ATTRIBUTE_CONTEXT: c_uint = 1;
pub const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
pub const CU_POINTER_ATTRIBUTE_BUFFER_ID: c_uint = 7;
pub const CU_POINTER_ATTRIBUTE_IS_MANAGED: c_uint = 8;
pub const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;
pub const CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: c_uint = 10;
pub const CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: c_uint = 11;
pub const CU_POINTER_ATTRIBUTE_RANGE_SIZE: c_uint = 12;

/// A context, a stream or an event, which any thread may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Object(pub usize);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

/// One side of a `CUDA_MEMCPY2D`.
#[derive(Default)]
#[repr(C)]
pub struct Plane {
    corner: [usize; 2],
    kind: c_uint,
    host: usize,
    address: usize,
    array: usize,
    pitch: usize,
}

impl Plane {
    pub fn new(address: usize, pitch: usize) -> Self {
        Self { kind: CU_MEMORYTYPE_UNIFIED, address, pitch, ..Self::default() }
    }
}

#[repr(C)]
pub struct Copy2d {
    pub from: Plane,
    pub to: Plane,
    pub width: usize,
    pub height: usize,
}

macro_rules! calls {
    ($($name:ident($($argument:ty),*);)*) => {
        /// Device addresses are `usize`, since the driver exists only for 64 bits.
        #[allow(non_snake_case)]
        pub struct Driver {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
            _library: Library,
        }

        impl Driver {
            fn open(flags: c_int) -> Result<Self, libloading::Error> {
                // SAFETY: the driver's initialisers are its own affair, and the types are those of `cuda.h`.
                unsafe {
                    let library = Library::open(Some(NAME), RTLD_NOW | RTLD_LOCAL | flags)?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

calls! {
    cuInit(c_uint);
    cuGetErrorString(c_int, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    cuDevicePrimaryCtxRetain(*mut Object, c_int);
    cuCtxPushCurrent_v2(Object);
    cuCtxPopCurrent_v2(*mut Object);
    cuStreamCreate(*mut Object, c_uint);
    cuStreamSynchronize(Object);
    cuEventCreate(*mut Object, c_uint);
    cuEventRecord(Object, Object);
    cuEventQuery(Object);
    cuEventSynchronize(Object);
    cuMemAlloc_v2(*mut usize, usize);
    cuMemFree_v2(usize);
    cuMemsetD8Async(usize, u8, usize, Object);
    cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    cuMemcpyAsync(usize, usize, usize, Object);
    cuMemcpy2DAsync_v2(*const Copy2d, Object);
    cuPointerGetAttributes(c_uint, *mut c_uint, *mut *mut c_void, usize);
    cuIpcGetMemHandle(*mut IpcHandle, usize);
    cuIpcOpenMemHandle_v2(*mut usize, IpcHandle, c_uint);
    cuIpcCloseMemHandle(usize);
}

static DRIVER: OnceLock<Driver> = OnceLock::new();

impl Driver {
    /// The driver, which is loaded now if it has not been.
    pub fn get() -> Result<&'static Self> {
        Self::with_flags(0).map_err(|error| {
            Error::System(format!("device memory needs NVIDIA's driver: {error}").into())
        })
    }

    /// The driver, if the program has it. Without it there is no device memory.
    pub fn if_loaded() -> Option<&'static Self> {
        Self::with_flags(libc::RTLD_NOLOAD).ok()
    }

    fn with_flags(flags: c_int) -> Result<&'static Self, libloading::Error> {
        DRIVER.get().map_or_else(|| Self::open(flags).map(|it| DRIVER.get_or_init(|| it)), Ok)
    }

    /// What `code` makes of our attempt to do `action`.
    pub fn check(&self, action: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut text = ptr::null();
        // SAFETY: it gives a static string, or null for a code that it does not know.
        let text = unsafe {
            (self.cuGetErrorString)(code, &mut text);
            if text.is_null() { c"unknown" } else { CStr::from_ptr(text) }
        };
        let text = text.to_string_lossy();
        Err(Error::System(format!("cannot {action}: {text} (CUDA error {code})").into()))
    }
}
