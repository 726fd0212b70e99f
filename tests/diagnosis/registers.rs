//! Registers through the library.

use std::time::{Duration, Instant};

use prepost::{Endpoint, Error, PeerId, Refusal, Register, Result, limits};

use crate::{
    common::{PATIENCE, Process, lost, open, poll_for, poll_until, spawn_peer},
    poll_forever,
};

fn read(endpoint: &mut Endpoint, peer: PeerId, register: Register) -> u64 {
    endpoint.read_register(&[peer], register, PATIENCE).unwrap().remove(0).unwrap()
}

fn write(endpoint: &mut Endpoint, peer: PeerId, register: Register, value: u64) -> Result<u64> {
    endpoint.write_register(&[peer], register, value, PATIENCE).unwrap().remove(0)
}

/// Four processes, each with its position in its scratch register.
fn four(endpoint: &mut Endpoint, rails: &str) -> (Vec<Process>, Vec<PeerId>) {
    let spawn = |position| {
        let (process, peer) = spawn_peer(endpoint, rails, (), poll_forever);
        write(endpoint, peer, Register::SCRATCH, position).unwrap();
        (process, peer)
    };
    (0..4).map(spawn).unzip()
}

#[test]
fn a_dead_target_in_each_position_gives_exactly_that_one_error() {
    for rails in ["rails=shm", "rails=tcp:lo"] {
        for dead in 0..4 {
            let mut endpoint = open(rails);
            let (mut processes, peers) = four(&mut endpoint, rails);
            processes[dead].kill();
            let results = endpoint.read_register(&peers, Register::SCRATCH, PATIENCE).unwrap();
            assert_eq!(results.len(), 4);
            for (position, result) in results.into_iter().enumerate() {
                match result {
                    Err(error) if position == dead => _ = lost(error, peers[dead]),
                    result => {
                        assert_eq!((result.unwrap(), position == dead), (position as u64, false))
                    }
                }
            }
        }
    }
}

#[test]
fn silent_targets_share_one_deadline_and_their_late_answers_are_dropped() {
    const DEADLINE: Duration = Duration::from_secs(2);
    let mut endpoint = open("rails=shm");
    let (processes, mut peers) = four(&mut endpoint, "rails=shm");
    processes[..3].iter().for_each(Process::stop);
    let mut other = open("rails=shm");
    let strangers = (0..5).map(|_| other.insert(&open("rails=shm").address()).unwrap());
    peers.extend([peers[3], strangers.last().unwrap()]);
    let start = Instant::now();
    let results = endpoint.read_register(&peers, Register::SCRATCH, Some(DEADLINE)).unwrap();
    assert!(start.elapsed() < 3 * DEADLINE);
    use Error::{Invalid, TimedOut};
    let is_right = matches!(
        results[..],
        [Err(TimedOut), Err(TimedOut), Err(TimedOut), Ok(3), Ok(3), Err(Invalid(_))]
    );
    assert!(is_right, "{results:?}");
    processes[0].resume();
    assert_eq!(read(&mut endpoint, peers[0], Register::TARGET_LIMIT), 64);
}

#[test]
fn the_limit_of_targets_is_kept() {
    let mut endpoint = open("rails=shm");
    let targets = [endpoint.insert(&endpoint.address()).unwrap(); limits::REGISTER_TARGETS + 1];
    let past = endpoint.read_register(&targets, Register::PEERS, PATIENCE);
    assert!(matches!(past, Err(Error::Limit { limit: 64, .. })));
    let within = endpoint.read_register(&targets[1..], Register::PEERS, PATIENCE).unwrap();
    assert_eq!(within.into_iter().map(Result::unwrap).collect::<Vec<_>>(), [1; 64]);
}

#[test]
fn the_same_user_on_the_same_host_writes_over_any_rail() {
    for rails in ["rails=shm", "rails=tcp:127.0.0.2", "rails=tcp:::1"] {
        let mut endpoint = open(rails);
        let (_target, peer) = spawn_peer(&mut endpoint, rails, (), poll_forever);
        assert_eq!(write(&mut endpoint, peer, Register::SCRATCH, 7).unwrap(), 7);
    }
}

