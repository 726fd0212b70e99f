//! One match behind a queue of entries that do not match. The depth should make little difference.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use prepost::internals::matching::{Key, Pattern, Posted, Unexpected};

/// An MPI ignores some bits even of an exact tag.
const IGNORED: u64 = 1 << 63;

pub fn matching(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("matching");
    let key = |number: u32| Key { tag: number.into(), source: 0 };
    let pattern = |number: u32| Pattern::new(Some(0), number.into(), IGNORED);
    for depth in [0, 100, 10_000, 1_000_000] {
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        posted.open(0);
        for number in 0..depth {
            let waiter = posted.admit(number, pattern(number));
            posted.push(waiter);
            unexpected.push(key(number), ());
        }
        group.bench_function(BenchmarkId::new("posted", depth), |bencher| {
            bencher.iter(|| {
                let waiter = posted.admit(depth, pattern(depth));
                posted.push(waiter);
                posted.take(black_box(key(depth))).unwrap()
            });
        });
        group.bench_function(BenchmarkId::new("unexpected", depth), |bencher| {
            bencher.iter(|| {
                unexpected.push(key(depth), ());
                let found = unexpected.find(black_box(pattern(depth))).unwrap();
                unexpected.remove(found)
            });
        });
    }
}
