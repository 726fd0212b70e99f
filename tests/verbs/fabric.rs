//! What a real fabric does: outages, a switch with a small MTU, many peers. These change the guest's
//! network, so they run one at a time.

use std::{fs, process::Command, time::Duration};

use prepost::{Endpoint, PeerId, internals::Settings};

use crate::{common::*, ends::Port, expect, send, soft_roce::Cut};

const LONG: usize = 300_000;

fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A process that sends back what it gets. It has no `shm`, as if it were on another host.
fn echo(endpoint: &mut Endpoint, settings: &str) -> (Process, PeerId) {
    spawn_peer(endpoint, settings, (), |Side { mut endpoint, peer, .. }, ()| {
        let mut buffer = vec![0; LONG];
        while let Ok(envelope) = endpoint.recv(prepost::Filter::any(), &mut buffer, None) {
            endpoint.send((peer, envelope.tag.0), &buffer[..envelope.len as usize], None).unwrap();
        }
    })
}

/// Bounces a long message, and gives the bytes that each of `rails` sent of it.
fn bounce<const N: usize>(endpoint: &mut Endpoint, peer: PeerId, rails: [&str; N]) -> [u64; N] {
    let before = rails.map(|rail| bytes_sent(endpoint, rail));
    send(endpoint, peer, 1, LONG);
    expect(endpoint, peer, 1, LONG);
    std::array::from_fn(|at| bytes_sent(endpoint, rails[at]) - before[at])
}

