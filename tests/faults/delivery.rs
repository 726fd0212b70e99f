//! What was sent arrives, once and whole, whatever happens to the sender or to the buffers.
#![allow(unsafe_code)]

use std::{process, ptr, slice, time::Duration};

use prepost::{Cause, Error, Filter, Level, To};
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::{common::*, *};

on_each_rail!(
    completed_sends_arrive_after_a_close_a_drop_or_an_exit,
    a_close_finishes_the_sends_that_are_open,
    a_close_gives_up_at_its_deadline_and_the_peer_learns_of_it,
    new_memory_at_an_old_address_sends_its_new_bytes,
    a_cancel_that_races_with_a_receive_gives_both_ends_one_answer,
    an_endpoint_dropped_in_mid_transfer_leaves_its_buffers_alone,
    #[ignore = "needs 5 GiB of memory; scripts/suites/35-faults runs it"]
    messages_past_two_and_four_gibibytes_arrive_whole,
);

fn completed_sends_arrive_after_a_close_a_drop_or_an_exit(rails: String) {
    let mut endpoint = open(&rails);
    for ending in ["close", "drop", "exit"] {
        for (count, len) in [(1, 0), (1, 8), (3000, 8), (300, 1500), (1, 600_001)] {
            let plan = (ending.to_owned(), count, len);
            let (sender, peer) = spawn_peer(&mut endpoint, &rails, plan, |mut side, plan| {
                let (ending, count, len) = plan;
                (0..count).for_each(|n| send(&mut side.endpoint, (side.peer, 0), n, len));
                match ending.as_str() {
                    "close" => side.endpoint.close(PATIENCE).unwrap(),
                    "drop" => drop(side.endpoint),
                    _ => process::exit(0),
                }
            });
            // Only a long message needs its receive. The rest are taken when the sender is gone.
            let early = (len > 64 * KIB).then(|| post(&mut endpoint, (peer, 0), len));
            finish(&mut endpoint, sender);
            match early {
                Some(early) => assert_filled(endpoint.wait(early, PATIENCE).unwrap(), 0, len),
                None => (0..count).for_each(|n| expect(&mut endpoint, (peer, 0), n, len)),
            }
            let cause = lost(endpoint.recv((peer, 0), &mut [], PATIENCE).unwrap_err(), peer);
            assert_eq!(cause, if ending == "exit" { Cause::Died } else { Cause::Closed });
        }
    }
}

fn a_close_finishes_the_sends_that_are_open(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=64K"));
    let (sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        for (n, len) in (0..100).zip(LENGTHS.into_iter().cycle()) {
            start(&mut side.endpoint, (side.peer, 0), n, len);
        }
        side.endpoint.close(PATIENCE).unwrap();
    });
    for (n, len) in (0..100).zip(LENGTHS.into_iter().cycle()) {
        expect(&mut endpoint, (peer, 0), n, len);
    }
    finish(&mut endpoint, sender);
    assert_eq!(lost(endpoint.recv((peer, 0), &mut [], PATIENCE).unwrap_err(), peer), Cause::Closed);
    assert_eq!(endpoint.stats().peers_failed, 0);
}

fn a_close_gives_up_at_its_deadline_and_the_peer_learns_of_it(rails: String) {
    let mut endpoint = open(&rails);
    let (sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        start(&mut side.endpoint, (side.peer, 0), 1, MIB);
        greet(&mut side.endpoint, side.peer);
        let outcome = side.endpoint.close(Some(Duration::from_millis(50)));
        assert!(matches!(outcome, Err(Error::TimedOut)), "{outcome:?}");
    });
    greet(&mut endpoint, peer);
    finish(&mut endpoint, sender);
    lost(endpoint.recv((peer, 0), &mut vec![0; MIB], PATIENCE).unwrap_err(), peer);
}

fn new_memory_at_an_old_address_sends_its_new_bytes(rails: String) {
    let mut endpoint = open(&rails);
    let (receiver, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        (0..8).for_each(|n| expect(&mut side.endpoint, (side.peer, 0), n, MIB));
    });
    let (mut address, mut flags) = (ptr::null_mut(), MapFlags::PRIVATE);
    for n in 0..8 {
        // SAFETY: after the first round this replaces only the mapping of the round before.
        let buffer = unsafe {
            address = mm::mmap_anonymous(address, MIB, ProtFlags::READ | ProtFlags::WRITE, flags)
                .unwrap();
            slice::from_raw_parts_mut(address.cast(), MIB)
        };
        flags |= MapFlags::FIXED;
        fill_pattern(n, buffer);
        endpoint.send((peer, 0), buffer, None).unwrap();
    }
    finish(&mut endpoint, receiver);
}

