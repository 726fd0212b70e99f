//! File descriptors run out.

use std::fs::File;

use prepost::Cause;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::*;

fn limit_descriptors(limit: u64) {
    let limit = Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
}

/// Takes all descriptors but `left`, until the result is dropped.
fn hoard(left: usize) -> Vec<File> {
    limit_descriptors(128);
    let mut files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    files.truncate(files.len() - left);
    files
}

#[test]
fn opening_names_the_limit_and_leaks_nothing_however_few_are_left() {
    for rails in RAILS {
        isolated(rails.trim_start_matches("rails=").to_owned(), |rails| {
            let before = Usage::now().descriptors;
            let failures = (0..40).map_while(|left| {
                let _hoard = hoard(left);
                Endpoint::builder().set("rails", &rails).open().err()
            });
            let failures: Vec<_> = failures.map(|error| error.to_string()).collect();
            assert!((1..40).contains(&failures.len()));
            assert!(failures.iter().all(|text| text.contains("ulimit -n")), "{failures:#?}");
            assert_eq!(Usage::now().descriptors, before);
        });
    }
}

/// Sends a first message. Returns false if that failed as it should for want of descriptors.
fn first_send(endpoint: &mut Endpoint, peer: PeerId) -> bool {
    let Err(error) = endpoint.send((peer, 2), b"first", PATIENCE) else { return true };
    assert!(error.to_string().contains("ulimit -n"), "{error}");
    assert_eq!(lost(error, peer), Cause::Exhausted);
    false
}

#[test]
fn a_connector_without_descriptors_names_the_limit_and_recovers() {
    for (rails, left) in [(SHM, 0), (SHM, 1), (SHM, 2), (RAILS[1], 0)] {
        isolated((rails.to_owned(), left), |(rails, left)| {
            let mut endpoint = open(&rails);
            let (mut process, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
                side.line.barrier(&mut side.endpoint);
                follow(&mut side.endpoint, side.peer);
            });
            let hoard = hoard(left);
            assert!(!first_send(&mut endpoint, peer));
            drop(hoard);
            process.line.barrier(&mut endpoint);
            lead(&mut endpoint, peer);
            process.join();
        });
    }
}

#[test]
fn an_acceptor_without_descriptors_says_so_to_the_connector_and_recovers() {
    for (rails, left) in [(SHM, 0), (SHM, 1), (SHM, 2), (RAILS[1], 0)] {
        let mut endpoint = open(rails);
        let (mut process, peer) = spawn_peer(&mut endpoint, rails, left, |mut side, left| {
            let hoard = hoard(left);
            side.line.barrier(&mut side.endpoint);
            side.line.barrier(&mut side.endpoint);
            drop(hoard);
            side.line.barrier(&mut side.endpoint);
            follow(&mut side.endpoint, side.peer);
        });
        process.line.barrier(&mut endpoint);
        assert!(!first_send(&mut endpoint, peer), "{rails} with {left} left");
        process.line.barrier(&mut endpoint);
        process.line.barrier(&mut endpoint);
        lead(&mut endpoint, peer);
        process.join();
    }
}

/// Linux counts a user's descriptors in transit against the limit of each process that sends one.
#[test]
fn calls_to_peers_that_compute_leave_no_descriptors_in_transit() {
    isolated((), |()| {
        let mut sets = rustix::thread::capabilities(None).unwrap();
        sets.effective = rustix::thread::CapabilitySet::empty();
        rustix::thread::set_capabilities(None, sets).unwrap();
        limit_descriptors(512);
        let computing: Vec<_> = (0..30).map(|_| open(SHM)).collect();
        let addresses: Vec<_> = computing.iter().map(|it| it.address().to_string()).collect();
        let mut callers = [(); 2].map(|()| {
            Process::spawn(addresses.clone(), |mut line, addresses| {
                let mut endpoints = [(); 10].map(|()| open(SHM));
                for endpoint in &mut endpoints {
                    for address in &addresses {
                        let peer = endpoint.insert(&address.parse().unwrap()).unwrap();
                        endpoint.start_send((peer, 0), vec![0].into()).unwrap();
                    }
                }
                line.say(());
                line.hear()
            })
        });
        callers.iter_mut().for_each(|caller| caller.line.hear());
        let mut endpoint = open(SHM);
        let (process, peer) = spawn_peer(&mut endpoint, SHM, (), |mut side, ()| {
            recv_pattern(&mut side.endpoint, side.peer, 8);
        });
        send_pattern(&mut endpoint, peer, 8);
        process.join();
    });
}

#[test]
fn a_link_that_is_up_needs_no_more_descriptors() {
    for rails in RAILS {
        let mut endpoint = open(rails);
        let (process, peer) = spawn_peer(&mut endpoint, rails, (), |mut side, ()| {
            recv_pattern(&mut side.endpoint, side.peer, 8);
            let _hoard = hoard(0);
            (0..20).for_each(|_| follow(&mut side.endpoint, side.peer));
        });
        send_pattern(&mut endpoint, peer, 8);
        (0..20).for_each(|_| lead(&mut endpoint, peer));
        process.join();
    }
}

#[test]
fn an_endpoint_has_two_hundred_local_peers_within_256_descriptors() {
    isolated((), |()| {
        limit_descriptors(256);
        let mut hub = open(SHM);
        let crowds = [(); 10].map(|()| {
            Process::spawn(hub.address().to_string(), |mut line, hub| {
                let mut endpoints = [(); 20].map(|()| open(SHM));
                for endpoint in &mut endpoints {
                    let hub = endpoint.insert(&hub.parse().unwrap()).unwrap();
                    send_pattern(endpoint, hub, 8);
                }
                line.hear()
            })
        });
        for _ in 0..200 {
            hub.recv(prepost::Filter::any(), &mut [0; 8], PATIENCE).unwrap();
        }
        assert!(Usage::now().descriptors > 200);
        drop(crowds);
    });
}
