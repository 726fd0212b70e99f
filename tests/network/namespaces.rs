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
    delivery::{fill_the_window, meet},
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

/// Has a far host fill its window over a slow cable, with a frame of ours unread, and `leave`.
fn frames_on_a_slow_cable_arrive(leave: Leave) {
    on_a_host(leave, |_, leave| {
        let far = FarHost::new(1);
        far.sh("tc qdisc add dev eth0 root tbf rate 500kbit burst 4k limit 1m");
        let mut process = far.spawn(leave, |mut line, leave| {
            let mut bare = meet("rails=tcp", &mut line);
            line.hear::<()>();
            line.say(fill_the_window(&mut bare));
            match leave {
                Leave::Exit => std::process::exit(0),
                Leave::Close => {
                    while !bare.rails.has_delivered(bare.links[0]) {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                }
            }
        });
        let mut bare = meet("rails=tcp", &mut process.line);
        assert!(bare.try_send(bare.links[0], b"never read"));
        process.line.say(());
        let sent: usize = process.line.hear();
        process.join();
        bare.fault();
        assert!(sent > 4 && bare.frames.len() == sent, "{} of {sent}", bare.frames.len());
    });
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
enum Leave {
    Close,
    Exit,
}

#[test]
#[ignore = "needs network namespaces"]
fn frames_still_on_a_slow_cable_arrive_after_their_sender_has_closed() {
    frames_on_a_slow_cable_arrive(Leave::Close);
}

#[test]
#[ignore = "needs network namespaces"]
fn frames_still_on_a_slow_cable_arrive_after_their_sender_has_exited() {
    frames_on_a_slow_cable_arrive(Leave::Exit);
}

#[test]
#[ignore = "needs network namespaces"]
fn a_frame_for_a_silent_host_is_never_delivered_and_holds_up_no_exit_for_long() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        let (_process, peer) = answering(&far, SHORT);
        let [mut polled, mut left_open] = [(); 2].map(|()| linked(SHORT, peer, 1));
        far.silence(0);
        for bare in [&mut polled, &mut left_open] {
            assert!(bare.try_send(bare.links[0], b"anyone?"));
        }
        polled.until(|bare| {
            assert!(bare.links.iter().all(|&link| !bare.rails.has_delivered(link)));
            !bare.faults.is_empty()
        });
        std::mem::forget(left_open);
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_link_with_data_in_flight_survives_an_outage_of_nearly_the_timeout() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        let (_process, peer) = answering(&far, "rails=auto timeout=60s");
        let mut bare = linked("rails=auto timeout=4s", peer, 1);
        far.silence(0);
        assert!(bare.try_send(bare.links[0], b"delayed"));
        bare.poll_for(Duration::from_millis(3600));
        far.mend(0);
        bare.until(|bare| {
            assert!(bare.faults.is_empty(), "{}", bare.faults[0]);
            bare.rails.has_delivered(bare.links[0])
        });
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_live_host_with_a_full_backlog_is_called_until_its_process_polls() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        far.sh("echo 1 >/proc/sys/net/core/somaxconn");
        let (process, peer) = answering(&far, SHORT);
        process.stop();
        let mut all = [(); 5].map(|()| Bare::open(SHORT));
        all.iter_mut().for_each(|bare| bare.connect(peer));
        let start = Instant::now();
        // The last one computes too, and so does not see its call time out.
        crate::bare::together(&mut all.each_mut()[..4], |_| start.elapsed().as_secs() >= 5);
        all[4].poll();
        process.resume();
        crate::bare::together(&mut all.each_mut(), |all| {
            all.iter().for_each(|it| assert!(it.faults.is_empty(), "{}", it.faults[0]));
            all.iter().all(|it| it.links.len() == 1)
        });
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_death_is_found_without_waiting_for_the_kernel_to_repeat_a_lost_call() {
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        let (mut process, peer) = answering(&far, "rails=tcp");
        let mut bare = Bare::open("rails=tcp timeout=600s");
        let call_from =
            |port| sh(&format!("echo {port} {port} >/proc/sys/net/ipv4/ip_local_port_range"));
        // Its repeats are lost too, which stretches the kernel's second to minutes.
        let chain = "chain calls { type filter hook output priority 0; tcp sport 20000 drop; }";
        sh(&format!("nft 'table inet lossy {{ {chain}; }}'"));
        call_from(20000);
        bare.connect(peer);
        call_from(20001);
        process.kill();
        let (start, fault) = (Instant::now(), bare.fault().to_string());
        assert!(fault.contains("nothing listens there") && start.elapsed() < SOON, "{fault}");
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_container_bridge_is_left_out_unless_it_is_named() {
    on_a_host((), |_, ()| {
        let _far = FarHost::new(1);
        sh("ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0");
        sh("ip link add veth0 master docker0 type veth peer name veth1; ip link set docker0 up");
        let own_sysfs = ["unshare", "--mount", "sh", "-ec", "mount -t sysfs none /sys; exec $0"];
        let process = Process::spawn_under(&own_sysfs, (), |_, ()| {
            let hosts =
                |name| format!("{:?}", Bare::open(&format!("rails={name}")).rails.hosts(name));
            assert_eq!([hosts("tcp"), hosts("tcp:docker0")], ["[10.0.0.1/24]", "[172.17.0.1/16]"]);
        });
        process.join();
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn another_host_reads_registers_and_writes_only_those_that_are_open() {
    use prepost::Register;

    use crate::common::{PATIENCE, open};
    on_a_host((), |_, ()| {
        let far = FarHost::new(1);
        for (more, expected) in [("", 32 << 20), ("open_registers=on", 7)] {
            let mut target = far.spawn(format!("rails=tcp {more}"), |mut line, settings| {
                let mut endpoint = open(&settings);
                line.say(endpoint.address().to_string());
                line.hear_polling::<()>(&mut endpoint);
            });
            let mut endpoint = open("rails=tcp");
            let peer = [endpoint.insert(&target.line.hear::<String>().parse().unwrap()).unwrap()];
            let written = endpoint.write_register(&peer, Register::BUDGET, 7, PATIENCE).unwrap();
            let read = endpoint.read_register(&peer, Register::BUDGET, PATIENCE).unwrap();
            assert_eq!(read[0].clone().unwrap(), expected);
            let refused = written[0].as_ref().is_err_and(|it| it.to_string().contains("own user"));
            assert_eq!(refused, more.is_empty());
        }
    });
}
