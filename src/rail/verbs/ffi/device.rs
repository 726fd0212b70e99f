//! Finding and opening devices, and asking them about their ports.

use std::{io, net::Ipv6Addr, os::fd::BorrowedFd, slice, sync::Arc};

use ibverbs_sys as sys;

use super::{Handle, check, owned};

/// An open device, with the protection domain that all our objects on it belong to.
pub struct Device {
    pub(super) domain: Handle<sys::ibv_pd>,
    pub(super) context: Handle<sys::ibv_context>,
    pub(super) ops: sys::ibv_context_ops,
    pub limits: sys::ibv_device_attr,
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

/// Calls `look` with the devices that do InfiniBand's reliable connections, and their names.
fn with_devices<T>(
    look: impl FnOnce(Vec<(String, *mut sys::ibv_device)>) -> io::Result<T>,
) -> io::Result<T> {
    let mut count = 0;
    // SAFETY: it only writes the count.
    let list = unsafe { sys::ibv_get_device_list(&mut count) };
    if list.is_null() {
        let error = io::Error::last_os_error();
        // That is how a kernel without RDMA support answers.
        return if error.raw_os_error() == Some(libc::ENOSYS) { look(vec![]) } else { Err(error) };
    }
    // SAFETY: the list holds `count` devices, which stay valid until it is freed.
    unsafe {
        let devices = slice::from_raw_parts(list, count as usize)
            .iter()
            .filter(|&&device| (*device).transport_type == sys::IBV_TRANSPORT_IB)
            .map(|&device| (owned(sys::ibv_get_device_name(device)), device));
        let result = look(devices.collect());
        sys::ibv_free_device_list(list);
        result
    }
}

impl Device {
    /// The names of the InfiniBand and RoCE devices, sorted.
    pub fn names() -> io::Result<Vec<String>> {
        let mut names: Vec<_> = with_devices(|all| Ok(all.into_iter().map(|d| d.0).collect()))?;
        names.sort();
        Ok(names)
    }

    pub fn open(name: &str) -> io::Result<Arc<Self>> {
        let context = with_devices(|all| {
            let (_, device) = all.iter().find(|d| d.0 == name).ok_or(io::ErrorKind::NotFound)?;
            // SAFETY: the list is alive, and an opened device outlives it.
            unsafe { Handle::new(sys::ibv_open_device(*device), sys::ibv_close_device) }
        })?;
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the context is open, and as a later field it is closed after the domain.
        let (domain, ops) = unsafe {
            check(sys::ibv_query_device(context.get(), &mut limits))?;
            let domain = Handle::new(sys::ibv_alloc_pd(context.get()), sys::ibv_dealloc_pd)?;
            (domain, (*context.get()).ops)
        };
        let device = Self { domain, context, ops, limits };
        rustix::io::ioctl_fionbio(device.descriptor(), true)?;
        Ok(Arc::new(device))
    }

    /// Whether this process is a forked child of the one that opened the device.
    pub fn is_inherited(&self) -> bool {
        self.context.is_inherited()
    }

    pub fn port(&self, number: u8) -> io::Result<PortState> {
        const GRH_REQUIRED: u8 = 1;
        let mut port = sys::ibv_port_attr::default();
        // SAFETY: the structure that this entry point fills is a prefix of `ibv_port_attr`.
        check(unsafe { sys::ibv_query_port(self.context.get(), number, (&raw mut port).cast()) })?;
        let entries = port.gid_tbl_len.clamp(0, 256) as u32;
        Ok(PortState {
            active: port.state == sys::ibv_port_state::IBV_PORT_ACTIVE,
            lid: port.lid,
            mtu: 128 << port.active_mtu,
            longest_message: port.max_msg_sz,
            always_global: port.flags & GRH_REQUIRED != 0,
            gids: (0..entries).filter_map(|index| self.gid(number, index as u8)).collect(),
        })
    }

    /// `None` for an entry that is empty, or belongs to another network namespace.
    fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let mut entry = sys::ibv_gid_entry::default();
        let (context, size) = (self.context.get(), size_of_val(&entry));
        // SAFETY: it fills `size` bytes of the entry, and any 16 bytes are a GID.
        let raw = unsafe {
            check(sys::_ibv_query_gid_ex(context, port.into(), index.into(), &mut entry, 0, size))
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
                check(sys::ibv_get_async_event(self.context.get(), &mut event)).ok()?;
                let text = owned(sys::ibv_event_type_str(event.event_type));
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
                sys::ibv_ack_async_event(&mut event);
                if notice.is_some() {
                    return notice;
                }
            }
        }
    }
}
