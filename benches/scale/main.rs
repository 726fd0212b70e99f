//! How memory, latency and fairness change with the number of peers, requests and messages.
//!
//! `cargo bench --bench scale [-- PART...]`. A miss of a target for memory or fairness fails the
//! run. Times are only reported, as they depend on what else the machine does.

mod bound;
#[path = "../../tests/common/mod.rs"]
mod common;
mod fairness;
#[path = "../../tests/common/heap.rs"]
mod heap;
mod idle;
mod latency;
mod star;
mod tenfold;

use std::{env, process::ExitCode};

const PARTS: [(&str, fn()); 6] = [
    ("bound", bound::memory),
    ("orders", bound::orders),
    ("idle", idle::run),
    ("latency", latency::run),
    ("fairness", fairness::run),
    ("tenfold", tenfold::run),
];
const RAILS: [&str; 2] = ["rails=shm", "rails=tcp:lo"];
const PROCESSES: usize = 256;
const SIMULATED_PEERS: usize = 16_384;

fn main() -> ExitCode {
    let wanted: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no part {unknown:?}; the parts are {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            run();
        }
    }
    ExitCode::SUCCESS
}
