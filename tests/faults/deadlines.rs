//! A deadline at either end loses no message, and fails no receive.

use std::{thread, time::Duration};

use prepost::{Error, Filter, Level, Segment, To};

use crate::{common::*, *};

on_each_rail!(
    a_receive_loop_with_a_timeout_gets_every_message,
    a_receive_that_times_out_half_way_leaves_the_message_in_its_place,
    a_claim_outlasts_a_receive_that_times_out,
    a_message_that_a_receive_gave_up_on_holds_up_no_other_peer,
    a_send_that_times_out_is_received_exactly_if_it_succeeded,
    a_send_that_expires_while_its_peer_computes_fails_no_receive,
    a_receive_whose_message_is_withdrawn_waits_again_in_its_place,
    a_claim_is_never_on_a_message_that_may_be_withdrawn,
    a_put_that_times_out_is_written_whole_or_not_at_all,
);

const SOON: Option<Duration> = Some(Duration::from_millis(10));
const LEVELS: [Level; 3] = [Level::Reusable, Level::Delivered, Level::Matched];

/// A deadline that often passes in the middle of a message.
fn short_deadline(random: &mut fastrand::Rng) -> Option<Duration> {
    Some(Duration::from_micros(random.u64(..300)))
}

fn a_receive_loop_with_a_timeout_gets_every_message(rails: String) {
    fn lengths() -> impl Iterator<Item = (u64, usize)> {
        let varied = LENGTHS.into_iter().chain([50_000]).cycle().take(240);
        (0..).zip(std::iter::repeat_n(KIB, 40_000).chain(varied).chain([16 * MIB]))
    }
    let mut endpoint = open(&format!("{rails} budget=1M"));
    let (sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        for (n, len) in lengths() {
            let deadline = PATIENCE.filter(|_| n / 6 % 2 == 0);
            side.endpoint.send((side.peer, n), &pattern(n, len), deadline).unwrap();
        }
    });
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), vec![0; 16 * MIB]);
    for (n, len) in lengths() {
        let filter = if random.bool() { Filter::any() } else { Filter::any().source(peer) };
        let envelope = loop {
            match endpoint.recv(filter, &mut buffer[..len], short_deadline(&mut random)) {
                Err(Error::TimedOut) => buffer[..len.min(100_000)].fill(0),
                other => break other.unwrap(),
            }
        };
        assert_eq!((envelope.tag.0, envelope.len), (n, len as u64));
        assert_pattern(n, &buffer[..len]);
    }
    finish(&mut endpoint, sender);
}

fn a_receive_that_times_out_half_way_leaves_the_message_in_its_place(rails: String) {
    let settings = format!("{rails} single_copy=off rings=0 window_limit=4");
    for (len, room) in [(MIB, MIB), (MIB, 5000), (7000, 7000), (7000, 100)] {
        let mut receiver = open(&settings);
        let (mut sender, from, to) = neighbour(&mut receiver, &settings);
        let older = start(&mut sender, To::new(to, 1).until(Level::Delivered), 1, 8);
        await_with(&mut [&mut sender, &mut receiver], older).result.unwrap();
        start(&mut sender, (to, 2), 2, len);
        start(&mut sender, (to, 3), 3, 8);
        let mut buffer = Guarded::new(room);
        for _ in 0..if len == MIB { 2 } else { 1 } {
            let outcome = receiver.recv((from, 2), buffer.bytes(), SOON);
            assert!(matches!(outcome, Err(Error::TimedOut)), "{len} bytes: {outcome:?}");
            sender.progress();
        }
        fill_pattern(9, buffer.bytes());
        for (seed, len) in [(1, 8), (2, len), (3, 8)] {
            let next = post(&mut receiver, Filter::any(), len);
            assert_filled(await_with(&mut [&mut receiver, &mut sender], next), seed, len);
        }
        buffer.assert_holds(9, room);
    }
}

