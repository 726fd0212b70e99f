//! Patterned messages between endpoints, and polling several of those in turn.

use bytes::BytesMut;
use prepost::{Buffer, Completion, Endpoint, Filter, PeerId, Request, To};

use super::{PATIENCE, Process, assert_pattern, pattern};

/// Starts a send of `len` bytes of the pattern `seed`.
pub fn start(endpoint: &mut Endpoint, to: impl Into<To>, seed: u64, len: usize) -> Request {
    endpoint.start_send(to, pattern(seed, len).into()).unwrap()
}

pub fn post(endpoint: &mut Endpoint, filter: impl Into<Filter>, len: usize) -> Request {
    endpoint.start_recv(filter, BytesMut::with_capacity(len)).unwrap()
}

#[track_caller]
pub fn succeed(endpoint: &mut Endpoint, requests: impl IntoIterator<Item = Request>) {
    for request in requests {
        endpoint.wait(request, PATIENCE).unwrap().result.unwrap();
    }
}

/// Has no deadline of its own, which would rule out a single copy.
#[track_caller]
pub fn send(endpoint: &mut Endpoint, to: impl Into<To>, seed: u64, len: usize) {
    endpoint.send(to, &pattern(seed, len), None).unwrap();
}

/// Receives a message, which must be `len` bytes of the pattern `seed`.
#[track_caller]
pub fn expect(endpoint: &mut Endpoint, filter: impl Into<Filter>, seed: u64, len: usize) {
    let mut buffer = vec![0; len];
    assert_eq!(endpoint.recv(filter, &mut buffer, None).unwrap().len, len as u64);
    assert_pattern(seed, &buffer);
}

/// A message each way, which connects the two. The peer calls this too.
#[track_caller]
pub fn greet(endpoint: &mut Endpoint, peer: PeerId) {
    send(endpoint, To::untagged(peer), 0, 0);
    expect(endpoint, Filter::untagged().source(peer), 0, 0);
}

#[track_caller]
pub fn assert_filled(completion: Completion, seed: u64, len: usize) {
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
pub fn together(endpoints: &mut [&mut Endpoint], mut done: impl FnMut(&mut Endpoint) -> bool) {
    let (first, others) = endpoints.split_first_mut().unwrap();
    super::poll_until(first, |first| {
        others.iter_mut().for_each(|other| while other.progress() {});
        done(first)
    });
}

/// The completion of a request of the first of `endpoints`, which are all polled meanwhile.
#[track_caller]
pub fn await_with(endpoints: &mut [&mut Endpoint], request: Request) -> Completion {
    let mut completion = None;
    together(endpoints, |first| {
        completion = first.take(request).unwrap();
        completion.is_some()
    });
    completion.unwrap()
}

/// Another endpoint in this thread, connected to `endpoint`, so that the test says who polls when.
/// With it come its name there, and its name for `endpoint`.
pub fn neighbour(endpoint: &mut Endpoint, settings: &str) -> (Endpoint, PeerId, PeerId) {
    let mut other = super::open(settings);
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
pub fn finish(endpoint: &mut Endpoint, process: Process) {
    while !process.line.ready_or_progress(endpoint) {}
    process.join();
}
