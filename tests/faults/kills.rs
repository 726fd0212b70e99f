//! `kill -9` at random moments, from before the connection to the middle of every protocol.
//!
//! `KILLS` in the environment gives the number for each rail.

use std::{
    collections::HashMap,
    env,
    os::unix::process::ExitStatusExt,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use bytes::BytesMut;
use fastrand::Rng;
use prepost::{Endpoint, Error, Filter, Level, PeerId, Request, Stats, To};
use rustix::process::{Signal, getpid, kill_process};

use crate::{common::*, *};

on_each_rail!(survivors_of_random_kills_neither_hang_nor_leak_nor_see_a_wrong_byte);

const SETTINGS: [&str; 5] = [
    "",
    "single_copy=read idle=1ms",
    "single_copy=write",
    "single_copy=off",
    "rings=0 window_limit=4 budget=64K",
];

fn length(number: u64) -> usize {
    let mut random = Rng::with_seed(number);
    let longest = [8, 8, 200, 2000, 20_000, 70_000, 400_000][random.usize(..7)];
    random.usize(..=longest)
}

/// Endless checked traffic in both directions with one peer.
#[derive(Debug)]
struct Stream {
    peer: PeerId,
    started: [u64; 2],
    /// With the number of the message, for a receive.
    open: HashMap<Request, Option<u64>>,
    failure: Option<Error>,
}

impl Stream {
    fn new(peer: PeerId) -> Self {
        Self { peer, started: [0; 2], open: HashMap::new(), failure: None }
    }

    /// Checks what has completed and, unless the peer is lost, starts more.
    fn turn(&mut self, endpoint: &mut Endpoint) {
        self.open.retain(|&request, &mut number| {
            let Some(completion) = endpoint.take(request).unwrap() else { return true };
            match (completion.result.clone(), number) {
                (Err(error), _) => self.failure = Some(error),
                (Ok(()), Some(number)) => assert_filled(completion, number, length(number)),
                (Ok(()), None) => {}
            }
            false
        });
        // More sends than receives, so that some messages are unexpected.
        for (receives, depth) in [(false, 6), (true, 3)] {
            let open = self.open.values().filter(|number| number.is_some() == receives).count();
            for _ in open..depth {
                if self.failure.is_none() {
                    self.failure = self.start(endpoint, receives).err();
                }
            }
        }
    }

    fn start(&mut self, endpoint: &mut Endpoint, receives: bool) -> Result<(), Error> {
        let number = self.started[usize::from(receives)];
        self.started[usize::from(receives)] += 1;
        let level = [Level::Reusable, Level::Delivered, Level::Matched][number as usize % 3];
        let (filter, len) = ((self.peer, 0), length(number));
        let request = match receives {
            false => {
                endpoint.start_send(To::new(self.peer, 0).until(level), pattern(number, len).into())
            }
            true if number.is_multiple_of(2) => endpoint.start_recv_lent(filter),
            true => endpoint.start_recv(filter, BytesMut::with_capacity(len)),
        };
        self.open.insert(request?, receives.then_some(number));
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.failure.is_some() && self.open.is_empty()
    }
}

/// Streams until the peer is lost. After message `fuse.0`, a thread waits `fuse.1` and kills us.
fn stream(Side { mut endpoint, peer, .. }: Side, mut fuse: Option<(u64, Duration)>) {
    let mut stream = Stream::new(peer);
    poll_until(&mut endpoint, |endpoint| {
        if let Some((_, delay)) = fuse.take_if(|fuse| stream.started[1] >= fuse.0) {
            thread::spawn(move || {
                thread::sleep(delay);
                kill_process(getpid(), Signal::KILL)
            });
        }
        stream.turn(endpoint);
        stream.has_ended()
    });
}

fn survivors_of_random_kills_neither_hang_nor_leak_nor_see_a_wrong_byte(rails: String) {
    let kills = env::var("KILLS").map_or(50, |kills| kills.parse().unwrap());
    let mut slowest = Duration::ZERO;
    for (seed, settings) in (0..).zip(SETTINGS) {
        let settings = format!("{rails} pool_limit=1M budget=1M {settings}");
        slowest = slowest.max(survive(&settings, Rng::with_seed(seed), kills / SETTINGS.len()));
    }
    println!("{rails}: {kills} kills; the slowest report took {slowest:.1?}");
}

/// Returns the longest time from a death to its last failed request.
fn survive(settings: &str, mut random: Rng, kills: usize) -> Duration {
    let (heap_at_start, at_start) = (heap(), Usage::now());
    let mut endpoint = open(settings);
    let (tell, failures) = mpsc::channel();
    endpoint.on_peer_failure(move |failure| tell.send(failure.peer).unwrap());
    let (mut bystander, peer) = spawn_peer(&mut endpoint, settings, None, stream);
    let mut steady = Stream::new(peer);
    poll_until(&mut endpoint, |endpoint| {
        steady.turn(endpoint);
        steady.started[1] > 200
    });
    let (before, mut slowest) = (Usage::now(), Duration::ZERO);
    let from_anyone = post(&mut endpoint, Filter::tag(1), 0);

    for _ in 0..kills {
        let messages = if random.u8(..4) == 0 { 0 } else { random.u64(..100) };
        let fuse = (messages, Duration::from_micros(random.u64(..1500)));
        let (victim, peer) = spawn_peer(&mut endpoint, settings, Some(fuse), stream);
        let mut doomed = Stream::new(peer);
        poll_until(&mut endpoint, |endpoint| {
            steady.turn(endpoint);
            doomed.turn(endpoint);
            victim.line.ready(Duration::ZERO)
        });
        assert_eq!(victim.wait(LIMIT).signal(), Some(libc::SIGKILL));
        // Counted in waits, not by the clock, so that a loaded machine does not matter.
        let (died, mut quiet_waits) = (Instant::now(), 0);
        while !doomed.has_ended() {
            quiet_waits += u32::from(!endpoint.park(Some(Duration::from_millis(10))));
            assert!(quiet_waits < 100, "{settings}: no report in a second: {fuse:?}, {doomed:?}");
            doomed.turn(&mut endpoint);
        }
        slowest = slowest.max(died.elapsed());
        lost(doomed.failure.unwrap(), peer);
        assert_eq!(failures.try_iter().collect::<Vec<_>>(), [peer]);
        discard_held(&mut endpoint, peer);
    }

    assert!(steady.failure.is_none() && endpoint.take(from_anyone).unwrap().is_none());
    let held = |usage: Usage| (usage.descriptors, usage.mappings);
    poll_until(&mut endpoint, |_| held(Usage::now()) == held(before));
    bystander.kill();
    poll_until(&mut endpoint, |endpoint| {
        steady.turn(endpoint);
        steady.has_ended()
    });
    discard_held(&mut endpoint, steady.peer);
    let Stats {
        peers_connected,
        rings,
        bytes_reserved,
        messages_held,
        bytes_held,
        open_requests,
        ..
    } = endpoint.stats();
    assert_eq!([peers_connected, rings, bytes_reserved, messages_held, bytes_held], [0; 5]);
    assert_eq!(open_requests, 1, "only the receive from any source is left");
    drop((endpoint, steady, failures, bystander));
    assert_eq!(held(Usage::now()), held(at_start));
    assert!(heap() < heap_at_start + 16 * KIB, "{} bytes leaked", heap() - heap_at_start);
    slowest
}

fn discard_held(endpoint: &mut Endpoint, peer: PeerId) {
    while let Ok(Some(claim)) = endpoint.claim(Filter::any().source(peer)) {
        endpoint.discard(claim).unwrap();
    }
}
