//! Each stated limit can be reached, and one more is refused for good.
#![allow(unsafe_code)]

use std::fmt::Debug;

use bytes::Bytes;
use prepost::{Address, Error, Filter, Level, Segment, To, limits};

use crate::{common::*, *};

on_each_rail!(
    a_million_sends_and_a_million_receives_can_be_open,
    scatter_lists_and_copied_sends_work_at_their_limits,
    #[ignore = "needs 2 GiB of memory; scripts/suites/35-faults runs it"]
    open_sends_are_limited_and_the_last_of_them_can_be_received_first,
);

#[track_caller]
fn assert_refused(outcome: Result<impl Debug, Error>, stated: impl TryInto<u64, Error: Debug>) {
    let (error, stated) = (outcome.unwrap_err(), stated.try_into().unwrap());
    assert!(matches!(error, Error::Limit { limit, .. } if limit == stated), "{error}");
    assert!(error.to_string().contains(&stated.to_string()), "{error}");
}

/// Half of the messages find their receive posted, and half wait for it.
fn a_million_sends_and_a_million_receives_can_be_open(rails: String) {
    const MILLION: u64 = 1_000_000;
    let mut endpoint = open(&rails);
    let (mut sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        side.line.hear::<()>();
        for n in 0..MILLION {
            let to = To::new(side.peer, n).data(!n).until(Level::Matched);
            side.endpoint.start_send(to, Bytes::new()).unwrap();
        }
        (0..MILLION).for_each(|_| side.endpoint.wait_any(PATIENCE).unwrap().result.unwrap());
    });
    let complete_half = |endpoint: &mut Endpoint| {
        for _ in 0..MILLION / 2 {
            let envelope = endpoint.wait_any(PATIENCE).unwrap().envelope.unwrap();
            assert_eq!(envelope.data, Some(!envelope.tag.0));
        }
    };
    for tag in (MILLION / 2..MILLION / 2 + MILLION).rev() {
        post(&mut endpoint, (peer, tag), 0);
    }
    sender.line.say(());
    complete_half(&mut endpoint);
    for tag in (0..MILLION / 2).rev() {
        post(&mut endpoint, (peer, tag), 0);
    }
    complete_half(&mut endpoint);
    finish(&mut endpoint, sender);
}

fn scatter_lists_and_copied_sends_work_at_their_limits(rails: String) {
    const PIECES: [usize; 3] = [1, 7, 300];
    let mut endpoint = open(&rails);
    let (receiver, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        for piece in PIECES {
            let mut buffer = Guarded::new(piece * limits::SEGMENTS);
            let segments: Vec<_> = buffer.bytes().chunks_mut(piece).map(Segment::from).collect();
            // SAFETY: the buffer is left alone until the request has completed.
            let receive = unsafe { side.endpoint.recv_raw((side.peer, 0), &segments) };
            succeed(&mut side.endpoint, [receive.unwrap()]);
            buffer.assert_holds(1, piece * limits::SEGMENTS);
        }
        expect(&mut side.endpoint, (side.peer, 0), 1, limits::TRY_SEND);
    });
    let payload = pattern(1, 300 * limits::SEGMENTS);
    let too_many = [Segment::from(&payload[..0]); limits::SEGMENTS + 1];
    let too_long = [1, limits::MESSAGE as usize].map(|len| Segment { len, ..too_many[0] });
    let overflowing = [Segment { len: usize::MAX / 2 + 1, ..too_many[0] }; 2];
    // SAFETY: these are refused on their lengths alone.
    unsafe {
        assert_refused(endpoint.send_raw((peer, 0), &too_many), limits::SEGMENTS);
        assert_refused(endpoint.recv_raw((peer, 0), &too_many), limits::SEGMENTS);
        assert_refused(endpoint.send_raw((peer, 0), &too_long), limits::MESSAGE);
        assert_refused(endpoint.send_raw((peer, 0), &overflowing), limits::MESSAGE);
    }
    assert_refused(endpoint.try_send((peer, 0), &payload[..=limits::TRY_SEND]), limits::TRY_SEND);

    for piece in PIECES {
        let segments = payload.chunks(piece).take(limits::SEGMENTS).map(Segment::from);
        // SAFETY: the payload outlives the request.
        let send = unsafe { endpoint.send_raw((peer, 0), &segments.collect::<Vec<_>>()) };
        succeed(&mut endpoint, send.unwrap());
    }
    let longest = &payload[..limits::TRY_SEND];
    poll_until(&mut endpoint, |endpoint| endpoint.try_send((peer, 0), longest).is_ok());
    finish(&mut endpoint, receiver);
}

fn open_sends_are_limited_and_the_last_of_them_can_be_received_first(rails: String) {
    const LAST: u64 = limits::OPEN_SENDS as u64 - 1;
    let mut endpoint = open(&rails);
    let (_receiver, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        expect(&mut side.endpoint, (side.peer, LAST), 0, 0);
        expect(&mut side.endpoint, (side.peer, LAST + 1), 0, 0);
        side.line.hear_polling(&mut side.endpoint)
    });
    let to = |tag| To::new(peer, tag).until(Level::Matched);
    let last = (0..=LAST).map(|tag| start(&mut endpoint, to(tag), 0, 0)).fold(None, |_, r| Some(r));
    assert_refused(endpoint.start_send(to(0), Bytes::new()), limits::OPEN_SENDS);
    succeed(&mut endpoint, last);
    send(&mut endpoint, to(LAST + 1), 0, 0);
}

#[test]
#[ignore = "needs 2 GiB of memory; scripts/suites/35-faults runs it"]
fn posted_receives_are_limited() {
    let mut endpoint = open("rails=shm");
    let first = post(&mut endpoint, Filter::any(), 0);
    for _ in 1..limits::POSTED_RECEIVES {
        post(&mut endpoint, Filter::any(), 0);
    }
    assert_refused(endpoint.start_recv_lent(Filter::any()), limits::POSTED_RECEIVES);
    endpoint.cancel(first).unwrap();
    endpoint.wait(first, PATIENCE).unwrap();
    post(&mut endpoint, Filter::any(), 0);
}

#[test]
fn peers_are_limited_and_one_never_contacted_costs_little_more_than_its_address() {
    isolated((), |()| {
        let mut endpoint = open("rails=shm");
        let address = |n: usize| prepost::internals::numbered_address(n as u64);
        let (before, descriptors) = (heap(), Usage::now().descriptors);
        for n in 0..limits::PEERS {
            assert_eq!(endpoint.insert(&address(n)).unwrap().index(), n);
        }
        let each = (heap() - before) / limits::PEERS;
        assert!(each <= 2 * Address::LEN, "{each} bytes a peer");
        assert_eq!(Usage::now().descriptors, descriptors);
        assert_refused(endpoint.insert(&address(limits::PEERS)), limits::PEERS);
        assert_eq!(endpoint.insert(&address(7)).unwrap().index(), 7);
    });
}
