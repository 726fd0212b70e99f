//! Many senders flood one receiver, which has the default budget.

use std::time::{Duration, Instant};

use prepost::{Filter, internals::Settings};

use crate::{
    RAILS,
    common::{PATIENCE, Side, Usage, assert_pattern, isolated, open, pattern, spawn_peer},
};

const SENDERS: usize = 64;
const MIB: f64 = (1 << 20) as f64;

pub fn run() {
    println!("{SENDERS} senders flood one receiver (target: each gets half a fair share or more)");
    for rails in RAILS {
        for len in [8, 1024] {
            isolated((rails.to_owned(), len), flood);
        }
    }
}

fn flood((rails, len): (String, usize)) {
    let mut hub = open(&rails);
    let role = |Side { mut endpoint, peer, mut line }, len| {
        let payload = pattern(1, len);
        line.hear::<()>();
        while endpoint.send((peer, 0), &payload, None).is_ok() {}
    };
    let mut senders: Vec<_> =
        (0..SENDERS).map(|_| spawn_peer(&mut hub, &rails, len, role)).collect();
    let before = Usage::now().resident;
    senders.iter_mut().for_each(|(sender, _)| sender.line.say(()));
    // The receiver is busy elsewhere until every sender has been held back.
    while hub.park(Some(Duration::from_millis(500))) {}

    let mut buffer = vec![0; len];
    let mut receive_for = |time| {
        let (start, mut counts) = (Instant::now(), [0_usize; SENDERS]);
        while start.elapsed() < time {
            for _ in 0..1000 {
                counts[hub.recv(Filter::any(), &mut buffer, PATIENCE).unwrap().peer.index()] += 1;
                assert_pattern(1, &buffer);
            }
        }
        counts
    };
    receive_for(Duration::from_secs(1));
    let counts = receive_for(Duration::from_secs(3));

    let total: usize = counts.iter().sum();
    let least = (counts.iter().min().unwrap() * SENDERS) as f64 / total as f64;
    let grown = Usage::now().peak - before;
    let what = format!("{rails}, {len} bytes, {total} messages");
    println!("  {what:<52} least share {least:.2}, grew by {:.1} MiB", grown as f64 / MIB);
    let Settings { budget, pool_limit, .. } = Settings::default();
    assert!(least >= 0.5 && grown <= budget as usize + pool_limit, "the target is missed");
}
