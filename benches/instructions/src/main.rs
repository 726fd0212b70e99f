//! Passes 8-byte messages between endpoints that take turns in one thread, so that no call waits.
//!
//! Callgrind counts what runs inside `counted`, and ends a sample at `sample_ends`. Each sample's
//! name goes to standard output. An argument selects the cases whose names contain it.

mod star;

use std::{env, hint::black_box, time::Duration};

use prepost::{Buffer, Bytes, BytesMut, Endpoint, Request, Result};

use self::star::{Side, Star};

/// The messages in a sample.
const BURST: usize = 64;
const WARM_UP: usize = 8;
const SAMPLES: usize = 41;
const DATA: u64 = 1;
const ACKNOWLEDGEMENT: u64 = 2;
static PAYLOAD: [u8; 8] = *b"8 bytes!";

type Buffers = [[u8; 8]; BURST];

struct Case {
    name: &'static str,
    senders: usize,
    /// How many messages of a burst arrive before their receive.
    early: usize,
    burst: fn(&mut Star, &mut Buffers) -> Result<()>,
}

const CASES: [Case; 7] = [
    Case { name: "blocking", senders: 1, early: 0, burst: |s, b| ping_pong(s, b, None) },
    Case { name: "timed", senders: 1, early: 0, burst: |s, b| ping_pong(s, b, Some(MINUTE)) },
    Case { name: "nonblocking", senders: 1, early: 0, burst: |s, b| stream(s, b, 0, wait_any) },
    Case { name: "owned", senders: 1, early: 0, burst: owned },
    Case { name: "wait", senders: 1, early: 0, burst: |s, b| stream(s, b, 0, wait_each) },
    Case { name: "four-senders", senders: 4, early: 0, burst: |s, b| stream(s, b, 0, wait_any) },
    Case {
        name: "half-early",
        senders: 1,
        early: HALF,
        burst: |s, b| stream(s, b, HALF, wait_any),
    },
];
const MINUTE: Duration = Duration::from_secs(60);
const HALF: usize = BURST / 2;

#[unsafe(no_mangle)]
#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    // Callgrind would not see this function end if it ended in a jump.
    black_box(());
}

#[unsafe(no_mangle)]
#[inline(never)]
fn sample_ends(name: &str) {
    println!("{name} {BURST}");
}

fn main() -> Result<()> {
    let wanted: Vec<_> = env::args().skip(1).collect();
    for (way, rail) in [("ring", "shm"), ("tcp", "tcp:lo")] {
        for case in &CASES {
            for side in [Side::Sender, Side::Receiver] {
                let name = format!("native/{way}/{}/{}", case.name, side.name());
                if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
                    measure(&name, case, side, Star::open(rail, case.senders)?)?;
                }
            }
        }
    }
    Ok(())
}

fn measure(name: &str, case: &Case, side: Side, mut star: Star) -> Result<()> {
    for _ in 0..WARM_UP {
        (case.burst)(&mut star, &mut [[0; 8]; BURST])?;
    }
    star.counted = Some(side);
    for _ in 0..SAMPLES {
        let (mut buffers, before) = ([[0; 8]; BURST], star.unexpected());
        (case.burst)(&mut star, &mut buffers)?;
        assert_eq!(buffers, [PAYLOAD; BURST], "{name}");
        assert_eq!(star.unexpected() - before, case.early, "{name}: early messages");
        sample_ends(name);
    }
    star.close()
}

/// `send` and `recv`. Only one direction is counted.
fn ping_pong(star: &mut Star, buffers: &mut Buffers, timeout: Option<Duration>) -> Result<()> {
    let (from, to) = (star.sources[0], star.senders[0].1);
    for buffer in buffers {
        star.send(|endpoint, to| endpoint.send((to, DATA), black_box(&PAYLOAD[..]), timeout))?;
        star.receive(|endpoint| endpoint.recv((from, DATA), black_box(buffer), timeout).map(drop))?;
        star.receiver.send((from, DATA), buffer, None)?;
        star.senders[0].0.recv((to, DATA), buffer, None)?;
    }
    Ok(())
}

/// `send_raw` and `recv_raw`, with `early` messages ahead of their receives.
fn stream(
    star: &mut Star,
    buffers: &mut Buffers,
    early: usize,
    collect: impl Fn(&mut Endpoint, &[Request]) -> Result<()>,
) -> Result<()> {
    let mut requests = Vec::with_capacity(BURST);
    let send = |star: &mut Star, count: usize| {
        let (share, mut open) = (count / star.senders.len(), Vec::with_capacity(BURST));
        star.send(|endpoint, to| {
            open.clear();
            let payload = [black_box(&PAYLOAD[..]).into()];
            for _ in 0..share {
                // SAFETY: the payload is static.
                open.extend(unsafe { endpoint.send_raw((to, DATA), &payload) }?);
            }
            collect(endpoint, &open)
        })
    };
    if early > 0 {
        let before = star.unexpected();
        send(star, early)?;
        while star.unexpected() < before + early {
            star.receive(|endpoint| {
                endpoint.progress();
                Ok(())
            })?;
        }
    }
    let sources: Vec<_> = star.sources.iter().copied().cycle().take(BURST).collect();
    star.receive(|endpoint| {
        for (&from, buffer) in sources.iter().zip(&mut *buffers) {
            let room = [black_box(&mut buffer[..]).into()];
            // SAFETY: the request is collected below, and an error ends the process.
            requests.push(unsafe { endpoint.recv_raw((from, DATA), &room) }?);
        }
        Ok(())
    })?;
    send(star, BURST - early)?;
    star.receive(|endpoint| collect(endpoint, &requests))?;
    acknowledge(star)
}

fn wait_any(endpoint: &mut Endpoint, requests: &[Request]) -> Result<()> {
    requests.iter().try_for_each(|_| endpoint.wait_any(None)?.result)
}

fn wait_each(endpoint: &mut Endpoint, requests: &[Request]) -> Result<()> {
    requests.iter().try_for_each(|&request| endpoint.wait(request, None)?.result)
}

/// `start_send` and `start_recv`, with buffers that are made and freed outside the count.
fn owned(star: &mut Star, buffers: &mut Buffers) -> Result<()> {
    let from = star.sources[0];
    let mut rooms: Vec<_> = buffers.iter().map(|it| BytesMut::with_capacity(it.len())).collect();
    star.receive(|endpoint| {
        rooms.drain(..).try_for_each(|room| endpoint.start_recv((from, DATA), room).map(drop))
    })?;
    star.send(|endpoint, to| {
        for _ in 0..BURST {
            endpoint.start_send((to, DATA), Bytes::from_static(black_box(&PAYLOAD[..])))?;
        }
        (0..BURST).try_for_each(|_| endpoint.wait_any(None)?.result)
    })?;
    star.receive(|endpoint| {
        for _ in 0..BURST {
            if let Buffer::Filled(room) = endpoint.wait_any(None)?.buffer {
                rooms.push(room);
            }
        }
        Ok(())
    })?;
    buffers.iter_mut().zip(rooms).for_each(|(buffer, room)| buffer.copy_from_slice(&room));
    acknowledge(star)
}

/// Ends a burst. It is counted, so that no work can hide in an uncounted poll.
fn acknowledge(star: &mut Star) -> Result<()> {
    for from in star.sources.clone() {
        star.receive(|endpoint| endpoint.send((from, ACKNOWLEDGEMENT), &[], None))?;
    }
    star.send(|endpoint, to| endpoint.recv((to, ACKNOWLEDGEMENT), &mut [], None).map(drop))
}
