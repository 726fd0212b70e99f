//! Memory registration. The application chooses the keys, and addresses are offsets in a region.

use std::{ffi::c_int, ptr};

use prepost::{Key, Regions, Rights, cuda};

use crate::{
    c::segments,
    domain::Domain,
    errno::{Errno, Result},
    object::{Kind, Object, Shared, calls},
    sys::*,
};

struct Region {
    domain: Shared<Domain>,
    key: u64,
    /// `None` for local use, which needs no registration and takes no key.
    served: Option<prepost::Region>,
}

impl Kind for Region {
    type Handle = fid_mr;
    const CLASS: u32 = FI_CLASS_MR;

    fn handle(&self, fid: fid) -> fid_mr {
        fid_mr { fid, mem_desc: ptr::null_mut(), key: self.key }
    }

    /// The application may free the memory next, so no adapter may still reach it.
    fn close(region: &Shared<Self>) -> Result<()> {
        if let Some(served) = &region.served {
            served.withdraw();
            while !served.is_released() {
                region.domain.endpoints.progress();
                region.domain.endpoints.pause();
            }
        }
        Ok(())
    }
}

/// # Safety
/// The memory stays valid until the region is closed, and `out` may be written.
unsafe fn open(
    domain: &Object<Domain>,
    (mr_iov, iov_count): (*const iovec, usize),
    attributes: &fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> Result<()> {
    let fi_mr_attr { access, offset, requested_key: key, context, .. } = *attributes;
    Errno::BAD_FLAGS.unless(flags & !FI_HMEM_DEVICE_ONLY == 0)?;
    Errno::INVALID.unless(offset == 0)?;
    // SAFETY: the caller's promise.
    let &[memory] = (unsafe { segments(mr_iov, iov_count) }) else {
        return Err(Errno::INVALID);
    };
    let rights = match (access & FI_REMOTE_READ != 0, access & FI_REMOTE_WRITE != 0) {
        (false, false) => None,
        (true, false) => Some(Rights::Read),
        (false, true) => Some(Rights::Write),
        (true, true) => Some(Rights::ReadWrite),
    };
    let register = |rights| {
        let on_device = cuda::classify(memory.ptr).is_for_device();
        let register = if on_device { Regions::register_device } else { Regions::register_raw };
        // SAFETY: the caller's promise.
        unsafe { register(&domain.regions, memory, rights, Some(Key(key))) }
    };
    let served = rights.map(register).transpose().map_err(|error| Errno::of(&error))?;
    let region = Region { domain: domain.share(), key, served };
    // SAFETY: the caller's promise.
    unsafe { Object::open(region, domain.lock.clone(), context, out) };
    Ok(())
}

pub static CALLS: fi_ops_mr = fi_ops_mr {
    size: size_of::<fi_ops_mr>(),
    reg: Some(register),
    regv: Some(register_vector),
    regattr: Some(register_attributes),
};

calls! {
    Domain, fid;

    fn register(
        domain, base: Input, len: usize, access: u64, offset: u64, requested_key: u64, flags: u64,
        out: *mut *mut fid_mr, context: Opaque,
    ) -> c_int {
        let memory = iovec { iov_base: base.cast_mut(), iov_len: len };
        let rest = fi_mr_attr { access, offset, requested_key, context, ..Default::default() };
        open(domain, (&memory, 1), &rest, flags, out)
    }

    fn register_vector(
        domain, mr_iov: *const iovec, iov_count: usize, access: u64, offset: u64,
        requested_key: u64, flags: u64, out: *mut *mut fid_mr, context: Opaque,
    ) -> c_int {
        let rest = fi_mr_attr { access, offset, requested_key, context, ..Default::default() };
        open(domain, (mr_iov, iov_count), &rest, flags, out)
    }

    fn register_attributes(
        domain, attributes: *const fi_mr_attr, flags: u64, out: *mut *mut fid_mr,
    ) -> c_int {
        let rest = attributes.as_ref().ok_or(Errno::INVALID)?;
        // The first field is `mr_iov`, which later headers have in a union.
        open(domain, (*attributes.cast(), rest.iov_count), rest, flags, out)
    }
}
