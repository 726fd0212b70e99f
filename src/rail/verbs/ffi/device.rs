//! Opening devices, and asking them about their ports.

use std::{
    env, io,
    net::Ipv6Addr,
    os::fd::BorrowedFd,
    slice,
    sync::{Arc, OnceLock},
};

use ibverbs_sys as sys;

use super::{
    Handle, check,
    library::{self, Library},
    owned,
};

/// An open device, with the protection domain that all our objects on it belong to.
pub struct Device {
    pub(super) domain: Handle<sys::ibv_pd>,
    pub(super) context: Handle<sys::ibv_context>,
    pub(super) ops: sys::ibv_context_ops,
    pub(super) library: &'static Library,
    pub limits: sys::ibv_device_attr,
    /// A forked child does not get the pages that are registered.
    pub hides_pages: bool,
}

/// What a port reports.
#[derive(Clone, Debug)]
pub struct PortState {
    pub active: bool,
    pub lid: u16,
    pub mtu: u32,
    pub longest_message: u32,
    /// Whether even packets within the subnet need a global route header.
    pub always_global: bool,
    pub gids: Vec<Gid>,
    /// Its table of partition keys.
    pub partitions: Vec<u16>,
}

/// One of a port's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub index: u8,
    pub kind: GidKind,
    pub address: Ipv6Addr,
}

/// The protocol that a GID is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    InfiniBand,
    RoceV1,
    RoceV2,
}

/// An asynchronous event that we act on.
pub enum Notice {
    /// The queue pair with this number has failed.
    QueuePairFailed(u32, String),
    /// The queue pair with this number takes nothing more from the shared receive queue.
    Drained(u32),
    PortDown(u8),
    /// The device, or a queue that all links share, has failed.
    Failed(String),
}

fn open_context(library: &Library, name: &str) -> io::Result<Handle<sys::ibv_context>> {
    let mut count = 0;
    // SAFETY: the list holds `count` devices until it is freed, and an opened device outlives it.
    unsafe {
        let list = (library.ibv_get_device_list)(&mut count);
        if list.is_null() {
            return Err(io::Error::last_os_error());
        }
        let mut devices = slice::from_raw_parts(list, count as usize).iter();
        let context = match devices.find(|&&it| owned((library.ibv_get_device_name)(it)) == name) {
            Some(&device) => {
                Handle::new((library.ibv_open_device)(device), library.ibv_close_device)
            }
            None => Err(io::Error::other("libibverbs has no driver for it, or may not use it")),
        };
        (library.ibv_free_device_list)(list);
        context
    }
}

/// Has libibverbs keep registered pages from forked children, unless the kernel gives those a copy,
/// as it does from Linux 5.12 on. Says whether it does.
fn protect_from_forks(library: &Library) -> bool {
    const UNNEEDED: std::ffi::c_int = 2;
    let needed = library.ibv_is_fork_initialized.is_none_or(|status| status() != UNNEEDED);
    // SAFETY: it takes no arguments, and fails if memory has been registered already.
    if needed && unsafe { (library.ibv_fork_init)() } != 0 {
        crate::log!(
            warn,
            "another library has registered memory for RDMA with no protection from forks; \
             set RDMAV_FORK_SAFE=1 if this process forks"
        );
    }
    needed || ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].iter().any(|name| env::var_os(name).is_some())
}

impl Device {
    pub fn open(name: &str) -> io::Result<Arc<Self>> {
        static HIDES_PAGES: OnceLock<bool> = OnceLock::new();
        let library = library::load()?;
        let hides_pages = *HIDES_PAGES.get_or_init(|| protect_from_forks(library));
        let context = open_context(library, name)?;
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the context is open, and as a later field it is closed after the domain.
        let (domain, ops) = unsafe {
            check((library.ibv_query_device)(context.get(), &mut limits))?;
            let domain =
                Handle::new((library.ibv_alloc_pd)(context.get()), library.ibv_dealloc_pd)?;
            (domain, (*context.get()).ops)
        };
        let device = Self { domain, context, ops, library, limits, hides_pages };
        rustix::io::ioctl_fionbio(device.descriptor(), true)?;
        Ok(Arc::new(device))
    }

