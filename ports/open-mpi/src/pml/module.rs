//! The tables that Open MPI calls us through, and the component's life.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::OnceLock,
};

use super::{persistent, probe, receive, route, send, wait};
use crate::{
    code::{SUCCESS, boundary, contain},
    mpi::{component::Head, layout::Series, mpi},
    runtime,
};

/// Above those of Open MPI's own, for a job that names several.
const PRIORITY: c_int = 100;
/// A flag of the module: communicators may have extended ids, which sessions need.
const EXTENDED_IDS: c_int = 2;

/// `mca_pml_base_component_t`
#[repr(C)]
pub struct Component {
    head: Head,
    init: extern "C" fn(&mut c_int, bool, bool) -> *const c_void,
    finalize: extern "C" fn() -> c_int,
}

#[unsafe(export_name = "mca_pml_prepost_component")]
static COMPONENT: Component = Component { head: Head::new("pml", [2, 1, 0]), init, finalize };

/// `mca_pml_base_module_t`. Open MPI 4 has one more function last, and 5 has one in the middle.
#[repr(C)]
struct Module {
    functions: [usize; 21],
    max_context: u32,
    max_tag: c_int,
    flags: c_int,
    transports: usize,
}

/// The addresses of functions that have many types.
macro_rules! table {
    ($($function:expr),* $(,)?) => { vec![$($function as *const () as usize),*] };
}

impl Module {
    fn new(series: Series) -> Self {
        let mut functions = table![
            add_processes,
            do_nothing,
            enable,
            progress,
            route::add_communicator,
            route::remove_communicator,
            persistent::receive_init,
            receive::start,
            receive::block,
            persistent::send_init,
            send::start,
            send::block,
            probe::look,
            probe::block,
            persistent::start,
            probe::look_and_claim,
            probe::block_and_claim,
            receive::start_claimed,
            receive::block_claimed,
            do_nothing,
        ];
        // Open MPI fills in the revoking of a communicator, and no longer reports checkpoints.
        functions.insert(if series == Series::Five { 6 } else { functions.len() }, 0);
        Self {
            functions: std::array::from_fn(|at| functions[at]),
            max_context: route::MAX_INDEX,
            max_tag: c_int::MAX,
            flags: if series == Series::Five { EXTENDED_IDS } else { 0 },
            transports: 0,
        }
    }
}

extern "C" fn init(priority: &mut c_int, _progress_threads: bool, _threads: bool) -> *const c_void {
    static MODULE: OnceLock<Module> = OnceLock::new();
    *priority = PRIORITY;
    contain(ptr::null(), || match runtime::open() {
        Ok(()) => ptr::from_ref(MODULE.get_or_init(|| Module::new(mpi().layout.series))).cast(),
        Err(_) => ptr::null(),
    })
}

extern "C" fn finalize() -> c_int {
    boundary(|| {
        runtime::close();
        Ok(())
    })
}

extern "C" fn enable() -> c_int {
    mpi().devices.settle();
    wait::install();
    SUCCESS
}

/// Addresses are looked up on first use. This only has Open MPI check that the others chose us too.
unsafe extern "C" fn add_processes(processes: *mut c_void, count: usize) -> c_int {
    // SAFETY: the arguments are passed on as they came.
    unsafe { (mpi().check_selected)(c"prepost".as_ptr(), processes, count) }
}

extern "C" fn progress() -> c_int {
    contain(0, runtime::progress)
}

extern "C" fn do_nothing() -> c_int {
    SUCCESS
}
