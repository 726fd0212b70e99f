//! Reliable connections and shared receive queues, and posting to them.

use std::{ffi::c_int, io, net::Ipv6Addr, ptr, sync::Arc};

use ibverbs_sys::{
    self as sys, ibv_access_flags as access, ibv_qp_attr_mask as mask, ibv_qp_state as state,
    ibv_send_flags as flags, ibv_wr_opcode as opcode,
};
use smallvec::SmallVec;

use super::{CompletionQueues, Device, Handle, Piece, check, supported};
use crate::wire::Remote;

/// The inline sizes to ask for, in turn: no call reports a device's limit. 220 bytes and the
/// headers of an RDMA write fill four cache lines on ConnectX adapters.
const INLINE_SIZES: [u32; 3] = [220, 48, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Send,
    Write(Remote),
    Read(Remote),
}

/// One request for a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub id: u64,
    pub op: Op,
    pub local: Piece,
    pub signalled: bool,
}

/// How a queue pair reaches its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub port: u8,
    pub lid: u16,
    /// The index of our GID and the peer's GID, if packets need a global route header.
    pub global: Option<(u8, Ipv6Addr)>,
    pub service_level: u8,
    pub traffic_class: u8,
    pub mtu: u32,
    pub peer_number: u32,
    pub peer_sequence: u32,
    pub sequence: u32,
    /// How many RDMA reads we may have open at once.
    pub reads: u8,
    /// A packet is sent again after 4.096 µs times two to this power.
    pub timeout: u8,
}

/// A receive queue for all of a port's queue pairs.
pub struct SharedQueue {
    handle: Handle<sys::ibv_srq>,
    device: Arc<Device>,
}

impl SharedQueue {
    pub fn new(device: &Arc<Device>, depth: usize) -> io::Result<Self> {
        let mut init = sys::ibv_srq_init_attr::default();
        (init.attr.max_wr, init.attr.max_sge) = (depth as u32, 1);
        // SAFETY: we keep the device open.
        let handle = unsafe {
            Handle::new(
                (device.library.ibv_create_srq)(device.domain.get(), &mut init),
                device.library.ibv_destroy_srq,
            )
        }?;
        Ok(Self { handle, device: device.clone() })
    }

    /// # Safety
    /// Each piece must be left to the adapter until its completion, or until the queue is gone.
    pub unsafe fn post(&self, receives: &[(u64, Piece)]) -> io::Result<()> {
        let post = supported(self.device.ops.post_srq_recv)?;
        // SAFETY: the chain is valid during the call, and the caller vouches for the pieces.
        chain_receives(receives, |first, bad| unsafe { post(self.handle.get(), first, bad) })
    }
}

/// One end of a reliable connection.
pub struct QueuePair {
    handle: Handle<sys::ibv_qp>,
    device: Arc<Device>,
    inline: u32,
}

impl QueuePair {
    /// A queue pair that can take receives, and holds `receives` of them unless it is `shared`. Its
    /// packets have the key at `partition` in the port's table.
    ///
    /// # Safety
    /// `completions` and `shared` must outlive it.
    pub unsafe fn new(
        device: &Arc<Device>,
        (port, partition): (u8, u16),
        (completions, queue): (&CompletionQueues, usize),
        shared: Option<&SharedQueue>,
        (sends, receives): (usize, usize),
    ) -> io::Result<Self> {
        let mut init = sys::ibv_qp_init_attr {
            send_cq: completions.raw(queue),
            recv_cq: completions.raw(queue),
            srq: shared.map_or(ptr::null_mut(), |shared| shared.handle.get()),
            qp_type: sys::ibv_qp_type::IBV_QPT_RC,
            ..Default::default()
        };
        let mut made = Err(io::ErrorKind::Unsupported.into());
        for max_inline_data in INLINE_SIZES {
            init.cap = sys::ibv_qp_cap {
                max_send_wr: sends as u32,
                max_send_sge: 1,
                max_recv_wr: if shared.is_some() { 0 } else { receives as u32 },
                max_recv_sge: shared.is_none().into(),
                max_inline_data,
            };
            // SAFETY: we keep the device open, and the caller keeps the queues.
            made = unsafe {
                Handle::new(
                    (device.library.ibv_create_qp)(device.domain.get(), &mut init),
                    device.library.ibv_destroy_qp,
                )
            };
            if made.is_ok() {
                break;
            }
        }
        let pair = Self { handle: made?, device: device.clone(), inline: init.cap.max_inline_data };
        let qp_access_flags = (access::IBV_ACCESS_REMOTE_READ | access::IBV_ACCESS_REMOTE_WRITE).0;
        let attributes = sys::ibv_qp_attr {
            port_num: port,
            pkey_index: partition,
            qp_access_flags,
            ..Default::default()
        };
        let which = mask::IBV_QP_PKEY_INDEX | mask::IBV_QP_PORT | mask::IBV_QP_ACCESS_FLAGS;
        pair.move_to(state::IBV_QPS_INIT, attributes, which)?;
        Ok(pair)
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive.
        unsafe { (*self.handle.get()).qp_num }
    }

    /// Whether posting `work` copies its bytes, so that their buffer is free at once.
    #[inline]
    pub fn inlines(&self, work: &Work) -> bool {
        (1..=self.inline).contains(&work.local.len) && !matches!(work.op, Op::Read(_))
    }

