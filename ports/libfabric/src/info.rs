//! `fi_getinfo`: what we offer, and whether that meets the application's hints.

use std::{
    env,
    ffi::{CStr, c_char, c_int},
    ptr,
};

use prepost::{cuda, limits};

use crate::{
    NAME,
    errno::{Errno, Result},
    object::shield,
    sys::*,
};

/// An inject has no request in which to wait for budget, so only small messages may be injected.
pub const INJECT_SIZE: usize = 256;

/// `FI_MR_BASIC` and `FI_MR_SCALABLE`, which later headers hide from bindgen.
const MR_BASIC: c_int = 1;
const MR_SCALABLE: c_int = 2;
/// The offset of `data_progress`, which later headers have in a union.
const DATA_PROGRESS: usize =
    std::mem::offset_of!(fi_domain_attr, control_progress) + size_of::<fi_progress>();

const KINDS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
const MESSAGE_ROLES: u64 = FI_SEND | FI_RECV;
const MEMORY_ROLES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const RECEIVING: u64 = FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
const CAPS: u64 = KINDS | MESSAGE_ROLES | MEMORY_ROLES | REACH | RECEIVING;
const TX_CAPS: u64 = KINDS | FI_SEND | FI_READ | FI_WRITE;
const RX_CAPS: u64 = KINDS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | RECEIVING;

const LEVELS: u64 =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// The flags that may be an endpoint's default for sending, and for receiving.
pub const TX_FLAGS: u64 = FI_COMPLETION | FI_INJECT | LEVELS;
pub const RX_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const ORDER: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;

/// What we give as the most objects of a kind, where only memory and descriptors set a limit.
const MANY: usize = 1 << 16;

/// An `fi_info` with its parts in place.
#[derive(Default)]
struct Info {
    caps: u64,
    tx: fi_tx_attr,
    rx: fi_rx_attr,
    endpoint: fi_ep_attr,
    domain: fi_domain_attr,
}

fn data_progress(domain: &mut fi_domain_attr) -> &mut fi_progress {
    // SAFETY: that field lies there.
    unsafe { &mut *ptr::from_mut(domain).byte_add(DATA_PROGRESS).cast() }
}

impl Info {
    /// The offer that follows `hints` as far as we can.
    fn offer(hints: &Self) -> Self {
        // Only on request, since it takes the driver and a question to it for each buffer.
        let wants_hmem = (hints.caps | hints.tx.caps | hints.rx.caps) & FI_HMEM != 0;
        let hmem = if wants_hmem && cuda::gpus().is_ok() { FI_HMEM } else { 0 };
        let caps = capabilities(hints.caps) & CAPS | hmem;
        let or = |hint, default| if hint == 0 { default } else { hint };
        let tx = fi_tx_attr {
            caps: caps & TX_CAPS | hmem,
            op_flags: hints.tx.op_flags & TX_FLAGS,
            msg_order: ORDER,
            inject_size: INJECT_SIZE,
            size: limits::OPEN_SENDS,
            iov_limit: limits::SEGMENTS,
            rma_iov_limit: 1,
            ..Default::default()
        };
        let rx = fi_rx_attr {
            caps: caps & RX_CAPS | hmem,
            op_flags: hints.rx.op_flags & RX_FLAGS,
            msg_order: ORDER,
            size: limits::POSTED_RECEIVES,
            iov_limit: limits::SEGMENTS,
            ..Default::default()
        };
        let endpoint = fi_ep_attr {
            type_: FI_EP_RDM,
            max_msg_size: limits::MESSAGE as usize,
            max_order_raw_size: limits::ATOMIC,
            max_order_war_size: limits::ATOMIC,
            max_order_waw_size: limits::ATOMIC,
            // 64 fields of one bit: any mask works.
            mem_tag_format: 0xaaaa_aaaa_aaaa_aaaa,
            tx_ctx_cnt: 1,
            rx_ctx_cnt: 1,
            ..Default::default()
        };
        let mut domain = fi_domain_attr {
            threading: or(hints.domain.threading, FI_THREAD_SAFE),
            control_progress: or(hints.domain.control_progress, FI_PROGRESS_AUTO),
            resource_mgmt: FI_RM_ENABLED,
            av_type: or(hints.domain.av_type, FI_AV_TABLE),
            mr_mode: hints.domain.mr_mode & MR_SCALABLE,
            mr_key_size: size_of::<u64>(),
            cq_data_size: size_of::<u64>(),
            cq_cnt: MANY,
            ep_cnt: MANY,
            tx_ctx_cnt: MANY,
            rx_ctx_cnt: MANY,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            cntr_cnt: MANY,
            mr_iov_limit: 1,
            caps: REACH,
            max_err_data: crate::queue::ERROR_TEXT,
            mr_cnt: MANY,
            ..Default::default()
        };
        *data_progress(&mut domain) = FI_PROGRESS_MANUAL;
        Self { caps, tx, rx, endpoint, domain }
    }