fn a_claim_outlasts_a_receive_that_times_out(rails: String) {
    let mut receiver = open(&format!("{rails} single_copy=off"));
    let (mut sender, from, to) = neighbour(&mut receiver, &rails);
    start(&mut sender, (to, 1), 1, MIB);
    together(&mut [&mut receiver, &mut sender], |it| it.probe((from, 1)).unwrap().is_some());
    let claim = receiver.claim((from, 1)).unwrap().unwrap();
    assert!(matches!(receiver.recv(claim, &mut vec![0; MIB], SOON), Err(Error::TimedOut)));
    assert_eq!(receiver.probe((from, 1)).unwrap(), None);
    let again = post(&mut receiver, claim, MIB);
    assert_filled(await_with(&mut [&mut receiver, &mut sender], again), 1, MIB);
    assert!(matches!(receiver.recv(claim, &mut [], SOON), Err(Error::Invalid(_))));
}

fn a_message_that_a_receive_gave_up_on_holds_up_no_other_peer(rails: String) {
    let mut receiver = open(&format!("{rails} single_copy=off"));
    let (mut stalled, slow, to) = neighbour(&mut receiver, &rails);
    start(&mut stalled, (to, 1), 1, MIB);
    start(&mut stalled, (to, 1), 2, 8);
    together(&mut [&mut receiver, &mut stalled], |it| it.stats().messages_held == 2);
    let mut buffer = vec![0; MIB];
    assert!(matches!(receiver.recv(Filter::any(), &mut buffer, SOON), Err(Error::TimedOut)));
    let (other, quick) = spawn_peer(&mut receiver, &rails, (), |mut side, ()| {
        LENGTHS.into_iter().for_each(|len| send(&mut side.endpoint, (side.peer, 1), 3, len));
    });
    for len in LENGTHS {
        let envelope = receiver.recv(Filter::any(), &mut buffer, PATIENCE).unwrap();
        assert_eq!((envelope.peer, envelope.len), (quick, len as u64));
    }
    finish(&mut receiver, other);
    for (seed, len) in [(1, MIB), (2, 8)] {
        let next = post(&mut receiver, (slow, 1), len);
        assert_filled(await_with(&mut [&mut receiver, &mut stalled], next), seed, len);
    }
}

fn a_send_that_times_out_is_received_exactly_if_it_succeeded(rails: String) {
    const LAST: u64 = 600;
    let len = |n: u64| [8, 7000, 60_000, 600_001][n as usize % 4];
    let mut endpoint = open(&rails);
    let (mut receiver, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        let (mut buffer, mut whole) = (vec![0; 600_001], Vec::new());
        let mut random = fastrand::Rng::with_seed(2);
        while whole.last() != Some(&LAST) {
            let deadline = short_deadline(&mut random).filter(|_| random.bool());
            match side.endpoint.recv(Filter::any(), &mut buffer, deadline) {
                Err(Error::TimedOut) => {}
                outcome => {
                    let envelope = outcome.unwrap();
                    assert_pattern(envelope.tag.0, &buffer[..envelope.len as usize]);
                    whole.push(envelope.tag.0);
                }
            }
        }
        side.line.say(whole);
    });
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), vec![0; 600_001]);
    let mut sent = Vec::new();
    for n in 0..=LAST {
        fill_pattern(n, &mut buffer[..len(n)]);
        let deadline = if n % 25 == 0 { PATIENCE } else { short_deadline(&mut random) };
        let to = To::new(peer, n).until(LEVELS[n as usize % 3]);
        match endpoint.send(to, &buffer[..len(n)], deadline) {
            Err(Error::TimedOut) => {}
            outcome => sent.push(outcome.map(|()| n).unwrap()),
        }
    }
    assert_eq!(receiver.line.hear_polling::<Vec<u64>>(&mut endpoint), sent);
    receiver.join();
}

