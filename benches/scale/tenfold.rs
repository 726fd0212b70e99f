//! What ten times the work costs in time and in memory.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use prepost::{Level, To};
use serde::{Deserialize, Serialize};

use crate::{
    SIMULATED_PEERS,
    common::{PATIENCE, Process, Usage, open, spawn_peer},
    star::Star,
};

/// Containers double, so at any one size they may hold twice what is needed.
const MEMORY_TARGET: f64 = 20.0;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Work {
    Messages,
    OpenSends,
    PostedReceives,
    Peers,
}

pub fn run() {
    println!("Ten times the work (target: about ten times the cost, or less)");
    let sizes = [
        (Work::Messages, 500_000),
        (Work::OpenSends, 100_000),
        (Work::PostedReceives, 100_000),
        (Work::Peers, SIMULATED_PEERS / 10),
    ];
    for (work, count) in sizes {
        let [small, large] = [count, 10 * count].map(|count| least_of_three(work, count));
        let (time, memory) = (large.0.div_duration_f64(small.0), large.1 as f64 / small.1 as f64);
        let what = format!("{work:?}: {count} to {}", 10 * count);
        println!(
            "  {what:<52} time x{time:.1} ({:.0?}), memory x{memory:.1} ({} KiB)",
            large.0,
            large.1 >> 10
        );
        assert!(memory <= MEMORY_TARGET, "the target is missed");
    }
}

/// The time, and the growth of the peak resident size, each time in a new process.
fn least_of_three(work: Work, count: usize) -> (Duration, usize) {
    let measure = |_| {
        let mut process = Process::spawn((work, count), |mut line, (work, count)| {
            let before = Usage::now().resident;
            let time = work.time(count);
            line.say((time, Usage::now().peak - before));
        });
        process.line.hear()
    };
    (0..3).map(measure).min().unwrap()
}

impl Work {
    fn time(self, count: usize) -> Duration {
        if let Self::Peers = self {
            let start = Instant::now();
            Star::with_peers(count).disband();
            return start.elapsed();
        }
        let mut endpoint = open("rails=shm");
        let (mut other, peer) =
            spawn_peer(&mut endpoint, "rails=shm", (self, count), |mut side, plan| {
                let (work, count) = plan;
                side.line.say(());
                // In reverse, which is the worst order for a queue that is searched.
                for tag in (0..count as u64).rev() {
                    match work {
                        Self::PostedReceives => side.endpoint.send((side.peer, tag), &[], None),
                        Self::OpenSends => {
                            side.endpoint.recv((side.peer, tag), &mut [], None).map(drop)
                        }
                        _ => side.endpoint.recv((side.peer, 0), &mut [0; 8], None).map(drop),
                    }
                    .unwrap();
                }
                side.endpoint.send((side.peer, u64::MAX), &[], None).unwrap();
                side.line.hear_polling(&mut side.endpoint)
            });
        other.line.hear::<()>();
        let start = Instant::now();
        for tag in 0..count as u64 {
            let to = To::new(peer, tag).until(Level::Matched);
            match self {
                Self::PostedReceives => endpoint.start_recv((peer, tag), BytesMut::new()).map(drop),
                Self::OpenSends => endpoint.start_send(to, Bytes::new()).map(drop),
                _ => endpoint.send((peer, 0), &[7; 8], PATIENCE),
            }
            .unwrap();
        }
        endpoint.recv((peer, u64::MAX), &mut [], PATIENCE).unwrap();
        while let Some(completion) = endpoint.next_completion() {
            completion.result.unwrap();
        }
        start.elapsed()
    }
}
