//! Frames, posted receives and the queues that hold them.

use std::time::Duration;

use prepost::{Cause, internals::Settings};

use crate::{
    common::{LIMIT, device, pattern},
    ends::Port,
};

#[test]
#[ignore = "needs an RDMA device"]
fn frames_arrive_whole_and_in_order_through_more_requests_than_any_queue_holds() {
    for shared in [false, true] {
        let (mut a, mut b) = (Port::new(shared), Port::new(shared));
        let (ab, ba) = a.connect(&mut b, 256);
        let frame = |n: usize| pattern(n as u64, [4, 48, 49, 220, 221, 512, 513, 2048][n % 8]);
        for _ in 0..3 {
            (0..256).for_each(|n| a.stage(ab, &frame(n)));
            a.rail.flush(ab);
            (0..256).for_each(|n| assert_eq!(b.recv(ba), frame(n)));
            b.rail.flush(ba);
        }
        assert!(a.fault(ab).is_none() && b.fault(ba).is_none());
    }
}

/// The control for every other test: a frame with no credit does not pass unnoticed.
#[test]
#[ignore = "needs an RDMA device"]
fn a_frame_beyond_the_credit_gets_a_receiver_not_ready_error() {
    for shared in [false, true] {
        let (mut a, mut b) = (Port::new(shared), Port::new(shared));
        let (ab, ba) = a.connect(&mut b, 4);
        (0..5).for_each(|n| a.send(ab, &[n; 8]));
        let fault = a.until(|a| a.fault(ab));
        assert!(fault.to_string().contains("receiver not ready"), "{fault}");
        assert_eq!(fault.cause(), Cause::Protocol);
        (0..4).for_each(|n| assert_eq!(b.recv(ba), [n; 8]));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_that_overdraws_the_shared_queue_is_dropped_and_the_others_keep_their_credit() {
    let (mut hub, mut greedy, mut honest) = (Port::new(true), Port::new(true), Port::new(true));
    let (from_greedy, greedy_link) = hub.connect(&mut greedy, 4);
    let (from_honest, honest_link) = hub.connect(&mut honest, 4);
    (0..6).for_each(|_| greedy.stage(greedy_link, &[0; 8]));
    greedy.rail.flush(greedy_link);
    let fault = hub.until(|hub| hub.fault(from_greedy));
    assert!(fault.to_string().contains("beyond its credit"), "{fault}");
    hub.tick_for(Duration::from_millis(100));
    (0..4).for_each(|n| honest.send(honest_link, &[n; 8]));
    (0..4).for_each(|n| assert_eq!(hub.recv(from_honest), [n; 8]));
}

#[test]
#[ignore = "needs an RDMA device"]
fn what_a_closed_link_had_in_the_shared_queue_backs_the_next_link() {
    let (mut hub, mut other) = (Port::new(true), Port::new(false));
    let (first, _) = hub.connect(&mut other, 8);
    hub.rail.close(first);
    hub.tick_for(Duration::from_millis(100));
    hub.tick_for(Duration::from_secs(1));
    let (second, sender) = hub.connect(&mut other, 8);
    assert_eq!(hub.work().receive_requests, 8);
    (0..8).for_each(|n| other.send(sender, &[n; 8]));
    (0..8).for_each(|n| assert_eq!(hub.recv(second), [n; 8]));
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_completion_queue_grows_to_hold_every_window_at_once() {
    let (mut hub, mut other) = (Port::new(false), Port::new(false));
    let mut links = Vec::new();
    for _ in 0..8 {
        // Each link makes the queue grow while the frames of those before wait in it.
        let (receiver, sender) = hub.connect(&mut other, 128);
        (0..128).for_each(|n| other.stage(sender, &[n; 8]));
        other.rail.flush(sender);
        links.push(receiver);
    }
    for link in links {
        (0..128).for_each(|n| assert_eq!(hub.recv(link), [n; 8]));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_that_are_said_to_be_delivered_outlast_their_sender() {
    let (mut a, mut b) = (Port::new(true), Port::new(true));
    let (ab, ba) = a.connect(&mut b, 50);
    (0..50).for_each(|n| a.stage(ab, &pattern(n, 2048)));
    a.rail.flush(ab);
    assert!(!a.rail.has_delivered(ab), "no completion has been seen");
    a.until(|a| a.rail.has_delivered(ab).then_some(()));
    drop(a);
    (0..50).for_each(|n| assert_eq!(b.recv(ba), pattern(n, 2048)));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_receipt_comes_with_no_poll_and_leaves_the_link_as_it_was() {
    let (mut a, mut b) = (Port::new(true), Port::new(true));
    let (ab, ba) = a.connect(&mut b, 128);
    (0..50).for_each(|n| a.stage(ab, &pattern(n, 2048)));
    a.rail.flush(ab);
    let mut receipt = a.rail.receipt(ab);
    b.until(|_| receipt().then_some(()));
    b.tick();
    assert_eq!(b.work().completions, 50);
    (50..128).for_each(|n| a.send(ab, &pattern(n, 2048)));
    (0..128).for_each(|n| assert_eq!(b.recv(ba), pattern(n, 2048)));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_frame_wakes_a_sleeper_and_nothing_else_does() {
    let (mut a, mut b) = (Port::new(true), Port::new(true));
    let (ab, ba) = a.connect(&mut b, 4);
    for n in 0..3 {
        b.rail.set_sleeping(true);
        b.tick();
        assert!(!b.wakes_within(Duration::from_millis(50)));
        a.send(ab, &[n; 8]);
        assert!(b.wakes_within(LIMIT));
        b.rail.set_sleeping(false);
        assert_eq!(b.recv(ba), [n; 8]);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_probe_passes_between_ports_that_reach_each_other() {
    let (mut a, mut b) = (Port::new(true), Port::new(true));
    let (ab, _) = a.join(&mut b);
    a.until(|a| a.rail.probe(ab)).unwrap();
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_adapter_that_stops_answering_breaks_the_link() {
    let settings = Settings { timeout: Duration::from_secs(2), ..Settings::default() };
    let (mut a, mut b) = (Port::on(&device(), &settings), Port::new(true));
    let (ab, _) = a.connect(&mut b, 4);
    drop(b);
    a.send(ab, &[0; 8]);
    assert_eq!(a.until(|a| a.fault(ab)).cause(), Cause::Silent);
    assert!(!a.rail.has_delivered(ab));
    assert!(a.rail.receipt(ab)(), "an exit would wait for a link that has stopped");
}
