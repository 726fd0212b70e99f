//! The default rails where the network is forbidden, or is not needed.

use std::{fs, process::Command};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use prepost::Job;

use crate::{
    isolation::{filter, step},
    *,
};

/// A host whose only interface is loopback, with an address of each family.
const HOST: [&str; 6] = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-ec",
    "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; exec $0",
];

/// Has seccomp fail the making of every socket of `family` with `errno`.
fn forbid_family(family: i32, errno: i32) {
    const FIRST_ARGUMENT: u32 = if cfg!(target_endian = "little") { 16 } else { 20 };
    filter(&mut [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 3, libc::SYS_socket as u32),
        step(BPF_LD | BPF_W | BPF_ABS, 0, FIRST_ARGUMENT),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, family as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ]);
}

fn listeners() -> usize {
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap());
    tables.concat().lines().filter(|row| row.split_whitespace().nth(3) == Some("0A")).count()
}

#[test]
fn the_default_rails_do_without_the_kinds_of_socket_that_are_forbidden() {
    use libc::{AF_INET, AF_INET6, AF_NETLINK};
    for (families, left) in [
        (vec![AF_NETLINK], 0),
        (vec![AF_INET6], 1),
        (vec![AF_INET], 1),
        (vec![AF_INET, AF_INET6], 0),
    ] {
        for errno in [libc::EPERM, libc::EAFNOSUPPORT] {
            let case = (families.clone(), errno, left);
            let process = Process::spawn_under(&HOST, case, |_, (families, errno, left)| {
                families.into_iter().for_each(|family| forbid_family(family, errno));
                let mut endpoint = open("rails=auto");
                assert_eq!(listeners(), left);
                assert_eq!(builder("rails=tcp").open().is_ok(), left > 0);
                let (other, peer) = spawn_peer(&mut endpoint, "rails=auto", (), |mut side, ()| {
                    recv_pattern(&mut side.endpoint, side.peer, 8);
                });
                send_pattern(&mut endpoint, peer, 8);
                other.join();
            });
            process.join();
        }
    }
}

#[test]
fn a_job_on_one_host_listens_on_the_network_only_if_it_is_told_to() {
    for (rails, listens) in [("", false), ("auto", true), ("shm,tcp", true)] {
        let case = (rails.to_owned(), listens);
        let process = Process::spawn_under(&HOST, case, |_, (rails, listens)| {
            // The rank only writes down what it is given, and this process then takes its place.
            let given = std::env::temp_dir().join(format!("prepost-env-{}", std::process::id()));
            Job::launch(1, |_| {
                let mut rank = Command::new("env");
                rank.env_clear().stdout(fs::File::create(&given).unwrap());
                rank
            })
            .unwrap();
            let text = fs::read_to_string(&given).unwrap() + "PREPOST_RAILS=" + &rails;
            fs::remove_file(given).unwrap();
            let variables = text.lines().filter_map(|line| line.split_once('='));
            for (name, value) in variables.filter(|pair| pair.0 != "PMI_FD") {
                // SAFETY: this process has one thread.
                unsafe { std::env::set_var(name, value) };
            }
            let _job = Job::from_env().unwrap();
            assert_eq!(listeners() > 0, listens);
        });
        process.join();
    }
}
