//! Peers that come and go: hearing of them, and keeping nothing of them.

use prepost::{Cause, Error, Filter, PeerEvent};

use crate::{common::*, *};

on_each_rail!(
    a_master_hears_of_each_worker_that_joins_closes_panics_or_dies,
    the_first_look_at_events_shows_what_happened_before,
    a_server_runs_in_constant_memory_however_many_clients_come_and_go,
    a_peer_that_left_keeps_its_place_while_it_is_inserted_or_has_messages_held,
    the_names_of_one_endpoint_mean_nothing_to_another,
);

fn a_master_hears_of_each_worker_that_joins_closes_panics_or_dies(rails: String) {
    let mut master = open(&rails);
    for ending in ["close", "panic", "exit"] {
        let (_worker, peer) =
            spawn_peer(&mut master, &rails, ending.to_owned(), |mut side, ending| {
                send(&mut side.endpoint, (side.peer, 0), 1, 8);
                match ending.as_str() {
                    "close" => side.endpoint.close(PATIENCE).unwrap(),
                    "panic" => std::panic::resume_unwind(Box::new("the task was too hard")),
                    _ => std::process::exit(0),
                }
            });
        assert!(
            matches!(master.wait_peer_event(PATIENCE), Ok(PeerEvent::Joined(it)) if it == peer)
        );
        match master.wait_peer_event(PATIENCE).unwrap() {
            PeerEvent::Closed(it) => assert_eq!((it, ending), (peer, "close")),
            PeerEvent::Failed(failure) => {
                assert_eq!((failure.peer, failure.cause), (peer, Cause::Died));
                assert_eq!(failure.to_string().contains("panicked"), ending == "panic");
            }
            other => panic!("{other:?}"),
        }
        expect(&mut master, Filter::any(), 1, 8);
        assert!(master.next_peer_event().is_none());
    }
}

fn the_first_look_at_events_shows_what_happened_before(rails: String) {
    let mut endpoint = open(&rails);
    let (_, gone, _) = neighbour(&mut endpoint, &rails);
    let (_stays, present, _) = neighbour(&mut endpoint, &rails);
    poll_until(&mut endpoint, |endpoint| endpoint.stats().peers_connected == 1);
    let events: Vec<_> = std::iter::from_fn(|| endpoint.next_peer_event()).collect();
    let expected = [PeerEvent::Joined(gone), PeerEvent::Closed(gone), PeerEvent::Joined(present)];
    assert_eq!(format!("{events:?}"), format!("{expected:?}"));
}

/// `count` clients, a few at a time, each send one message with `tag` and close.
fn clients(server: &Endpoint, rails: &str, tag: u64, count: usize) -> Process {
    Process::spawn((rails.to_owned(), server.address().to_string(), tag, count), |_, plan| {
        let (rails, address, tag, count) = plan;
        std::thread::scope(|scope| {
            for first in 0..count.min(8) {
                let (rails, address) = (&rails, &address);
                scope.spawn(move || {
                    for _ in (first..count).step_by(8) {
                        let mut client = open(rails);
                        let server = client.insert(&address.parse().unwrap()).unwrap();
                        send(&mut client, (server, tag), tag, 100);
                        client.close(PATIENCE).unwrap();
                    }
                });
            }
        });
    })
}

/// Serves `count` clients until they have gone, and returns the name of the last.
fn serve(server: &mut Endpoint, rails: &str, count: usize) -> PeerId {
    let process = clients(server, rails, 0, count);
    let mut receive = || server.recv(Filter::tag(0), &mut [0; 100], PATIENCE).unwrap().peer;
    (1..count).for_each(|_| _ = receive());
    let last = receive();
    finish(server, process);
    poll_until(server, |server| server.stats().peers_connected == 0);
    last
}

fn a_server_runs_in_constant_memory_however_many_clients_come_and_go(rails: String) {
    const CLIENTS: usize = 1000;
    let mut server = open(&format!("{rails} idle=10ms"));
    let settled = |server: &mut Endpoint| {
        poll_for(server, std::time::Duration::from_millis(100));
        heap()
    };
    let early = serve(&mut server, &rails, 300);
    let before = settled(&mut server);
    let late = serve(&mut server, &rails, CLIENTS);
    let growth = settled(&mut server).saturating_sub(before);
    assert!(growth < 40 * CLIENTS, "{growth} bytes for {CLIENTS} clients");
    assert!(late.index() < 300);
    assert_eq!(server.peer_address(early), None);
    assert_eq!(lost(server.send((early, 0), &[], PATIENCE).unwrap_err(), early), Cause::Closed);
}

fn a_peer_that_left_keeps_its_place_while_it_is_inserted_or_has_messages_held(rails: String) {
    let mut server = open(&rails);
    let (inserted, peer, _) = neighbour(&mut server, &rails);
    let address = inserted.address();
    drop(inserted);
    let unheard = clients(&server, &rails, 7, 1);
    finish(&mut server, unheard);
    serve(&mut server, &rails, 200);
    assert_eq!(server.insert(&address).unwrap(), peer);
    let envelope = server.recv(Filter::tag(7), &mut [0; 100], PATIENCE).unwrap();
    assert!(server.peer_address(envelope.peer).is_some());
    server.forget(peer).unwrap();
    serve(&mut server, &rails, 200);
    assert_eq!([peer, envelope.peer].map(|peer| server.peer_address(peer)), [None; 2]);
}

fn the_names_of_one_endpoint_mean_nothing_to_another(rails: String) {
    let mut a = open(&rails);
    let (mut b, b_at_a, a_at_b) = neighbour(&mut a, &rails);
    assert_eq!(b_at_a.index(), a_at_b.index());
    start(&mut a, (b_at_a, 1), 1, 8);
    start(&mut b, (a_at_b, 1), 2, 8);
    together(&mut [&mut a, &mut b], |a| a.probe(Filter::any()).unwrap().is_some());
    together(&mut [&mut b, &mut a], |b| b.probe(Filter::any()).unwrap().is_some());
    let [of_a, of_b] = [&mut a, &mut b].map(|it| it.claim(Filter::any()).unwrap().unwrap());
    let outcomes = [
        b.try_send((b_at_a, 1), &[]),
        b.send((b_at_a, 1), &[], PATIENCE),
        b.start_send((b_at_a, 1), Default::default()).map(drop),
        b.recv((b_at_a, 1), &mut [], PATIENCE).map(drop),
        b.probe((b_at_a, 1)).map(drop),
        b.flush(b_at_a, PATIENCE),
        b.forget(b_at_a),
        b.recv(of_a, &mut [0; 8], PATIENCE).map(drop),
        b.discard(of_a),
    ];
    for (n, outcome) in outcomes.into_iter().enumerate() {
        assert!(matches!(outcome, Err(Error::Invalid(_))), "call {n}: {outcome:?}");
    }
    assert_eq!(b.peer_address(b_at_a), None);
    expect(&mut b, of_b, 1, 8);
}
