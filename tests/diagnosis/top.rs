//! `prepost top`, and who can see a status page.
#![allow(unsafe_code)]

use std::time::Duration;

use prepost::Filter;
use serde_json::Value;

use crate::{
    common::{PATIENCE, Process, open, poll_for, spawn_peer},
    eventually, poll_forever, prepost,
};

#[test]
fn it_shows_rates_and_the_rail_and_protocol_in_use() {
    let mut endpoint = open("rails=tcp:lo");
    let (sender, _) = spawn_peer(&mut endpoint, "rails=tcp:lo", (), |mut side, ()| {
        let (receiver, peer) =
            spawn_peer(&mut side.endpoint, "rails=tcp:lo", (), |mut side, ()| {
                while side.endpoint.recv((side.peer, 0), &mut [0; 8], None).is_ok() {}
            });
        let _receiver = receiver;
        loop {
            side.endpoint.send((peer, 0), &[0; 8], PATIENCE).unwrap();
            poll_for(&mut side.endpoint, Duration::from_millis(1));
        }
    });
    let words = format!("top --interval 300ms {}", sender.id());
    let view = eventually(&format!("{words} --json"), &[r#""state":"active""#, "eager"]);
    let row = &serde_json::from_str::<Value>(&view).unwrap()["endpoints"][0];
    assert_eq!((&row["pid"], &row["rails"][0]), (&sender.id().into(), &"tcp:lo".into()));
    let rate = |view: &str| {
        serde_json::from_str::<Value>(view).unwrap()["endpoints"][0]["sent_per_second"].as_f64()
    };
    let (_, views, _) = prepost(&format!("{words} --json --count 5"));
    let rates: Vec<_> = views.lines().filter_map(rate).collect();
    assert!(rates.len() == 5 && rates.iter().any(|&rate| rate > 0.0), "{views}");
    assert!(rates.iter().all(|&rate| rate < 2000.0), "{views}");
    eventually(&words, &["SENT/s", "tcp:lo", "eager", "/32M"]);
}

#[test]
fn a_killed_process_leaves_nothing_to_find() {
    let mut endpoint = open("rails=shm");
    let (mut process, _) = spawn_peer(&mut endpoint, "rails=shm", (), poll_forever);
    let pid = format!(r#""pid":{},"#, process.id());
    eventually("top --json --interval 50ms", &[&pid]);
    process.kill();
    assert!(!prepost("top --json --interval 50ms").1.contains(&pid));
}

#[test]
fn a_forked_child_does_not_pass_for_an_endpoint() {
    let mut parent = Process::spawn((), |mut line, ()| {
        let mut endpoint = open("rails=shm");
        endpoint.start_recv_lent(Filter::any()).unwrap();
        // SAFETY: this process has one thread, and the child only waits to be ended with it.
        let child = unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::sleep(180);
                libc::_exit(0);
            }
            child
        };
        line.say(child);
        line.hear_polling::<()>(&mut endpoint);
    });
    let child: i32 = parent.line.hear();
    assert_eq!(prepost(&format!("why {}", parent.id())).0, 0);
    let (status, _, errors) = prepost(&format!("why {child}"));
    assert!(status == 1 && errors.contains("has a prepost endpoint open"), "{errors}");
}

/// Without root there is no other user to be. But a process that is not dumpable is closed to its
/// own user by the same check in the kernel.
#[test]
fn another_user_gets_nothing() {
    const NOBODY: u32 = 65534;
    let mut owner = Process::spawn((), |mut line, ()| {
        let mut endpoint = open("rails=shm");
        if !rustix::process::geteuid().is_root() {
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
                .unwrap();
        }
        line.say(());
        line.hear_polling::<()>(&mut endpoint);
    });
    owner.line.hear::<()>();
    let stranger = Process::spawn(owner.id(), |_, pid| {
        if rustix::process::geteuid().is_root() {
            assert_eq!(prepost::internals::status::read_pages(pid).unwrap().len(), 1);
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(NOBODY)).unwrap();
        }
        let error = prepost::internals::status::read_pages(pid).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied);
    });
    stranger.join();
}
