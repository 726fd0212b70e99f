//! Throughput against window and return threshold.

use std::time::Duration;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use prepost::{
    Endpoint, Filter,
    internals::{
        Settings,
        rail::sim::{Fabric, Network},
    },
};

/// Too long for two to share a frame, so each message costs one credit.
static PAYLOAD: [u8; 1500] = [0; 1500];
const MESSAGES: usize = 1024;

/// The processor time for both ends to move a stream over the simulated rail. A small window or
/// threshold costs more polls and more credit-only frames. `prepost lab` shows the link's time.
pub fn flow(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("credit_flow");
    group.throughput(Throughput::Elements(MESSAGES as u64));
    for window_limit in [4, 16, 64, 256] {
        for return_percent in [25, 50, 75] {
            let network = Network::new(0, &[Fabric::default()]);
            let settings = Settings { window_limit, return_percent, ..Settings::default() };
            let [mut sender, mut receiver] =
                [(); 2].map(|()| Endpoint::with_rails(network.join(), settings.clone()));
            let peer = sender.insert(&receiver.address()).unwrap();
            let id = BenchmarkId::new(format!("window_{window_limit}"), return_percent);
            group.bench_function(id, |bencher| {
                bencher.iter(|| {
                    for _ in 0..MESSAGES {
                        receiver.start_recv_lent(Filter::any()).unwrap();
                        sender.start_send((peer, 0), Bytes::from_static(&PAYLOAD)).unwrap();
                    }
                    let mut open = 2 * MESSAGES;
                    while open > 0 {
                        network.advance(Duration::from_micros(1));
                        for endpoint in [&mut sender, &mut receiver] {
                            endpoint.progress();
                            while let Some(done) = endpoint.next_completion() {
                                done.result.unwrap();
                                open -= 1;
                            }
                        }
                    }
                });
            });
        }
    }
}