    pub fn port(&self, number: u8) -> io::Result<PortState> {
        const GRH_REQUIRED: u8 = 1;
        let mut port = sys::ibv_port_attr::default();
        // SAFETY: the structure that this entry point fills is a prefix of `ibv_port_attr`.
        check(unsafe {
            (self.library.ibv_query_port)(self.context.get(), number, (&raw mut port).cast())
        })?;
        let entries = port.gid_tbl_len.clamp(0, 256) as u32;
        Ok(PortState {
            active: port.state == sys::ibv_port_state::IBV_PORT_ACTIVE,
            lid: port.lid,
            mtu: 128 << port.active_mtu,
            longest_message: port.max_msg_sz,
            always_global: port.flags & GRH_REQUIRED != 0,
            gids: (0..entries).filter_map(|index| self.gid(number, index as u8)).collect(),
            partitions: (0..port.pkey_tbl_len).map(|index| self.partition(number, index)).collect(),
        })
    }

    /// Zero for an entry that is empty.
    fn partition(&self, port: u8, index: u16) -> u16 {
        let mut key = 0;
        // SAFETY: it writes the key, or leaves it as it is.
        unsafe { (self.library.ibv_query_pkey)(self.context.get(), port, index.into(), &mut key) };
        u16::from_be(key)
    }

    /// `None` for an entry that is empty, or belongs to another network namespace.
    fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let mut entry = sys::ibv_gid_entry::default();
        let (context, size) = (self.context.get(), size_of_val(&entry));
        // SAFETY: it fills `size` bytes of the entry, and any 16 bytes are a GID.
        let raw = unsafe {
            check((self.library._ibv_query_gid_ex)(
                context,
                port.into(),
                index.into(),
                &mut entry,
                0,
                size,
            ))
            .ok()?;
            entry.gid.raw
        };
        let kind = match entry.gid_type {
            sys::IBV_GID_TYPE_IB => GidKind::InfiniBand,
            sys::IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
            sys::IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
            _ => return None,
        };
        Some(Gid { index, kind, address: raw.into() })
    }

    /// Readable while there is an asynchronous event.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.context.get()).async_fd) }
    }

    /// The next asynchronous event that matters, without waiting.
    pub fn notice(&self) -> Option<Notice> {
        let mut event = sys::ibv_async_event::default();
        loop {
            // SAFETY: the type of an event says which member of its union is set, and the object
            // that it names is not destroyed before the event is acknowledged.
            unsafe {
                check((self.library.ibv_get_async_event)(self.context.get(), &mut event)).ok()?;
                let text = owned((self.library.ibv_event_type_str)(event.event_type));
                let notice = match event.event_type {
                    sys::IBV_EVENT_QP_FATAL
                    | sys::IBV_EVENT_QP_REQ_ERR
                    | sys::IBV_EVENT_QP_ACCESS_ERR => {
                        Some(Notice::QueuePairFailed((*event.element.qp).qp_num, text))
                    }
                    sys::IBV_EVENT_QP_LAST_WQE_REACHED => {
                        Some(Notice::Drained((*event.element.qp).qp_num))
                    }
                    sys::IBV_EVENT_PORT_ERR => Some(Notice::PortDown(event.element.port_num as u8)),
                    sys::IBV_EVENT_CQ_ERR
                    | sys::IBV_EVENT_SRQ_ERR
                    | sys::IBV_EVENT_DEVICE_FATAL => Some(Notice::Failed(text)),
                    _ => None,
                };
                (self.library.ibv_ack_async_event)(&mut event);
                if notice.is_some() {
                    return notice;
                }
            }
        }
    }
}
