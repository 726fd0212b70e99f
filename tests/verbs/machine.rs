//! What the machine may do to a verbs rail: have no device, limit locked memory, remap and fork.

use std::{ptr, slice};

use prepost::{
    Endpoint,
    internals::{Settings, rail::fabric},
};
use rustix::{
    mm::{MapFlags, ProtFlags, mmap_anonymous},
    process::{Resource, Rlimit, WaitOptions, getrlimit, setrlimit, wait},
    thread::{CapabilitySet, capabilities, set_capabilities},
};

use crate::{common::*, expect, send, work};

const MIB: usize = 1 << 20;

/// This one runs on the host too, where there may be no RDMA support in the kernel.
#[test]
fn a_missing_device_is_named_and_the_other_rails_work_without_it() {
    let error = Endpoint::builder().set("rails", "verbs:absent").open().err().unwrap().to_string();
    assert!(error.contains("verbs:absent") && error.contains("this machine has"), "{error}");
    let ports = fabric::survey(&Settings::default());
    let usable = ports.iter().filter(|(_, found)| found.is_ok()).count();
    let opened = fabric::open(None, prepost::internals::RailId(0), &Settings::default()).unwrap();
    assert_eq!(opened.len(), usable);
    let mut endpoint = open("rails=tcp:lo");
    let (_other, peer) = spawn_peer(&mut endpoint, "rails=tcp:lo", (), |mut side, ()| {
        send(&mut side.endpoint, side.peer, 1, 8);
    });
    expect(&mut endpoint, peer, 1, 8);
}

/// Makes the limit bind root too. A device that is open already would stop working.
fn give_up_privilege() {
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets).unwrap();
}

/// Lets this process lock `more` bytes beyond what it has.
fn limit_locked_memory(more: usize) {
    let current = Some((Usage::now().pinned + more) as u64);
    setrlimit(Resource::Memlock, Rlimit { current, ..getrlimit(Resource::Memlock) }).unwrap();
}

#[test]
#[ignore = "needs an RDMA device"]
fn with_little_locked_memory_large_messages_are_copied_in_both_directions() {
    fn exchange(endpoint: &mut Endpoint, peer: prepost::PeerId, limited: bool) {
        if limited {
            limit_locked_memory(32 << 10);
        }
        for (n, len) in (0..).zip([8; 40].into_iter().chain([60_000, MIB])) {
            let request = endpoint.start_send((peer, n), pattern(n, len).into()).unwrap();
            expect(endpoint, peer, n, len);
            endpoint.wait(request, PATIENCE).unwrap().result.unwrap();
        }
        assert!(!limited || work(endpoint).registrations == 0);
    }
    isolated((), |()| {
        give_up_privilege();
        let mut endpoint = open(&on_device(""));
        let (other, peer) = spawn_peer(&mut endpoint, &on_device(""), (), |mut side, ()| {
            exchange(&mut side.endpoint, side.peer, false);
        });
        exchange(&mut endpoint, peer, true);
        endpoint.close(PATIENCE).unwrap();
        other.join();
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn with_too_little_locked_memory_to_open_the_rail_the_error_names_the_limit() {
    for bytes in [0, 16 << 10] {
        isolated(bytes, |bytes| {
            give_up_privilege();
            limit_locked_memory(bytes);
            let opened = Endpoint::builder().set("rails", format!("verbs:{}", device())).open();
            let error = opened.err().unwrap().to_string();
            assert!(error.contains("`ulimit -l`"), "{error}");
        });
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn with_too_little_locked_memory_for_one_more_peer_the_error_names_the_limit() {
    isolated((), |()| {
        give_up_privilege();
        let mut endpoint = open(&on_device("rings=0"));
        limit_locked_memory(0);
        let mut others = Vec::new();
        let error = loop {
            assert!(others.len() < 8, "the limit was never reached");
            let (other, peer) = spawn_peer(&mut endpoint, &on_device(""), (), |mut side, ()| {
                while side.endpoint.park(PATIENCE) {}
            });
            others.push(other);
            if let Err(error) = endpoint.send((peer, 0), &[], PATIENCE) {
                break error.to_string();
            }
        };
        assert!(error.contains("`ulimit -l`"), "{error}");
    });
}

/// Puts new pages at `at`, or anywhere if that is null.
fn remap(at: *mut u8) -> &'static mut [u8] {
    let flags = MapFlags::PRIVATE | if at.is_null() { MapFlags::empty() } else { MapFlags::FIXED };
    // SAFETY: `at` is null or comes from an earlier call, whose slice is no longer used.
    unsafe {
        let start = mmap_anonymous(at.cast(), MIB, ProtFlags::READ | ProtFlags::WRITE, flags);
        slice::from_raw_parts_mut(start.unwrap().cast(), MIB)
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn new_memory_at_an_old_address_is_what_is_sent_and_filled() {
    let mut endpoint = open(&on_device(""));
    let (other, peer) = spawn_peer(&mut endpoint, &on_device(""), (), |mut side, ()| {
        (0..3).fold(ptr::null_mut(), |at, n| {
            let buffer = remap(at);
            fill_pattern(n, buffer);
            side.endpoint.send((side.peer, n), buffer, None).unwrap();
            buffer.as_mut_ptr()
        });
    });
    (0..3).fold(ptr::null_mut(), |at, n| {
        let buffer = remap(at);
        endpoint.recv((peer, n), buffer, None).unwrap();
        assert_pattern(n, buffer);
        buffer.as_mut_ptr()
    });
    assert!(work(&endpoint).registrations >= 3);
    endpoint.close(PATIENCE).unwrap();
    other.join();
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forked_child_that_drops_the_endpoint_leaves_its_parent_connected() {
    isolated((), |()| {
        let lengths = || (0..).zip([8, 5000, MIB].repeat(4));
        let mut endpoint = open(&on_device(""));
        let (other, peer) = spawn_peer(&mut endpoint, &on_device(""), (), |mut side, ()| {
            for (n, len) in (0..).zip([8, 5000, MIB].repeat(4)) {
                send(&mut side.endpoint, side.peer, n, len);
            }
        });
        for (n, len) in lengths() {
            expect(&mut endpoint, peer, n, len);
            // SAFETY: this process has one thread.
            if n == 5 && unsafe { libc::fork() } == 0 {
                drop(endpoint);
                std::process::exit(0);
            } else if n == 5 {
                assert_eq!(wait(WaitOptions::empty()).unwrap().unwrap().1.exit_status(), Some(0));
            }
        }
        endpoint.close(PATIENCE).unwrap();
        other.join();
    });
}
