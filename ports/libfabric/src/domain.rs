//! The domain: it opens the other objects, and they share its lock and its registered regions.

use std::ffi::c_int;

use prepost::Regions;

use crate::{
    address_vector::AddressVector,
    c::{table, unsupported},
    counter::Counter,
    endpoint::{Endpoint, Endpoints, atomic, neighbours},
    errno::Errno,
    fabric::Events,
    object::{Kind, Object, Other, Shared, calls},
    queue::Queue,
    region,
    sys::*,
};

/// It may be closed before its objects, which keep it alive: an MPI program that leaves a window
/// open should still finalize.
#[derive(Default)]
pub struct Domain {
    pub regions: Regions,
    pub endpoints: Endpoints,
}

impl Kind for Domain {
    type Handle = fid_domain;
    const CLASS: u32 = FI_CLASS_DOMAIN;

    fn handle(&self, fid: fid) -> fid_domain {
        fid_domain { fid, ops: table(&CALLS), mr: table(&region::CALLS) }
    }

    fn bind(_: &Shared<Self>, other: Other, flags: u64) -> crate::errno::Result<()> {
        Errno::BAD_FLAGS.unless(flags == 0)?;
        Errno::INVALID.unless(other.get::<Events>().is_some())
    }
}

#[allow(clippy::needless_update)]
static CALLS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: Some(open_addresses),
    cq_open: Some(open_queue),
    endpoint: Some(open_endpoint),
    scalable_ep: unsupported(),
    cntr_open: Some(open_counter),
    poll_open: unsupported(),
    stx_ctx: unsupported(),
    srx_ctx: unsupported(),
    query_atomic: Some(query_atomic),
    query_collective: unsupported(),
    endpoint2: unsupported(),
    // SAFETY: it is such a table.
    ..unsafe { crate::c::later_calls() }
};

calls! {
    Domain, fid_domain;

    fn open_addresses(
        domain, attr: *mut fi_av_attr, out: *mut *mut fid_av, context: Opaque,
    ) -> c_int {
        let vector = AddressVector::new(domain.share(), attr.as_mut().ok_or(Errno::INVALID)?)?;
        Object::open(vector, domain.lock.clone(), context, out);
        Ok(())
    }

    fn open_queue(domain, attr: *mut fi_cq_attr, out: *mut *mut fid_cq, context: Opaque) -> c_int {
        let queue = Queue::new(domain.share(), attr.as_mut().ok_or(Errno::INVALID)?)?;
        Object::open(queue, domain.lock.clone(), context, out);
        Ok(())
    }

    fn open_counter(
        domain, attr: *mut fi_cntr_attr, out: *mut *mut fid_cntr, context: Opaque,
    ) -> c_int {
        let counter = Counter::new(domain.share(), attr.as_ref().ok_or(Errno::INVALID)?)?;
        Object::open(counter, domain.lock.clone(), context, out);
        Ok(())
    }

    fn open_endpoint(domain, info: *mut fi_info, out: *mut *mut fid_ep, context: Opaque) -> c_int {
        let info = info.as_ref().ok_or(Errno::INVALID)?;
        let kind = info.ep_attr.as_ref().map_or(FI_EP_RDM, |endpoint| endpoint.type_);
        Errno::INVALID.unless(matches!(kind, FI_EP_UNSPEC | FI_EP_RDM))?;
        let tx_flags = info.tx_attr.as_ref().map_or(0, |tx| tx.op_flags);
        let rx_flags = info.rx_attr.as_ref().map_or(0, |rx| rx.op_flags);
        let endpoint = Endpoint::new(domain.share(), info.caps, tx_flags, rx_flags)?;
        let endpoint = Object::open(endpoint, domain.lock.clone(), context, out);
        domain.endpoints.add(&endpoint);
        neighbours::add(&endpoint);
        Ok(())
    }

    fn query_atomic(
        _, datatype: fi_datatype, op: fi_op, attr: *mut fi_atomic_attr, flags: u64,
    ) -> c_int {
        *attr.as_mut().ok_or(Errno::INVALID)? = atomic::query(datatype, op, flags)?;
        Ok(())
    }
}
