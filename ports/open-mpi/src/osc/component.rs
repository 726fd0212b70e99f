//! The component, which Open MPI asks to make each window.

use std::{ffi::c_int, ptr, sync::atomic::Ordering::Relaxed};

use super::making::{Memory, make};
use crate::{
    code::{Code, SUCCESS, boundary},
    mpi::{
        communicator::Communicator,
        component::Head,
        window::{Info, Win},
    },
    runtime,
};

/// Above that of `sm`, which would take `MPI_Win_allocate` too, and cannot tell that a rank has died.
const PRIORITY: c_int = 110;

const CREATE: c_int = 1;
const ALLOCATE: c_int = 2;
const DYNAMIC: c_int = 3;
const UNIFIED: c_int = 0;

type Base<'a> = Option<&'a mut *mut u8>;

/// `ompi_osc_base_component_t`
#[repr(C)]
pub struct Component {
    head: Head,
    init: extern "C" fn() -> c_int,
    query: extern "C" fn(&Win, Base, usize, c_int, &Communicator, Info, c_int) -> c_int,
    select:
        extern "C" fn(&Win, Base, usize, c_int, &Communicator, Info, c_int, &mut c_int) -> c_int,
    finalize: extern "C" fn() -> c_int,
}

#[unsafe(export_name = "mca_osc_prepost_component")]
static COMPONENT: Component = Component {
    head: Head::new("osc", [3, 0, 0]),
    init: do_nothing,
    query,
    select,
    finalize: do_nothing,
};

extern "C" fn do_nothing() -> c_int {
    SUCCESS
}

extern "C" fn query(
    _: &Win,
    _: Base,
    _: usize,
    _: c_int,
    _: &Communicator,
    _: Info,
    flavor: c_int,
) -> c_int {
    if runtime::is_open() && matches!(flavor, CREATE | ALLOCATE | DYNAMIC) { PRIORITY } else { -1 }
}

extern "C" fn select(
    win: &Win,
    base: Base,
    size: usize,
    unit: c_int,
    communicator: &Communicator,
    info: Info,
    flavor: c_int,
    model: &mut c_int,
) -> c_int {
    boundary(|| {
        if !ptr::eq(win.group, communicator.local_group()) || c_int::from(win.flavor) != flavor {
            tracing::error!("the windows of this Open MPI have other fields than we know");
            return Err(Code::INTERN);
        }
        let memory = match (flavor, &base) {
            (CREATE, Some(base)) => Memory::Given { base: base.expose_provenance(), size },
            (ALLOCATE, _) => Memory::Allocated { size, alignment: info.alignment() },
            _ => Memory::Dynamic,
        };
        let (window, address) = make(communicator, win.group, memory, unit as usize)?;
        base.into_iter().for_each(|base| *base = ptr::with_exposed_provenance_mut(address));
        win.module.store(Box::into_raw(window).cast(), Relaxed);
        crate::witness::add_window(win, communicator);
        *model = UNIFIED;
        Ok(())
    })
}
