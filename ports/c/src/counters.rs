//! An endpoint's own counters, and the registers of any.

use std::ffi::c_char;

use prepost::{Error, PeerId, Register, Result};

use crate::{
    endpoint::prepost_endpoint,
    handles::perform,
    peers::prepost_peer,
    status::prepost_status,
    structs::{self, Growing, deadline, out, string},
};

/// What an endpoint has done, and what it holds now.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct prepost_counters {
    pub size: usize,
    pub messages_sent: u64,
    pub messages_received: u64,
    /// Those that arrived before their receive.
    pub messages_unexpected: u64,
    /// Those of the sent that went in one frame, in several, and with their envelope ahead.
    pub eager: u64,
    pub packetized: u64,
    pub rendezvous: u64,
    /// On all rails.
    pub bytes_sent: u64,
    pub puts: u64,
    pub gets: u64,
    pub atomics: u64,
    pub peers_connected: u64,
    pub peers_failed: u64,
    /// Those whose completions have not been taken.
    pub open_requests: u64,
    /// Unexpected messages now, and what they take of the budget.
    pub messages_held: u64,
    pub bytes_held: u64,
}

unsafe impl Growing for prepost_counters {}

/// The counters as they stand. The setting `stats` has more of them written to a file on closing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_read_counters(
    endpoint: *mut prepost_endpoint,
    counters: *mut prepost_counters,
) -> prepost_status {
    perform(endpoint, |state| {
        let (size, stats) = (structs::size(counters)?, state.endpoint.stats());
        let all = prepost_counters {
            size,
            messages_sent: stats.messages_sent,
            messages_received: stats.messages_received,
            messages_unexpected: stats.messages_unexpected,
            eager: stats.protocols.eager,
            packetized: stats.protocols.packetized,
            rendezvous: stats.protocols.rendezvous,
            bytes_sent: stats.rails.values().map(|rail| rail.bytes_sent).sum(),
            puts: stats.one_sided.puts,
            gets: stats.one_sided.gets,
            atomics: stats.one_sided.atomics,
            peers_connected: stats.peers_connected,
            peers_failed: stats.peers_failed,
            open_requests: stats.open_requests,
            messages_held: stats.messages_held,
            bytes_held: stats.bytes_held,
        };
        structs::write(counters, all);
        Ok(())
    })
}

fn only(mut answers: Vec<Result<u64>>) -> Result<u64> {
    answers.pop().unwrap_or(Err(Error::TimedOut))
}

/// Reads a counter or a live setting of `peer`, which may be this endpoint. `prepost reg list` has
/// their names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_read_register(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    name: *const c_char,
    value: *mut u64,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        let (value, register): (_, Register) = (out(value)?, string(name)?.parse()?);
        let peers = [PeerId::from_bits(peer)];
        value.write(only(state.endpoint.read_register(&peers, register, deadline(timeout))?)?);
        Ok(())
    })
}

/// Changes a live setting of `peer`, such as "budget". By default only the same user on the same host may.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_write_register(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    name: *const c_char,
    value: u64,
    timeout: i64,
) -> prepost_status {
    perform(endpoint, |state| {
        let (peers, register) = ([PeerId::from_bits(peer)], string(name)?.parse()?);
        only(state.endpoint.write_register(&peers, register, value, deadline(timeout))?).map(drop)
    })
}
