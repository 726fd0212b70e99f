//! Futures that are dropped or forgotten.

use std::time::Duration;

use prepost::{Filter, Level, PeerEvent, To};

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

#[test]
fn a_message_that_comes_back_stays_behind_older_ones_with_other_tags() {
    let (mut drivers, a, b, peer) = Stepped::pair("rails=shm");
    let dropped = begin(b.recv(Filter::tag(2)));
    for (tag, text) in [(1, "one"), (2, "two"), (3, "three")] {
        drivers.finish(a.send((peer, tag), text)).unwrap();
    }
    drivers.settle();
    drop(dropped);
    for text in ["one", "two", "three"] {
        assert_eq!(*drivers.finish(b.recv(Filter::any())).unwrap().payload, *text.as_bytes());
    }
}

#[test]
fn a_dropped_receive_whose_sender_has_stopped_polling_holds_up_no_other_peer() {
    for (rails, another_waits) in RAILS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut drivers, quick, b, peer) = Stepped::pair(&format!("{rails} single_copy=off"));
        let mut slow = open(rails);
        let to = slow.insert(&b.address()).unwrap();
        let dropped = begin(b.recv(Filter::any()));
        slow.start_send((to, 1), pattern(1, 4 << 20).into()).unwrap();
        slow.start_send((to, 1), "behind".into()).unwrap();
        poll_until(&mut slow, |_| drivers.finish(b.stats()).unwrap().messages_held == 1);
        let mut waiting = another_waits.then(|| begin(b.recv(Filter::tag(2))));
        drop(dropped);
        for text in ["one", "two"] {
            let next = waiting.take().unwrap_or_else(|| begin(b.recv(Filter::any())));
            drivers.settle();
            drivers.finish(quick.send((peer, 2), text)).unwrap();
            assert_eq!(*drivers.finish(next).unwrap().payload, *text.as_bytes());
        }
        for len in [4 << 20, 6] {
            let mut next = begin(b.recv(Filter::any()));
            poll_until(&mut slow, |_| {
                drivers.settle();
                poll(&mut next).map(|it| assert_eq!(it.unwrap().payload.len(), len)).is_ready()
            });
        }
    }
}

#[test]
fn a_dropped_wait_for_news_of_a_peer_loses_none() {
    let (mut drivers, a, b, peer) = Stepped::pair("rails=shm");
    let dropped = begin(a.peer_event());
    drivers.settle();
    drop(dropped);
    assert!(matches!(drivers.finish(a.peer_event()), Ok(PeerEvent::Joined(it)) if it == peer));
    let Stepped([mut ours, theirs]) = drivers;
    let mut next = begin(a.peer_event());
    drop((b, theirs));
    let event = loop {
        ours.progress();
        if let Poll::Ready(event) = poll(&mut next) {
            break event;
        }
    };
    assert!(matches!(event, Ok(PeerEvent::Closed(it)) if it == peer));
}

#[test]
fn a_message_that_a_dropped_receive_had_taken_from_among_withheld_ones_goes_back_to_its_place() {
    const SPECIAL: u64 = 200;
    // The receive is dropped before, while and after its sender releases the messages around it.
    for received_first in [0, 150, SPECIAL - 10] {
        let (mut drivers, a, b, peer) = Stepped::pair("rails=shm budget=0");
        let to = |number| To::new(peer, u64::from(number == SPECIAL)).data(number);
        let _sends: Vec<_> = (0..400).map(|number| begin(a.send(to(number), ""))).collect();
        drivers.settle();
        let mut special = Some(begin(b.recv(Filter::tag(1))));
        for number in 0..400 {
            drivers.settle();
            special.take_if(|_| number == received_first);
            assert_eq!(drivers.finish(b.recv(Filter::any())).unwrap().envelope.data, Some(number));
        }
    }
}
