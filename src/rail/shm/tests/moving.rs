//! Frames, rings, copies and wake-ups on a link that is up.

use super::*;
use crate::{
    rail::shm::{layout::RING, ring::Ring},
    wire::{FRAME, MAX_WINDOW},
};

fn pair_with_ring() -> (Side, Side) {
    let (mut a, mut b) = pair();
    let ring = b.rail.ring_open(b.link(), true).unwrap();
    assert!(a.rail.ring_attach(a.link(), ring));
    (a, b)
}

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + seed) as u8 | 1).collect()
}

/// How many pages of the side's segment take memory.
fn resident_pages(side: &mut Side) -> usize {
    let link = side.link();
    // SAFETY: it is used only with this link, while that is open.
    let vbuf = unsafe { side.rail.arena(link).unwrap().carve() }.unwrap();
    let inside = vbuf.segment().ptr.addr();
    side.rail.arena(link).unwrap().restore(vbuf);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let starts = maps.lines().map(|line| line.split_once('-').unwrap().0);
    let starts = starts.map(|start| usize::from_str_radix(start, 16).unwrap());
    let start = starts.filter(|&start| start <= inside).max().unwrap();
    let mut pages = vec![0u8; layout::SIZE / 4096];
    // SAFETY: `pages` has a byte for each page of the segment.
    assert_eq!(unsafe { libc::mincore(start as *mut _, layout::SIZE, pages.as_mut_ptr()) }, 0);
    pages.iter().filter(|&page| page & 1 == 1).count()
}

#[test]
fn frames_of_every_length_land_in_order_and_ring_the_bell() {
    let (mut a, mut b) = pair();
    for len in 1..=FRAME {
        assert!(b.polled().is_empty());
        a.send(&pattern(len, len));
        assert!(matches!(b.polled().make_contiguous(), [Event::Landed(_)]));
        assert_eq!(b.recv().unwrap(), pattern(len, len));
        assert_eq!(b.recv(), None);
        b.post();
    }
}

#[test]
fn a_frame_with_no_vbuf_or_an_impossible_length_is_a_fault() {
    let (mut a, mut b) = pair_with_ring();
    a.rail.commit(a.link(), FRAME + 1);
    assert_eq!(b.rail.recv(b.link()).unwrap_err().cause(), Cause::Protocol);
    (0..3).for_each(|_| a.send(b"fits"));
    assert_eq!(a.rail.reserve(a.link(), 4).unwrap_err().cause(), Cause::Protocol);
    assert!(a.write(b"fits", false));
    b.read().unwrap();
    a.rail.ring_commit(a.link(), Ring::<RING>::FRAME + 1);
    assert_eq!(b.rail.ring_peek(b.link()).unwrap_err().cause(), Cause::Protocol);
}

#[test]
fn a_silenced_bell_only_delays_a_frame() {
    let (mut a, mut b) = pair();
    a.send(b"late");
    b.rail.doorbell.answer(drop);
    let mut events = b.polled();
    assert!(events.is_empty());
    b.rail.tick(b.now, &mut events);
    assert!(matches!(events.make_contiguous(), [Event::Landed(_)]));
}

#[test]
fn a_ring_carries_random_frames_through_many_laps_and_an_empty_one_takes_any() {
    let ((mut a, mut b), mut random) = (pair_with_ring(), fastrand::Rng::with_seed(2));
    let mut expected = VecDeque::new();
    for round in 0..300 {
        let longest = [12, 100, 3000, Ring::<RING>::FRAME][round % 4];
        for _ in 0..random.usize(..400) {
            let frame = pattern(random.usize(1..=longest), round);
            if a.write(&frame, random.bool()) {
                expected.push_back(frame);
            } else {
                assert!(!expected.is_empty());
                break;
            }
        }
        for _ in 0..random.usize(..600) {
            assert_eq!(b.read(), expected.pop_front());
        }
    }
}

