//! Taking vbufs from the pool, and lending them.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use prepost::internals::vbuf::{Class, Loans, Pool};

pub fn pool(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pool");
    let (mut pool, loans) = (Pool::new(0), Loans::new(0));
    for class in [Class::CONTROL, Class::EAGER, Class::BULK] {
        group.bench_function(BenchmarkId::new("take_and_give", class.bytes()), |bencher| {
            bencher.iter(|| {
                let vbuf = pool.take(black_box(class)).unwrap();
                pool.give(black_box(vbuf));
            });
        });
        group.bench_function(BenchmarkId::new("lend_and_drop", class.bytes()), |bencher| {
            bencher.iter(|| loans.lend(&mut pool, black_box(class.bytes())));
        });
    }
}
