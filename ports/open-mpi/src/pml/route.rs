//! How a communicator, a rank and a tag become a peer and 64 bits, and back.
//!
//! The upper half of the engine's tag is the communicator's context, and the lower is MPI's tag.
//! The sender's rank travels as immediate data.

use std::{
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use prepost::{Envelope, Filter, PeerId, To};

use crate::{
    code::{Code, Result, SUCCESS, boundary},
    mpi::{
        ANY_SOURCE, ANY_TAG,
        communicator::{Communicator, Id},
        request::Status,
    },
    runtime::{self, with},
    witness,
};

/// Contexts up to here are the indexes of communicators. Those above come from extended ids.
pub const MAX_INDEX: u32 = i32::MAX as u32;
/// What `MPI_ANY_TAG` ignores. Collective operations have negative tags, which it must not match.
const USER_TAGS: u64 = i32::MAX as u64;
/// No peer has this index.
const UNKNOWN: u64 = u64::MAX;

/// What we keep for a communicator.
pub struct Route {
    /// Already in the upper half.
    context: u64,
    rank: u64,
    /// By rank in the remote group, once it has been used.
    peers: Box<[AtomicU64]>,
}

impl Route {
    #[inline(always)]
    pub fn of(communicator: &Communicator) -> &Self {
        // SAFETY: Open MPI adds a communicator before it uses it, and removes it last.
        unsafe { &*communicator.pml().load(Relaxed).cast() }
    }

    #[inline(always)]
    pub fn known_peer(&self, rank: c_int) -> Option<PeerId> {
        let bits = self.peers.get(rank as u32 as usize)?.load(Relaxed);
        (bits != UNKNOWN).then(|| PeerId::from_bits(bits))
    }

    #[inline(always)]
    pub fn to(&self, peer: PeerId, tag: c_int) -> To {
        To::new(peer, self.context | u64::from(tag as u32)).data(self.rank)
    }

    /// For a receive from any source.
    #[inline(always)]
    pub fn filter(&self, tag: c_int) -> Filter {
        let (tag, ignore) = if tag == ANY_TAG { (0, USER_TAGS) } else { (tag as u32, 0) };
        Filter::tag(self.context | u64::from(tag)).ignore(ignore)
    }
}

/// The peer at `rank` of the remote group. The runtime must not be in use.
#[inline(always)]
pub fn peer(communicator: &Communicator, rank: c_int) -> Result<PeerId> {
    Route::of(communicator).known_peer(rank).map_or_else(|| look_up(communicator, rank), Ok)
}

#[cold]
fn look_up(communicator: &Communicator, rank: c_int) -> Result<PeerId> {
    let peer = runtime::peer_of(communicator.remote_group().member(rank).ok_or(Code::RANK)?)?;
    Route::of(communicator).peers[rank as usize].store(peer.to_bits(), Relaxed);
    Ok(peer)
}

#[inline(always)]
pub fn filter(communicator: &Communicator, source: c_int, tag: c_int) -> Result<Filter> {
    let filter = Route::of(communicator).filter(tag);
    Ok(if source == ANY_SOURCE { filter } else { filter.source(peer(communicator, source)?) })
}

#[inline(always)]
pub fn status(envelope: &Envelope) -> Status {
    Status {
        source: envelope.data.unwrap_or(0) as c_int,
        tag: envelope.tag.0 as c_int,
        error: SUCCESS,
        cancelled: 0,
        bytes: envelope.len as usize,
    }
}

/// The launcher counts out the first word of an extended id, and Open MPI leaves the second zero.
/// So its low bits tell apart any two that were made within 2³¹ of each other.
fn context_of(id: Id) -> u32 {
    match id {
        Id::Index(index) => index,
        Id::Extended([base, sub]) => {
            (base ^ sub.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33) as u32 | !MAX_INDEX
        }
    }
}

pub fn context(communicator: &Communicator) -> u32 {
    (Route::of(communicator).context >> 32) as u32
}

pub extern "C" fn add_communicator(communicator: &Communicator) -> c_int {
    boundary(|| {
        let (rank, group) = (communicator.rank(), communicator.local_group());
        // Equal sizes do not prove equal offsets.
        let Some(myself) = group.member(rank).filter(|_| group.rank == rank) else {
            tracing::error!(
                "this Open MPI's communicators are not as we know them; use `prepost mpi --port libfabric`"
            );
            return Err(Code::FAILED);
        };
        let context = context_of(communicator.id());
        let is_unique = with(|runtime| {
            runtime.peers.job = Some(myself.job);
            context <= MAX_INDEX || runtime.pml.extended.insert(context)
        });
        if !is_unique {
            tracing::error!(
                "the launcher has given two communicators ids that we cannot tell apart"
            );
            return Err(Code::FAILED);
        }
        let peers =
            (0..communicator.remote_group().size).map(|_| AtomicU64::new(UNKNOWN)).collect();
        let route = Route { context: u64::from(context) << 32, rank: rank as u64, peers };
        witness::add_communicator(context, communicator, myself.job);
        communicator.pml().store(Box::into_raw(Box::new(route)).cast(), Relaxed);
        Ok(())
    })
}

pub extern "C" fn remove_communicator(communicator: &Communicator) -> c_int {
    boundary(|| {
        let route = communicator.pml().swap(ptr::null_mut(), Relaxed).cast::<Route>();
        if !route.is_null() {
            // SAFETY: `add_communicator` made it, and no request is left that retains its owner.
            let context = (unsafe { Box::from_raw(route) }.context >> 32) as u32;
            witness::forget_communicator(communicator, context);
            if context > MAX_INDEX && runtime::is_open() {
                with(|runtime| runtime.pml.extended.remove(&context));
            }
        }
        Ok(())
    })
}
