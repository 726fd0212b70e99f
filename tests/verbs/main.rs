//! The verbs rail on real devices. `scripts/suites/60-verbs` runs these on Soft-RoCE.
#![allow(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;

mod cache;
mod costs;
mod endpoints;
mod ends;
mod fabric;
mod machine;
mod one_sided;
mod queues;
mod rings;
mod soft_roce;
mod transfers;

use std::{os::fd::BorrowedFd, time::Duration};

use common::{PATIENCE, assert_pattern, pattern};
use prepost::{AdapterWork, Buffer, BytesMut, Endpoint, Filter, PeerId};
use rustix::event::{PollFd, PollFlags, poll};

/// Sends `len` bytes that follow from `seed`, which is also the tag.
fn send(endpoint: &mut Endpoint, peer: PeerId, seed: u64, len: usize) {
    let request = endpoint.start_send((peer, seed), pattern(seed, len).into()).unwrap();
    endpoint.wait(request, PATIENCE).unwrap().result.unwrap();
}

/// Fails unless the next message from `peer` is the one from [`send`]. Neither call blocks with a
/// deadline, which would keep the adapter away from the buffers.
fn expect(endpoint: &mut Endpoint, peer: PeerId, seed: u64, len: usize) {
    let request = endpoint.start_recv(Filter::any().source(peer), BytesMut::with_capacity(len));
    let completion = endpoint.wait(request.unwrap(), PATIENCE).unwrap();
    completion.result.unwrap();
    let (Some(envelope), Buffer::Filled(buffer)) = (completion.envelope, completion.buffer) else {
        panic!("the receive gave nothing back");
    };
    assert_eq!((envelope.tag.0, envelope.len), (seed, len as u64));
    assert_pattern(seed, &buffer);
}

/// What the endpoint has asked of its only adapter.
fn work(endpoint: &Endpoint) -> AdapterWork {
    endpoint.stats().rails.values().find_map(|rail| rail.adapter).unwrap()
}

fn is_readable_within(descriptor: BorrowedFd<'_>, limit: Duration) -> bool {
    let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
    poll(&mut watched, Some(&limit.try_into().unwrap())).unwrap() == 1
}
