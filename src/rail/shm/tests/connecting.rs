//! Making and losing links.

use super::*;
use crate::rail::shm::connect::{PATIENCE, STRANGERS};

#[test]
fn calls_that_cross_make_one_link_in_every_order_of_steps() {
    for order in 0..64 {
        let (mut a, mut b) = (Side::new(), Side::new());
        a.call(b.rail.address);
        for step in 0..5 {
            if step == order / 32 {
                b.call(a.rail.address);
            }
            if order >> step & 1 == 0 { a.step() } else { b.step() }
        }
        settle(&mut [&mut a, &mut b]);
        for side in [&a, &b] {
            assert_eq!((side.opened.len(), side.started.len(), side.rail.slots.len()), (1, 1, 1));
            assert_eq!(side.causes(), []);
        }
        a.send(b"once");
        assert_eq!(b.recv().unwrap(), b"once");
    }
}

#[test]
fn an_endpoint_that_is_not_here_is_unreachable_at_once() {
    let mut a = Side::new();
    a.call(Address::random().unwrap());
    assert_eq!(a.causes(), [Cause::Unreachable]);
}

#[test]
fn a_caller_without_the_key_gets_no_link() {
    let (mut a, mut b) = (Side::new(), Side::new());
    a.call(Address::new(b.rail.address.identity(), [1; 12]));
    settle(&mut [&mut a, &mut b]);
    assert_eq!(a.faults[0].to_string(), "it refused our key");
    assert!(b.opened.is_empty() && b.rail.slots.is_empty());
}

#[test]
fn a_call_waits_for_a_peer_that_is_not_polling_and_ends_with_it() {
    let (mut a, b) = (Side::new(), Side::new());
    a.call(b.rail.address);
    a.now = Duration::from_secs(3600);
    settle(&mut [&mut a]);
    assert_eq!(a.causes(), []);
    drop(b);
    settle(&mut [&mut a]);
    assert_eq!(a.causes(), [Cause::Unreachable]);
}

#[test]
fn a_caller_that_gives_up_leaves_no_trace() {
    let (mut a, mut b) = (Side::new(), Side::new());
    a.call(b.rail.address);
    b.step();
    drop(a);
    b.step();
    assert!(b.opened.is_empty() && b.faults.is_empty() && b.rail.slots.is_empty());
}

#[test]
fn a_wanted_peer_that_gives_up_its_own_call_is_reported() {
    let (mut a, mut b) = (Side::new(), Side::new());
    a.call(b.rail.address);
    b.step();
    b.call(a.rail.address);
    drop(a);
    b.step();
    assert_eq!(b.causes(), [Cause::Unreachable]);
}

#[test]
fn silent_strangers_are_bounded_in_number_and_time_and_keep_nobody_out() {
    let (mut a, mut b) = (Side::new(), Side::new());
    let identity = b.rail.address.identity();
    let strangers: Vec<_> =
        (0..3 * STRANGERS).map(|_| socket::connect(identity).unwrap()).collect();
    link_up(&mut a, &mut b);
    assert_eq!(b.rail.slots.len(), STRANGERS + 1);
    b.now += PATIENCE;
    b.step();
    assert_eq!(b.rail.slots.len(), 1);
    for stranger in strangers {
        assert_eq!(socket::receive(stranger, &mut [0]).unwrap().0, 0);
    }
}

#[test]
fn rubbish_in_place_of_a_greeting_gets_nothing() {
    let (mut b, mut random) = (Side::new(), fastrand::Rng::with_seed(1));
    for len in 0..200 {
        let stranger = socket::connect(b.rail.address.identity()).unwrap();
        let rubbish: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
        socket::send(&stranger, &rubbish, &[]).unwrap();
        b.step();
        assert_eq!(socket::receive(stranger, &mut [0]).unwrap().0, 0);
    }
    assert!(b.opened.is_empty() && b.rail.slots.is_empty());
}

#[test]
fn frames_sent_before_a_close_arrive_and_the_two_can_link_again() {
    let (mut a, mut b) = pair();
    a.send(b"last");
    a.rail.close(a.link());
    a.call(b.rail.address);
    settle(&mut [&mut a, &mut b]);
    assert_eq!(b.causes(), [Cause::Died]);
    assert_eq!(b.recv().unwrap(), b"last");
    b.rail.close(b.link());
    settle(&mut [&mut a, &mut b]);
    assert_eq!((a.started.len(), b.started.len()), (2, 2));
}
