//! Whole endpoints on verbs: floods and deaths.

use std::time::Duration;

use prepost::{Bytes, BytesMut, Cause, Filter};

use crate::{common::*, expect, is_readable_within, send, work};

/// `queues::a_frame_beyond_the_credit_gets_a_receiver_not_ready_error` is this test's control.
#[test]
#[ignore = "needs an RDMA device"]
fn floods_both_ways_at_the_smallest_window_never_find_the_receiver_unready() {
    fn flood(endpoint: &mut prepost::Endpoint, peer: prepost::PeerId) {
        let len = |n: u64| [8, 1000, 5000][n as usize % 3];
        let sends = (0..450).map(|n| endpoint.start_send((peer, n), pattern(n, len(n)).into()));
        let sends: Vec<_> = sends.map(Result::unwrap).collect();
        (0..450).for_each(|n| expect(endpoint, peer, n, len(n)));
        sends.into_iter().for_each(|n| endpoint.wait(n, PATIENCE).unwrap().result.unwrap());
        assert!(work(endpoint).receive_requests > 450);
        assert_eq!((endpoint.stats().bytes_reserved, endpoint.stats().peers_failed), (0, 0));
    }
    for shared in ["on", "off"] {
        let settings = on_device(&format!("window_limit=4 rings=0 verbs_shared_queue={shared}"));
        let mut endpoint = open(&settings);
        let (mut other, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
            flood(&mut side.endpoint, side.peer);
            side.line.barrier(&mut side.endpoint);
        });
        flood(&mut endpoint, peer);
        other.line.barrier(&mut endpoint);
        other.join();
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn senders_that_burst_into_one_small_shared_queue_all_get_through() {
    let settings = on_device("verbs_shared_queue=on rings=0 pool_limit=64K budget=64K");
    let mut endpoint = open(&settings);
    let role =
        |mut side: Side, ()| (0..200).for_each(|n| send(&mut side.endpoint, side.peer, n, 900));
    let senders = [(); 5].map(|()| spawn_peer(&mut endpoint, &settings, (), role));
    for (_, peer) in &senders {
        (0..200).for_each(|n| expect(&mut endpoint, *peer, n, 900));
    }
    assert_eq!(endpoint.stats().peers_failed, 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_killed_in_mid_transfer_fails_its_requests_and_leaves_nothing_pinned() {
    const LEN: usize = 2 << 20;
    for single_copy in ["read", "write"] {
        isolated(on_device(&format!("single_copy={single_copy}")), |settings| {
            let mut endpoint = open(&settings);
            let (_survivor, other) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
                (0..2).for_each(|n| send(&mut side.endpoint, side.peer, n, 8));
                side.line.barrier(&mut side.endpoint);
            });
            expect(&mut endpoint, other, 0, 8);
            let (descriptors, pinned) = (Usage::now().descriptors, Usage::now().pinned);
            let (mut victim, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
                let payload = Bytes::from(vec![1; LEN]);
                for _ in 0..4 {
                    side.endpoint.start_send((side.peer, 1), payload.clone()).unwrap();
                }
                poll_until(&mut side.endpoint, |_| false);
            });
            let from_victim = Filter::any().source(peer);
            let receives = [(); 5]
                .map(|()| endpoint.start_recv(from_victim, BytesMut::with_capacity(LEN)).unwrap());
            let unmatched = endpoint.start_send((peer, 1), vec![2; LEN].into()).unwrap();
            poll_until(&mut endpoint, |endpoint| work(endpoint).registrations > 1);
            victim.kill();
            drop(victim);
            for request in [unmatched, receives[4]] {
                let error = endpoint.wait(request, PATIENCE).unwrap().result.unwrap_err();
                assert_eq!(lost(error, peer), Cause::Died);
            }
            for request in &receives[..4] {
                match endpoint.wait(*request, PATIENCE).unwrap() {
                    prepost::Completion { result: Err(error), .. } => drop(lost(error, peer)),
                    prepost::Completion { buffer: prepost::Buffer::Filled(bytes), .. } => {
                        assert!(bytes == vec![1; LEN]);
                    }
                    other => panic!("{other:?}"),
                }
            }
            expect(&mut endpoint, other, 1, 8);
            // Vbufs that were posted to the shared queue stay, for the next peer.
            assert!(Usage::now().pinned < pinned + LEN / 4);
            poll_until(&mut endpoint, |_| Usage::now().descriptors == descriptors);
        });
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_stopped_peer_is_not_taken_for_dead() {
    let settings = on_device("timeout=2s");
    let mut endpoint = open(&settings);
    let (other, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
        (0..40).for_each(|n| expect(&mut side.endpoint, side.peer, n, 8000));
    });
    (0..20).for_each(|n| send(&mut endpoint, peer, n, 8000));
    other.stop();
    for n in 20..40 {
        endpoint.start_send((peer, n), pattern(n, 8000).into()).unwrap();
    }
    poll_for(&mut endpoint, Duration::from_secs(3));
    other.resume();
    endpoint.close(PATIENCE).unwrap();
    other.join();
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_parked_endpoint_with_rings_sleeps_until_a_frame_wakes_it() {
    let mut endpoint = open(&on_device("idle=1h"));
    let (mut other, peer) = spawn_peer(&mut endpoint, &on_device("idle=1h"), (), |mut side, ()| {
        for n in 0..41 {
            if n == 40 {
                side.line.hear::<()>();
            }
            send(&mut side.endpoint, side.peer, n, 8);
            expect(&mut side.endpoint, side.peer, n, 8);
        }
    });
    for n in 0..40 {
        expect(&mut endpoint, peer, n, 8);
        send(&mut endpoint, peer, n, 8);
    }
    assert_eq!(endpoint.stats().rings, 1);
    let quiet = Duration::from_millis(500);
    while endpoint.park(Some(quiet)) {}
    let completions = work(&endpoint).completions;
    assert!(endpoint.arm().is_some());
    assert!(!is_readable_within(endpoint.descriptor().unwrap(), quiet));
    assert_eq!(work(&endpoint).completions, completions);
    other.line.say(());
    assert!(is_readable_within(endpoint.descriptor().unwrap(), LIMIT));
    expect(&mut endpoint, peer, 40, 8);
    send(&mut endpoint, peer, 40, 8);
    other.join();
}

#[test]
#[ignore = "needs an RDMA device"]
fn sends_that_are_parked_for_want_of_budget_pin_nothing() {
    let mut endpoint = open(&on_device(""));
    let (mut other, peer) =
        spawn_peer(&mut endpoint, &on_device("budget=0"), (), |mut side, ()| {
            side.line.barrier(&mut side.endpoint);
            (0..50).for_each(|n| expect(&mut side.endpoint, side.peer, n, 20_000));
        });
    for n in 0..50 {
        endpoint.start_send((peer, n), pattern(n, 20_000).into()).unwrap();
    }
    poll_until(&mut endpoint, |it| {
        it.stats().protocols.parked + it.stats().protocols.withheld >= 50
    });
    other.line.barrier(&mut endpoint);
    assert_eq!(work(&endpoint).registrations, 0);
    endpoint.close(PATIENCE).unwrap();
    other.join();
}
