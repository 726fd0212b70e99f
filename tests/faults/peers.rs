//! Peers that die, stop, restart or were never there.

use std::{sync::mpsc, thread, time::Duration};

use prepost::{Cause, Endpoint, Filter, Level, PeerId, To};

use crate::{common::*, *};

on_each_rail!(
    a_death_ends_that_peers_requests_and_no_others,
    deaths_in_a_row_each_end_their_own_requests,
    a_receive_alone_notices_the_death_of_its_source,
    an_endpoint_that_is_gone_is_unreachable,
    a_restarted_process_is_a_new_peer,
    a_stopped_peer_is_not_dead,
    a_peer_that_computes_without_polling_is_not_dead,
    a_stopped_peer_holds_up_nobody_else,
    a_sender_that_was_never_inserted_keeps_its_id,
    #[ignore = "takes a minute; scripts/suites/35-faults runs it"]
    a_peer_stopped_for_a_minute_is_not_dead,
);

/// Sends every tagged message back, until the peer goes.
fn echo(Side { mut endpoint, peer, .. }: Side, (): ()) {
    let mut buffer = vec![0; MIB];
    while let Ok(envelope) = endpoint.recv(Filter::any().source(peer), &mut buffer, PATIENCE) {
        endpoint.send((peer, envelope.tag.0), &buffer[..envelope.len as usize], PATIENCE).unwrap();
    }
}

fn ping(endpoint: &mut Endpoint, peer: PeerId) {
    for len in LENGTHS {
        send(endpoint, (peer, 1), 1, len);
        expect(endpoint, (peer, 1), 1, len);
    }
}

fn a_death_ends_that_peers_requests_and_no_others(rails: String) {
    let mut endpoint = open(&rails);
    let (tell, failures) = mpsc::channel();
    endpoint.on_peer_failure(move |failure| tell.send((failure.peer, failure.cause)).unwrap());
    let (mut victim, dead) = spawn_peer(&mut endpoint, &rails, (), echo);
    let (_bystander, alive) = spawn_peer(&mut endpoint, &rails, (), echo);
    ping(&mut endpoint, dead);
    victim.stop();
    let mut doomed = vec![post(&mut endpoint, (dead, 2), 8)];
    for level in [Level::Delivered, Level::Matched] {
        let to = To::new(dead, 3).until(level);
        doomed.extend(LENGTHS.map(|len| start(&mut endpoint, to, 3, len)));
    }
    let spared = [Filter::tag(2), Filter::tag(2).source(alive)].map(|f| post(&mut endpoint, f, 8));
    ping(&mut endpoint, alive);
    victim.kill();
    for request in doomed {
        let error = endpoint.wait(request, PATIENCE).unwrap().result.unwrap_err();
        assert!(error.to_string().contains(rails.trim_start_matches("rails=")), "{error}");
        assert_eq!(lost(error, dead), Cause::Died);
    }
    for receive in spared {
        send(&mut endpoint, (alive, 2), 2, 8);
        assert_filled(endpoint.wait(receive, PATIENCE).unwrap(), 2, 8);
    }
    assert_eq!(lost(endpoint.send((dead, 1), &[], PATIENCE).unwrap_err(), dead), Cause::Died);
    assert_eq!(lost(endpoint.recv((dead, 1), &mut [], PATIENCE).unwrap_err(), dead), Cause::Died);
    assert_eq!(failures.try_iter().collect::<Vec<_>>(), [(dead, Cause::Died)]);
}

/// No request is started between the deaths, and one from any source matches in between.
fn deaths_in_a_row_each_end_their_own_requests(rails: String) {
    let mut endpoint = open(&format!("{rails} single_copy=off"));
    let victims = [(); 4].map(|()| {
        spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
            greet(&mut side.endpoint, side.peer);
            side.line.hear::<()>();
            start(&mut side.endpoint, (side.peer, 1), 1, MIB);
            side.line.say(());
            side.line.hear()
        })
    });
    victims.iter().for_each(|&(_, peer)| greet(&mut endpoint, peer));
    let victims = victims.map(|(victim, peer)| {
        (
            victim,
            peer,
            [post(&mut endpoint, (peer, 0), 0), post(&mut endpoint, Filter::tag(1), MIB)],
        )
    });
    for (mut victim, peer, receives) in victims {
        victim.line.say(());
        victim.line.hear_polling::<()>(&mut endpoint);
        victim.kill();
        for receive in receives {
            lost(endpoint.wait(receive, PATIENCE).unwrap().result.unwrap_err(), peer);
        }
    }
}

fn a_receive_alone_notices_the_death_of_its_source(rails: String) {
    let mut endpoint = open(&rails);
    let (mut victim, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| side.line.hear());
    let receive = post(&mut endpoint, (peer, 0), 0);
    poll_for(&mut endpoint, Duration::from_millis(20));
    victim.kill();
    lost(endpoint.wait(receive, PATIENCE).unwrap().result.unwrap_err(), peer);
}

