//! What needs the guest's two devices. Some of these cut links, so they run one at a time.

use std::{
    env, fs,
    process::{self, Command, Stdio},
};

use prepost::{Endpoint, PeerId};
use serde_json::Value;

use crate::{common::*, expect, send};

const BOTH: &str = "rails=verbs:rxe0,verbs:rxe1";

/// Runs `prepost` on both rails, and returns its output and the bytes that each rail carried.
fn on_both_rails(arguments: &[&str]) -> (String, [u64; 2]) {
    let folder = env::temp_dir().join(format!("stats-{}-{}", process::id(), arguments[0]));
    let output = Command::new(env!("CARGO_BIN_EXE_prepost"))
        .args(arguments)
        .env("PREPOST_RAILS", "verbs:rxe0,verbs:rxe1")
        .env("PREPOST_STATS", &folder)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let mut sent = [0; 2];
    for file in fs::read_dir(&folder).unwrap() {
        let stats: Value =
            serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        for (sum, rail) in sent.iter_mut().zip(["verbs:rxe0", "verbs:rxe1"]) {
            *sum += stats["rails"][rail]["bytes_sent"].as_u64().unwrap();
        }
    }
    println!("bytes on each rail: {sent:?}");
    (String::from_utf8(output.stdout).unwrap(), sent)
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn perf_bandwidth_puts_at_least_a_quarter_on_each_of_two_rails() {
    let (_, sent) = on_both_rails(&["perf", "bandwidth", "--size", "1048576"]);
    assert!(sent.iter().all(|&bytes| bytes > 1 << 20 && 4 * bytes >= sent[0] + sent[1]));
}

/// The suite builds the provider and the program.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn an_mpi_program_passes() {
    let launch = "mpi -- orterun --allow-run-as-root --oversubscribe --mca plm isolated -n 2";
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/mpi-messages");
    let (output, sent) = on_both_rails(&launch.split(' ').chain([program]).collect::<Vec<_>>());
    assert!(output.contains("passed"), "{output}");
    assert!(sent.iter().all(|&bytes| bytes > 1 << 20));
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
struct Cut(&'static str);

impl Cut {
    fn new(link: &'static str) -> Self {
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
