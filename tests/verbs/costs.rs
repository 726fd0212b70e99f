//! What each message asks of the adapter. `docs/verbs.md` has the table that this prints.

use prepost::{AdapterWork, Bytes, Endpoint, Filter, PeerId};

use crate::{common::*, work};

/// Send requests, their doorbells, receive requests, completions and registrations, for each
/// message and both ends together.
type Cost = [f64; 5];

fn counts(work: AdapterWork) -> [u64; 5] {
    let AdapterWork { send_requests, send_doorbells, receive_requests, completions, .. } = work;
    [send_requests, send_doorbells, receive_requests, completions, work.registrations]
}

/// Takes turns to send `burst` messages. It spins, since sleeping on a ring has a cost of its own.
fn rally(endpoint: &mut Endpoint, peer: PeerId, serves: bool, shape: Shape) -> [u64; 5] {
    let Shape { len, burst, turns } = shape;
    let payload = Bytes::from(vec![1; len]);
    let mut before = [0; 5];
    for turn in 0..2 * turns {
        if turn == turns {
            before = counts(work(endpoint));
        }
        let requests: Vec<_> = (0..burst)
            .map(|_| match (turn % 2 == 0) == serves {
                true => endpoint.start_send((peer, 1), payload.clone()),
                false => endpoint.start_recv(Filter::tag(1), prepost::BytesMut::with_capacity(len)),
            })
            .collect();
        for request in requests.into_iter().map(Result::unwrap) {
            let completion = loop {
                match endpoint.take(request).unwrap() {
                    Some(completion) => break completion,
                    None if endpoint.progress() => {}
                    None => std::thread::yield_now(),
                }
            };
            completion.result.unwrap();
        }
    }
    let after = counts(work(endpoint));
    std::array::from_fn(|n| after[n] - before[n])
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
struct Shape {
    len: usize,
    burst: usize,
    /// As many again go first, to warm up.
    turns: usize,
}

fn cost(settings: &str, shape: Shape) -> Cost {
    let settings = on_device(&format!("{settings} idle=1h"));
    let mut endpoint = open(&settings);
    let (mut other, peer) = spawn_peer(&mut endpoint, &settings, shape, |mut side, shape| {
        side.line.say(rally(&mut side.endpoint, side.peer, false, shape));
        side.line.barrier(&mut side.endpoint);
    });
    let ours = rally(&mut endpoint, peer, true, shape);
    let theirs: [u64; 5] = other.line.hear_polling(&mut endpoint);
    other.line.barrier(&mut endpoint);
    other.join();
    std::array::from_fn(|n| (ours[n] + theirs[n]) as f64 / (shape.turns * shape.burst) as f64)
}

#[test]
#[ignore = "needs an RDMA device"]
fn no_message_asks_more_of_the_adapter_than_its_protocol_needs() {
    let rows: [(&str, usize, usize, usize, Cost); 7] = [
        ("", 8, 1, 256, [1.1, 1.1, 0.0, 0.1, 0.0]),
        ("rings=0", 8, 1, 256, [1.1, 1.1, 1.1, 1.1, 0.0]),
        ("", 8, 64, 80, [0.1, 0.1, 0.0, 0.02, 0.0]),
        ("", 8192, 1, 64, [1.4, 1.2, 0.0, 0.2, 0.0]),
        ("", 65536, 1, 32, [4.0, 4.0, 0.0, 0.3, 0.0]),
        ("single_copy=read", 1 << 18, 1, 64, [3.3, 3.3, 0.0, 1.3, 2.0]),
        ("single_copy=write", 1 << 18, 1, 64, [5.3, 5.3, 0.0, 1.3, 2.0]),
    ];
    let mut within = true;
    println!("requests, doorbells, receives, completions, registrations");
    for (settings, len, burst, turns, most) in rows {
        let cost = cost(settings, Shape { len, burst, turns });
        println!("{cost:5.2?} for {len} bytes in bursts of {burst} {settings}");
        within &= cost.iter().zip(most).all(|(&cost, most)| cost <= most);
    }
    assert!(within);
}