#[test]
fn a_refused_write_changes_nothing() {
    let mut endpoint = open("rails=shm");
    let (_target, peer) = spawn_peer(&mut endpoint, "rails=shm", (), poll_forever);
    for (register, value, expected) in [
        (Register::IDENTITY, 1, Refusal::ReadOnly),
        (Register::CHANNEL_PEER, 1, Refusal::ReadOnly),
        (Register::WINDOW_LIMIT, 3, Refusal::BadValue),
        (Register::WINDOW_LIMIT, 257, Refusal::BadValue),
        (Register::BUDGET, u64::MAX, Refusal::BadValue),
        (Register::LOG_LEVEL, 6, Refusal::BadValue),
    ] {
        let before = read(&mut endpoint, peer, register);
        let error = write(&mut endpoint, peer, register, value).unwrap_err();
        assert!(matches!(error, Error::Refused { reason, .. } if reason == expected), "{error}");
        assert_eq!(read(&mut endpoint, peer, register), before);
    }
    let error = write(&mut endpoint, peer, Register(200), 0).unwrap_err();
    assert!(matches!(error, Error::Refused { reason: Refusal::UnknownRegister, .. }), "{error}");
    Register::all(1).for_each(|register| _ = read(&mut endpoint, peer, register));
}

#[test]
fn writes_change_the_budget_the_window_and_the_counters() {
    let mut endpoint = open("rails=shm");
    let (_target, peer) =
        spawn_peer(&mut endpoint, "rails=shm budget=0 rings=0 idle=1h", (), poll_forever);
    let flood = |endpoint: &mut Endpoint| {
        for _ in 0..2000 {
            endpoint.start_send((peer, 0), vec![0; 1500].into()).unwrap();
        }
    };
    flood(&mut endpoint);
    poll_until(&mut endpoint, |e| e.stats().protocols.withheld > 1900);
    assert!((1..100).contains(&read(&mut endpoint, peer, Register::UNEXPECTED_MESSAGES)));
    assert!(read(&mut endpoint, peer, Register::BUDGET_USED) <= 8 << 10);
    assert!(read(&mut endpoint, peer, Register::CHANNEL_PREPOSTS) > 4);

    assert_eq!(write(&mut endpoint, peer, Register::WINDOW_LIMIT, 4).unwrap(), 4);
    assert_eq!(write(&mut endpoint, peer, Register::BUDGET, 16 << 20).unwrap(), 16 << 20);
    flood(&mut endpoint);
    poll_until(&mut endpoint, |e| read(e, peer, Register::BUDGET_USED) > 4000 * 1500);
    assert!(read(&mut endpoint, peer, Register::CHANNEL_PREPOSTS) <= 4);

    let sent = read(&mut endpoint, peer, Register::BYTES_SENT);
    assert_eq!(write(&mut endpoint, peer, Register::RESET_COUNTERS, 5).unwrap(), 5);
    assert!(read(&mut endpoint, peer, Register::BYTES_SENT) < sent / 10);
}

#[test]
fn a_query_passes_a_backlog_that_has_no_credit() {
    const SETTINGS: &str = "rails=shm rings=0 window_limit=4";
    let (mut asker, mut target) = (open(SETTINGS), open(SETTINGS));
    let (peer, myself) =
        (asker.insert(&target.address()).unwrap(), asker.insert(&asker.address()).unwrap());
    let first = asker.start_send((peer, 0), vec![].into()).unwrap();
    poll_until(&mut asker, |asker| {
        target.progress();
        asker.take(first).unwrap().is_some()
    });
    for _ in 0..1000 {
        asker.start_send((peer, 0), vec![0; 1500].into()).unwrap();
    }
    poll_for(&mut asker, Duration::from_millis(50));
    assert_eq!(read(&mut asker, myself, Register::CHANNEL_CREDITS), 2);
    assert!(read(&mut asker, myself, Register::CHANNEL_BACKLOG) >= 998);
    assert!(read(&mut asker, myself, Register::CHANNEL_STALL_MS) > 0);

    // The asker is not polled again, so the write can only have gone with no credit for data.
    let result =
        asker.write_register(&[peer], Register::SCRATCH, 7, Some(Duration::from_millis(10)));
    assert!(matches!(result.unwrap()[..], [Err(Error::TimedOut)]));
    let itself = target.insert(&target.address()).unwrap();
    poll_until(&mut target, |target| read(target, itself, Register::SCRATCH) == 7);
    // A thousand sends are open, so a close that waited for them would not end.
    for endpoint in [asker, target] {
        let _ = endpoint.close(Some(Duration::ZERO));
    }
}
