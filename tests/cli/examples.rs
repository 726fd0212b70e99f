//! Each example, started plainly and by `prepost run`.

use super::{Expect, example, limited, prepost};

#[test]
fn the_halo_exchange_matches_a_serial_run() {
    let line = |ranks| format!("100 steps on {ranks} processes match the serial run\n");
    assert_eq!(limited(example("halo")).succeeds(), line(4));
    for (ranks, rails) in [(2, "shm"), (7, "auto"), (3, "tcp:lo")] {
        let mut run = prepost(&format!("run -n {ranks} --"));
        assert_eq!(run.arg(example("halo")).env("PREPOST_RAILS", rails).succeeds(), line(ranks));
    }
}

#[test]
fn the_ball_of_the_ping_pong_counts_every_trip() {
    assert!(limited(example("ping_pong")).succeeds().starts_with("the ball came back 10000 times"));
}

#[test]
fn the_service_answers_every_job_and_holds_back_its_clients() {
    let report = limited(example("service")).succeeds();
    assert!(
        report.starts_with("6000 jobs, 24000 KiB, all answered correctly\nat most "),
        "{report}"
    );
    let waited: u64 =
        report.split("at most ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!(waited <= 1100, "{report}");
}

#[test]
fn every_worker_puts_its_note_in_a_slot_of_its_own() {
    let board = limited(example("put_get")).succeeds();
    let mut notes: Vec<_> = board.lines().collect();
    notes.sort();
    assert_eq!(notes, ["rank 1 was here", "rank 2 was here", "rank 3 was here"]);
}
