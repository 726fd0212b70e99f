//! libibverbs, loaded on first use, so that one build runs on hosts that do not have it.

use std::{
    ffi::{c_char, c_int, c_uint, c_void},
    io,
    sync::LazyLock,
};

use ibverbs_sys::*;

const NAME: &str = "libibverbs.so.1";

macro_rules! library {
    ($($name:ident($($argument:ty),*) $(-> $output:ty)?;)*) => {
        /// The functions that we call.
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $output)?,)*
            /// Older releases lack it.
            pub ibv_is_fork_initialized: Option<extern "C" fn() -> c_int>,
        }

        // The bindings vouch for each type. No such constant is ever linked.
        $(const _: unsafe extern "C" fn($($argument),*) $(-> $output)? = $name;)*

        /// # Safety
        /// `file` is libibverbs, and stays loaded.
        unsafe fn find(file: &libloading::Library) -> Result<Library, libloading::Error> {
            // SAFETY: those are the functions' types.
            unsafe {
                Ok(Library {
                    $($name: *file.get(stringify!($name).as_bytes())?,)*
                    ibv_is_fork_initialized: file.get(b"ibv_is_fork_initialized").ok().map(|it| *it),
                })
            }
        }
    };
}

library! {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_get_device_name(*mut ibv_device) -> *const c_char;
    ibv_fork_init() -> c_int;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_event_type_str(ibv_event_type) -> *const c_char;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_wc_status_str(ibv_wc_status::Type) -> *const c_char;
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_query_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int, *mut ibv_qp_init_attr) -> c_int;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
}

/// The library, or why this host has none that will do.
pub fn load() -> io::Result<&'static Library> {
    static LOADED: LazyLock<Result<(Library, libloading::Library), libloading::Error>> =
        // SAFETY: its initialisers ask nothing of us, and a static is never dropped.
        LazyLock::new(|| unsafe {
                libloading::Library::new(NAME).and_then(|it| Ok((find(&it)?, it)))
            });
    let missing = |error| io::Error::other(format!("it needs rdma-core 32 or later: {error}"));
    LOADED.as_ref().map(|(library, _)| library).map_err(missing)
}
