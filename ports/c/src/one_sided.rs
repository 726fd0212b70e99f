//! Regions, and the puts and gets that reach them.

use std::{
    ffi::{c_int, c_void},
    time::{Duration, Instant},
};

use prepost::{Error, Key, PeerId, Place, Regions, Result, Rights};

use crate::{
    buffer::{PREPOST_CUDA, Use, describe, prepost_buffer},
    completion::{prepost_request, started},
    endpoint::prepost_endpoint,
    handles::{call, perform},
    peers::prepost_peer,
    status::prepost_status,
    structs::{self, Growing, bytes, bytes_mut, deadline, out, segment},
};

/// Peers may get from the region.
pub const PREPOST_READ: c_int = 1;
/// Peers may put to it. An atomic that both changes and returns values needs both rights.
pub const PREPOST_WRITE: c_int = 2;
/// Has prepost_register() draw a key that no peer can guess.
pub const PREPOST_RANDOM_KEY: u64 = 0xffff_ffff_ffff_ffff;

/// Opens memory to peers, which reach it by `*key` whenever the endpoint is polled. Pass the key that
/// you want there, or PREPOST_RANDOM_KEY. For a GPU's memory, add PREPOST_CUDA to the rights.
/// The memory must stay mapped until it is deregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_register(
    endpoint: *mut prepost_endpoint,
    data: *mut c_void,
    len: usize,
    rights: c_int,
    key: *mut u64,
) -> prepost_status {
    const RIGHTS: [Rights; 4] = [Rights::None, Rights::Read, Rights::Write, Rights::ReadWrite];
    perform(endpoint, |state| {
        let on_device = rights as u64 & PREPOST_CUDA != 0;
        let register = if on_device { Regions::register_device } else { Regions::register_raw };
        let (key, rights) =
            (out(key)?.assume_init_mut(), RIGHTS.get(rights as usize & !PREPOST_CUDA as usize));
        let rights =
            rights.ok_or(Error::Invalid("the rights are PREPOST_READ and PREPOST_WRITE"))?;
        let wanted = (*key != PREPOST_RANDOM_KEY).then_some(Key(*key));
        // One whose deregistration has timed out has left the engine's table, but not ours.
        if let Some(key) = wanted.filter(|key| state.regions.contains_key(&key.0)) {
            return Err(Error::KeyInUse(key));
        }
        let region = register(state.endpoint.regions(), segment(data, len)?, *rights, wanted)?;
        *key = region.key().0;
        state.regions.insert(*key, region);
        Ok(())
    })
}

/// Refuses later operations on a region, and waits until no peer can touch its memory. After
/// PREPOST_TIMED_OUT one still can, so call it again.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_deregister(
    endpoint: *mut prepost_endpoint,
    key: u64,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        let region = state.regions.get(&key).ok_or(Error::Invalid("no region has that key"))?;
        region.withdraw();
        let began = Instant::now();
        while !region.is_released() {
            state.endpoint.park(Some(Duration::from_millis(1)));
            if !region.is_released() && deadline(timeout).is_some_and(|it| began.elapsed() >= it) {
                return Err(Error::TimedOut);
            }
        }
        state.regions.remove(&key);
        Ok(())
    })
}

/// Where in a peer's memory a one-sided operation begins.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_place {
    pub size: usize,
    pub peer: prepost_peer,
    /// One of its regions.
    pub key: u64,
    /// Bytes from the start of that region.
    pub offset: u64,
}

unsafe impl Growing for prepost_place {}

pub unsafe fn place(at: *const prepost_place) -> Result<Place> {
    structs::read(at).map(|at| Place::new(PeerId::from_bits(at.peer), Key(at.key), at.offset))
}

/// Writes to a peer's region, and blocks until the bytes are there. After PREPOST_TIMED_OUT all of
/// them are written or none, which a later flush waits for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_put(
    endpoint: *mut prepost_endpoint,
    to: *const prepost_place,
    data: *const c_void,
    len: usize,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| state.endpoint.put(place(to)?, bytes(data, len)?, deadline(timeout)))
}

/// Fills the buffer from a peer's region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_get(
    endpoint: *mut prepost_endpoint,
    from: *const prepost_place,
    data: *mut c_void,
    len: usize,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |it| it.endpoint.get(place(from)?, bytes_mut(data, len)?, deadline(timeout)))
}

/// Copies up to 1,024 bytes to a peer's region, with no request, or gives PREPOST_WOULD_BLOCK. If the
/// peer refuses them, the next flush says so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_try_put(
    endpoint: *mut prepost_endpoint,
    to: *const prepost_place,
    data: *const c_void,
    len: usize,
) -> prepost_status {
    perform(endpoint, |state| state.endpoint.try_put(place(to)?, bytes(data, len)?))
}

/// Starts a put, and gives PREPOST_STARTED. Like every one-sided request, it completes once the peer
/// has applied or refused it, after the earlier ones on that peer, and cannot be cancelled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_put(
    endpoint: *mut prepost_endpoint,
    to: *const prepost_place,
    buffer: *const prepost_buffer,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        let open = state.endpoint.put_described(place(to)?, describe(buffer, Use::Send)?)?;
        started(state, open, context, request)
    })
}

/// Starts a get, and gives PREPOST_STARTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_get(
    endpoint: *mut prepost_endpoint,
    from: *const prepost_place,
    buffer: *const prepost_buffer,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        let open = state.endpoint.get_described(place(from)?, describe(buffer, Use::Receive)?)?;
        started(state, open, context, request)
    })
}

/// Blocks until all earlier one-sided operations on `peer` are done.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_flush(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| state.endpoint.flush(PeerId::from_bits(peer), deadline(timeout)))
}

/// Starts a flush, and gives PREPOST_STARTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_start_flush(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    context: *mut c_void,
    request: *mut prepost_request,
) -> prepost_status {
    call(endpoint, |state| {
        let open = state.endpoint.start_flush(PeerId::from_bits(peer))?;
        started(state, open, context, request)
    })
}
