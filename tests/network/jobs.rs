//! Whole endpoints on two hosts. Run by `scripts/suites/30-network`.

use std::time::Duration;

use prepost::{Cause, Endpoint, PeerId};

use crate::{
    common::{
        Line, PATIENCE, Process, assert_pattern, bytes_sent, lost, open, pattern, poll_for,
        poll_until,
    },
    topology::{FarHost, on_a_host, sh},
};

#[test]
#[ignore = "needs network namespaces"]
fn a_job_on_two_hosts_uses_shared_memory_within_each_and_tcp_between_them() {
    const LEN: usize = 1 << 20;
    // Ranks 0 and 1 share a host, and so do 2 and 3.
    fn rank(mut line: Line, rank: usize) {
        let mut endpoint = open("rails=auto");
        line.say(endpoint.address().to_string());
        let all: Vec<String> = line.hear();
        for other in (1..4).map(|step| rank ^ step) {
            let peer = endpoint.insert(&all[other].parse().unwrap()).unwrap();
            let rail = if other / 2 == rank / 2 { "shm" } else { "tcp" };
            let before = bytes_sent(&endpoint, rail);
            let send = endpoint.start_send((peer, 0), pattern(rank as u64, LEN).into()).unwrap();
            let mut message = vec![0; LEN];
            endpoint.recv((peer, 0), &mut message, PATIENCE).unwrap();
            endpoint.wait(send, PATIENCE).unwrap().result.unwrap();
            assert_pattern(other as u64, &message);
            assert!(bytes_sent(&endpoint, rail) > before);
        }
        assert!((2 * LEN..3 * LEN).contains(&(bytes_sent(&endpoint, "tcp") as usize)));
    }
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        let mut job = [
            Process::spawn(0, rank),
            Process::spawn(1, rank),
            far.spawn(2, rank),
            far.spawn(3, rank),
        ];
        let all: Vec<String> = job.iter_mut().map(|process| process.line.hear()).collect();
        job.iter_mut().for_each(|process| process.line.say(&all));
        job.into_iter().for_each(Process::join);
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_silent_host_fails_its_operations_by_name_and_no_others() {
    on_a_host((), |_, ()| {
        fn echo(mut line: Line, (): ()) {
            let mut endpoint = open("rails=auto");
            let peer = line.introduce(&mut endpoint);
            while endpoint.recv((peer, 0), &mut [], None).is_ok() {
                endpoint.send((peer, 0), &[], None).unwrap();
            }
        }
        let (far, near) = (FarHost::new(1), Process::spawn((), echo));
        let mut endpoint = open("rails=auto timeout=2s");
        let mut processes = [far.spawn((), echo), near];
        let [silent, alive] = processes.each_mut().map(|it| it.line.introduce(&mut endpoint));
        let mut ping = |peer: PeerId| {
            endpoint.send((peer, 0), &[], PATIENCE)?;
            endpoint.recv((peer, 0), &mut [], Some(Duration::from_secs(20)))
        };
        assert!(ping(silent).is_ok() && ping(alive).is_ok());
        far.silence(0);
        assert_eq!(lost(ping(silent).unwrap_err(), silent), Cause::Silent);
        ping(alive).unwrap();
    });
}

const TWO_RAILS: &str = "rails=tcp:eth0,tcp:eth1 timeout=2s";
const MESSAGES: u64 = 60;

/// Eager, packetized and striped messages in turn.
fn length(message: u64) -> usize {
    [100, 9000, 2 << 20][message as usize % 3]
}

/// Each message must come once, whole and in order, whichever rail carried the ordered frames.
fn cut_in_mid_transfer(_: Line, cable: u8) {
    let far = FarHost::new(2);
    for n in 0..2 {
        sh(&format!("tc qdisc add dev eth{n} root tbf rate 400mbit burst 128k limit 4m"));
    }
    let mut receiver = far.spawn((), |mut line, ()| {
        let mut endpoint = open(TWO_RAILS);
        let peer = line.introduce(&mut endpoint);
        let mut buffer = vec![0; 2 << 20];
        for message in 0.. {
            // With a deadline a large message comes in frames, and without one it is striped.
            let timeout = PATIENCE.filter(|_| message % 4 == 0);
            let envelope = endpoint.recv((peer, 0), &mut buffer, timeout).unwrap();
            if message >= MESSAGES && envelope.len == 0 {
                return;
            }
            assert_eq!(envelope.len as usize, length(message));
            assert_pattern(message, &buffer[..length(message)]);
        }
    });
    let mut endpoint = open(TWO_RAILS);
    let peer = receiver.line.introduce(&mut endpoint);
    let cut = format!("tcp:eth{cable}");
    let send = |endpoint: &mut Endpoint, message| {
        endpoint.start_send((peer, 0), pattern(message, length(message)).into()).unwrap()
    };
    let sends: Vec<_> = (0..MESSAGES).map(|message| send(&mut endpoint, message)).collect();
    poll_until(&mut endpoint, |endpoint| bytes_sent(endpoint, &cut) > 4 << 20);
    far.silence(cable);
    for send in sends {
        endpoint.wait(send, PATIENCE).unwrap().result.unwrap();
    }

    far.mend(cable);
    let (before, mut message) = (bytes_sent(&endpoint, &cut), MESSAGES);
    while bytes_sent(&endpoint, &cut) < before + (1 << 20) {
        let send = send(&mut endpoint, message);
        endpoint.wait(send, PATIENCE).unwrap().result.unwrap();
        message += 1;
    }
    endpoint.send((peer, 0), &[], PATIENCE).unwrap();
    endpoint.close(PATIENCE).unwrap();
    receiver.join();
}

#[test]
#[ignore = "needs network namespaces"]
fn cutting_the_first_of_two_rails_loses_nothing_and_it_is_used_again_once_mended() {
    on_a_host(0, cut_in_mid_transfer);
}

#[test]
#[ignore = "needs network namespaces"]
fn cutting_the_second_of_two_rails_loses_nothing_and_it_is_used_again_once_mended() {
    on_a_host(1, cut_in_mid_transfer);
}

/// The send succeeds on a rail that is silent already, so only the close can move it.
#[test]
#[ignore = "needs network namespaces"]
fn a_send_on_a_rail_that_has_gone_silent_arrives_after_a_close_or_a_drop() {
    const SETTINGS: &str = "rails=tcp:eth0,tcp:eth1 timeout=12s";
    fn leave(_: Line, closes: bool) {
        let far = FarHost::new(2);
        let mut receiver = far.spawn((), |mut line, ()| {
            let mut endpoint = open(SETTINGS);
            let peer = line.introduce(&mut endpoint);
            let mut buffer = vec![0; 2 << 20];
            while endpoint.recv((peer, 0), &mut buffer, None).unwrap().len != 100 {}
            assert_pattern(7, &buffer[..100]);
        });
        let mut endpoint = open(SETTINGS);
        let peer = receiver.line.introduce(&mut endpoint);
        while ["tcp:eth0", "tcp:eth1"].iter().any(|rail| bytes_sent(&endpoint, rail) < 64 << 10) {
            endpoint.send((peer, 0), &vec![0; 2 << 20], None).unwrap();
        }
        poll_for(&mut endpoint, Duration::from_millis(100));
        far.silence(0);
        endpoint.send((peer, 0), &pattern(7, 100), None).unwrap();
        assert_eq!(endpoint.stats().failovers, 0);
        if closes {
            endpoint.close(PATIENCE).unwrap();
        } else {
            drop(endpoint);
        }
        receiver.join();
    }
    std::thread::scope(|threads| {
        threads.spawn(|| on_a_host(true, leave));
        on_a_host(false, leave);
    });
}
