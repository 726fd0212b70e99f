//! Bells, sleep and wake: whatever is new is seen before the sleep, or ends it.

use std::rc::Rc;

use loom::thread;

use super::{
    queues::channel,
    rings::{Ends, read, ring, write},
};
use prepost_loom_tests::{
    doorbell::{Button, Doorbell},
    signal::{Duty, Signal},
    sync::{AtomicU32, Ordering::Relaxed, Shared},
};

/// A doorbell, and buttons for its first two bells.
fn doorbell() -> (Doorbell, [Button; 2]) {
    let memory = Shared::zeroed(136);
    (Doorbell::new(memory.clone()), [0, 1].map(|bell| Button::new(memory.clone(), bell)))
}

#[test]
fn each_frame_is_there_when_its_bell_is_answered_and_no_bell_is_lost() {
    send_and_answer(1);
    send_and_answer(2);
}

fn send_and_answer(links: usize) {
    loom::model(move || {
        let (doorbell, buttons) = doorbell();
        let (mut inbound, mut senders) = (Vec::new(), Vec::new());
        for mut button in buttons.into_iter().take(links) {
            let (mut outbound, mut receiver) = channel::<1>();
            receiver.post();
            inbound.push(receiver);
            senders.push(move || outbound.send(7) && !button.press());
        }
        let sending = thread::spawn(move || senders.iter_mut().all(|send| send()));
        let mut answered = 0;
        let mut poll = || {
            if doorbell.rung() {
                doorbell.answer(|bell| {
                    assert_eq!(inbound[bell].recv(), Some(7));
                    answered += 1;
                });
            }
        };
        poll();
        assert!(sending.join().unwrap());
        poll();
        assert_eq!(answered, links);
    });
}

#[test]
fn a_bell_is_heard_before_the_sleep_or_ends_it() {
    loom::model(|| {
        let (mut doorbell, [mut button, _]) = doorbell();
        let pressing = thread::spawn(move || button.press());
        doorbell.sleep(false);
        let heard = doorbell.rung();
        assert!(pressing.join().unwrap() || heard);
    });
}

#[test]
fn a_ring_frame_is_seen_before_the_sleep_or_ends_it_in_a_later_nap_too() {
    loom::model(|| {
        let (mut doorbell, [mut button, _]) = doorbell();
        let Ends { mut writer, mut reader } = ring();
        doorbell.sleep(true);
        assert!(button.must_wake() && !button.must_wake());
        let writing = thread::spawn(move || write(&mut writer, 12) && button.must_wake());
        doorbell.rise();
        doorbell.sleep(true);
        let seen = read(&mut reader).is_some();
        assert!(writing.join().unwrap() || seen);
    });
}

#[test]
fn room_in_a_full_ring_is_seen_before_the_sleep_or_ends_it() {
    loom::model(|| {
        let (mut doorbell, [mut button, _]) = doorbell();
        let Ends { mut writer, mut reader } = ring();
        while write(&mut writer, 60) {}
        let reading = thread::spawn(move || read(&mut reader).unwrap().1 && button.must_wake());
        doorbell.sleep(true);
        let seen = write(&mut writer, 60);
        assert!(reading.join().unwrap() || seen);
    });
}

/// A handle queues two commands, as a count, while the driver runs `announce` and looks.
fn queue_commands(announce: fn(&Signal)) -> (u32, [Duty; 2]) {
    let shared = Rc::new((Signal::default(), AtomicU32::new(0)));
    let handle = shared.clone();
    let queueing = thread::spawn(move || {
        [(); 2].map(|()| {
            handle.1.fetch_add(1, Relaxed);
            handle.0.queued()
        })
    });
    announce(&shared.0);
    (shared.1.load(Relaxed), queueing.join().unwrap())
}

#[test]
fn commands_are_seen_before_the_driver_sleeps_or_wake_it_once() {
    loom::model(|| {
        let (seen, duties) = queue_commands(Signal::sleep);
        assert!(seen == 2 || duties.contains(&Duty::Wake));
        assert_ne!(duties, [Duty::Wake; 2]);
    });
}

#[test]
fn no_command_is_left_waiting_for_a_driver_that_has_gone() {
    loom::model(|| {
        let (seen, duties) = queue_commands(Signal::leave);
        assert!(seen as usize + duties.iter().filter(|&&duty| duty == Duty::Discard).count() >= 2);
    });
}
