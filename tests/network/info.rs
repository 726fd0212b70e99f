//! `prepost info`.

use std::process::{Command, Output};

use serde_json::{Value, json};

fn info(rails: &str, flags: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_prepost"));
    command.arg("info").args(flags).env("PREPOST_RAILS", rails).output().unwrap()
}

#[test]
fn it_lists_the_rails_in_use_and_says_why_the_others_are_not() {
    let report: Value =
        serde_json::from_slice(&info(" TCP:127.0.0.1 ", &["--json"]).stdout).unwrap();
    assert_eq!(report["rails"], json!([{"name": "tcp:127.0.0.1", "description": "127.0.0.1/8"}]));
    let left_out = report["left_out"].as_array().unwrap();
    assert_eq!(left_out[0], json!({"name": "shm", "reason": "PREPOST_RAILS does not select it"}));
    assert!(left_out[1]["name"].as_str().unwrap().starts_with("verbs"));
}

#[test]
fn with_a_rail_that_does_not_exist_it_fails_and_still_shows_what_there_is() {
    let output = info("tcp:nosuch0", &[]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("tcp:nosuch0"));
    assert!(String::from_utf8_lossy(&output.stdout).contains("127.0.0.1/8: usable"));
}
