//! Addresses, peers, and news of those that come and go.

use std::{ffi::c_char, ptr};

use prepost::{Address, Error, PeerEvent, PeerId};

use crate::{
    endpoint::prepost_endpoint,
    handles::{call, perform},
    status::{self, PREPOST_NOTHING, PREPOST_OK, guarded, prepost_status},
    structs::{self, Growing, bytes_mut, deadline, given, out, string},
};

/// An endpoint's name for one of its peers. It never comes to mean another.
pub type prepost_peer = u64;

/// As the source of a receive: whoever sends.
pub const PREPOST_ANY_PEER: prepost_peer = 0xffff_ffff_ffff_ffff;

/// Room for the text form of any address, with its terminator.
pub const PREPOST_ADDRESS_TEXT: usize = 160;

/// What a peer needs in order to reach an endpoint. Pass its bytes on by any private means: whoever
/// has them can send to the endpoint.
#[repr(C)]
pub struct prepost_address {
    pub bytes: [u8; 64],
}

impl From<Address> for prepost_address {
    fn from(address: Address) -> Self {
        Self { bytes: *address.as_bytes() }
    }
}

/// The endpoint's own address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_own_address(
    endpoint: *mut prepost_endpoint,
    address: *mut prepost_address,
) -> prepost_status {
    perform(endpoint, |state| out(address).map(|it| _ = it.write(state.endpoint.address().into())))
}

/// The address of a peer, be it inserted or one that sent to us first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_peer_address(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    address: *mut prepost_address,
) -> prepost_status {
    perform(endpoint, |state| {
        let found = state.endpoint.peer_address(PeerId::from_bits(peer));
        out(address)?.write(found.ok_or(Error::Invalid("the endpoint has no such peer"))?.into());
        Ok(())
    })
}

/// Writes an address as text, for a file or a command line.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_address_to_text(
    address: *const prepost_address,
    text: *mut c_char,
    capacity: usize,
) -> prepost_status {
    guarded(|| {
        let written = status::text(&Address::from_bytes(&given(address)?.bytes)?);
        let room = bytes_mut(text, capacity)?.get_mut(..=written.count_bytes());
        let room = room.ok_or(Error::Invalid("the text needs PREPOST_ADDRESS_TEXT bytes"))?;
        room.copy_from_slice(written.as_bytes_with_nul());
        Ok(())
    })
}

/// Undoes prepost_address_to_text().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_address_from_text(
    text: *const c_char,
    address: *mut prepost_address,
) -> prepost_status {
    guarded(|| {
        out(address)?.write(string(text)?.parse::<Address>()?.into());
        Ok(())
    })
}

/// Names the peer at `address`, which may be our own. The same address gives the same peer, even
/// if it has sent to us already. The connection is made on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_insert(
    endpoint: *mut prepost_endpoint,
    address: *const prepost_address,
    peer: *mut prepost_peer,
) -> prepost_status {
    perform(endpoint, |state| {
        let (peer, address) = (out(peer)?, Address::from_bytes(&given(address)?.bytes)?);
        peer.write(state.endpoint.insert(&address)?.to_bits());
        Ok(())
    })
}

/// Undoes prepost_insert(): the endpoint may forget the peer some time after it has left.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_forget(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
) -> prepost_status {
    perform(endpoint, |state| state.endpoint.forget(PeerId::from_bits(peer)))
}

/// A small number, for tables that the caller keeps for each inserted peer. These count up from
/// zero, and are the numbers by which error messages name peers.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_peer_index(peer: prepost_peer) -> usize {
    PeerId::from_bits(peer).index()
}

/// News of a peer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_peer_event {
    pub size: usize,
    pub peer: prepost_peer,
    /// Why it has failed, or else NULL. It lasts until the endpoint's next event is taken.
    pub message: *const c_char,
    /// PREPOST_OK if it has connected, PREPOST_PEER_CLOSED or PREPOST_PEER_FAILED.
    pub status: prepost_status,
}

unsafe impl Growing for prepost_peer_event {}

/// Takes the oldest news of a peer, or gives PREPOST_NOTHING once the timeout has passed. The first
/// call begins with the peers that are known then. From there on each event is kept until it is taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_next_peer_event(
    endpoint: *mut prepost_endpoint,
    event: *mut prepost_peer_event,
    timeout: i64,
) -> prepost_status {
    call(endpoint, |state| {
        let size = structs::size(event)?;
        let Ok(news) = state.endpoint.wait_peer_event(deadline(timeout)) else {
            return Ok(PREPOST_NOTHING);
        };
        let (status, message) = match &news {
            PeerEvent::Closed(_) => (status::PREPOST_PEER_CLOSED, ptr::null()),
            PeerEvent::Failed(failure) => {
                state.event = status::text(failure);
                (status::of_failure(failure), state.event.as_ptr())
            }
            _ => (PREPOST_OK, ptr::null()),
        };
        let peer = news.peer().to_bits();
        structs::write(event, prepost_peer_event { size, peer, message, status });
        Ok(PREPOST_OK)
    })
}
