//! A link that cannot be closed at once, because the peer's adapter may still be using our memory.
#![allow(unsafe_code)]

use std::time::Duration;

use prepost::{
    Error, Segment,
    internals::rail::sim::{Host, Mishaps},
};

use crate::scene::{Scene, abilities};

/// The buffer of an open send can be read over a link that has just been cut.
fn cut_with_a_send_open(buffer: &[u8]) -> (Scene, prepost::Request) {
    let mut scene = Scene::new(abilities()[1], || {});
    // SAFETY: the caller keeps the buffer for longer than the scene.
    let send = unsafe { scene.near.send_raw((scene.there, 1), &[buffer.into()]) };
    scene.settle();
    assert!(scene.network.can_touch(Host(0), buffer.into()));
    scene.network.set_mishaps(Mishaps { late: 250, ..Mishaps::default() });
    scene.network.cut(Host(0), Host(1), 0, Duration::ZERO);
    scene.network.advance(Duration::from_millis(1));
    while scene.near.stats().peers_failed == 0 {
        scene.near.progress();
    }
    (scene, send.unwrap().unwrap())
}

#[test]
fn a_send_completes_only_once_its_buffer_cannot_be_read() {
    let buffer = vec![1; 100_000];
    let (mut scene, send) = cut_with_a_send_open(&buffer);
    assert!(scene.network.can_touch(Host(0), Segment::from(&buffer[..])));
    assert!(scene.near.take(send).unwrap().is_none());
}

/// Nothing arrives any more, so only a tick can end the wait. The deadline is in virtual time.
#[test]
fn a_wait_ends_when_a_tick_finishes_its_request() {
    let buffer = vec![1; 100_000];
    let (mut scene, send) = cut_with_a_send_open(&buffer);
    let (start, limit) = (scene.network.now(), Duration::from_secs(600));
    assert!(matches!(scene.near.wait(send, Some(limit)).unwrap().result, Err(Error::Peer(_))));
    assert!(scene.network.now() - start < limit / 2, "it slept on until its deadline");
    assert!(!scene.network.can_touch(Host(0), Segment::from(&buffer[..])));
}
