//! Linux 4.18, the oldest that prepost runs on, as far as seccomp can play it.

use std::{fs, os::unix::fs::PermissionsExt};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W};
use prepost::SharedBuffer;

use crate::{isolation::*, *};

/// Refuses every system call that came later, and the seal against future writes.
fn play_linux_4_18() {
    // The offsets of the call's number, and of the low halves of two of its arguments.
    let [number, second, third] = [0, 24, 32].map(|at| step(BPF_LD | BPF_W | BPF_ABS, 0, at));
    let fail = |error| step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | error as u32);
    filter(&mut [
        number,
        step(BPF_JMP | BPF_JGE | BPF_K, 1, libc::SYS_pidfd_send_signal as u32),
        fail(libc::ENOSYS),
        step(BPF_JMP | BPF_JEQ | BPF_K, 5, libc::SYS_fcntl as u32),
        second,
        step(BPF_JMP | BPF_JEQ | BPF_K, 3, libc::F_ADD_SEALS as u32),
        third,
        step(BPF_JMP | BPF_JSET | BPF_K, 1, libc::F_SEAL_FUTURE_WRITE as u32),
        fail(libc::EINVAL),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ]);
}

#[test]
fn every_length_arrives_on_every_rail() {
    isolated((), |()| {
        play_linux_4_18();
        for rails in RAILS {
            let mut endpoint = open(rails);
            let (other, peer) = spawn_peer(&mut endpoint, rails, (), |mut side, ()| {
                follow(&mut side.endpoint, side.peer);
            });
            lead(&mut endpoint, peer);
            other.join();
        }
    });
}

#[test]
fn a_peer_maps_a_shared_buffer_and_gets_no_way_to_write_it() {
    const LEN: usize = 100_000;
    const SETTINGS: &str = "rails=shm rings=0";
    isolated((), |()| {
        play_linux_4_18();
        [READ, WRITE].into_iter().for_each(|call| forbid(call, REFUSE));
        let mut buffer = SharedBuffer::new(LEN).unwrap();
        fill_pattern(LEN as u64, &mut buffer);
        let mut endpoint = open(SETTINGS);
        let (other, peer) = spawn_peer(&mut endpoint, SETTINGS, (), |mut side, ()| {
            recv_pattern(&mut side.endpoint, side.peer, LEN);
        });
        endpoint.send((peer, 1), &buffer, None).unwrap();
        assert_eq!(endpoint.stats().protocols.rendezvous_read, 1);
        other.join();

        let mut open = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let is_ours = |to: std::path::PathBuf| to.to_string_lossy().contains("prepost-buffer");
        let shown = open.find(|path| fs::read_link(path).is_ok_and(is_ours)).unwrap();
        // The link has the rights of the descriptor, and its target those of the file.
        for rights in [fs::symlink_metadata(&shown), fs::metadata(&shown)] {
            assert_eq!(rights.unwrap().permissions().mode() & 0o222, 0);
        }
    });
}

#[cfg(feature = "cli")]
#[test]
fn the_launcher_learns_how_its_ranks_end() {
    isolated((), |()| {
        play_linux_4_18();
        for code in [0, 7] {
            let status = std::process::Command::new(env!("CARGO_BIN_EXE_prepost"))
                .args(["run", "-n", "2", "--", "sh", "-c", &format!("exit {code}")])
                .status();
            assert_eq!(status.unwrap().code(), Some(code));
        }
    });
}