#[test]
fn a_full_ring_still_takes_urgent_frames() {
    let (mut a, mut b) = pair_with_ring();
    let plain = (0..).take_while(|_| a.write(&[1; 12], false)).count();
    let urgent = (0..).take_while(|_| a.write(&[2; 12], true)).count();
    assert_eq!((plain + urgent, urgent), (8 * RING / 16 - 1, RING / 16 / 32));
    assert_eq!(std::iter::from_fn(|| b.read()).count(), plain + urgent);
}

#[test]
fn a_ring_that_is_opened_again_is_empty() {
    let (mut a, mut b) = pair_with_ring();
    assert!(a.write(b"old", false));
    a.rail.ring_detach(a.link());
    b.rail.ring_close(b.link());
    let ring = b.rail.ring_open(b.link(), true).unwrap();
    assert_eq!(b.read(), None);
    assert!(a.rail.ring_attach(a.link(), ring) && a.write(b"new", false));
    assert_eq!(b.read().unwrap(), b"new");
}

#[test]
fn a_link_that_was_busy_shrinks_back_to_five_pages() {
    let (mut a, mut b) = pair_with_ring();
    (4..MAX_WINDOW).for_each(|_| b.post());
    (0..MAX_WINDOW).for_each(|_| a.send(&[1; FRAME]));
    (0..4).for_each(|_| b.send(&[1; FRAME]));
    while a.write(&[1; FRAME], false) {}
    assert!(resident_pages(&mut b) > 150);
    while b.recv().is_some() {}
    (0..4).for_each(|_| b.post());
    (0..4).for_each(|_| a.send(&[1; FRAME]));
    b.rail.ring_close(b.link());
    b.step();
    assert_eq!(resident_pages(&mut b), 5);
}

#[test]
fn a_sleeper_is_woken_by_a_frame_by_a_ring_frame_and_by_room_in_a_ring() {
    let (mut a, mut b) = pair_with_ring();
    a.send(b"awake");
    assert!(!b.is_woken());
    b.rail.set_sleeping(true);
    a.send(b"asleep");
    assert!(b.is_woken());
    b.step();
    assert!(!b.is_woken());
    while a.write(&[1; 100], false) {}
    assert!(b.is_woken());
    a.rail.set_sleeping(true);
    while !a.is_woken() {
        b.read().unwrap();
    }
    assert!(a.write(&[1; 100], false));
}

fn transfer(side: &mut Side, access: Access, local: &[Segment], remote: &mut [u8]) -> Transfer {
    let remote = Remote { address: remote.as_mut_ptr().expose_provenance() as u64, key: 0 };
    // SAFETY: the tests pass live buffers.
    unsafe { side.rail.transfer(side.link(), access, local, remote, 0) }
}

#[test]
fn transfers_copy_more_pieces_than_one_system_call_takes_until_revoked() {
    let (mut a, mut b) = pair();
    assert!(a.opened[0].1.read && a.opened[0].1.write);
    let (mut remote, mut local) = (pattern(9000, 0), vec![0; 9000]);
    let mut pieces: Vec<Segment> = local.chunks_mut(3).map(Segment::from).collect();
    pieces.insert(0, Segment { ptr: std::ptr::null_mut(), len: 0 });
    assert_eq!(transfer(&mut a, Access::Read, &pieces, &mut remote), Transfer::Done);
    remote.fill(0);
    assert_eq!(transfer(&mut a, Access::Write, &pieces, &mut remote), Transfer::Done);
    assert_eq!(remote, pattern(9000, 0));

    assert!(b.rail.revoke(b.link()));
    remote.fill(0);
    assert_eq!(transfer(&mut a, Access::Write, &pieces, &mut remote), Transfer::Refused);
    assert_eq!(remote, [0; 9000]);
    assert_eq!(transfer(&mut a, Access::Read, &pieces, &mut remote), Transfer::Refused);
}

#[test]
fn each_end_knows_which_of_the_two_can_copy() {
    let mut a = Side::with(&Settings { single_copy: SingleCopy::Off, ..Settings::default() });
    let mut b = Side::new();
    link_up(&mut a, &mut b);
    let can = |side: &Side| (side.opened[0].1.read, side.opened[0].1.write);
    assert_eq!((can(&a), can(&b)), ((false, true), (true, false)));
}
