//! The rails between two hosts. Run by `scripts/suites/30-network`, which installs the tools.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use prepost::{
    Address, Cause,
    internals::{
        rail::{Access, Rail},
        wire::Remote,
    },
};

use crate::{
    bare::Bare,
    common::{Line, Process},
    topology::{FarHost, on_a_host, sh},
};

const SHORT: &str = "rails=auto timeout=2s";
/// Far above the timeout, and far below the minutes that the kernel takes by itself.
const SOON: Duration = Duration::from_secs(20);

/// Starts rails on `far` that answer calls for ever, and gives their address.
fn answering(far: &FarHost, settings: &str) -> (Process, Address) {
    let mut process = far.spawn(settings.to_owned(), |mut line: Line, settings| {
        let mut bare = Bare::open(&settings);
        line.say(bare.address().to_string());
        bare.until(|_| false);
    });
    let address = process.line.hear::<String>().parse().unwrap();
    (process, address)
}

#[track_caller]
fn linked(settings: &str, peer: Address, links: usize) -> Bare {
    let mut bare = Bare::open(settings);
    bare.connect(peer);
    bare.until(|bare| {
        assert!(bare.faults.is_empty(), "{}", bare.faults[0]);
        bare.links.len() == links
    });
    bare
}

#[test]
#[ignore = "needs network namespaces"]
fn a_silent_host_is_found_whether_the_link_is_idle_sending_or_held_up() {
    on_a_host((), |_, ()| {
        let payload = vec![0; 64 << 20];
        let far = FarHost::new(1);
        let (process, peer) = answering(&far, SHORT);
        let mut all = [(); 3].map(|()| linked(SHORT, peer, 1));
        process.stop();
        let [_, sending, held_up] = &mut all;
        let (link, local) = (held_up.links[0], [payload[..].into()]);
        // SAFETY: the payload outlives the rails.
        unsafe { held_up.rails.transfer(link, Access::Write, &local, Remote::default(), 0) };
        held_up.poll_for(Duration::from_secs(3));
        assert!(held_up.faults.is_empty());

        far.silence(0);
        let start = Instant::now();
        assert!(sending.try_send(sending.links[0], b"anyone?"));
        crate::bare::together(&mut all.each_mut(), |all| {
            all.iter().all(|it| !it.faults.is_empty())
        });
        assert!(
            start.elapsed() < SOON && all.iter().all(|it| it.faults[0].cause() == Cause::Silent)
        );
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_host_that_goes_silent_before_its_process_has_answered_is_found() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        let (process, peer) = answering(&far, SHORT);
        process.stop();
        let mut bare = Bare::open(SHORT);
        bare.connect(peer);
        bare.poll_for(Duration::from_millis(300));
        far.silence(0);
        let start = Instant::now();
        assert!(bare.fault().cause() == Cause::Silent && start.elapsed() < SOON);
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn the_one_interface_that_works_is_used_and_without_it_the_error_lists_all() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(2);
        // One address has no route from here, and one is on both hosts, as a container bridge's is.
        let bridge = "ip address add 172.17.0.1/16 dev eth0";
        sh(bridge);
        far.sh(&format!("{bridge}; ip address add 192.168.7.2/24 dev eth0"));
        far.silence(0);
        let (_process, peer) = answering(&far, "rails=auto");
        assert_eq!(linked("rails=auto", peer, 1).names(), ["tcp"]);

        far.silence(1);
        let mut bare = Bare::open(SHORT);
        bare.connect(peer);
        let fault = bare.fault().to_string();
        let tried = ["shm", "10.0.0.2:", "10.1.0.2:", "172.17.0.1:", "192.168.7.2:"];
        assert!(tried.iter().all(|place| fault.contains(place)), "{fault}");
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn named_rails_pair_by_subnet_and_each_keeps_to_its_own_cable() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(2);
        let (_process, peer) = answering(&far, "rails=tcp:10.1.0.0/24,tcp:eth0 timeout=2s");
        let mut bare = linked("rails=tcp:eth0,tcp:eth1 timeout=2s", peer, 2);
        far.silence(0);
        assert_eq!(bare.fault().cause(), Cause::Silent);
        assert_eq!(bare.names(), ["tcp:eth1"]);

        bare.connect(peer);
        bare.poll_for(Duration::from_secs(3));
        assert!(bare.faults.is_empty(), "a peer that has a link is tried quietly");
        far.mend(0);
        bare.until(|bare| {
            bare.connect(peer);
            bare.links.len() == 2
        });
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn hosts_with_only_ipv6_reach_each_other() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        let only = |end| {
            format!("ip -4 address flush dev eth0; ip address add fd00::{end}/64 dev eth0 nodad")
        };
        sh(&only(1));
        far.sh(&only(2));
        let (_process, peer) = answering(&far, "rails=auto");
        assert_eq!(linked("rails=auto", peer, 1).names(), ["tcp"]);
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn frames_still_on_a_slow_cable_arrive_after_their_sender_has_closed() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        far.sh("tc qdisc add dev eth0 root tbf rate 500kbit burst 4k limit 1m");
        let mut process = far.spawn((), |mut line, ()| {
            let mut bare = crate::delivery::meet("rails=tcp", &mut line);
            line.hear::<()>();
            line.say(crate::delivery::fill_the_window(&mut bare));
        });
        let mut bare = crate::delivery::meet("rails=tcp", &mut process.line);
        assert!(bare.try_send(bare.links[0], b"never read"));
        process.line.say(());
        let sent: usize = process.line.hear();
        process.join();
        bare.fault();
        assert!(sent > 4 && bare.frames.len() == sent, "{} of {sent}", bare.frames.len());
    });
}
