//! Registers, and the commands that look into running endpoints.
#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod reg;
mod registers;
mod top;
mod why;

use std::{
    process::{Command, Output},
    thread,
    time::{Duration, Instant},
};

use common::{LIMIT, Side};

/// Runs `prepost` on shared memory, and gives its status, output and errors.
fn prepost(words: &str) -> (i32, String, String) {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "120", env!("CARGO_BIN_EXE_prepost")]);
    command.args(words.split_whitespace()).env("PREPOST_RAILS", "shm");
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [output, errors] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (status.code().unwrap(), output, errors)
}

/// Runs `prepost` again and again until its output has all of `wanted`, and returns that output.
#[track_caller]
fn eventually(words: &str, wanted: &[&str]) -> String {
    let start = Instant::now();
    loop {
        let (_, output, errors) = prepost(words);
        if wanted.iter().all(|text| output.contains(text)) {
            return output;
        }
        assert!(start.elapsed() < LIMIT / 4, "{wanted:?} never came in:\n{output}{errors}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// A process that only polls, until it is killed.
fn poll_forever(mut side: Side, (): ()) {
    loop {
        side.endpoint.park(None);
    }
}
