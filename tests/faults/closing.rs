//! `close` succeeds only if all that was sent has been delivered.

use std::time::Duration;

use prepost::{Cause, Error, Level, To};

use crate::{common::*, *};

on_each_rail!(
    a_close_fails_if_the_peer_dies_with_a_send_open,
    a_close_fails_for_a_failed_send_whose_completion_was_not_taken,
    a_close_fails_if_the_peer_closes_without_receiving,
    a_close_does_not_fail_for_what_was_cancelled_or_reported,
    a_close_returns_at_its_deadline_though_the_peer_never_polls,
);

fn a_close_fails_if_the_peer_dies_with_a_send_open(rails: String) {
    let mut endpoint = open(&rails);
    let (mut victim, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
        greet(&mut side.endpoint, side.peer);
        side.line.hear()
    });
    greet(&mut endpoint, peer);
    start(&mut endpoint, (peer, 0), 0, MIB);
    victim.kill();
    assert_eq!(lost(endpoint.close(PATIENCE).unwrap_err(), peer), Cause::Died);
}

fn a_close_fails_for_a_failed_send_whose_completion_was_not_taken(rails: String) {
    let mut endpoint = open(&rails);
    let (other, peer, _) = neighbour(&mut endpoint, &rails);
    start(&mut endpoint, To::new(peer, 0).until(Level::Matched), 0, 8);
    drop(other);
    poll_until(&mut endpoint, |endpoint| endpoint.stats().peers_connected == 0);
    assert_eq!(lost(endpoint.close(PATIENCE).unwrap_err(), peer), Cause::Closed);
}

fn a_close_fails_if_the_peer_closes_without_receiving(rails: String) {
    fn play(mut endpoint: prepost::Endpoint, peer: PeerId) {
        start(&mut endpoint, (peer, 0), 0, MIB);
        greet(&mut endpoint, peer);
        assert_eq!(lost(endpoint.close(PATIENCE).unwrap_err(), peer), Cause::Closed);
    }
    let mut endpoint = open(&rails);
    let (other, peer) =
        spawn_peer(&mut endpoint, &rails, (), |side, ()| play(side.endpoint, side.peer));
    play(endpoint, peer);
    other.join();
}

fn a_close_does_not_fail_for_what_was_cancelled_or_reported(rails: String) {
    let mut endpoint = open(&rails);
    let (mut other, peer, _) = neighbour(&mut endpoint, &rails);
    let [cancelled, failed] = [0, 1].map(|tag| start(&mut endpoint, (peer, tag), 0, MIB));
    together(&mut [&mut other, &mut endpoint], |other| other.stats().messages_held == 2);
    endpoint.cancel(cancelled).unwrap();
    together(&mut [&mut other, &mut endpoint], |other| other.stats().messages_held == 1);
    drop(other);
    lost(endpoint.wait(failed, PATIENCE).unwrap().result.unwrap_err(), peer);
    endpoint.close(PATIENCE).unwrap();
}

/// A close that waited for the `timeout` setting would never end.
fn a_close_returns_at_its_deadline_though_the_peer_never_polls(rails: String) {
    let mut endpoint = open(&format!("{rails} timeout=24h"));
    let (_other, peer, _) = neighbour(&mut endpoint, &rails);
    (0..2000).for_each(|n| _ = start(&mut endpoint, (peer, 0), n, 7000));
    assert!(matches!(endpoint.close(Some(Duration::from_millis(50))), Err(Error::TimedOut)));
}
