//! Real processes on a machine that is short of something, forbids something, or interferes.
//!
//! Namespaces are made inside a user namespace, so nothing here needs root.
#![allow(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod crowding;
mod descriptors;
mod forks;
mod isolation;
mod signals;

use common::*;
use prepost::{Endpoint, PeerId};

const SHM: &str = "rails=shm";
const RAILS: [&str; 2] = [SHM, "rails=tcp:lo"];
/// A length for each protocol.
const LENGTHS: [usize; 5] = [0, 8, 5000, 300_000, 5 << 20];

fn send_pattern(endpoint: &mut Endpoint, peer: PeerId, len: usize) {
    endpoint.send((peer, 1), &pattern(len as u64, len), PATIENCE).unwrap();
}

fn recv_pattern(endpoint: &mut Endpoint, peer: PeerId, len: usize) {
    let mut buffer = Guarded::new(len);
    assert_eq!(endpoint.recv((peer, 1), buffer.bytes(), PATIENCE).unwrap().len, len as u64);
    buffer.assert_holds(len as u64, len);
}

/// Sends every length to a peer that runs [`follow`], and gets it back.
fn lead(endpoint: &mut Endpoint, peer: PeerId) {
    for len in LENGTHS {
        send_pattern(endpoint, peer, len);
        recv_pattern(endpoint, peer, len);
    }
}

fn follow(endpoint: &mut Endpoint, peer: PeerId) {
    for len in LENGTHS {
        recv_pattern(endpoint, peer, len);
        send_pattern(endpoint, peer, len);
    }
}