fn a_send_that_expires_while_its_peer_computes_fails_no_receive(rails: String) {
    let settings = format!("{rails} rings=0 window_limit=4");
    let cases = [(7000, 0), (60_000, 0), (MIB, 0), (8, 1), (8, 2), (0, 2)];
    for ((len, level), posted_first) in cases.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut receiver = open(&settings);
        let (mut sender, from, to) = neighbour(&mut receiver, &settings);
        let early = posted_first.then(|| post(&mut receiver, (from, 1), MIB));
        let outcome = sender.send(To::new(to, 1).until(LEVELS[level]), &pattern(1, len), SOON);
        assert!(matches!(outcome, Err(Error::TimedOut)), "{len} bytes: {outcome:?}");
        poll_for(&mut receiver, Duration::from_millis(2));
        let receive = early.unwrap_or_else(|| post(&mut receiver, Filter::any(), MIB));
        start(&mut sender, (to, 1), 2, 100);
        assert_filled(await_with(&mut [&mut receiver, &mut sender], receive), 2, 100);
        assert_eq!(receiver.stats().messages_held, 0);
    }
}

#[allow(unsafe_code)]
fn a_receive_whose_message_is_withdrawn_waits_again_in_its_place(rails: String) {
    let mut receiver = open(&rails);
    let (mut sender, from, to) = neighbour(&mut receiver, &rails);
    let mut packed = [0; 64];
    let first = post(&mut receiver, Filter::tag(1), MIB);
    let lent = receiver.start_recv_lent((from, 2)).unwrap();
    // SAFETY: the buffer outlives the request, and is not touched.
    let many = unsafe { receiver.recv_many_raw((from, 3), Segment::from(&mut packed[..]), 60) };
    let later = post(&mut receiver, Filter::any(), MIB);
    for tag in 1..=3 {
        assert!(matches!(sender.send((to, tag), &pattern(0, MIB), SOON), Err(Error::TimedOut)));
        poll_for(&mut receiver, Duration::from_millis(2));
    }
    for tag in 1..=4 {
        start(&mut sender, (to, tag), tag, 8);
    }
    let both = &mut [&mut receiver, &mut sender];
    for (request, seed) in [(later, 4), (lent, 2), (first, 1)] {
        assert_filled(await_with(both, request), seed, 8);
    }
    assert_eq!(receiver.next_completion().unwrap().part_of, Some((many.unwrap(), 0)));
    assert_pattern(3, &packed[..8]);
}

fn a_claim_is_never_on_a_message_that_may_be_withdrawn(rails: String) {
    let mut endpoint = open(&rails);
    let (mut sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        greet(&mut side.endpoint, side.peer);
        let mut sent = Vec::new();
        for (n, deadline) in (0..).zip([SOON, SOON, SOON, SOON, PATIENCE]) {
            let outcome = side.endpoint.send((side.peer, n), &pattern(n, 100_000), deadline);
            sent.extend(outcome.map(|()| n));
        }
        side.line.say(sent);
    });
    greet(&mut endpoint, peer);
    let mut received = Vec::new();
    while received.last() != Some(&4) {
        let Some(claim) = endpoint.claim(Filter::any()).unwrap() else { continue };
        // The sender's deadline passes meanwhile.
        thread::sleep(2 * SOON.unwrap());
        received.push(claim.envelope().tag.0);
        expect(&mut endpoint, claim, claim.envelope().tag.0, 100_000);
    }
    assert_eq!(sender.line.hear_polling::<Vec<u64>>(&mut endpoint), received);
    sender.join();
}

fn a_put_that_times_out_is_written_whole_or_not_at_all(rails: String) {
    let mut target = open(&rails);
    let (mut initiator, _, to) = neighbour(&mut target, &rails);
    let region = target.regions().register(vec![0; MIB], prepost::Rights::Write, None).unwrap();
    for seed in [1, 2] {
        let outcome = initiator.put((to, region.key(), 0), &pattern(seed, MIB), SOON);
        assert!(matches!(outcome, Err(Error::TimedOut)));
    }
    let flush = initiator.start_flush(to).unwrap();
    await_with(&mut [&mut initiator, &mut target], flush).result.unwrap();
    assert_pattern(1, &target.deregister(region, PATIENCE).unwrap());
}
