//! `prepost perf`. These tests check what it reports, and never how fast anything is.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};

use super::{Expect, PREPOST, prepost};

fn perf(words: &str) -> Command {
    prepost(&format!("perf --round 0s {words}"))
}

fn figures(command: &mut Command) -> Vec<Value> {
    let output = command.arg("--json").succeeds();
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn listen() -> (Child, String) {
    let mut command = Command::new(PREPOST);
    command.args(["perf", "--listen"]).env("PREPOST_RAILS", "tcp:lo").stdout(Stdio::piped());
    let mut listener = command.spawn().unwrap();
    let address = BufReader::new(listener.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (listener, address)
}

#[test]
fn every_test_reports_a_figure_for_each_size_in_its_unit() {
    let tests = [
        ("latency", "ns", [0, 8, 200_000]),
        ("rate", "Mmsg/s", [0, 8, 3000]),
        ("bandwidth", "GB/s", [1, 8192, 200_000]),
        ("match", "ns", [1, 2, 1000]),
        ("touch", "ns", [1, 3000, 200_000]),
        ("duplex", "GB/s", [8, 3000, 200_000]),
        ("mixed", "GB/s", [8, 3000, 200_000]),
        ("put-latency", "ns", [1, 1024, 200_000]),
        ("get-latency", "ns", [0, 1024, 200_000]),
        ("put-bandwidth", "GB/s", [1, 1025, 200_000]),
        ("get-bandwidth", "GB/s", [1, 1025, 200_000]),
    ];
    for (test, unit, sizes @ [a, b, c]) in tests {
        let figures = figures(&mut perf(&format!("{test} --size {a},{b},{c}")));
        assert_eq!(figures.len(), sizes.len());
        for (figure, size) in figures.iter().zip(sizes) {
            let named = json!([figure["test"], figure["size"], figure["unit"], figure["rails"]]);
            assert_eq!(named, json!([test, size, unit, ["shm"]]));
            assert!(figure["value"].as_f64().unwrap() > 0.0, "{figure}");
        }
    }
}

#[test]
fn a_put_says_whether_it_went_in_packets() {
    let figures = figures(&mut perf("put-bandwidth --size 8,1M"));
    assert_eq!(figures[0]["protocols"], json!(["packets"]));
    assert_eq!(figures[1]["protocols"], json!(["single_copy"]));
}

#[test]
fn buffers_beyond_the_cache_arrive_whole() {
    assert_eq!(figures(&mut perf("cold --size 3000001"))[0]["unit"], "GB/s");
}

#[test]
fn a_flood_shows_the_memory_that_the_budget_allows() {
    let growth = figures(perf("flood --size 1K").env("PREPOST_BUDGET", "16M"))[0]["value"].clone();
    assert!((1.0..28.0).contains(&growth.as_f64().unwrap()), "{growth}");
}

#[test]
fn the_table_names_the_rail_and_protocol_of_each_size_and_can_be_drawn() {
    let plot = Path::new(env!("CARGO_TARGET_TMPDIR")).join("perf.svg");
    fs::write(&plot, "an earlier plot").unwrap();
    let table = perf("--size 8,1m --plot").arg(&plot).succeeds();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0].join(" "), "size latency (ns) rate (Mmsg/s) bandwidth (GB/s) rail protocol");
    assert_eq!([rows[1][0], rows[1][4], rows[1][5]], ["8", "shm", "eager"]);
    assert_eq!([rows[2][0], rows[2][4], rows[2][5]], ["1MiB", "shm", "rendezvous"]);
    let svg = fs::read_to_string(plot).unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("bandwidth on shm"));
}

#[test]
fn it_works_on_one_core() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap();
    let mut command = super::limited("taskset");
    command.args(["-c", &cpu.to_string(), PREPOST, "perf", "--round=1ms", "--size=8,256K"]);
    assert_eq!(figures(&mut command).len(), 6);
}

#[test]
fn one_side_listens_and_the_other_connects() {
    let (mut listener, address) = listen();
    let (_, errors) = perf(&format!("bandwidth --size 64K --connect {address}")).ends_with(1);
    assert!(errors.contains("standard input") && !errors.contains(&address[8..]), "{errors}");
    // The input stays open, as a terminal's does.
    let (input, mut typed) = std::io::pipe().unwrap();
    write!(typed, "\r\n {}\r\n", address.to_uppercase()).unwrap();
    let mut connect = perf("bandwidth --size 64K --connect -");
    connect.stdin(input);
    assert_eq!(figures(connect.env("PREPOST_RAILS", "tcp:lo"))[0]["rails"], json!(["tcp:lo"]));
    assert!(listener.wait().unwrap().success());
    writeln!(typed, "{address}").unwrap();
    connect.fails(1, "cannot reach the listening side");
}

#[test]
fn the_death_of_the_other_side_is_an_error_and_not_a_hang() {
    for test in ["latency", "bandwidth", "put-latency"] {
        let (mut listener, address) = listen();
        let sizes = ["8"; 2000].join(",");
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write!(file, "{address}").unwrap();
        let mut command = prepost(&format!("perf {test} --size {sizes} --connect"));
        command.arg(file.path());
        command.env("PREPOST_RAILS", "tcp:lo").stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut leader = command.spawn().unwrap();
        let mut lines = BufReader::new(leader.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        listener.kill().unwrap();
        listener.wait().unwrap();
        let output = leader.wait_with_output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{errors}");
        assert!(errors.contains(&format!("{test} at size 8: peer 0 on tcp:lo")), "{errors}");
    }
}

#[test]
fn bad_arguments_are_refused_before_anything_runs() {
    perf("latency --size 1G").fails(1, "latency takes a size from 0 to 256MiB");
    perf("flood --size 3").fails(1, "flood takes a size from 4 to 64KiB");
    perf("--size big").fails(2, "expected a size such as 8, 64K or 4MiB");
    perf("--cpus 0").fails(2, "expected two CPU numbers");
    perf("--connect localhost:80").fails(1, "cannot read \"localhost:80\"");
    perf("--connect /dev/null").fails(1, "got no address");
    perf("--connect /dev/zero").fails(1, "an address begins with \"prepost:\"");
    perf("--plot /no/such/directory.svg").fails(1, "cannot write \"/no/such/directory.svg\"");
}
