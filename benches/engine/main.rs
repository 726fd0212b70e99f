//! The engine's parts, one at a time: `cargo bench --bench engine`.

mod credit;
mod matching;
mod parser;
mod pool;

criterion::criterion_group!(engine, credit::flow, pool::pool, parser::parser, matching::matching);
criterion::criterion_main!(engine);
