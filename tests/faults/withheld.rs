//! Open sends past the receiver's budget stay with their sender, and match as if they had not.

use std::time::Duration;

use prepost::{Endpoint, Error, Filter, PeerId};

use crate::{
    common::*,
    floods::{BOUND, LIMITS},
    *,
};

on_each_rail!(
    the_last_message_can_be_taken_first_and_the_rest_in_order,
    messages_can_be_probed_for_and_claimed_in_reverse,
    receives_that_are_posted_ahead_do_not_swell_the_sender,
    an_older_receive_with_a_wider_filter_gets_the_older_message,
    a_receive_from_any_source_takes_one_message_though_all_senders_answer,
    a_withheld_send_can_be_cancelled_or_time_out,
    a_claim_that_cannot_be_fetched_is_refused_and_leaves_the_message,
    a_receive_for_a_withheld_message_fails_if_its_sender_dies,
);

const COUNT: u64 = 60_000;
/// More messages than the floor pays for, which is all that there is with no budget.
const PAST_FLOOR: u64 = 200;

/// A process that starts `count` sends of `len` bytes, each with its number as its tag.
fn flooder(endpoint: &mut Endpoint, rails: &str, count: u64, len: usize) -> (Process, PeerId) {
    spawn_peer(endpoint, rails, (count, len), |Side { mut endpoint, peer, .. }, (count, len)| {
        let sends: Vec<_> = (0..count).map(|n| start(&mut endpoint, (peer, n), n, len)).collect();
        succeed(&mut endpoint, sends);
        let ways = endpoint.stats().protocols;
        assert!(ways.withheld > 0);
        assert_eq!(ways.parked, ways.rendezvous, "only the budget makes these a rendezvous");
    })
}

fn the_last_message_can_be_taken_first_and_the_rest_in_order(rails: String) {
    for (count, len) in [(COUNT, 8), (COUNT, 512), (COUNT / 10, 3000)] {
        let mut endpoint = open(&format!("{rails} {LIMITS}"));
        let (sender, peer) = flooder(&mut endpoint, &rails, count, len);
        let before = heap();
        expect(&mut endpoint, (peer, count - 1), count - 1, len);
        for n in 0..count - 1 {
            assert!(heap() < before + BOUND, "{len}: grew by {}", heap() - before);
            expect(&mut endpoint, Filter::any(), n, len);
        }
        finish(&mut endpoint, sender);
    }
}

fn messages_can_be_probed_for_and_claimed_in_reverse(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=0"));
    let (sender, _) = flooder(&mut endpoint, &rails, 2000, 8);
    for n in (0..2000).rev() {
        poll_until(&mut endpoint, |it| it.probe(Filter::tag(n)).unwrap().is_some());
        let claim = (n % 2 == 0).then(|| endpoint.claim(Filter::tag(n)).unwrap().unwrap());
        expect(&mut endpoint, claim.map_or(Filter::tag(n), Filter::from), n, 8);
        assert_eq!(endpoint.probe(Filter::tag(n)).unwrap(), None);
        assert!(endpoint.stats().messages_held < 100);
    }
    finish(&mut endpoint, sender);
}

fn receives_that_are_posted_ahead_do_not_swell_the_sender(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=0"));
    let (mut sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        let Side { endpoint, peer, line } = &mut side;
        let sends: Vec<_> = (0..PAST_FLOOR).map(|n| start(endpoint, (*peer, 0), n, 8)).collect();
        let before = heap();
        line.barrier(endpoint);
        assert!(heap() < before + MIB, "grew by {}", heap() - before);
        (1..=COUNT).rev().step_by(100).for_each(|tag| send(endpoint, (*peer, tag), tag, 8));
        succeed(endpoint, sends);
    });
    poll_until(&mut endpoint, |endpoint| endpoint.audit().peers.iter().any(|it| it.withholds));
    let receives: Vec<_> = (1..=COUNT).map(|tag| post(&mut endpoint, (peer, tag), 8)).collect();
    sender.line.barrier(&mut endpoint);
    for tag in (1..=COUNT).rev().step_by(100) {
        assert_filled(endpoint.wait(receives[tag as usize - 1], PATIENCE).unwrap(), tag, 8);
    }
    (0..PAST_FLOOR).for_each(|n| expect(&mut endpoint, (peer, 0), n, 8));
    finish(&mut endpoint, sender);
}

