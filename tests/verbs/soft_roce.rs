//! What needs the guest's two devices. Some of these cut links, so they run one at a time.

use std::{
    fs,
    process::{Command, Stdio},
};

use prepost::{Endpoint, PeerId};
use serde_json::Value;

use crate::{common::*, expect, send};

const BOTH: &str = "rails=verbs:rxe0,verbs:rxe1";

/// Runs `prepost` on `rails`, and returns its output and the counters of each endpoint.
fn prepost_on(rails: &str, arguments: &[&str]) -> (String, Vec<Value>) {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_prepost"))
        .args(arguments)
        .env("PREPOST_RAILS", rails)
        .env("PREPOST_STATS", folder.path())
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let read =
        |file: fs::DirEntry| serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
    let counters = fs::read_dir(folder.path()).unwrap().map(|file| read(file.unwrap())).collect();
    (String::from_utf8(output.stdout).unwrap(), counters)
}

/// The same on both rails, with the bytes that each carried.
fn on_both_rails(arguments: &[&str]) -> (String, [u64; 2]) {
    let (output, counters) = prepost_on("verbs:rxe0,verbs:rxe1", arguments);
    let sent =
        |rail| counters.iter().map(|it| it["rails"][rail]["bytes_sent"].as_u64().unwrap()).sum();
    (output, ["verbs:rxe0", "verbs:rxe1"].map(sent))
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn perf_bandwidth_puts_at_least_a_quarter_on_each_of_two_rails() {
    let (_, sent) = on_both_rails(&["perf", "bandwidth", "--size", "1048576"]);
    assert!(sent.iter().all(|&bytes| bytes > 1 << 20 && 4 * bytes >= sent[0] + sent[1]));
}

/// The words that run a program of the suite's on two ranks.
fn mpi<'a>(port: &'a str, program: &'a str) -> Vec<&'a str> {
    let launcher = "-- orterun --allow-run-as-root --oversubscribe --mca plm isolated -n 2";
    ["mpi", "--port", port].into_iter().chain(launcher.split(' ')).chain([program]).collect()
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn an_mpi_program_passes_on_either_port() {
    for port in ["open-mpi", "libfabric"] {
        let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/mpi-messages");
        let (output, sent) = on_both_rails(&mpi(port, program));
        assert!(output.contains("passed"), "{output}");
        assert!(sent.iter().all(|&bytes| bytes > 1 << 20));
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn under_open_mpi_a_buffer_is_registered_once_and_again_only_when_its_pages_change() {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/mpi-reuse");
    let (output, counters) = prepost_on("verbs:rxe0", &mpi("open-mpi", program));
    assert!(output.contains("passed"), "{output}");
    let registrations = |it: &Value| it["rails"]["verbs:rxe0"]["adapter"]["registrations"].as_u64();
    assert_eq!(counters.iter().map(registrations).collect::<Vec<_>>(), [Some(1 + 6); 2]);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn check_waits_for_verbs_and_names_the_ports() {
    let words = ["run", "-n", "2", "--", env!("CARGO_BIN_EXE_prepost"), "check"];
    let (output, _) = prepost_on("verbs:rxe1,tcp:lo", &words);
    let row = output.lines().skip_while(|line| !line.starts_with("from")).nth(1).unwrap();
    assert!(row.contains("verbs:rxe1") && output.contains("slow: 0, failed: 0"), "{output}");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn ports_that_do_not_reach_each_other_leave_the_peers_on_tcp() {
    let mut endpoint = open("rails=verbs:rxe0,tcp:lo");
    let (other, peer) = spawn_peer(&mut endpoint, "rails=verbs:rxe1,tcp:lo", (), |mut side, ()| {
        expect(&mut side.endpoint, side.peer, 1, 1 << 20);
    });
    send(&mut endpoint, peer, 1, 1 << 20);
    assert_eq!(bytes_sent(&endpoint, "verbs:rxe0"), 0);
    endpoint.close(PATIENCE).unwrap();
    other.join();
}

/// One of the guest's links, down until this is dropped.
pub struct Cut(&'static str);

impl Cut {
    pub fn new(link: &'static str) -> Self {
        let cut = Self(link);
        cut.set("down");
        cut
    }

    fn set(&self, state: &str) {
        assert!(
            Command::new("ip").args(["link", "set", self.0, state]).status().unwrap().success()
        );
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        self.set("up");
    }
}

/// Sends a stream of large and small messages, and cuts `link` while many are under way.
fn stream_across_a_cut(endpoint: &mut Endpoint, peer: PeerId, link: &'static str) -> Cut {
    let sends = (0..STREAM).map(|n| endpoint.start_send((peer, n), pattern(n, length(n)).into()));
    let sends: Vec<_> = sends.map(Result::unwrap).collect();
    let mut cut = None;
    for (n, request) in sends.into_iter().enumerate() {
        endpoint.wait(request, PATIENCE).unwrap().result.unwrap();
        if n == 20 {
            assert!(["verbs:rxe0", "verbs:rxe1"].iter().all(|rail| bytes_sent(endpoint, rail) > 0));
            cut = Some(Cut::new(link));
        }
    }
    cut.unwrap()
}

const STREAM: u64 = 80;

fn length(n: u64) -> usize {
    [1 << 20, 8, 3000, 30_000][n as usize % 4]
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn cutting_either_of_two_rails_in_mid_transfer_loses_nothing_and_the_rail_comes_back() {
    for (link, rail) in [("rail0", "verbs:rxe0"), ("rail1", "verbs:rxe1")] {
        let settings = format!("{BOTH} idle=200ms");
        let mut endpoint = open(&settings);
        let (mut other, peer) = spawn_peer(&mut endpoint, &settings, (), |mut side, ()| {
            while side.line.hear_polling(&mut side.endpoint) {
                expect(&mut side.endpoint, side.peer, STREAM, 1 << 20);
            }
            (0..STREAM).for_each(|n| expect(&mut side.endpoint, side.peer, n, length(n)));
            while side.line.hear_polling(&mut side.endpoint) {
                expect(&mut side.endpoint, side.peer, STREAM, 1 << 20);
            }
        });
        // The second rail may come up well after the first.
        poll_until(&mut endpoint, |endpoint| {
            other.line.say(true);
            send(endpoint, peer, STREAM, 1 << 20);
            ["verbs:rxe0", "verbs:rxe1"].iter().all(|rail| bytes_sent(endpoint, rail) > 64 << 10)
        });
        other.line.say(false);
        drop(stream_across_a_cut(&mut endpoint, peer, link));
        assert_eq!((endpoint.stats().failovers, endpoint.stats().peers_failed), (1, 0));
        let before = bytes_sent(&endpoint, rail);
        poll_until(&mut endpoint, |endpoint| {
            other.line.say(true);
            send(endpoint, peer, STREAM, 1 << 20);
            bytes_sent(endpoint, rail) > before + (64 << 10)
        });
        other.line.say(false);
        endpoint.close(PATIENCE).unwrap();
        other.join();
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn cutting_the_only_rail_fails_the_peer_and_names_the_rail() {
    let mut endpoint = open("rails=verbs:rxe1");
    let (_other, peer) = spawn_peer(&mut endpoint, "rails=verbs:rxe1", (), |mut side, ()| {
        send(&mut side.endpoint, side.peer, 1, 8);
        poll_until(&mut side.endpoint, |_| false);
    });
    expect(&mut endpoint, peer, 1, 8);
    let _cut = Cut::new("rail1");
    let error = endpoint.recv((peer, 2), &mut [], PATIENCE).unwrap_err();
    assert!(error.to_string().contains("on verbs:rxe1"), "{error}");
    lost(error, peer);
}
