//! Senders with far more open sends than one receiver's default budget holds.

use std::time::Instant;

use bytes::Bytes;
use prepost::{Endpoint, Filter, PeerId};

use crate::{
    RAILS,
    common::{PATIENCE, Process, Side, Usage, isolated, open, spawn_peer},
};

const MIB: f64 = (1 << 20) as f64;
const TARGET: usize = 48 << 20;
static ZEROS: [u8; 1024] = [0; 1024];

/// A process that starts `count` sends when it is told to, each with its number as its tag. Once they
/// have completed, it says by how much it grew.
fn flooder(hub: &mut Endpoint, rails: &str, count: u64, len: usize) -> (Process, PeerId) {
    spawn_peer(hub, rails, (count, len), |Side { mut endpoint, peer, mut line }, (count, len)| {
        line.hear::<()>();
        let before = Usage::now().resident;
        for tag in 0..count {
            endpoint.start_send((peer, tag), Bytes::from_static(&ZEROS[..len])).unwrap();
        }
        (0..count).for_each(|_| endpoint.wait_any(None).unwrap().result.unwrap());
        line.say(Usage::now().peak - before);
    })
}

pub fn memory() {
    println!("Growth when each sender's last message is taken first (target: at most 48 MiB)");
    for rails in RAILS {
        for (senders, count, len) in [(1, 4_000_000, 8), (64, 100_000, 8), (64, 10_000, 1024)] {
            isolated((rails.to_owned(), senders, count, len), grow);
        }
    }
}

fn grow((rails, senders, count, len): (String, usize, u64, usize)) {
    let (mut hub, mut buffer) = (open(&rails), vec![0; len]);
    let mut all: Vec<_> = (0..senders).map(|_| flooder(&mut hub, &rails, count, len)).collect();
    let before = Usage::now().resident;
    all.iter_mut().for_each(|(sender, _)| sender.line.say(()));
    for _ in 0..senders {
        hub.recv(Filter::tag(count - 1), &mut buffer, None).unwrap();
    }
    let mut next = vec![0; senders];
    for _ in 0..senders as u64 * (count - 1) {
        let envelope = hub.recv(Filter::any(), &mut buffer, PATIENCE).unwrap();
        assert_eq!(envelope.tag.0, next[envelope.peer.index()]);
        next[envelope.peer.index()] += 1;
    }
    let grown = Usage::now().peak - before;
    let theirs: usize = all.iter_mut().map(|it| it.0.line.hear_polling::<usize>(&mut hub)).sum();
    let (what, each) =
        (format!("{rails}, {senders} × {count} sends of {len} bytes"), theirs as u64);
    let (mib, each) = (grown as f64 / MIB, each / (senders as u64 * count));
    println!("  {what:<52} receiver {mib:.1} MiB, senders {each} bytes a send");
    assert!(grown <= TARGET, "the target is missed");
}

pub fn orders() {
    println!("Nanoseconds a message to receive 100,000 and 1,000,000 withheld ones, on shm");
    for order in ["in order", "in reverse", "shuffled", "shuffled and posted at once"] {
        let [few, many] = [100_000, 1_000_000].map(|count| receive(order, count));
        println!("  {order:<52} {few:.0} and {many:.0}");
    }
}

fn receive(order: &str, count: u64) -> f64 {
    let mut hub = open("rails=shm budget=1M");
    let (mut sender, peer) = flooder(&mut hub, "rails=shm", count + 1, 8);
    sender.line.say(());
    hub.recv((peer, count), &mut [0; 8], None).unwrap();
    let mut tags: Vec<_> = (0..count).collect();
    match order {
        "in order" => {}
        "in reverse" => tags.reverse(),
        _ => fastrand::Rng::with_seed(1).shuffle(&mut tags),
    }
    let start = Instant::now();
    if order.ends_with("at once") {
        tags.iter().for_each(|&tag| _ = hub.start_recv_lent((peer, tag)).unwrap());
        tags.iter().for_each(|_| hub.wait_any(PATIENCE).unwrap().result.unwrap());
    } else {
        tags.iter().for_each(|&tag| _ = hub.recv((peer, tag), &mut [0; 8], None).unwrap());
    }
    let took = start.elapsed();
    sender.line.hear_polling::<usize>(&mut hub);
    took.as_secs_f64() * 1e9 / count as f64
}
