//! `prepost lab`.

use std::{fs, path::PathBuf};

use crate::command::{assert_refused, printed};

/// Runs the lab, and returns what it printed and where it wrote.
fn lab(name: &str, args: &str) -> (String, PathBuf) {
    let out = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("lab-{name}"));
    let _ = fs::remove_dir_all(&out);
    let args = ["lab", "--out", out.to_str().unwrap()].into_iter().chain(args.split(' '));
    (printed(&args.collect::<Vec<_>>()), out)
}

/// Each window, with its throughput at the default threshold.
fn throughputs(name: &str, args: &str) -> Vec<(f64, f64)> {
    let table = fs::read_to_string(lab(name, args).1.join("lab.csv")).unwrap();
    let row = |line: &str| line.split(',').map(|cell| cell.parse().unwrap()).collect::<Vec<f64>>();
    let rows = table.lines().skip(1).map(row).filter(|row| row[2] == 50.0);
    rows.map(|row| (row[1], row[3])).collect()
}

fn assert_close(measured: f64, expected: f64, least: f64) {
    assert!((least..1.02).contains(&(measured / expected)), "{measured} against {expected}");
}

#[test]
fn throughput_is_the_lesser_of_the_link_rate_and_the_window_over_the_round_trip() {
    let rows = throughputs("form", "--latency 50us --bandwidth 1GB/s --sizes 2000 --thresholds 50");
    assert_eq!(rows.len(), 7);
    for (window, measured) in rows {
        // Two credits are reserved, and up to half a window waits to be returned.
        let by_window = |frames: f64| frames * 2000.0 / 102e-6;
        assert!(measured <= 1.02 * by_window(window - 2.0).min(1e9), "{window}: {measured}");
        assert!(measured >= 0.9 * by_window(window / 2.0).min(1e9), "{window}: {measured}");
    }
}

#[test]
fn senders_share_the_link() {
    let args = "--latency 50us --bandwidth 1GB/s --senders 8 --windows 4,64 --thresholds 50";
    let rows = throughputs("fan-in", args);
    assert_close(rows[0].1, 8.0 * 2.0 * 2000.0 / 102e-6, 0.9);
    assert_close(rows[1].1, 1e9, 0.95);
}

#[test]
fn a_slow_receiver_sets_the_pace() {
    let rows = throughputs("slow", "--receiver-time 10us --sizes 64 --windows 32 --thresholds 50");
    assert_close(rows[0].1, 64.0 / 10e-6, 0.95);
}

#[test]
fn the_recommendation_is_the_first_window_that_fills_the_link() {
    // The round trip holds 12 frames.
    let (text, out) = lab("advice", "--latency 11us --bandwidth 1GB/s --windows 4,8,32,128");
    assert!(text.contains("PREPOST_WINDOW_LIMIT=32\n") && !text.contains("No window"), "{text}");
    for (file, label) in [("window.svg", "throughput (MB/s)"), ("credits.svg", "time (µs)")] {
        assert!(fs::read_to_string(out.join(file)).unwrap().contains(label));
    }
    assert!(lab("short", "--link WAN --windows 8").0.contains("No window"));
}

#[test]
fn bad_figures_are_refused_with_what_is_accepted() {
    assert_refused(&["lab", "--windows", "3"], "from 4 to 256");
    assert_refused(&["lab", "--sizes", "2M"], "to 1MiB");
    assert_refused(&["lab", "--bandwidth", "100G"], "bits or bytes");
    assert_refused(&["lab", "--latency", "5"], "has a unit");
    assert_refused(&["lab", "--out", "/dev/null/plots"], "cannot create");
}
