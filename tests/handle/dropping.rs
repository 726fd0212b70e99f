//! Futures that are dropped or forgotten.

use std::time::Duration;

use prepost::{Filter, Level, To};

use crate::{common::*, *};

#[test]
fn a_select_loop_that_keeps_dropping_its_receives_gets_every_message_in_order() {
    const MESSAGES: u64 = 600;
    let len = |number: u64| [8, 3000, 40_000, 300_000][number as usize % 7 % 4];
    for rails in RAILS {
        on_tokio(async {
            let (a, b, peer) = pair(rails).await;
            let sending = tokio::spawn(async move {
                for number in 0..MESSAGES {
                    let to = To::new(peer, number % 2).data(number);
                    a.send(to, pattern(number, len(number))).await.unwrap();
                }
                a
            });
            let mut next = [0, 1];
            while next[0] < MESSAGES || next[1] < MESSAGES {
                let message = tokio::select! {
                    even = b.recv(Filter::tag(0)) => even.unwrap(),
                    odd = b.recv(Filter::tag(1)) => odd.unwrap(),
                    () = tokio::time::sleep(Duration::from_micros(1)) => continue,
                };
                let expected = &mut next[message.envelope.tag.0 as usize];
                assert_eq!(message.envelope.data, Some(*expected));
                assert_eq!(message.payload.len(), len(*expected));
                assert_pattern(*expected, &message.payload);
                *expected += 2;
            }
            sending.await.unwrap();
        });
    }
}

#[test]
fn messages_that_dropped_receives_had_taken_come_back_in_order_to_filters_that_accept_them() {
    let (mut drivers, a, b, peer) = Stepped::pair("rails=shm");
    let [first, second] = [(); 2].map(|()| begin(b.recv(Filter::any())));
    for text in ["one", "two", "three"] {
        drivers.finish(a.send((peer, 1), text)).unwrap();
    }
    drivers.settle();
    drop((second, first));
    let mut other_tag = begin(b.recv(Filter::tag(2)));
    let mut untagged = begin(b.recv(Filter::untagged()));
    for text in ["one", "two", "three"] {
        assert_eq!(*drivers.finish(b.recv(Filter::tag(1))).unwrap().payload, *text.as_bytes());
    }
    assert!(poll(&mut other_tag).is_pending() && poll(&mut untagged).is_pending());
}

#[test]
fn a_receive_that_was_already_waiting_gets_the_message_of_a_dropped_one() {
    let (mut drivers, a, b, peer) = Stepped::pair("rails=shm");
    let [dropped, waiting] = [(); 2].map(|()| begin(b.recv(Filter::any())));
    drivers.finish(a.send((peer, 1), "only")).unwrap();
    drivers.settle();
    drop(dropped);
    assert_eq!(*drivers.finish(waiting).unwrap().payload, *b"only");
}

#[test]
fn a_long_message_whose_receive_is_dropped_halfway_is_not_overtaken() {
    let (mut drivers, a, b, peer) = Stepped::pair("rails=shm single_copy=off");
    let long = begin(a.send((peer, 1), pattern(1, 4 << 20)));
    drivers.finish(a.send((peer, 1), "short")).unwrap();
    let dropped = begin(b.recv(Filter::tag(1)));
    while drivers.0[1].progress() {}
    drop(dropped);
    let next = drivers.finish(b.recv(Filter::tag(1))).unwrap();
    assert_eq!(next.payload.len(), 4 << 20);
    assert_pattern(1, &next.payload);
    assert_eq!(*drivers.finish(b.recv(Filter::tag(1))).unwrap().payload, *b"short");
    drivers.finish(long).unwrap();
}

#[test]
fn a_dropped_send_that_had_not_matched_is_withdrawn() {
    let (mut drivers, a, b, peer) = Stepped::pair("rails=shm");
    let dropped = begin(a.send(To::new(peer, 1).until(Level::Matched), pattern(1, 1 << 20)));
    drivers.settle();
    drop(dropped);
    drivers.settle();
    drivers.finish(a.send((peer, 1), "instead")).unwrap();
    assert_eq!(*drivers.finish(b.recv(Filter::tag(1))).unwrap().payload, *b"instead");
}

#[test]
fn a_forgotten_send_still_arrives() {
    let (mut drivers, a, b, peer) = Stepped::pair("rails=shm");
    std::mem::forget(begin(a.send((peer, 1), pattern(1, 1 << 20))));
    assert_eq!(*drivers.finish(b.recv(Filter::tag(1))).unwrap().payload, pattern(1, 1 << 20));
}
