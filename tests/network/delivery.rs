//! What an open TCP link promises when its peer is slow, stopped, forked or gone.
#![allow(unsafe_code)]

use std::time::Duration;

use prepost::{
    Cause,
    internals::{
        rail::{Access, Rail, RailSet, Transfer},
        wire::{FRAME, Remote},
    },
};

use crate::{
    bare::{Bare, LO, assert_carries, link},
    common::{LIMIT, Line, Process, assert_pattern, isolated, pattern},
};

/// Links to the other end of `line`, which does the same.
pub fn meet(settings: &str, line: &mut Line) -> Bare {
    let mut bare = Bare::open(settings);
    let peer = bare.introduce(line);
    bare.connect(peer);
    bare.until(|bare| bare.links.len() == 1);
    line.say(());
    line.hear::<()>();
    bare
}

/// Sends full frames until one is refused, and says how many went.
pub fn fill_the_window(bare: &mut Bare) -> u64 {
    let link = bare.links[0];
    (0..).take_while(|&seed| bare.try_send(link, &pattern(seed, FRAME))).count() as u64
}

#[test]
fn every_flushed_frame_arrives_though_its_sender_exits_with_unread_bytes() {
    let mut process = Process::spawn((), |mut line, ()| {
        let mut bare = meet(LO, &mut line);
        line.hear::<()>();
        line.say(fill_the_window(&mut bare));
        std::process::exit(0);
    });
    let mut bare = meet(LO, &mut process.line);
    assert!(bare.try_send(bare.links[0], b"never read"));
    process.line.say(());
    let sent: u64 = process.line.hear();
    process.join();
    bare.try_send(bare.links[0], b"answered by a reset");
    assert_eq!(bare.fault().cause(), Cause::Died);
    assert!(sent > 4 && bare.frames.len() as u64 == sent, "{} of {sent}", bare.frames.len());
    (0..).zip(&bare.frames).for_each(|(seed, frame)| assert_pattern(seed, frame));
}

#[test]
fn a_sender_that_is_out_of_room_is_woken_when_the_peer_has_read() {
    let (mut a, mut b) = (Bare::open(LO), Bare::open(LO));
    link(&mut a, &mut b, 1);
    let sent = fill_the_window(&mut a);
    a.rails.set_sleeping(true);
    b.until(|b| b.frames.len() as u64 == sent);
    let mut woken = [rustix::event::PollFd::from_borrowed_fd(
        a.rails.descriptor().unwrap(),
        rustix::event::PollFlags::IN,
    )];
    b.until(|_| rustix::event::poll(&mut woken, Some(&Default::default())) == Ok(1));
    a.poll();
    assert!(a.try_send(a.links[0], &[0; FRAME]));
}

#[test]
fn a_stopped_peer_is_not_dead_even_with_its_window_shut() {
    const LEN: usize = 64 << 20;
    let mut process = Process::spawn((), |mut line, ()| {
        let mut target = vec![0; LEN];
        let mut bare = meet("rails=tcp:lo timeout=60s", &mut line);
        // SAFETY: the target outlives the rails.
        let exposed =
            unsafe { bare.rails.expose(bare.links[0], (&mut target[..]).into(), Access::Write) };
        line.say(exposed.unwrap().key);
        bare.until(|bare| bare.frames == [b"done"]);
        assert_pattern(1, &target);
    });
    let payload = pattern(1, LEN);
    let mut bare = meet("rails=tcp:lo timeout=2s", &mut process.line);
    let (link, to) = (bare.links[0], Remote { address: 0, key: process.line.hear() });
    process.stop();
    // SAFETY: the payload outlives the rails.
    let begun = unsafe { bare.rails.transfer(link, Access::Write, &[payload[..].into()], to, 0) };
    // Long enough for the kernel's window probes to come more than the timeout apart.
    bare.poll_for(Duration::from_secs(8));
    assert!(begun == Transfer::Pending && bare.transferred == 0 && bare.faults.is_empty());
    process.resume();
    bare.until(|bare| bare.transferred == 1 && bare.try_send(link, b"done"));
    process.join();
}

#[test]
fn writing_to_a_dead_peer_raises_no_signal() {
    isolated((), |()| {
        let (mut a, mut b) = (Bare::open(LO), Bare::open(LO));
        link(&mut a, &mut b, 1);
        drop(b);
        while a.try_send(a.links[0], b"anyone?") {
            a.rails.sleep(Duration::from_millis(1));
        }
        assert_eq!(a.fault().cause(), Cause::Died);
    });
}

#[test]
fn a_forked_child_that_drops_the_rails_closes_nothing_of_its_parents() {
    isolated((), |()| {
        let (mut a, mut b) = (Bare::open(LO), Bare::open(LO));
        link(&mut a, &mut b, 1);
        // SAFETY: this process has one thread.
        if unsafe { libc::fork() } == 0 {
            drop((a, b));
            std::process::exit(0);
        }
        let (_, status) =
            rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        assert_carries(&mut a, &mut b);
        link(&mut Bare::open(LO), &mut b, 1);
    });
}

#[test]
fn a_forked_child_does_not_hide_its_parents_death() {
    let mut process = Process::spawn((), |mut line, ()| {
        let bare = meet(LO, &mut line);
        // SAFETY: this process has one thread.
        if unsafe { libc::fork() } == 0 {
            line.hear::<()>();
            line.say("still here");
        }
        std::mem::forget(bare);
    });
    let mut bare = meet(LO, &mut process.line);
    assert_eq!(bare.fault().cause(), Cause::Died);
    process.line.say(());
    assert!(process.line.ready(LIMIT) && process.line.hear::<String>() == "still here");
}
