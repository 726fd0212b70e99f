//! A sender's speed never decides how much memory a receiver takes.

use std::time::Duration;

use prepost::{Endpoint, Error, Filter, PeerId};

use crate::{common::*, *};

on_each_rail!(
    one_sender_stays_within_the_budget_of_a_busy_receiver,
    many_senders_share_one_budget,
    long_messages_do_not_get_the_memory_that_short_ones_have_left_in_use,
    short_messages_use_the_memory_that_long_ones_have_freed,
    the_bound_holds_where_a_block_grows_by_being_copied,
    a_root_that_broadcasts_in_a_loop_is_held_back_by_its_slowest_peer,
    loans_that_are_kept_count_against_the_budget_and_starve_nobody,
    no_sender_starves_in_a_small_shared_pool,
);

pub const LIMITS: &str = "budget=1M pool_limit=512K";
/// What [`LIMITS`] allow on the heap, with room for the floors and the pool's spare vbufs.
pub const BOUND: usize = 2 * MIB + 512 * KIB;

#[test]
fn granting_allowances_maps_no_ring_into_the_receiver() {
    let (mut sender, mut receiver) = (open("rails=shm"), open("rails=shm budget=64K"));
    let to = sender.insert(&receiver.address()).unwrap();
    for _ in 0..5000 {
        while sender.try_send((to, 0), &[7; 8]).is_err() {
            sender.progress();
            receiver.progress();
        }
        sender.progress();
        receiver.recv(Filter::any(), &mut [0; 8], PATIENCE).unwrap();
    }
    assert_eq!((receiver.stats().rings, sender.stats().rings), (1, 0));
}

#[test]
fn a_long_ring_gives_way_when_more_peers_want_one() {
    let mut receiver = open("rails=shm rings=64 idle=1h");
    let mut senders = Vec::new();
    // Beside two long rings, the pool has no room for so many.
    for count in 1..=24 {
        let mut sender = open("rails=shm");
        senders.push((sender.insert(&receiver.address()).unwrap(), sender));
        poll_until(&mut receiver, |receiver| {
            for (to, sender) in &mut senders {
                let _ = sender.try_send((*to, 0), &[7; 8]);
                sender.progress();
            }
            while receiver.probe(Filter::any()).unwrap().is_some() {
                receiver.recv(Filter::any(), &mut [0; 8], PATIENCE).unwrap();
            }
            receiver.stats().rings == count
        });
        assert!(count != 2 || receiver.stats().bytes_reserved > 4 << 20);
    }
}

/// Polls without receiving until nothing has arrived for a while.
fn stay_busy(endpoint: &mut Endpoint) {
    poll_until(endpoint, |endpoint| endpoint.probe(Filter::any()).unwrap().is_some());
    while endpoint.park(Some(Duration::from_millis(200))) {}
}

/// `senders` processes each send `count` messages, far more than the budget holds.
fn flood(rails: &str, senders: usize, count: u64, len: usize) {
    let mut endpoint = open(&format!("{rails} {LIMITS}"));
    let role = |Side { mut endpoint, peer, .. }, (count, len)| {
        (0..count).for_each(|n| send(&mut endpoint, (peer, n), n, len));
        endpoint.close(PATIENCE).unwrap();
    };
    let senders: Vec<_> =
        (0..senders).map(|_| spawn_peer(&mut endpoint, rails, (count, len), role).0).collect();
    let (before, resident) = (heap(), Usage::now().resident);
    let check = || assert!(heap() < before + BOUND, "{len}: grew by {}", heap() - before);
    stay_busy(&mut endpoint);
    check();
    let (mut next, mut buffer) = (vec![0; senders.len()], vec![0; len]);
    for _ in 0..count * senders.len() as u64 {
        let envelope = endpoint.recv(Filter::any(), &mut buffer, PATIENCE).unwrap();
        assert_eq!((envelope.tag.0, envelope.len), (next[envelope.peer.index()], len as u64));
        assert_pattern(envelope.tag.0, &buffer);
        next[envelope.peer.index()] += 1;
        check();
    }
    // Shared memory is not on the heap. The margin is for code that is paged in.
    assert!(Usage::now().resident < resident + BOUND + 6 * MIB);
    senders.into_iter().for_each(|sender| finish(&mut endpoint, sender));
}

fn one_sender_stays_within_the_budget_of_a_busy_receiver(rails: String) {
    // The first of these also takes every 16-bit counter past its wrap.
    for (count, len) in [(150_000, 8), (20_000, KIB), (3_000, 7000), (50, 400 * KIB)] {
        flood(&rails, 1, count, len);
    }
}

fn many_senders_share_one_budget(rails: String) {
    flood(&rails, 12, 2_000, KIB);
}