/// The sender is not polled at all between its send and the end of the receive. So many messages
/// go that the receiver tries each of its ways.
#[test]
fn a_long_message_arrives_while_its_sender_computes() {
    let mut receiver = open("rails=shm");
    let (mut sender, from, to) = neighbour(&mut receiver, "rails=shm");
    for (n, len) in (0..60).zip([70_000, 600_001, 3 * MIB].into_iter().cycle()) {
        let receives = [0, 1].map(|_| post(&mut receiver, (from, n), len));
        let sends = [0, 1].map(|k| start(&mut sender, (to, n), n + k, len));
        for (k, receive) in (0..).zip(receives) {
            assert_filled(receiver.wait(receive, PATIENCE).unwrap(), n + k, len);
        }
        for send in sends {
            await_with(&mut [&mut sender, &mut receiver], send).result.unwrap();
        }
    }
}

fn a_cancel_that_races_with_a_receive_gives_both_ends_one_answer(rails: String) {
    const LAST: u64 = 500;
    let len = |n: u64| LENGTHS[n as usize % 5].min(100_000);
    let mut endpoint = open(&rails);
    let (mut receiver, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        let (mut buffer, mut received) = (vec![0; 100_000], Vec::new());
        while received.last() != Some(&LAST) {
            let envelope = side.endpoint.recv(Filter::any(), &mut buffer, PATIENCE).unwrap();
            assert_pattern(envelope.tag.0, &buffer[..envelope.len as usize]);
            received.push(envelope.tag.0);
            // Without a pause, every message would find its receive posted.
            poll_for(&mut side.endpoint, Duration::from_micros(envelope.tag.0 % 3 * 100));
        }
        side.line.say(received);
    });
    let mut sent = Vec::new();
    for n in 0..=LAST {
        let level = [Level::Reusable, Level::Delivered, Level::Matched][n as usize % 3];
        let send = start(&mut endpoint, To::new(peer, n).until(level), n, len(n));
        for _ in 0..n % 7 {
            endpoint.progress();
        }
        if n % 20 != 0 {
            endpoint.cancel(send).unwrap();
        }
        match endpoint.wait(send, PATIENCE).unwrap().result {
            Ok(()) => sent.push(n),
            Err(Error::Cancelled) => {}
            Err(other) => panic!("{other}"),
        }
    }
    assert_eq!(receiver.line.hear_polling::<Vec<u64>>(&mut endpoint), sent);
    receiver.join();
}

fn an_endpoint_dropped_in_mid_transfer_leaves_its_buffers_alone(rails: String) {
    for (polls, single_copy) in (0..12).zip(["write", "auto", "off"].into_iter().cycle()) {
        let settings = format!("{rails} single_copy={single_copy}");
        let mut endpoint = open(&settings);
        let (sender, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
            let payload = pattern(1, 8 * MIB);
            while side.endpoint.send((side.peer, 0), &payload, None).is_ok() {}
        });
        let mut buffer = Guarded::new(8 * MIB);
        poll_until(&mut endpoint, |endpoint| endpoint.probe((peer, 0)).unwrap().is_some());
        // SAFETY: the buffer is left alone for as long as the endpoint exists.
        unsafe { endpoint.recv_raw((peer, 0), &[buffer.bytes().into()]).unwrap() };
        post(&mut endpoint, (peer, 0), 8 * MIB);
        for _ in 0..polls / 3 {
            endpoint.park(Some(Duration::from_micros(500)));
        }
        drop(endpoint);
        fill_pattern(2, buffer.bytes());
        sender.join();
        buffer.assert_holds(2, 8 * MIB);
    }
}

fn messages_past_two_and_four_gibibytes_arrive_whole(rails: String) {
    const HUGE: [usize; 2] = [2 << 30, (4 << 30) + 1];
    // Most of the sender's pages are never written, so only the receiver needs the memory.
    fn stamps(len: usize) -> impl Iterator<Item = usize> {
        (0..len - 8).step_by(256 * KIB + 8).chain([len - 8])
    }
    let mut endpoint = open(&rails);
    let (sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        for len in HUGE {
            let mut payload = vec![0; len];
            stamps(len).for_each(|at| fill_pattern((len + at) as u64, &mut payload[at..at + 8]));
            side.endpoint.send((side.peer, 0), &payload, None).unwrap();
        }
    });
    let mut buffer = vec![0; HUGE[1]];
    for len in HUGE {
        assert_eq!(endpoint.recv((peer, 0), &mut buffer, None).unwrap().len, len as u64);
        for at in stamps(len) {
            assert_pattern((len + at) as u64, &buffer[at..at + 8]);
            buffer[at..at + 8].fill(0);
        }
        assert!(buffer.chunks(KIB).all(|chunk| *chunk == [0; KIB][..chunk.len()]));
    }
    finish(&mut endpoint, sender);
}
