//! The memory that one end pays for a connected peer that is quiet.

use std::{mem, time::Duration};

use prepost::Endpoint;

use crate::{
    PROCESSES, RAILS, SIMULATED_PEERS,
    common::{PATIENCE, Usage, isolated, open, poll_for},
    heap::heap,
    star::{SHARED, Star, echo, spawn_echo},
};

const TARGET: usize = 16 << 10;

pub fn run() {
    println!("Bytes for each idle connected peer (target: at most {TARGET})");
    for rails in RAILS {
        isolated(rails.to_owned(), with_processes);
    }
    isolated((), simulated);
}

fn report(what: &str, peers: usize, heap: usize, shared: usize) {
    let (heap, shared) = (heap / peers, shared / peers);
    println!("  {what:<52} {:>6} = {heap} allocated + {shared} shared", heap + shared);
    assert!(heap + shared <= TARGET, "the target is missed");
}

fn with_processes(rails: String) {
    let settings = format!("{rails} idle=200ms");
    let mut hub = open(&settings);
    let mut peers = Vec::with_capacity(PROCESSES);
    let (heap_before, before) = (heap(), Usage::now());
    peers.extend((0..PROCESSES).map(|_| spawn_echo(&mut hub, &settings)));
    let measure = |hub: &mut Endpoint, after: &str| {
        poll_for(hub, Duration::from_secs(2));
        // Both ends map the same pages, so each end pays half of what the two hold together.
        let mut shared = 0;
        for &(_, peer) in &peers {
            let mut answer = [0; size_of::<usize>()];
            hub.send((peer, SHARED), &[], PATIENCE).unwrap();
            hub.recv((peer, SHARED), &mut answer, PATIENCE).unwrap();
            shared += usize::from_le_bytes(answer);
        }
        shared += Usage::now().shared - before.shared;
        let what = format!("{PROCESSES} processes, {rails}, {after}");
        report(&what, PROCESSES, heap() - heap_before, shared / 2);
    };
    peers.iter().for_each(|&(_, peer)| echo(&mut hub, peer, 1, 8));
    measure(&mut hub, "after one message");
    peers.iter().for_each(|&(_, peer)| echo(&mut hub, peer, 200, 1024));
    measure(&mut hub, "after a burst from each");
}

/// Counts what dropping the hub frees, since the peers and the network share its heap.
fn simulated((): ()) {
    let mut star = Star::with_peers(SIMULATED_PEERS);
    let mut hub =
        mem::replace(&mut star.hub, Endpoint::with_rails(star.network.join(), Default::default()));
    hub.abort();
    let before = heap();
    drop(hub);
    report(&format!("{SIMULATED_PEERS} simulated peers"), SIMULATED_PEERS, before - heap(), 0);
}
