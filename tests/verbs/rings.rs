//! The fast path: rings written by RDMA, and sleeping on them.

use std::{thread, time::Duration};

use prepost::internals::LinkId;

use crate::{
    common::{LIMIT, pattern},
    ends::Port,
};

/// A writer and a reader, with no credit between them.
fn ringed() -> ((Port, LinkId), (Port, LinkId)) {
    let (mut a, mut b) = (Port::new(true), Port::new(false));
    let (ab, ba) = a.connect(&mut b, 0);
    let ring = b.rail.ring_open(ba, false).unwrap();
    assert!(a.rail.ring_attach(ab, ring));
    ((a, ab), (b, ba))
}

fn try_write(port: &mut Port, link: LinkId, frame: &[u8]) -> Option<()> {
    port.rail.ring_reserve(link, frame.len(), false)?.copy_from(frame.into());
    port.rail.ring_commit(link, frame.len());
    port.rail.flush(link);
    Some(())
}

fn try_read(port: &mut Port, link: LinkId) -> Option<Vec<u8>> {
    let frame = port.rail.ring_peek(link).unwrap()?.to_vec();
    port.rail.ring_release(link, frame.len());
    Some(frame)
}

/// As `Port::until`, but it never looks again unless the descriptor says so.
fn sleep_until<T>(port: &mut Port, mut done: impl FnMut(&mut Port) -> Option<T>) -> T {
    let value = loop {
        if let Some(value) = done(port) {
            break value;
        }
        port.rail.set_sleeping(true);
        if let Some(value) = done(port) {
            break value;
        }
        port.rail.poll(&mut port.events);
        assert!(port.wakes_within(LIMIT), "a wake was lost");
        port.rail.set_sleeping(false);
        port.tick();
    };
    port.rail.set_sleeping(false);
    value
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_go_round_a_ring_between_ends_that_sleep_whenever_they_can() {
    let ((mut a, ab), (mut b, ba)) = ringed();
    let frame = |n: usize| pattern(n as u64, [4, 12, 8312, 300, 2048, 8000, 16][n % 7]);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..1000).for_each(|n| sleep_until(&mut a, |a| try_write(a, ab, &frame(n))));
        });
        (0..1000).for_each(|n| assert_eq!(sleep_until(&mut b, |b| try_read(b, ba)), frame(n)));
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_reader_sleeps_soundly_until_a_writer_that_never_polls_writes() {
    let ((mut a, ab), (mut b, ba)) = ringed();
    for n in 0..3 {
        b.rail.set_sleeping(true);
        b.until(|b| (!b.wakes_within(Duration::from_millis(200))).then_some(()));
        try_write(&mut a, ab, &[n; 8]).unwrap();
        assert!(b.wakes_within(LIMIT));
        b.rail.set_sleeping(false);
        assert_eq!(b.until(|b| try_read(b, ba)), [n; 8]);
        b.tick();
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_link_gets_one_ring_after_another() {
    let ((mut a, ab), (mut b, ba)) = ringed();
    for _ in 0..3 {
        for n in 0..40 {
            a.until(|a| try_write(a, ab, &pattern(n, 5000)));
            assert_eq!(b.until(|b| try_read(b, ba)), pattern(n, 5000));
        }
        a.until(|a| try_write(a, ab, &[0; 3000]));
        a.rail.ring_detach(ab);
        assert_eq!(b.until(|b| try_read(b, ba)), [0; 3000]);
        b.rail.ring_close(ba);
        // The offer would travel behind the last return of space.
        b.tick_for(Duration::from_millis(200));
        assert!(a.rail.ring_attach(ab, b.rail.ring_open(ba, false).unwrap()));
    }
    assert!(a.fault(ab).is_none() && b.fault(ba).is_none());
}
