//! The patterns of traffic that deadlock a careless credit scheme.

use std::time::Duration;

use prepost::{Endpoint, Error, Filter, Level, PeerId, To};

use crate::{common::*, *};

on_each_rail!(
    both_sides_can_send_before_either_receives,
    no_way_of_sending_makes_a_message_within_the_eager_limit_wait_for_its_receive,
    an_overdraft_lets_both_sides_send_past_the_budget,
    without_an_overdraft_a_send_past_the_budget_waits_and_loses_nothing,
    a_rendezvous_passes_while_data_saturates_both_directions,
    credits_are_returned_before_a_sleep,
);

/// Runs `part` here and in a peer process.
fn on_both_sides(settings: &str, part: Part) {
    let mut endpoint = open(settings);
    let (other, peer) = spawn_peer(&mut endpoint, settings, part, |mut side, part| {
        part.play(&mut side.endpoint, side.peer);
    });
    part.play(&mut endpoint, peer);
    finish(&mut endpoint, other);
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
enum Part {
    SendFirst { count: u64, len: usize },
    ShortThenLong(usize),
    Saturate,
}

impl Part {
    fn play(self, endpoint: &mut Endpoint, peer: PeerId) {
        match self {
            Self::SendFirst { count, len } => {
                (0..count).for_each(|n| send(endpoint, (peer, 0), n, len));
                (0..count).for_each(|n| expect(endpoint, (peer, 0), n, len));
            }
            Self::ShortThenLong(len) => {
                // Enough rounds that the later ones have a ring, and a full eager credit.
                for round in 0..40 {
                    send(endpoint, (peer, 0), round, 8);
                    let second = start(endpoint, (peer, 0), round, len);
                    send(endpoint, (peer, 0), round, len);
                    succeed(endpoint, [second]);
                    [8, len, len]
                        .into_iter()
                        .for_each(|len| expect(endpoint, (peer, 0), round, len));
                }
            }
            Self::Saturate => saturate(endpoint, peer),
        }
    }
}

fn both_sides_can_send_before_either_receives(rails: String) {
    for (count, len) in [(20_000, 8), (4_000, KIB), (1_000, 4 * KIB)] {
        on_both_sides(&rails, Part::SendFirst { count, len });
    }
    on_both_sides(
        &format!("{rails} window_limit=4 rings=0"),
        Part::SendFirst { count: 500, len: 4 * KIB },
    );
}

fn no_way_of_sending_makes_a_message_within_the_eager_limit_wait_for_its_receive(rails: String) {
    for rings in ["", "rings=0"] {
        for len in [13 * KIB, 48 * KIB, 64 * KIB] {
            on_both_sides(&format!("{rails} {rings}"), Part::ShortThenLong(len));
        }
    }
}

fn an_overdraft_lets_both_sides_send_past_the_budget(rails: String) {
    on_both_sides(
        &format!("{rails} budget=64K overdraft=4M"),
        Part::SendFirst { count: 1_000, len: 200 },
    );
}

fn without_an_overdraft_a_send_past_the_budget_waits_and_loses_nothing(rails: String) {
    let mut endpoint = open(&rails);
    let (mut receiver, peer) =
        spawn_peer(&mut endpoint, &format!("{rails} budget=64K"), (), |mut side, ()| {
            greet(&mut side.endpoint, side.peer);
            let sent: u64 = side.line.hear_polling(&mut side.endpoint);
            (0..=sent).for_each(|n| expect(&mut side.endpoint, (side.peer, 0), n, KIB));
        });
    greet(&mut endpoint, peer);
    let mut sent = 0;
    let last = loop {
        let send = start(&mut endpoint, (peer, 0), sent, KIB);
        match endpoint.wait(send, Some(Duration::from_millis(300))) {
            Err(Error::TimedOut) => break send,
            completion => completion.unwrap().result.unwrap(),
        }
        sent += 1;
        assert!(sent < 100, "more than the budget and the floor were accepted");
    };
    receiver.line.say(sent);
    succeed(&mut endpoint, [last]);
    finish(&mut endpoint, receiver);
}

/// Keeps the backlog full until five large messages have passed each way.
fn saturate(endpoint: &mut Endpoint, peer: PeerId) {
    const SMALL: u64 = 0;
    const LARGE: u64 = 1;
    let (mut sent, mut backlog) = (0, Vec::new());
    for round in 0..5 {
        let mut large = vec![start(endpoint, (peer, LARGE), round, 300 * KIB)];
        large.push(post(endpoint, (peer, LARGE), 300 * KIB));
        while !large.is_empty() {
            while backlog.len() < 200 {
                backlog.push(start(endpoint, (peer, SMALL), sent, 1500));
                sent += 1;
            }
            endpoint.park(Some(Duration::from_millis(1)));
            for requests in [&mut large, &mut backlog] {
                requests.retain(|&request| {
                    endpoint.take(request).unwrap().map(|done| done.result.unwrap()).is_none()
                });
            }
            while let Some(claim) = endpoint.claim((peer, SMALL)).unwrap() {
                endpoint.discard(claim).unwrap();
            }
        }
    }
    // The peer may still be at its last large message.
    backlog.push(start(endpoint, To::untagged(peer).until(Level::Matched), 0, 0));
    backlog.push(post(endpoint, Filter::untagged(), 0));
    succeed(endpoint, backlog);
}

fn a_rendezvous_passes_while_data_saturates_both_directions(rails: String) {
    for cramped in ["", "window_limit=4 rings=0", "window_limit=4 rings=0 single_copy=off"] {
        on_both_sides(&format!("{rails} {cramped}"), Part::Saturate);
    }
}

fn credits_are_returned_before_a_sleep(rails: String) {
    let mut endpoint = open(&rails);
    let settings = format!("{rails} rings=0 window_limit=16");
    let (mut sleeper, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
        greet(&mut side.endpoint, side.peer);
        while let Some(count) = side.line.hear::<Option<u64>>() {
            (0..count).for_each(|_| expect(&mut side.endpoint, (side.peer, 0), 1, KIB));
            while side.endpoint.progress() || side.endpoint.arm().is_none() {}
            side.line.say(());
        }
    });
    greet(&mut endpoint, peer);
    let payload = pattern(1, KIB);
    for _ in 0..20 {
        // The sleeper is not polling, so these use only what it granted before it slept.
        poll_until(&mut endpoint, |endpoint| endpoint.try_send((peer, 0), &payload).is_ok());
        let more = (0..).take_while(|_| endpoint.try_send((peer, 0), &payload).is_ok()).count();
        sleeper.line.say(1 + more);
        sleeper.line.hear_polling::<()>(&mut endpoint);
    }
    sleeper.line.say(None::<u64>);
    finish(&mut endpoint, sleeper);
}