/// What `work` logs as warnings.
fn warnings(work: impl FnOnce()) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    tracing::subscriber::with_default(log.with_writer(file.reopen().unwrap()).finish(), work);
    fs::read_to_string(file.path()).unwrap()
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn by_default_tcp_stands_by_and_carries_the_messages_while_the_only_port_is_down() {
    let mut endpoint = open("rails=auto verbs_ports=1 idle=200ms");
    let (_other, peer) = echo(&mut endpoint, "rails=verbs:rxe0,tcp:lo");
    let rails = ["verbs:rxe0", "tcp"];
    let is_on_verbs = |it: &mut Endpoint| bounce(it, peer, rails)[0] > 20_000;
    poll_until(&mut endpoint, is_on_verbs);
    assert!(endpoint.rail_names().eq(["shm", "verbs:rxe0", "tcp"]));
    let cut = Cut::new("rail0");
    for _ in 0..5 {
        bounce(&mut endpoint, peer, rails);
        poll_for(&mut endpoint, Duration::from_secs(2));
    }
    let [on_verbs, on_tcp] = bounce(&mut endpoint, peer, rails);
    assert!(on_verbs == 0 && on_tcp >= LONG as u64);
    drop(cut);
    poll_until(&mut endpoint, is_on_verbs);
    assert_eq!(endpoint.stats().peers_failed, 0);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_rail_that_stands_by_takes_no_part_of_a_message() {
    let mut endpoint = open("rails=verbs:rxe0,tcp:lo");
    let (_other, peer) = echo(&mut endpoint, "rails=auto verbs_ports=1");
    poll_until(&mut endpoint, |it| bounce(it, peer, ["verbs:rxe0"]) >= [LONG as u64]);
    assert!((0..5).all(|_| bounce(&mut endpoint, peer, ["tcp:lo"]) < [1000]));
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_peer_has_one_side_channel_for_all_its_ports_and_its_death_is_seen_there() {
    isolated((), |()| {
        const BOTH: &str = "rails=verbs:rxe0,verbs:rxe1";
        let sockets = || sh("ss -Htnp").matches(&format!("pid={},", std::process::id())).count();
        let mut endpoint = open(BOTH);
        let (mut other, peer) = echo(&mut endpoint, BOTH);
        poll_until(&mut endpoint, |it| {
            bounce(it, peer, ["verbs:rxe0", "verbs:rxe1"]).iter().all(|&it| it > 0)
        });
        poll_until(&mut endpoint, |_| sockets() == 1);
        assert!(bounce(&mut endpoint, peer, ["verbs:rxe0", "verbs:rxe1"]).iter().all(|&it| it > 0));
        other.kill();
        let error = endpoint.recv((peer, 2), &mut [], PATIENCE).unwrap_err();
        assert_eq!((lost(error, peer), sockets()), (prepost::Cause::Died, 0));
    });
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn falling_back_on_tcp_is_one_warning_with_the_reason() {
    for (ours, theirs, reason) in [
        ("rails=auto", "rails=tcp:lo", "it has no usable RDMA port"),
        ("rails=auto verbs_partition=0x8005", "rails=tcp:lo", "but the port has 0xffff"),
        ("rails=verbs:rxe0,tcp:lo", "rails=verbs:rxe1,tcp:lo", "does not answer ours"),
    ] {
        isolated(
            (ours.to_owned(), theirs.to_owned(), reason.to_owned()),
            |(ours, theirs, reason)| {
                let said = warnings(|| {
                    let mut endpoint = open(&ours);
                    let others = [(); 2].map(|()| echo(&mut endpoint, &theirs));
                    others.iter().for_each(|it| _ = bounce(&mut endpoint, it.1, []));
                    poll_for(
                        &mut endpoint,
                        Duration::from_secs(if ours.contains("auto") { 1 } else { 5 }),
                    );
                });
                assert!(
                    said.lines().count() == 1 && said.contains("TCP in place of verbs"),
                    "{said}"
                );
                assert!(said.contains(&reason), "{said}");
            },
        );
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_partition_a_service_level_and_a_traffic_class_can_be_set() {
    let settings = on_device("verbs_partition=0X7FFF verbs_service_level=3 verbs_traffic_class=96");
    let mut endpoint = open(&settings);
    let (_other, peer) = echo(&mut endpoint, &settings);
    assert!(bounce(&mut endpoint, peer, ["verbs:rxe0"]) >= [LONG as u64]);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn links_beyond_the_first_completion_queue_carry_frames_and_wake_a_sleeper() {
    let (mut a, mut b) = (Port::new(true), Port::new(false));
    let links: Vec<_> = (0..90).map(|_| a.connect(&mut b, 4)).collect();
    for (n, &(ours, theirs)) in links.iter().enumerate().step_by(8) {
        b.rail.set_sleeping(true);
        b.tick();
        a.send(ours, &[n as u8; 9]);
        assert!(b.wakes_within(LIMIT));
        b.rail.set_sleeping(false);
        assert_eq!(b.recv(theirs), [n as u8; 9]);
    }
}

/// Two more devices on a cable that takes 1,500 bytes, though both ports take 4,096.
struct NarrowPath;

impl NarrowPath {
    fn new() -> Self {
        sh("ip link add near mtu 4200 type veth peer name far mtu 4200
            ip rule add pref 100 lookup local; ip rule del pref 0
            for end in near:1:2 far:2:1; do
                IFS=: && set -- $end && unset IFS
                ip address add 10.0.2.$2/24 dev $1; ip link set $1 up
                echo 1 > /proc/sys/net/ipv4/conf/$1/accept_local
                ip rule add pref 1$2 iif $1 lookup local
                ip rule add pref 2$2 to 10.0.2.$3 lookup 2$2
                ip route add table 2$2 10.0.2.$3 dev $1 mtu lock 1500
                rdma link add $1 type rxe netdev $1
            done");
        Self
    }
}

impl Drop for NarrowPath {
    fn drop(&mut self) {
        sh("rdma link delete near; rdma link delete far; ip link delete near");
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_path_that_loses_packets_of_full_size_is_found_when_connecting_and_named() {
    let _path = NarrowPath::new();
    let probe = |verbs_mtu| {
        let mut near = Port::on("near", &Settings::default());
        let mut far = Port::on("far", &Settings { verbs_mtu, ..Settings::default() });
        let (link, _) = near.join(&mut far);
        near.until(|port| port.rail.probe(link)).map_err(|fault| fault.to_string())
    };
    let fault = probe(None).unwrap_err();
    assert!(
        fault.contains("packets of 4096 bytes are lost") && fault.contains("VERBS_MTU"),
        "{fault}"
    );
    assert_eq!(probe(Some(1024)), Ok(()));
}