/// A sender in this thread, which has used up `endpoint`'s floor for it with messages of tag 0.
fn stuck_neighbour(endpoint: &mut Endpoint, rails: &str) -> (Endpoint, PeerId, PeerId) {
    let (mut sender, there, here) = neighbour(endpoint, rails);
    (0..PAST_FLOOR).for_each(|n| _ = start(&mut sender, (here, 0), n, 8));
    together(&mut [&mut sender, endpoint], |it| it.stats().protocols.withheld > PAST_FLOOR / 2);
    (sender, there, here)
}

fn an_older_receive_with_a_wider_filter_gets_the_older_message(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=0"));
    let (mut sender, there, here) = stuck_neighbour(&mut endpoint, &rails);
    // Some of the messages cross their receives on the way.
    for round in 0..6 {
        (0..).zip([3, 2, 3]).for_each(|(n, tag)| _ = start(&mut sender, (here, tag), n, 8));
        for _ in 0..round {
            sender.progress();
            endpoint.progress();
        }
        let wide = Filter::tag(2).ignore(1);
        let receives = [wide, (there, 3).into(), wide].map(|it| post(&mut endpoint, it, 8));
        for (receive, n) in receives.into_iter().zip([0, 2, 1]) {
            assert_filled(await_with(&mut [&mut endpoint, &mut sender], receive), n, 8);
        }
    }
}

fn a_receive_from_any_source_takes_one_message_though_all_senders_answer(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=0"));
    let [mut first, mut second] = [(); 2].map(|()| {
        let (mut sender, _, here) = stuck_neighbour(&mut endpoint, &rails);
        (0..3).for_each(|n| _ = start(&mut sender, (here, 1), n, 8));
        sender
    });
    let mut next = [0; 2];
    for _ in 0..6 {
        let all = &mut [&mut endpoint, &mut first, &mut second];
        let mut probed = None;
        together(all, |endpoint| {
            probed = endpoint.probe(Filter::tag(1)).unwrap();
            probed.is_some()
        });
        let receive = post(all[0], Filter::tag(1), 8);
        let received = await_with(all, receive);
        assert_eq!(received.envelope, probed);
        let next = &mut next[probed.unwrap().peer.index()];
        assert_filled(received, *next, 8);
        *next += 1;
    }
}

fn a_withheld_send_can_be_cancelled_or_time_out(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=0"));
    let (mut sender, there, here) = stuck_neighbour(&mut endpoint, &rails);
    let cancelled = start(&mut sender, (here, 1), 1, 8);
    together(&mut [&mut endpoint, &mut sender], |it| it.probe((there, 1)).unwrap().is_some());
    sender.cancel(cancelled).unwrap();
    let result = await_with(&mut [&mut sender, &mut endpoint], cancelled).result;
    assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
    assert_eq!(endpoint.probe((there, 1)).unwrap(), None);

    let receive = post(&mut endpoint, (there, 1), 8);
    let result = sender.send((here, 1), &pattern(2, 8), Some(Duration::from_millis(20)));
    assert!(matches!(result, Err(Error::TimedOut)), "{result:?}");
    start(&mut sender, (here, 1), 3, 8);
    assert_filled(await_with(&mut [&mut endpoint, &mut sender], receive), 3, 8);
}

fn a_claim_that_cannot_be_fetched_is_refused_and_leaves_the_message(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=0 lend_limit=1M"));
    let (sender, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        let Side { endpoint, peer, .. } = &mut side;
        let sends: Vec<_> = (0..PAST_FLOOR).map(|n| start(endpoint, (*peer, 0), n, 8)).collect();
        endpoint.send((*peer, 1), &pattern(1, 2 * MIB), PATIENCE).unwrap();
        succeed(endpoint, sends);
    });
    poll_until(&mut endpoint, |it| it.probe((peer, 1)).unwrap().is_some());
    let refusal = endpoint.claim((peer, 1)).unwrap_err();
    assert!(refusal.to_string().contains("PREPOST_LEND_LIMIT"), "{refusal}");
    expect(&mut endpoint, (peer, 1), 1, 2 * MIB);
    (0..PAST_FLOOR).for_each(|n| expect(&mut endpoint, (peer, 0), n, 8));
    finish(&mut endpoint, sender);
}

fn a_receive_for_a_withheld_message_fails_if_its_sender_dies(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=0"));
    let (sender, peer) = flooder(&mut endpoint, &rails, PAST_FLOOR, 8);
    poll_until(&mut endpoint, |it| it.probe((peer, PAST_FLOOR - 1)).unwrap().is_some());
    drop(sender);
    let error = endpoint.recv((peer, PAST_FLOOR - 1), &mut [0; 8], PATIENCE).unwrap_err();
    assert_eq!(lost(error, peer), prepost::Cause::Died);
    expect(&mut endpoint, (peer, 0), 0, 8);
}
