//! What the machine may do to a verbs rail: have no device, limit locked memory, remap and fork.

use std::{fs, ptr, slice};

use prepost::{
    Endpoint,
    internals::{
        Settings,
        rail::{Access, rdma},
    },
};
use rustix::{
    mm::{MapFlags, ProtFlags, mmap_anonymous},
    process::{Resource, Rlimit, WaitOptions, getrlimit, setrlimit, wait},
    thread::{CapabilitySet, capabilities, set_capabilities},
};

use crate::{common::*, ends::Port, expect, send, work};

const MIB: usize = 1 << 20;

/// This one runs on the host too, where there may be no RDMA support in the kernel.
#[test]
fn a_missing_device_is_named_and_the_other_rails_work_without_it() {
    let error = Endpoint::builder().set("rails", "verbs:absent").open().err().unwrap().to_string();
    assert!(error.contains("verbs:absent") && error.contains("this machine has"), "{error}");
    let ports = rdma::survey(&Settings::default());
    let usable = ports.iter().filter(|(_, found)| found.is_ok()).count();
    let opened =
        rdma::open(rdma::Wanted::All, prepost::internals::RailId(0), &Settings::default()).unwrap();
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
pub fn remap(at: *mut u8) -> &'static mut [u8] {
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

/// The bytes of private memory that a forked child would not get.
fn kept_from_children() -> usize {
    let (mut size, mut private, mut sum) = (0, false, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Size:", kib, _] => size = kib.parse::<usize>().unwrap() << 10,
            ["VmFlags:", ref flags @ ..] if private && flags.contains(&"dc") => sum += size,
            [range, rights, ..] if range.contains('-') => private = rights.ends_with('p'),
            _ => {}
        }
    }
    sum
}

/// Has `socket` fail. libibverbs asks over one whether the kernel copies pinned pages at a fork,
/// so it then learns as little as before Linux 5.12.
fn forbid_sockets() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, libc::SYS_socket as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program is valid for the length of the call.
    let failed = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(failed, 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn only_whole_pages_are_registered_and_kept_from_a_child_where_the_kernel_would_share_it() {
    isolated((), |()| {
        forbid_sockets();
        let (mut a, mut b) = (Port::new(true), Port::new(true));
        let (link, _) = a.connect(&mut b, 4);
        let before = kept_from_children();
        assert!(before >= 2 * (64 << 10), "the vbufs of two ports are not among {before} bytes");
        // SAFETY: the memory is never unmapped.
        let exposed = unsafe { a.rail.expose(link, remap(ptr::null_mut()).into(), Access::Write) };
        assert_eq!(kept_from_children(), before + MIB);
        a.rail.unexpose(link, exposed.unwrap());
        assert_eq!(kept_from_children(), before);
        // The rest of a page that a buffer only shares must not be hidden with it.
        for part in [1..MIB, 0..MIB - 1] {
            let memory = remap(ptr::null_mut())[part].as_mut().into();
            // SAFETY: as above.
            assert_eq!(unsafe { a.rail.expose(link, memory, Access::Write) }, None);
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn every_send_that_succeeded_arrives_though_its_process_exits_at_once() {
    const COUNT: u64 = 40;
    for settings in ["", "rings=0"].map(on_device) {
        let mut endpoint = open(&settings);
        let (other, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
            (0..COUNT).for_each(|n| send(&mut side.endpoint, side.peer, n, 16 << 10));
            std::process::exit(0);
        });
        (0..COUNT).for_each(|n| expect(&mut endpoint, peer, n, 16 << 10));
        other.join();
    }
}
