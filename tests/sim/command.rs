//! Running `prepost` with no settings from the environment.

use std::process::{Command, Output};

fn prepost(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_prepost")).args(args).env_clear().output().unwrap()
}

/// What the command prints, given that it succeeds.
pub fn printed(args: &[&str]) -> String {
    let output = prepost(args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn assert_refused(args: &[&str], reason: &str) {
    let output = prepost(args);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains(reason), "{args:?}: {message}");
}