fn an_endpoint_that_is_gone_is_unreachable(rails: String) {
    let mut endpoint = open(&rails);
    let (gone, peer) = spawn_peer(&mut endpoint, &rails, (), |_, ()| {});
    gone.join();
    let error = endpoint.send((peer, 0), &[1], PATIENCE).unwrap_err();
    assert_eq!(lost(error, peer), Cause::Unreachable);
}

fn a_restarted_process_is_a_new_peer(rails: String) {
    let mut endpoint = open(&rails);
    let (mut first, old) = spawn_peer(&mut endpoint, &rails, (), echo);
    ping(&mut endpoint, old);
    first.kill();
    let (_second, new) = spawn_peer(&mut endpoint, &rails, (), echo);
    assert_ne!(old, new);
    ping(&mut endpoint, new);
    assert_eq!(lost(endpoint.recv((old, 1), &mut [], PATIENCE).unwrap_err(), old), Cause::Died);
    assert_eq!(endpoint.insert(&endpoint.peer_address(old).unwrap()).unwrap(), old);
    lost(endpoint.send((old, 1), &[], PATIENCE).unwrap_err(), old);
}

/// Sends to a connected peer and to a new one, both stopped for `pause`.
fn outlast_a_stop(settings: &str, pause: Duration) {
    let mut endpoint = open(settings);
    let peers = [(); 2].map(|()| spawn_peer(&mut endpoint, settings, (), echo));
    peers[1].0.stop();
    ping(&mut endpoint, peers[0].1);
    peers[0].0.stop();
    // More than the kernel's buffers take, so that TCP sees a closed window.
    let lengths = || (0..1000).zip([8, 7000, 30_000].into_iter().cycle());
    for &(_, peer) in &peers {
        for (n, len) in lengths() {
            start(&mut endpoint, (peer, n), n, len);
        }
    }
    poll_for(&mut endpoint, pause);
    for (process, peer) in &peers {
        process.resume();
        lengths().for_each(|(n, len)| expect(&mut endpoint, (*peer, n), n, len));
    }
    assert_eq!(endpoint.stats().peers_failed, 0);
    endpoint.close(PATIENCE).unwrap();
}

fn a_stopped_peer_is_not_dead(rails: String) {
    outlast_a_stop(&format!("{rails} timeout=1s idle=100ms"), Duration::from_secs(3));
}

fn a_peer_stopped_for_a_minute_is_not_dead(rails: String) {
    outlast_a_stop(&rails, Duration::from_secs(60));
}

/// The one that computes has begun to connect, and must not blame its peer for the delay either.
fn a_peer_that_computes_without_polling_is_not_dead(rails: String) {
    let settings = format!("{rails} timeout=1s");
    let mut endpoint = open(&settings);
    let (busy, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
        let send = start(&mut side.endpoint, (side.peer, 0), 1, 8);
        thread::sleep(Duration::from_millis(2500));
        succeed(&mut side.endpoint, [send]);
    });
    expect(&mut endpoint, Filter::any(), 1, 8);
    assert_eq!(lost(endpoint.recv((peer, 0), &mut [], PATIENCE).unwrap_err(), peer), Cause::Closed);
    busy.join();
}

/// The stopped peer holds a ring, a grown window and a large share of the budget.
fn a_stopped_peer_holds_up_nobody_else(rails: String) {
    let mut endpoint = open(&format!("{rails} budget=256K pool_limit=256K rings=1 idle=10ms"));
    let (hog, stopped) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        while side.endpoint.send((side.peer, 0), &pattern(0, KIB), PATIENCE).is_ok() {}
    });
    (0..5000).for_each(|_| expect(&mut endpoint, (stopped, 0), 0, KIB));
    hog.stop();
    let (_other, peer) = spawn_peer(&mut endpoint, &rails, (), echo);
    (0..50).for_each(|_| ping(&mut endpoint, peer));
    hog.resume();
    (0..5000).for_each(|_| expect(&mut endpoint, (stopped, 0), 0, KIB));
}

fn a_sender_that_was_never_inserted_keeps_its_id(rails: String) {
    let mut endpoint = open(&rails);
    let mut sender = Process::spawn((rails, endpoint.address().to_string()), |mut line, start| {
        let mut endpoint = open(&start.0);
        let peer = endpoint.insert(&start.1.parse().unwrap()).unwrap();
        send(&mut endpoint, (peer, 0), 0, 0);
        line.say(endpoint.address().to_string());
    });
    let envelope = endpoint.recv(Filter::any(), &mut [], PATIENCE).unwrap();
    let address = sender.line.hear::<String>().parse().unwrap();
    assert_eq!(endpoint.insert(&address).unwrap(), envelope.peer);
    sender.join();
}
