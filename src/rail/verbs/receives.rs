//! Posted receives: in a link's own queue, or as its reservation in the port's shared one.

use std::{collections::VecDeque, io, mem, sync::Arc};

use hashbrown::HashMap;

use super::{
    ffi::{Device, Piece, QueuePair, SharedQueue},
    resources::PortResources,
};
use crate::{
    error::Fault,
    settings::{MIN_WINDOW, Settings},
    vbuf::Vbuf,
    wire::FRAME,
};

/// How many peers' smallest windows a shared queue has room for, beyond the pool limit.
const SHARING_PEERS: usize = 4096;

/// The vbufs in one receive queue, by place, which is also the id of their requests.
#[derive(Default)]
struct Posted {
    vbufs: HashMap<u32, Vbuf>,
    /// Not yet told to the device. Their credit cannot leave before the next send, so they wait
    /// for that, and go in one batch.
    staged: Vec<(u64, Piece)>,
}

/// The shared receive queue. It always holds the links' reservations and `surplus`.
pub struct Shared {
    pub queue: SharedQueue,
    posted: Posted,
    depth: usize,
    /// What closed links had reserved. A posted receive cannot be taken back.
    surplus: usize,
}

impl Shared {
    pub fn new(device: &Arc<Device>, settings: &Settings) -> io::Result<Self> {
        let wanted = settings.pool_limit / FRAME + SHARING_PEERS * (MIN_WINDOW + 1);
        let depth = wanted.min(device.limits.max_srq_wr as usize).min(1 << 20);
        let queue = SharedQueue::new(device, depth)?;
        Ok(Self { queue, posted: Posted::default(), depth, surplus: 0 })
    }

    /// Whether the queue has room if `out` vbufs, the surplus among them, have left the arena.
    pub fn takes(&self, out: usize) -> bool {
        out - self.surplus <= self.depth
    }
}

/// The receiving side of one link.
#[derive(Default)]
pub struct Receives {
    /// Empty if the port has a shared queue.
    own: Posted,
    /// The posted vbufs that this link's peer may fill.
    reserved: usize,
    pub landed: VecDeque<(Vbuf, usize)>,
}

impl Receives {
    /// Lets the peer fill one more vbuf, from the next `flush` on.
    #[inline]
    pub fn post(&mut self, vbuf: Vbuf, resources: &mut PortResources) {
        self.reserved += 1;
        let posted = match &mut resources.shared {
            Some(shared) if shared.surplus > 0 => {
                shared.surplus -= 1;
                return resources.receive_slots.give(vbuf);
            }
            Some(shared) => &mut shared.posted,
            None => &mut self.own,
        };
        posted.staged.push((vbuf.place().into(), resources.receive_slots.piece(&vbuf, FRAME)));
        posted.vbufs.insert(vbuf.place(), vbuf);
    }

    /// Tells the device of what was posted.
    #[inline]
    pub fn flush(&mut self, pair: &QueuePair, resources: &mut PortResources) -> Result<(), Fault> {
        let (staged, shared) = match &mut resources.shared {
            Some(shared) => (&mut shared.posted.staged, Some(&shared.queue)),
            None => (&mut self.own.staged, None),
        };
        if staged.is_empty() {
            return Ok(());
        }
        resources.work.receive_requests += staged.len() as u64;
        resources.work.receive_doorbells += 1;
        // SAFETY: the vbufs stay in `Posted` until they complete or their queue is gone.
        let result = unsafe {
            shared.map_or_else(|| pair.post_receives(staged), |queue| queue.post(staged))
        };
        staged.clear();
        result.map_err(|error| Fault::system("post a receive", error))
    }

    /// Takes the vbuf of a receive that has ended on this link.
    #[inline]
    pub fn complete(&mut self, id: u64, resources: &mut PortResources) -> Result<Vbuf, Fault> {
        let posted = resources.shared.as_mut().map_or(&mut self.own, |shared| &mut shared.posted);
        let vbuf = posted.vbufs.remove(&(id as u32));
        let vbuf = vbuf.ok_or_else(|| Fault::protocol("a receive that was never posted"))?;
        if self.reserved == 0 {
            // It has taken a vbuf that backs another peer's credit, so that goes straight back.
            self.post(vbuf, resources);
            self.reserved = 0;
            return Err(Fault::protocol("a frame beyond its credit"));
        }
        self.reserved -= 1;
        Ok(vbuf)
    }

    /// Gives up all vbufs, once the link's queue pair is gone.
    pub fn dissolve(&mut self, resources: &mut PortResources) {
        let Self { own, reserved, landed } = mem::take(self);
        if let Some(shared) = &mut resources.shared {
            shared.surplus += reserved;
        }
        let vbufs = own.vbufs.into_values().chain(landed.into_iter().map(|(vbuf, _)| vbuf));
        vbufs.for_each(|vbuf| resources.receive_slots.give(vbuf));
    }
}
