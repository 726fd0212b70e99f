//! The engine's parts, one at a time: `cargo bench --bench engine`.

mod credit;
mod matching;
mod parser;
mod pool;

fn main() {
    let criterion = &mut criterion::Criterion::default().configure_from_args();
    credit::flow(criterion);
    pool::pool(criterion);
    parser::parser(criterion);
    matching::matching(criterion);
    criterion.final_summary();
}
