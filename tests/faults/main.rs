//! Floods, deaths and limits, with real processes on shared memory and on TCP.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/heap.rs"]
mod heap;

use bytes::BytesMut;
use common::{PATIENCE, Process, assert_pattern, pattern};
use heap::{HEAP, heap};
use prepost::{Buffer, Completion, Endpoint, Filter, PeerId, Request, To};

/// Makes a test for each rail from a `fn(String)` that takes the `rails` setting. Each runs in a
/// process of its own.
macro_rules! on_each_rail {
    ($($(#[$attribute:meta])* $body:ident),* $(,)?) => {
        mod shm {
            $(#[test] $(#[$attribute])* fn $body() {
                crate::common::isolated("rails=shm".to_owned(), super::$body);
            })*
        }
        mod tcp {
            $(#[test] $(#[$attribute])* fn $body() {
                crate::common::isolated("rails=tcp:lo".to_owned(), super::$body);
            })*
        }
    };
}

mod allocation;
mod closing;
mod deadlines;
mod delivery;
mod floods;
mod kills;
mod limits;
mod liveness;
mod loans;
mod peers;
mod ports;
mod posted;
mod turnover;
mod withheld;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// One length for each protocol.
const LENGTHS: [usize; 5] = [0, 8, 1500, 7000, 600_001];

/// Starts a send of `len` bytes of the pattern `seed`.
fn start(endpoint: &mut Endpoint, to: impl Into<To>, seed: u64, len: usize) -> Request {
    endpoint.start_send(to, pattern(seed, len).into()).unwrap()
}

fn post(endpoint: &mut Endpoint, filter: impl Into<Filter>, len: usize) -> Request {
    endpoint.start_recv(filter, BytesMut::with_capacity(len)).unwrap()
}

#[track_caller]
fn succeed(endpoint: &mut Endpoint, requests: impl IntoIterator<Item = Request>) {
    for request in requests {
        endpoint.wait(request, PATIENCE).unwrap().result.unwrap();
    }
}

/// Has no deadline of its own, which would rule out a single copy.
#[track_caller]
fn send(endpoint: &mut Endpoint, to: impl Into<To>, seed: u64, len: usize) {
    endpoint.send(to, &pattern(seed, len), None).unwrap();
}

/// Receives a message, which must be `len` bytes of the pattern `seed`.
#[track_caller]
fn expect(endpoint: &mut Endpoint, filter: impl Into<Filter>, seed: u64, len: usize) {
    let mut buffer = vec![0; len];
    assert_eq!(endpoint.recv(filter, &mut buffer, None).unwrap().len, len as u64);
    assert_pattern(seed, &buffer);
}

/// A message each way, which connects the two. The peer calls this too.
#[track_caller]
fn greet(endpoint: &mut Endpoint, peer: PeerId) {
    send(endpoint, To::untagged(peer), 0, 0);
    expect(endpoint, Filter::untagged().source(peer), 0, 0);
}

#[track_caller]
fn assert_filled(completion: Completion, seed: u64, len: usize) {
    completion.result.unwrap();
    let payload: &[u8] = match &completion.buffer {
        Buffer::Filled(buffer) => buffer,
        Buffer::Lent(buffer) => buffer,
        other => panic!("a receive gave back {other:?}"),
    };
    assert_eq!(payload.len(), len);
    assert_pattern(seed, payload);
}

/// Polls all of `endpoints` in turn until `done` is true of the first.
#[track_caller]
fn together(endpoints: &mut [&mut Endpoint], mut done: impl FnMut(&mut Endpoint) -> bool) {
    let (first, others) = endpoints.split_first_mut().unwrap();
    common::poll_until(first, |first| {
        others.iter_mut().for_each(|other| while other.progress() {});
        done(first)
    });
}

/// The completion of a request of the first of `endpoints`, which are all polled meanwhile.
#[track_caller]
fn await_with(endpoints: &mut [&mut Endpoint], request: Request) -> Completion {
    let mut completion = None;
    together(endpoints, |first| {
        completion = first.take(request).unwrap();
        completion.is_some()
    });
    completion.unwrap()
}

/// Another endpoint in this thread, connected to `endpoint`, so that the test says who polls when.
/// With it come its name there, and its name for `endpoint`.
fn neighbour(endpoint: &mut Endpoint, settings: &str) -> (Endpoint, PeerId, PeerId) {
    let mut other = common::open(settings);
    let there = endpoint.insert(&other.address()).unwrap();
    let here = other.insert(&endpoint.address()).unwrap();
    post(endpoint, Filter::untagged().source(there), 0);
    let greeting = start(&mut other, To::untagged(here).until(prepost::Level::Matched), 0, 0);
    await_with(&mut [&mut other, endpoint], greeting).result.unwrap();
    endpoint.next_completion().unwrap().result.unwrap();
    (other, there, here)
}

/// Polls until the role of `process` has returned, which it must.
#[track_caller]
fn finish(endpoint: &mut Endpoint, process: Process) {
    while !process.line.ready_or_progress(endpoint) {}
    process.join();
}
