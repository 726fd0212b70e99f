//! Receives that are filled from a ring, in order or not, and collected in every way.
#![allow(unsafe_code)]

use std::time::Duration;

use fastrand::Rng;
use prepost::{Cause, Error};

use crate::{common::*, *};

const ROOM: usize = 64;

/// A sender and a receiver in this thread, with a ring from one to the other.
struct Ends {
    sender: Endpoint,
    receiver: Endpoint,
    to: PeerId,
    from: PeerId,
}

impl Ends {
    fn new(settings: &str) -> Self {
        let (mut sender, mut receiver) = (open(settings), open(settings));
        let to = sender.insert(&receiver.address()).unwrap();
        let from = receiver.insert(&sender.address()).unwrap();
        let mut ends = Self { sender, receiver, to, from };
        while ends.receiver.stats().rings == 0 || ends.receiver.stats().messages_received < 100 {
            ends.send(0, 0, 8);
            expect(&mut ends.receiver, (from, 0), 0, 8);
            ends.receiver.progress();
        }
        ends
    }

    fn send(&mut self, tag: u64, seed: u64, len: usize) {
        while self.sender.try_send((self.to, tag), &pattern(seed, len)).is_err() {
            self.sender.progress();
            self.receiver.progress();
        }
        self.sender.progress();
    }

    fn post(&mut self, filter: impl Into<Filter>) -> (Request, &'static [u8]) {
        let buffer = vec![0; ROOM].leak();
        // SAFETY: the buffer is never freed, and is read only after the completion.
        let request = unsafe { self.receiver.recv_raw(filter, &[(&mut *buffer).into()]) };
        (request.unwrap(), buffer)
    }

    fn next(&mut self) -> Completion {
        self.receiver.wait_any(PATIENCE).unwrap()
    }
}

#[test]
fn receives_complete_in_the_order_of_their_messages_whatever_interrupts_them() {
    for seed in 0..40 {
        let (rng, mut ends) = (&mut Rng::with_seed(seed), Ends::new("rails=shm"));
        let odd = [2, 30, 1000][seed as usize % 3];
        // The receives that wait, and those that a message has gone to, each oldest first.
        let (mut waiting, mut due) = (Vec::new(), Vec::new());
        for message in 0..3000 {
            for _ in 0..if waiting.is_empty() { rng.usize(1..300) } else { rng.usize(..2) } {
                let tag = if rng.u32(..odd) == 0 { 2 } else { 1 };
                let filter = if rng.bool() { Filter::tag(tag) } else { (ends.from, tag).into() };
                waiting.push((tag, ends.post(filter)));
            }
            let tag = waiting[if rng.u32(..odd) == 0 { rng.usize(..waiting.len()) } else { 0 }].0;
            let len = if rng.u32(..odd) == 0 { ROOM + 1 } else { rng.usize(..=ROOM) };
            ends.send(tag, message, len);
            let first = waiting.iter().position(|receive| receive.0 == tag).unwrap();
            due.push((waiting.remove(first), message, len));
            if rng.u32(..4) == 0 {
                ends.receiver.progress();
            }
            assert_eq!(ends.receiver.stats().open_requests, (waiting.len() + due.len()) as u64);
            for _ in 0..if rng.u32(..10) == 0 { rng.usize(..=due.len()) } else { 0 } {
                let by_name = rng.u32(..odd) == 0;
                let at = if by_name { rng.usize(..due.len()) } else { 0 };
                let ((tag, (request, buffer)), message, len) = due.remove(at);
                let done = match by_name {
                    true => ends.receiver.wait(request, PATIENCE).unwrap(),
                    false => ends.next(),
                };
                let envelope = done.envelope.unwrap();
                assert_eq!(
                    (done.request, envelope.tag.0, envelope.len),
                    (request, tag, len as u64)
                );
                assert_eq!(done.result.is_ok(), len <= ROOM, "seed {seed}");
                assert_pattern(message, &buffer[..len.min(ROOM)]);
                assert!(!by_name || ends.receiver.take(request).is_err(), "it completed twice");
            }
        }
    }
}

#[test]
fn a_receive_behind_a_filled_one_can_be_cancelled_or_lose_its_peer() {
    for cancels in [true, false] {
        let mut ends = Ends::new("rails=shm");
        let [first, second, third] = [(); 3].map(|()| ends.post((ends.from, 1)).0);
        ends.send(1, 0, 8);
        assert!(ends.receiver.progress());
        let Ends { sender, mut receiver, from, .. } = ends;
        if cancels {
            receiver.cancel(third).unwrap();
        }
        drop(sender);
        let mut done = [(); 3].map(|()| receiver.wait_any(PATIENCE).unwrap());
        assert!(done[0].request == first && done[0].result.is_ok());
        done.sort_by_key(|done| (done.request == third, done.request == second));
        let [_, second, third] = done.map(|done| done.result);
        assert_eq!(lost(second.unwrap_err(), from), Cause::Closed);
        assert_eq!(matches!(third.unwrap_err(), Error::Cancelled), cancels);
    }
}

#[test]
fn an_older_plain_receive_matches_before_a_newer_one_of_another_kind() {
    let mut ends = Ends::new("rails=shm");
    let (older, buffer) = ends.post((ends.from, 1));
    let newer = post(&mut ends.receiver, (ends.from, 1), ROOM);
    (1..=2).for_each(|seed| ends.send(1, seed, 8));
    assert_eq!(ends.next().request, older);
    assert_pattern(1, &buffer[..8]);
    assert_filled(ends.receiver.wait(newer, PATIENCE).unwrap(), 2, 8);
}

#[test]
fn watching_a_quiet_peer_does_not_keep_its_ring() {
    let Ends { mut sender, mut receiver, from, .. } = Ends::new("rails=shm idle=50ms");
    poll_until(&mut sender, |_| {
        let timed_out = receiver.recv((from, 9), &mut [], Some(Duration::from_millis(3)));
        assert!(matches!(timed_out, Err(Error::TimedOut)));
        receiver.stats().rings == 0
    });
}
