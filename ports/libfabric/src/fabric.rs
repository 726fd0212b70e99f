//! The fabric, which opens domains, and the event queue, on which we have nothing to report.

use std::{
    ffi::{c_char, c_int},
    ptr,
};

use crate::{
    c::{give_text, table, unsupported},
    domain::Domain,
    errno::Errno,
    lock::Lock,
    log,
    object::{Kind, Object, calls, shield},
    open_mpi::OpenMpi,
    sys::*,
};

struct Fabric;

impl Kind for Fabric {
    type Handle = fid_fabric;
    const CLASS: u32 = FI_CLASS_FABRIC;

    fn handle(&self, fid: fid) -> fid_fabric {
        fid_fabric { fid, ops: table(&FABRIC), api_version: 0 }
    }
}

pub unsafe extern "C" fn open(
    _attributes: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: Opaque,
) -> c_int {
    shield(|| {
        log::start();
        // SAFETY: the arguments are those of `fi_fabric(3)`.
        unsafe { Object::open(Fabric, Lock::new(false, None), context, out) };
        Ok(())
    }) as c_int
}

static FABRIC: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: Some(open_domain),
    passive_ep: unsupported(),
    eq_open: Some(open_events),
    wait_open: unsupported(),
    trywait: unsupported(),
    domain2: unsupported(),
};

calls! {
    Fabric, fid_fabric;

    fn open_domain(_, info: *mut fi_info, out: *mut *mut fid_domain, context: Opaque) -> c_int {
        let attributes = info.as_ref().ok_or(Errno::INVALID)?.domain_attr.as_ref();
        let serialised = attributes.is_some_and(|domain| domain.threading == FI_THREAD_DOMAIN);
        Object::open(Domain::default(), Lock::new(!serialised, OpenMpi::calling()), context, out);
        Ok(())
    }

    fn open_events(_, attr: *mut fi_eq_attr, out: *mut *mut fid_eq, context: Opaque) -> c_int {
        Errno::UNSUPPORTED.unless(attr.as_ref().ok_or(Errno::INVALID)?.flags & FI_WRITE == 0)?;
        Object::open(Events, Lock::new(false, None), context, out);
        Ok(())
    }
}

/// Every control operation finishes before it returns, so this queue stays empty.
pub struct Events;

impl Kind for Events {
    type Handle = fid_eq;
    const CLASS: u32 = FI_CLASS_EQ;

    fn handle(&self, fid: fid) -> fid_eq {
        fid_eq { fid, ops: table(&EVENTS) }
    }
}

static EVENTS: fi_ops_eq = fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read: Some(read),
    readerr: Some(read_error),
    write: unsupported(),
    sread: Some(wait),
    strerror: Some(describe),
};

calls! {
    Events, fid_eq;

    fn read(_, _: *mut u32, _: Opaque, _: usize, _: u64) -> isize {
        Err::<(), _>(Errno::AGAIN)
    }

    fn read_error(_, _: *mut fi_eq_err_entry, _: u64) -> isize {
        Err::<(), _>(Errno::AGAIN)
    }

    fn wait(_, _: *mut u32, _: Opaque, _: usize, milliseconds: c_int, _: u64) -> isize {
        libc::poll(ptr::null_mut(), 0, milliseconds);
        Err::<(), _>(Errno::AGAIN)
    }
}

unsafe extern "C" fn describe(
    _: *mut fid_eq,
    code: c_int,
    _: Input,
    buffer: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the arguments are those of `fi_eq_strerror(3)`.
    unsafe { give_text(fi_strerror(code), buffer, room) }
}
