//! Shows that the models can fail: with any one ordering or fence relaxed, one of them must.
//!
//! The places are found in the source, so a new one that no model needs fails this test too.

use std::{env, fs, path::Path, process::Command};

use prepost_loom_tests::sync::WEAKEN;

const STRONG: [&str; 5] = ["::Acquire", "::Release", "::AcqRel", "::SeqCst", "_fence();"];

fn strong_places() -> Vec<String> {
    let mut places = Vec::new();
    for attribute in
        include_str!("../../src/lib.rs").lines().filter(|line| line.starts_with("#[path"))
    {
        let file = attribute.split('"').nth(1).unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(file);
        for (index, line) in fs::read_to_string(source).unwrap().lines().enumerate() {
            if STRONG.iter().any(|strong| line.contains(strong)) {
                places.push(format!("{file}:{}", index + 1));
            }
        }
    }
    places
}

fn models_pass_with_weakened(place: &str) -> bool {
    let mut models = Command::new(env::current_exe().unwrap());
    // A failure within a bound is a failure, and is found sooner.
    models.env("LOOM_MAX_PREEMPTIONS", "2").env("RUST_BACKTRACE", "0");
    models.args(["--skip", "weakening"]).env(WEAKEN, place).output().unwrap().status.success()
}

#[test]
fn relaxing_any_one_ordering_or_fence_breaks_a_model() {
    assert!(models_pass_with_weakened("nowhere:0"));
    let mut places = strong_places();
    println!("{} places", places.len());
    assert!(!places.is_empty());
    places.retain(|place| models_pass_with_weakened(place));
    assert!(places.is_empty(), "no model notices the weakening of {places:#?}");
}
