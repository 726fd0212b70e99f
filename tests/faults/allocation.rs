//! Once traffic is steady, no message allocates.
#![allow(unsafe_code)]

use bytes::{Bytes, BytesMut};
use prepost::{Buffer, Endpoint, Error, PeerId, internals::rail::Rails, limits};

use crate::{common::*, *};

on_each_rail!(steady_traffic_allocates_nothing_for_each_message);

const BURST: usize = 12;
/// So many rounds in a row must allocate nothing. Tables may grow before, but only so often.
const CLEAN_ROUNDS: usize = 100;
const MOST_ROUNDS: usize = 2000;

/// One of two endpoints that take turns, so that their backlogs are alike in every round.
struct Party {
    endpoint: Endpoint,
    peer: PeerId,
    owned: Vec<BytesMut>,
    /// A buffer for each raw receive of a burst.
    raw: Vec<Vec<u8>>,
    open: usize,
}

fn steady_traffic_allocates_nothing_for_each_message(rails: String) {
    for variant in ["", "rings=0 single_copy=off"] {
        // What is given back to a quiet peer, and reports on a status page, go by the clock.
        let settings =
            builder(&format!("{rails} {variant} idle=1h timeout=1h")).settings().unwrap();
        let endpoints = [(); 2]
            .map(|()| Endpoint::with_rails(Rails::open(&settings).unwrap(), settings.clone()));
        let mut addresses = endpoints.each_ref().map(Endpoint::address).into_iter().rev();
        let mut parties = endpoints.map(|mut endpoint| {
            let peer = endpoint.insert(&addresses.next().unwrap()).unwrap();
            Party { endpoint, peer, owned: Vec::new(), raw: Vec::new(), open: 0 }
        });
        for len in [8, 1000, 7000, 20_000, 100_000] {
            assert_steady(&mut parties, Bytes::from(pattern(1, len)));
        }
        std::thread::scope(|scope| {
            for party in parties {
                scope.spawn(|| party.endpoint.close(PATIENCE).unwrap());
            }
        });
    }
}

fn assert_steady(parties: &mut [Party; 2], payload: Bytes) {
    for party in &mut *parties {
        party.owned = (0..BURST).map(|_| BytesMut::with_capacity(payload.len())).collect();
        party.raw = vec![vec![0; payload.len()]; BURST];
    }
    let mut clean = 0;
    for round in 0..MOST_ROUNDS {
        let before = HEAP.stats();
        exchange(parties, round, &payload);
        let change = HEAP.stats() - before;
        clean = if change.allocations + change.reallocations == 0 { clean + 1 } else { 0 };
        if clean == CLEAN_ROUNDS {
            return;
        }
    }
    panic!("messages of {} bytes never stop allocating", payload.len());
}

/// A burst each way, every message with a new tag, and then a blocking message each way.
fn exchange(parties: &mut [Party; 2], round: usize, payload: &Bytes) {
    parties.iter_mut().for_each(|party| party.start_burst((round * BURST) as u64, payload));
    let start = std::time::Instant::now();
    while parties.iter_mut().map(|party| party.poll(payload)).fold(false, |a, b| a | b) {
        assert!(start.elapsed() < LIMIT, "the burst does not end");
    }
    for party in &mut *parties {
        assert!(party.raw.iter().step_by(3).all(|buffer| buffer == payload));
    }
    // A longer one could need its peer to poll.
    if payload.len() <= limits::TRY_SEND {
        for (from, to) in [(0, 1), (1, 0)] {
            let Party { endpoint, peer, .. } = &mut parties[from];
            endpoint.send((*peer, u64::MAX), payload, None).unwrap();
            let Party { endpoint, peer, raw, .. } = &mut parties[to];
            endpoint.recv((*peer, u64::MAX), &mut raw[1], None).unwrap();
            assert_eq!(raw[1], *payload);
        }
    }
}

impl Party {
    /// Each of the copying, owned and raw sends meets each of the raw, owned and lent receives.
    fn start_burst(&mut self, first_tag: u64, payload: &Bytes) {
        let Self { endpoint, peer, .. } = self;
        for (n, tag) in (first_tag..).take(BURST).enumerate() {
            let with = (*peer, tag);
            let is_open = match n / 3 {
                0 => match endpoint.try_send(with, payload) {
                    Err(Error::WouldBlock | Error::Limit { .. }) => {
                        endpoint.start_send(with, payload.clone()).map(Some)
                    }
                    outcome => outcome.map(|()| None),
                },
                1 => endpoint.start_send(with, payload.clone()).map(Some),
                // SAFETY: the payload outlives the round, which waits for every request.
                _ => unsafe { endpoint.send_raw(with, &[payload[..].into()]) },
            };
            let receive = match n % 3 {
                0 => {
                    self.raw[n].fill(0);
                    // SAFETY: the buffer is left alone until the round is over.
                    unsafe { endpoint.recv_raw(with, &[self.raw[n][..].as_mut().into()]) }
                }
                1 if payload.len() <= 64 * KIB => endpoint.start_recv_lent(with),
                _ => endpoint.start_recv(with, self.owned.pop().unwrap()),
            };
            receive.unwrap();
            self.open += 1 + usize::from(is_open.unwrap().is_some());
        }
    }

    /// Says whether anything happened, or is still to.
    fn poll(&mut self, payload: &Bytes) -> bool {
        let active = self.endpoint.progress();
        while let Some(completion) = self.endpoint.next_completion() {
            completion.result.unwrap();
            self.open -= 1;
            if let Buffer::Filled(buffer) = completion.buffer {
                assert_eq!(buffer, payload);
                self.owned.push(buffer);
            }
        }
        active || self.open > 0
    }
}