    fn meets(&self, hints: &Self) -> bool {
        let Self { tx, rx, endpoint, domain, .. } = self;
        let flags = [
            (hints.caps | hints.tx.caps | hints.rx.caps, CAPS | self.caps),
            (hints.domain.caps, domain.caps),
            (hints.tx.op_flags, tx.op_flags),
            (hints.rx.op_flags, rx.op_flags),
            (hints.tx.msg_order | hints.rx.msg_order, ORDER),
            (hints.tx.comp_order | hints.rx.comp_order, 0),
        ];
        let sizes = [
            (hints.tx.inject_size, tx.inject_size),
            (hints.tx.size, tx.size),
            (hints.tx.iov_limit, tx.iov_limit),
            (hints.tx.rma_iov_limit, tx.rma_iov_limit),
            (hints.rx.size, rx.size),
            (hints.rx.iov_limit, rx.iov_limit),
            (hints.endpoint.max_msg_size, endpoint.max_msg_size),
            (hints.endpoint.tx_ctx_cnt, endpoint.tx_ctx_cnt),
            (hints.endpoint.rx_ctx_cnt, endpoint.rx_ctx_cnt),
            (hints.endpoint.auth_key_size, 0),
            (hints.domain.cq_data_size, domain.cq_data_size),
            (hints.domain.mr_iov_limit, domain.mr_iov_limit),
        ];
        flags.iter().all(|(wanted, offered)| wanted & !offered == 0)
            && sizes.iter().all(|(wanted, offered)| wanted <= offered)
            && matches!(hints.endpoint.type_, FI_EP_UNSPEC | FI_EP_RDM)
            && hints.endpoint.protocol == FI_PROTO_UNSPEC
            && *data_progress(&mut { hints.domain }) != FI_PROGRESS_AUTO
            && hints.domain.mr_mode != MR_BASIC
    }

    /// libfabric frees and copies the result, at the sizes of its own version.
    fn export(mut self) -> Result<*mut fi_info> {
        let mut parts = Parts::default();
        self.domain.name = parts.name();
        let fabric = fi_fabric_attr { name: parts.name(), ..Default::default() };
        let info = fi_info {
            caps: self.caps,
            tx_attr: parts.add(self.tx),
            rx_attr: parts.add(self.rx),
            ep_attr: parts.add(self.endpoint),
            domain_attr: parts.add(self.domain),
            fabric_attr: parts.add(fabric),
            ..Default::default()
        };
        let info = parts.add(info);
        parts.finish().map(|()| info)
    }
}

/// No hint asks for everything. A kind of operation with none of its roles asks for them all.
fn capabilities(wanted: u64) -> u64 {
    let mut caps = wanted | REACH;
    if wanted == 0 {
        caps |= RECEIVING;
    }
    if wanted & KINDS == 0 {
        caps |= KINDS;
    }
    for (kinds, roles) in [(FI_MSG | FI_TAGGED, MESSAGE_ROLES), (FI_RMA | FI_ATOMIC, MEMORY_ROLES)]
    {
        if caps & kinds != 0 && caps & roles == 0 {
            caps |= roles;
        }
    }
    caps
}

/// Memory from C's allocator, zeroed beyond the end of each structure as we know it.
#[derive(Default)]
struct Parts(Vec<Opaque>);

impl Parts {
    const SIZE: usize = 512;

    fn add<T>(&mut self, value: T) -> *mut T {
        const { assert!(size_of::<T>() <= Self::SIZE) };
        // SAFETY: the block is large enough, and aligned for any C type.
        unsafe {
            let part = libc::calloc(1, Self::SIZE);
            self.0.push(part);
            if !part.is_null() {
                part.cast::<T>().write(value);
            }
            part.cast()
        }
    }

    fn name(&mut self) -> *mut c_char {
        // SAFETY: it copies a C string.
        let name = unsafe { libc::strdup(NAME.as_ptr()) };
        self.0.push(name.cast());
        name
    }

    fn finish(self) -> Result<()> {
        Errno::NO_MEMORY.unless(!self.0.contains(&ptr::null_mut())).inspect_err(|_| {
            // SAFETY: each came from C's allocator, and nobody else has seen it.
            self.0.iter().for_each(|&part| unsafe { libc::free(part) });
        })
    }
}

/// Whether a list of providers, as in `FI_PROVIDER`, asks for us.
fn names_us(list: &[u8]) -> bool {
    !list.starts_with(b"^")
        && list.split(|byte| b",;".contains(byte)).any(|n| n.eq_ignore_ascii_case(NAME.to_bytes()))
}

/// # Safety
/// Each pointer in `hints` is null or valid.
unsafe fn answer(hints: &fi_info) -> Result<*mut fi_info> {
    // SAFETY: the caller's promise.
    let (wanted, fabric) = unsafe {
        let wanted = Info {
            caps: hints.caps,
            tx: hints.tx_attr.as_ref().copied().unwrap_or_default(),
            rx: hints.rx_attr.as_ref().copied().unwrap_or_default(),
            endpoint: hints.ep_attr.as_ref().copied().unwrap_or_default(),
            domain: hints.domain_attr.as_ref().copied().unwrap_or_default(),
        };
        (wanted, hints.fabric_attr.as_ref().copied().unwrap_or_default())
    };
    // SAFETY: the caller's promise.
    let text = |name: *mut c_char| (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });

    // Being installed must not capture a job that takes whichever provider comes first.
    let asked_for = text(fabric.prov_name).is_some_and(|list| names_us(list.to_bytes()))
        || env::var("FI_PROVIDER").is_ok_and(|list| names_us(list.as_bytes()));
    let named = [fabric.name, wanted.domain.name].into_iter().filter_map(text).all(|n| n == NAME);
    let addressed = hints.addr_format != FI_FORMAT_UNSPEC || !hints.src_addr.is_null();
    let offer = Info::offer(&wanted);
    Errno::NO_DATA.unless(asked_for && named && !addressed && offer.meets(&wanted))?;
    offer.export()
}

/// An address holds a random key, so no host name or port can stand for one.
pub unsafe extern "C" fn get(
    _version: u32,
    node: *const c_char,
    service: *const c_char,
    _flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    shield(|| {
        Errno::NO_DATA.unless(node.is_null() && service.is_null())?;
        // SAFETY: the arguments are those of `fi_getinfo(3)`.
        unsafe { out.write(answer(&hints.as_ref().copied().unwrap_or_default())?) };
        Ok(())
    }) as c_int
}
