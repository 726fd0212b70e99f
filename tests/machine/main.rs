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
mod old_kernel;
mod sandboxes;
mod shared;
mod signals;

use common::*;
use prepost::{Buffer, BytesMut, Endpoint, PeerId};

const SHM: &str = "rails=shm";
const RAILS: [&str; 2] = [SHM, "rails=tcp:lo"];
/// A length for each protocol.
const LENGTHS: [usize; 5] = [0, 8, 5000, 300_000, (1 << 20) + 1];

/// With an owned buffer, because a blocking call with a deadline exposes none to the peer.
fn send_pattern(endpoint: &mut Endpoint, peer: PeerId, len: usize) {
    let request = endpoint.start_send((peer, 1), pattern(len as u64, len).into()).unwrap();
    endpoint.wait(request, PATIENCE).unwrap().result.unwrap();
}

fn recv_pattern(endpoint: &mut Endpoint, peer: PeerId, len: usize) {
    let request = endpoint.start_recv((peer, 1), BytesMut::zeroed(len)).unwrap();
    let completion = endpoint.wait(request, PATIENCE).unwrap();
    completion.result.unwrap();
    let Buffer::Filled(bytes) = completion.buffer else { panic!("the buffer did not come back") };
    assert_eq!(bytes.len(), len);
    assert_pattern(len as u64, &bytes);
}

/// Passes to each of two processes the address of the other, which both give in `introduce`.
fn introduce(job: &mut [Process; 2]) {
    let addresses: [String; 2] = job.each_mut().map(|process| process.line.hear());
    job.iter_mut().rev().zip(addresses).for_each(|(process, other)| process.line.say(other));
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