    /// Makes the pair ready to receive and to send.
    pub fn connect(&self, route: &Route) -> io::Result<()> {
        let mut path = sys::ibv_ah_attr {
            dlid: route.lid,
            sl: route.service_level,
            port_num: route.port,
            ..Default::default()
        };
        if let Some((index, gid)) = route.global {
            path.is_global = 1;
            path.grh.dgid = sys::ibv_gid { raw: gid.octets() };
            (path.grh.sgid_index, path.grh.hop_limit) = (index, 64);
            path.grh.traffic_class = route.traffic_class;
        }
        let attributes = sys::ibv_qp_attr {
            ah_attr: path,
            path_mtu: route.mtu.ilog2() - 7,
            dest_qp_num: route.peer_number,
            rq_psn: route.peer_sequence,
            sq_psn: route.sequence,
            max_dest_rd_atomic: route.reads,
            max_rd_atomic: route.reads,
            timeout: route.timeout,
            // Soft-RoCE takes 7 to mean "for ever".
            retry_cnt: 6,
            // Every frame has a credit. With no retry, the adapter checks that for us.
            rnr_retry: 0,
            min_rnr_timer: 1,
            ..Default::default()
        };
        let to_receive = mask::IBV_QP_AV
            | mask::IBV_QP_PATH_MTU
            | mask::IBV_QP_DEST_QPN
            | mask::IBV_QP_RQ_PSN
            | mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | mask::IBV_QP_MIN_RNR_TIMER;
        self.move_to(state::IBV_QPS_RTR, attributes, to_receive)?;
        let to_send = mask::IBV_QP_SQ_PSN
            | mask::IBV_QP_MAX_QP_RD_ATOMIC
            | mask::IBV_QP_TIMEOUT
            | mask::IBV_QP_RETRY_CNT
            | mask::IBV_QP_RNR_RETRY;
        self.move_to(state::IBV_QPS_RTS, attributes, to_send)
    }

    /// Whether it has failed or been halted.
    pub fn has_stopped(&self) -> bool {
        let (mut now, mut init): (sys::ibv_qp_attr, _) = Default::default();
        let which = mask::IBV_QP_STATE.0 as c_int;
        // SAFETY: the queue pair is alive, and the call fills the two structures.
        check(unsafe {
            (self.device.library.ibv_query_qp)(self.handle.get(), &mut now, which, &mut init)
        })
        .is_err()
            || now.qp_state != state::IBV_QPS_RTS
    }

    /// Stops all traffic. What is posted completes with an error.
    pub fn halt(&self) {
        // It fails only on a device that is gone, and so has stopped already.
        let _ = self.move_to(state::IBV_QPS_ERR, Default::default(), mask::IBV_QP_STATE);
    }

    fn move_to(&self, to: state::Type, mut with: sys::ibv_qp_attr, which: mask) -> io::Result<()> {
        with.qp_state = to;
        let which = (which | mask::IBV_QP_STATE).0 as c_int;
        // SAFETY: the queue pair is alive, and the kernel checks the attributes.
        check(unsafe { (self.device.library.ibv_modify_qp)(self.handle.get(), &mut with, which) })
    }

    /// # Safety
    /// Each piece must be left to the adapter until its completion, or until the pair is gone.
    pub unsafe fn post_receives(&self, receives: &[(u64, Piece)]) -> io::Result<()> {
        let post = supported(self.device.ops.post_recv)?;
        // SAFETY: the chain is valid during the call, and the caller vouches for the pieces.
        chain_receives(receives, |first, bad| unsafe { post(self.handle.get(), first, bad) })
    }

    /// Posts `batch`, which is not empty, with one doorbell.
    ///
    /// # Safety
    /// Each piece must be readable now, and registered for its request until that has ended.
    pub unsafe fn post_sends(&self, batch: &[Work]) -> io::Result<()> {
        let post = supported(self.device.ops.post_send)?;
        let mut chain: SmallVec<[_; 4]> =
            batch.iter().map(|work| (self.request(work), gather(work.local))).collect();
        let mut next = ptr::null_mut();
        for (request, piece) in chain.iter_mut().rev() {
            (request.sg_list, request.next) = (piece, next);
            next = request;
        }
        // SAFETY: the chain is valid during the call, and the caller vouches for the pieces.
        check(unsafe { post(self.handle.get(), next, &mut ptr::null_mut()) })
    }

    #[inline]
    fn request(&self, work: &Work) -> sys::ibv_send_wr {
        let flag = |flag: flags, set: bool| if set { flag.0 } else { 0 };
        let (opcode, remote) = match work.op {
            Op::Send => (opcode::IBV_WR_SEND, Remote::default()),
            Op::Write(remote) => (opcode::IBV_WR_RDMA_WRITE, remote),
            Op::Read(remote) => (opcode::IBV_WR_RDMA_READ, remote),
        };
        let mut request = sys::ibv_send_wr {
            wr_id: work.id,
            // To some adapters, an entry of length zero means 2 GiB.
            num_sge: (work.local.len > 0).into(),
            opcode,
            send_flags: flag(flags::IBV_SEND_SIGNALED, work.signalled)
                | flag(flags::IBV_SEND_INLINE, self.inlines(work)),
            ..Default::default()
        };
        (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.address, remote.key);
        request
    }
}

#[inline]
fn gather(piece: Piece) -> sys::ibv_sge {
    sys::ibv_sge { addr: piece.address, length: piece.len, lkey: piece.key }
}

fn chain_receives(
    receives: &[(u64, Piece)],
    post: impl FnOnce(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int,
) -> io::Result<()> {
    let request = |wr_id| sys::ibv_recv_wr { wr_id, num_sge: 1, ..Default::default() };
    let mut chain: SmallVec<[_; 32]> =
        receives.iter().map(|&(id, piece)| (request(id), gather(piece))).collect();
    let mut next = ptr::null_mut();
    for (request, piece) in chain.iter_mut().rev() {
        (request.sg_list, request.next) = (piece, next);
        next = request;
    }
    check(post(next, &mut ptr::null_mut()))
}
