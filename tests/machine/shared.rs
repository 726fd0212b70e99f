//! Sending from shared buffers.

use std::fs;

use prepost::{Bytes, SharedBuffer};

use crate::{isolation::*, *};

/// A length in the middle of a shared buffer, with the pattern that [`recv_pattern`] expects.
fn shared(len: usize) -> Bytes {
    let mut buffer = SharedBuffer::new(len + 200).unwrap();
    fill_pattern(len as u64, &mut buffer[101..][..len]);
    Bytes::from(buffer).slice(101..101 + len)
}

fn mapped_buffers() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().matches("prepost-buffer").count()
}

#[test]
fn every_length_arrives_from_a_shared_buffer_on_every_rail() {
    for rails in RAILS {
        let mut endpoint = open(rails);
        let (other, peer) = spawn_peer(&mut endpoint, rails, (), |mut side, ()| {
            follow(&mut side.endpoint, side.peer);
        });
        for len in LENGTHS {
            endpoint.send((peer, 1), &shared(len), None).unwrap();
            recv_pattern(&mut endpoint, peer, len);
        }
        other.join();
    }
}

#[test]
fn a_peer_reads_shared_buffers_with_no_system_call_and_unmaps_those_that_are_freed() {
    const LEN: usize = 100_000;
    const BUFFERS: usize = 100;
    // With no ring, frames never race the direct copy.
    const SETTINGS: &str = "rails=shm rings=0";
    isolated((), |()| {
        [READ, WRITE].into_iter().for_each(|call| forbid(call, REFUSE));
        let mut endpoint = open(SETTINGS);
        let (mut other, peer) = spawn_peer(&mut endpoint, SETTINGS, (), |mut side, ()| {
            (0..2 * BUFFERS).for_each(|n| recv_pattern(&mut side.endpoint, side.peer, LEN + n / 2));
            side.line.say(mapped_buffers());
            poll_until(&mut side.endpoint, |_| mapped_buffers() == 0);
            side.line.say(());
        });
        let buffers: Vec<_> = (0..BUFFERS).map(|n| shared(LEN + n)).collect();
        for buffer in buffers.iter().flat_map(|buffer| [buffer; 2]) {
            endpoint.send((peer, 1), buffer, None).unwrap();
        }
        assert_eq!(endpoint.stats().protocols.rendezvous_read, 2 * BUFFERS as u64);
        assert_eq!(other.line.hear_polling::<usize>(&mut endpoint), 64);
        drop(buffers);
        other.line.hear_polling::<()>(&mut endpoint);
        assert_eq!(mapped_buffers(), 0);
        other.join();
    });
}
