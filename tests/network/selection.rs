//! Which rails an endpoint opens, and which of them a peer gets.

use std::net::TcpListener;

use prepost::{
    Cause, Endpoint, SingleCopy,
    internals::rail::{Events, Rail, Rails},
};

use crate::{
    bare::{Bare, assert_carries, fail_to_link, link, settings},
    common::isolated,
};

fn refusal(text: &str) -> String {
    Rails::open(&settings(text)).err().expect("it opened").to_string()
}

#[test]
fn each_peer_gets_the_rails_that_both_ends_have() {
    for (ours, theirs, expected) in [
        ("tcp:lo", "tcp:lo", &["tcp:lo"][..]),
        ("tcp:lo,tcp:lo", "tcp:lo,tcp:lo", &["tcp:lo", "tcp:lo#2"]),
        ("tcp:lo,tcp:127.0.0.2", "tcp:127.0.0.3,tcp:lo", &["tcp:127.0.0.2", "tcp:lo"]),
        ("tcp:lo,tcp:lo", "tcp:127.0.0.0/8", &["tcp:lo"]),
        ("tcp:::1", "tcp:lo", &["tcp:::1"]),
        ("shm,tcp:lo", "tcp:lo,shm", &["shm"]),
        ("shm,tcp:lo", "tcp:lo", &["tcp:lo"]),
        ("tcp:lo", "shm,tcp:lo", &["tcp:lo"]),
    ] {
        let [mut a, mut b] = [ours, theirs].map(|rails| Bare::open(&format!("rails={rails}")));
        link(&mut a, &mut b, expected.len());
        assert_eq!(a.names(), expected);
        let with_siblings = if expected.len() > 1 { expected.len() } else { 0 };
        assert_eq!([a.with_siblings, b.with_siblings], [with_siblings; 2]);
        assert_carries(&mut a, &mut b);
        assert_carries(&mut b, &mut a);
    }
}

#[test]
fn an_endpoint_tells_its_rails_and_whether_it_may_copy_directly() {
    for (rails, mode) in [("shm,tcp:lo", SingleCopy::Off), ("tcp:lo", SingleCopy::Read)] {
        let endpoint = Endpoint::builder().rails(rails).single_copy(mode).open().unwrap();
        assert_eq!(endpoint.rail_names().collect::<Vec<_>>().join(","), rails);
        assert_eq!(endpoint.single_copy(), mode);
    }
}

#[test]
fn a_peer_with_no_rail_in_common_is_unreachable_and_the_error_says_why() {
    for (ours, theirs, reason) in [
        ("tcp:lo", "shm", "no network rail"),
        ("tcp:::1", "tcp:127.0.0.1", "no address of that family"),
    ] {
        let [mut a, mut b] = [ours, theirs].map(|rails| Bare::open(&format!("rails={rails}")));
        let address = b.address();
        let fault = fail_to_link(&mut a, &mut b, address);
        assert!(
            fault.cause() == Cause::Unreachable && fault.to_string().contains(reason),
            "{fault}"
        );
    }
}

#[test]
fn a_rail_that_does_not_exist_is_named_in_the_error() {
    let error = refusal("rails=shm,tcp:nosuch0");
    assert!(error.contains("tcp:nosuch0") && error.contains("lo 127.0.0.1/8"), "{error}");
    assert!(refusal("rails=verbs:nosuch0").contains("nosuch0"));
    assert!(refusal(&format!("rails={}", "tcp:lo,".repeat(31))).contains("limit of 30"));
}

#[test]
fn a_port_range_is_kept_to_and_a_full_one_is_named() {
    // No other test uses this address, so the ports on either side of this one are free.
    let taken = TcpListener::bind("127.0.0.77:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let text = format!("rails=tcp:127.0.0.77 tcp_ports={}-{}", port - 1, port + 1);
    let both = [Bare::open(&text), Bare::open(&text)];
    let mut ports = both.each_ref().map(|bare| bare.socket_address().port());
    ports.sort();
    assert_eq!(ports, [port - 1, port + 1]);
    let error = refusal(&text);
    assert!(error.contains(&format!("{} to {}", port - 1, port + 1)), "{error}");
}

#[test]
#[allow(unsafe_code)]
fn a_tcp_rail_with_no_links_makes_no_system_call_in_a_poll() {
    isolated((), |()| {
        let [mut a, mut b] = [(); 2].map(|()| Bare::open("rails=shm,tcp:lo"));
        link(&mut a, &mut b, 1);
        let mut events = Events::with_capacity(16);
        // SAFETY: from here on any system call but `exit` kills the process, which fails the test.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT), 0);
            (0..10_000).for_each(|_| a.rails.poll(&mut events));
            libc::syscall(libc::SYS_exit, 0);
        }
    });
}
