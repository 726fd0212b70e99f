//! Making and losing links.

use super::*;
use crate::{
    rail::shm::{
        accept::{ACCEPTS, PATIENCE, STRANGERS},
        greeting::{self, Card, Greeting, Heard},
        process::Cookie,
    },
    wire::VERSION,
};

#[test]
fn calls_that_cross_make_one_link_in_every_order_of_steps() {
    for order in 0..512 {
        let (mut a, mut b) = (Side::new(), Side::new());
        a.call(b.rail.address);
        for step in 0..7 {
            if step == order / 128 {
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
    a.call(b.rail.address.forged());
    settle(&mut [&mut a, &mut b]);
    assert_eq!(a.faults[0].to_string(), "it refused our key");
    assert!(b.opened.is_empty() && b.rail.slots.is_empty());
}

#[test]
fn a_squatter_gets_no_key_no_descriptor_and_no_link() {
    let card = Card { index: 0, cookie: Cookie { address: 0, value: 0 } };
    for answer in [Greeting::Challenge([0; 32]), Greeting::Welcome(card)] {
        let (mut a, ended) = (Side::new(), Address::random().unwrap());
        let squatter = socket::listen(ended.identity()).unwrap();
        a.call(ended);
        let (line, mut said) = (socket::accept(&squatter).unwrap(), [0; 512]);
        assert!(socket::receive(&line, &mut said).unwrap().1.is_empty());
        assert!(said.windows(12).all(|it| it != ended.key() && it != a.rail.address.key()));
        answer.send(&line, &[]).unwrap();
        a.step();
        assert_eq!((a.causes(), a.opened.len()), (vec![Cause::Unreachable], 0));
        assert_eq!(socket::receive(&line, &mut said).unwrap().0, 0);
    }
}

#[test]
fn two_versions_that_meet_say_which_they_are() {
    let (mut a, other) = (Side::new(), Address::random().unwrap());
    let listener = socket::listen(other.identity()).unwrap();
    a.call(other);
    let lines = [socket::accept(&listener), socket::connect(a.rail.address.identity())];
    let [called, calling] = lines.map(Result::unwrap);
    [&called, &calling].iter().for_each(|line| socket::send(line, &[9, 0], &[]).unwrap());
    a.step();
    assert_eq!(a.faults[0].to_string(), Error::Version(9).to_string());
    let mut answer = [0; 8];
    socket::receive(calling, &mut answer).unwrap();
    assert_eq!(answer[0], VERSION);
}

#[test]
fn an_endpoint_that_polls_once_invites_few_descriptors() {
    let mut b = Side::new();
    let mut callers: Vec<_> = (0..2 * ACCEPTS).map(|_| Side::new()).collect();
    callers.iter_mut().for_each(|caller| caller.call(b.rail.address));
    b.step();
    assert_eq!(b.rail.slots.len(), ACCEPTS);
    settle(&mut callers.iter_mut().chain([&mut b]).collect::<Vec<_>>());
    assert_eq!(b.started.len(), callers.len());
}

#[test]
fn a_handshake_that_has_been_accepted_ends_with_no_further_tick() {
    let (mut a, mut b) = (Side::new(), Side::new());
    a.call(b.rail.address);
    b.step();
    for _ in 0..3 {
        for side in [&mut a, &mut b] {
            side.rail.expected_until = Duration::MAX;
            let mut events = side.polled();
            side.rail.hurry(&mut events);
            side.handle(events);
        }
    }
    assert_eq!((a.started.len(), b.started.len()), (1, 1));
    assert!(!a.rail.hurry(&mut Events::new()));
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
    for turns in 0..3 {
        let (mut a, mut b) = (Side::new(), Side::new());
        a.call(b.rail.address);
        for _ in 0..turns {
            a.step();
            b.step();
        }
        drop(a);
        settle(&mut [&mut b]);
        assert!(b.opened.is_empty() && b.faults.is_empty() && b.rail.slots.is_empty());
    }
}

#[test]
fn a_wanted_peer_that_gives_up_its_own_call_is_reported() {
    let (mut a, mut b) = (Side::new(), Side::new());
    a.call(b.rail.address);
    b.step();
    a.step();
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
        let rubbish: Vec<_> =
            [VERSION, len % 5].into_iter().chain((0..len).map(|_| random.u8(..))).collect();
        socket::send(&stranger, &rubbish, &[]).unwrap();
        b.step();
        let heard = greeting::listen(stranger).unwrap();
        assert!(matches!(heard, Heard::Rubbish | Heard::Greeting(Greeting::Refusal(_), _)));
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
