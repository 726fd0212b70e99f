//! Once traffic is steady, no message allocates.

use bytes::{Bytes, BytesMut};
use prepost::{Buffer, Endpoint, Error, PeerId};

use crate::{common::*, *};

on_each_rail!(steady_traffic_allocates_nothing_for_each_message);

const BURST: usize = 16;
const ROUNDS: usize = 100;

fn steady_traffic_allocates_nothing_for_each_message(rails: String) {
    for variant in ["", "rings=0 single_copy=off"] {
        let settings = format!("{rails} {variant}");
        let mut endpoint = open(&settings);
        let (other, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
            count_allocations(&mut side.endpoint, side.peer);
        });
        count_allocations(&mut endpoint, peer);
        finish(&mut endpoint, other);
    }
}

fn count_allocations(endpoint: &mut Endpoint, peer: PeerId) {
    for len in [8, 1000, 7000, 100_000] {
        let payload = Bytes::from(pattern(1, len));
        let mut buffers: Vec<_> = (0..BURST).map(|_| BytesMut::with_capacity(len)).collect();
        let allocates = |round: &usize| {
            let before = HEAP.stats();
            exchange(endpoint, peer, (round * BURST) as u64, &payload, &mut buffers);
            let change = HEAP.stats() - before;
            change.allocations + change.reallocations > 0
        };
        // Pools grow at first, and the status report allocates as time passes. An allocation for
        // each message of any kind would show in every round.
        let clean = ROUNDS - (0..ROUNDS).filter(allocates).count();
        assert!(clean >= 10, "only {clean} rounds of {len}-byte messages allocated nothing");
    }
}

/// A burst each way, every message with a new tag, through the copying, owned and lent calls.
fn exchange(
    endpoint: &mut Endpoint,
    peer: PeerId,
    first_tag: u64,
    payload: &Bytes,
    buffers: &mut Vec<BytesMut>,
) {
    let mut open = 0;
    for tag in first_tag..first_tag + BURST as u64 {
        let copied = tag % 2 == 0
            && match endpoint.try_send((peer, tag), payload) {
                Err(Error::WouldBlock | Error::Limit { .. }) => false,
                outcome => outcome.map(|()| true).unwrap(),
            };
        if !copied {
            endpoint.start_send((peer, tag), payload.clone()).unwrap();
        }
        if tag % 3 == 0 && payload.len() <= 64 * KIB {
            endpoint.start_recv_lent((peer, tag)).unwrap();
        } else {
            endpoint.start_recv((peer, tag), buffers.pop().unwrap()).unwrap();
        }
        open += 1 + usize::from(!copied);
    }
    for _ in 0..open {
        let completion = endpoint.wait_any(PATIENCE).unwrap();
        completion.result.unwrap();
        if let Buffer::Filled(buffer) = completion.buffer {
            assert_eq!(buffer, payload);
            buffers.push(buffer);
        }
    }
}
