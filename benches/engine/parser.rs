//! `parse_header` on the headers that most frames have.

use std::hint::black_box;

use criterion::Criterion;
use prepost::internals::{
    memory::{Span, SpanMut},
    wire::{Cache, CreditHeader, MatchHeader, Notice, Offer, parse_header},
};

pub fn parser(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("parse_header");
    let mut bench = |name, emit: &dyn Fn(&mut Cache, &mut SpanMut<'_>)| {
        let (mut frame, mut cache) = ([0; 128], Cache::default());
        emit(&mut Cache::default(), &mut SpanMut::from(&mut frame[..]));
        group.bench_function(name, |bencher| {
            bencher.iter(|| parse_header(&black_box(Span::from(&frame[..])), &mut cache).unwrap());
        });
    };
    let (stamp, label) = (CreditHeader::default(), MatchHeader::new(Some(1)).with_data(2));
    let offer = Offer { send: 1, len: 1 << 20, deferred: false, writes: true, remote: None };
    bench("cached", &|cache, out| cache.emit_eager(MatchHeader::new(Some(0)), stamp, out));
    bench("tag_and_data", &|cache, out| cache.emit_eager(label, stamp, out));
    bench("announce", &|cache, out| cache.emit_announce(label, offer, stamp, out));
    bench("credit", &|_, out| Notice::Credit.emit(stamp, out));
}
