//! TCP on a kernel before Linux 5.4, which does not tell the peer's window.
#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use prepost::internals::{rail::Rail, wire::FRAME};

use crate::{
    bare::{Bare, LO, link, together},
    common::{assert_pattern, isolated, pattern},
    delivery::fill_the_window,
};

/// The size of `struct tcp_info` in Linux 4.18.
const OLD_INFO: u32 = 200;

static OLD: AtomicBool = AtomicBool::new(false);

/// Takes the place of the C library's, in this whole program.
#[unsafe(no_mangle)]
unsafe extern "C" fn getsockopt(
    socket: c_int,
    level: c_int,
    name: c_int,
    into: *mut c_void,
    len: *mut u32,
) -> c_int {
    // SAFETY: the caller vouches for both pointers.
    unsafe {
        if OLD.load(Relaxed) && (level, name) == (libc::IPPROTO_TCP, libc::TCP_INFO) {
            *len = OLD_INFO.min(*len);
        }
        libc::syscall(libc::SYS_getsockopt, socket, level, name, into, len) as c_int
    }
}

#[test]
fn every_frame_that_is_taken_reaches_a_host_where_nobody_reads() {
    isolated((), |()| {
        OLD.store(true, Relaxed);
        let (mut a, mut b) = (Bare::open(LO), Bare::open(LO));
        link(&mut a, &mut b, 1);
        for _ in 0..20 {
            let sent = fill_the_window(&mut a) as usize;
            assert!(sent > 4, "only {sent} frames for a round trip");
            a.until(|a| a.rails.has_delivered(a.links[0]));
            b.until(|b| b.frames.len() == sent);
            (0..).zip(&b.frames).for_each(|(seed, frame)| assert_pattern(seed, frame));
            together(&mut [&mut a, &mut b], |all| {
                all[0].try_send(all[0].links[0], &pattern(0, FRAME))
            });
            b.until(|b| b.frames.len() > sent);
            b.frames.clear();
        }
    });
}