fn a_root_that_broadcasts_in_a_loop_is_held_back_by_its_slowest_peer(rails: String) {
    const ROUNDS: u64 = 15_000;
    let mut root = open(&format!("{rails} {LIMITS}"));
    let leaves = [false, true, false].map(|slow| {
        spawn_peer(&mut root, &format!("{rails} {LIMITS}"), slow, |mut side, slow| {
            let before = heap();
            if slow {
                stay_busy(&mut side.endpoint);
            }
            for round in 0..ROUNDS {
                assert!(heap() < before + BOUND);
                expect(&mut side.endpoint, (side.peer, 0), round, KIB);
            }
        })
    });
    let before = heap();
    for round in 0..ROUNDS {
        let sends = leaves.each_ref().map(|&(_, leaf)| start(&mut root, (leaf, 0), round, KIB));
        succeed(&mut root, sends);
        assert!(heap() < before + BOUND);
    }
    leaves.into_iter().for_each(|(leaf, _)| finish(&mut root, leaf));
}

fn loans_that_are_kept_count_against_the_budget_and_starve_nobody(rails: String) {
    const COUNT: u64 = 2_000;
    let mut endpoint = open(&format!("{rails} {LIMITS} window_limit=4"));
    let (sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        (0..3 * COUNT).for_each(|n| send(&mut side.endpoint, (side.peer, 0), n, KIB));
    });
    let borrow = |_| {
        let receive = endpoint.start_recv_lent((peer, 0)).unwrap();
        endpoint.wait(receive, PATIENCE).unwrap()
    };
    let loans: Vec<_> = (0..COUNT).map(borrow).collect();
    let before = heap();
    stay_busy(&mut endpoint);
    assert!(heap() < before + MIB / 2, "the budget was given out a second time");
    (0..).zip(loans).for_each(|(n, loan)| assert_filled(loan, n, KIB));
    (COUNT..3 * COUNT).for_each(|n| expect(&mut endpoint, (peer, 0), n, KIB));
    finish(&mut endpoint, sender);
}

fn no_sender_starves_in_a_small_shared_pool(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=256K pool_limit=64K rings=2"));
    let role = |Side { mut endpoint, peer, .. }, ()| {
        for n in 0.. {
            match endpoint.send((peer, n), &pattern(n, 700), PATIENCE) {
                Err(Error::Peer(_)) => return,
                outcome => outcome.unwrap(),
            }
        }
    };
    let senders: Vec<(Process, PeerId)> =
        (0..16).map(|_| spawn_peer(&mut endpoint, &rails, (), role)).collect();
    // No sender ever stops, so this ends only if each is served while all the others push.
    let (mut next, mut buffer) = ([0; 16], [0; 700]);
    while next.iter().any(|&received| received < 300) {
        let envelope = endpoint.recv(Filter::any(), &mut buffer, PATIENCE).unwrap();
        assert_pattern(next[envelope.peer.index()], &buffer);
        next[envelope.peer.index()] += 1;
    }
    drop(endpoint);
    senders.into_iter().for_each(|(sender, _)| sender.join());
}

fn long_messages_do_not_get_the_memory_that_short_ones_have_left_in_use(rails: String) {
    one_budget_serves(&rails, vec![(150_000, 8), (20_000, KIB)], 20 * MIB);
}

fn short_messages_use_the_memory_that_long_ones_have_freed(rails: String) {
    one_budget_serves(&rails, vec![(20_000, KIB), (150_000, 8)], 23 * MIB);
}

#[allow(unsafe_code)]
fn the_bound_holds_where_a_block_grows_by_being_copied(rails: String) {
    // SAFETY: this only tells the allocator to keep every block on its heap, as MVAPICH does.
    assert_eq!(unsafe { libc::mallopt(libc::M_MMAP_MAX, 0) }, 1);
    one_budget_serves(&rails, vec![(150_000, 8)], 17 * MIB);
}

/// Each flood, of a number of messages and their length, fills the budget and is then received.
/// The receiver grows by less than `most`.
fn one_budget_serves(rails: &str, floods: Vec<(u64, usize)>, most: usize) {
    // A little more than a power of two of short messages fits, so every table doubles at the end.
    let mut endpoint = open(&format!("{rails} budget=17M pool_limit=512K"));
    let (mut sender, peer) =
        spawn_peer(&mut endpoint, rails, floods.clone(), |mut side, floods| {
            let Side { endpoint, peer, line } = &mut side;
            send(endpoint, (*peer, 1), 0, 8);
            for (count, len) in floods {
                (0..count).for_each(|n| send(endpoint, (*peer, 0), n, len));
                line.barrier(endpoint);
            }
        });
    let (before, mut others) = (Usage::now().resident, Vec::new());
    for (count, len) in floods {
        poll_until(&mut endpoint, |it| it.probe((peer, 0)).unwrap().is_some());
        stay_busy(&mut endpoint);
        // What a program allocates meanwhile keeps the allocator from giving back its heap.
        others.push(vec![1_u8; 64 * KIB]);
        (0..count).for_each(|n| expect(&mut endpoint, (peer, 0), n, len));
        sender.line.barrier(&mut endpoint);
    }
    let grown = Usage::now().peak - before;
    assert!((10 * MIB..most).contains(&grown), "grew by {grown}");
    // This one has kept the table from being freed.
    expect(&mut endpoint, (peer, 1), 0, 8);
    finish(&mut endpoint, sender);
}
