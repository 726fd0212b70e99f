//! `prepost check` on one host. `tests/mpi/test_cluster.py` has several.

use super::{Expect, PREPOST, prepost};

#[test]
fn a_host_with_two_ranks_checks_the_path_within_itself() {
    for rail in ["shm", "tcp:lo"] {
        let mut command = prepost(&format!("run -n 3 -- {PREPOST} check --json"));
        let output = command.env("PREPOST_RAILS", rail).succeeds();
        let report: serde_json::Value = serde_json::from_str(&output).unwrap();
        let [pair] = &report["pairs"].as_array().unwrap()[..] else { panic!("{output}") };
        assert!(pair["rails"][0] == rail && pair["failure"].is_null(), "{output}");
        assert!(pair["latency_us"].as_f64() > Some(0.0), "{output}");
    }
}

#[test]
fn without_a_launcher_it_says_how_to_start_it() {
    prepost("check").env("PREPOST_RAILS", "shm").fails(1, "mpiexec -n 4 prepost check");
}
