//! The process forks, runs a program, or is killed.

use std::{collections::BTreeSet, fs, process::Command};

use prepost::{Cause, Level, To};

use crate::*;

/// Forks. Gives the child's id in the parent, and `None` in the child.
fn fork() -> Option<i32> {
    // SAFETY: the processes that call this have one thread.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    (child != 0).then_some(child)
}

/// Leaves a child that does nothing until the test's end of the line closes.
fn fork_idle_child(line: &mut Line) {
    if fork().is_none() {
        line.ready(LIMIT);
        // SAFETY: this ends the process, and runs nothing of the parent's.
        unsafe { libc::_exit(0) };
    }
}

/// `kill -9` of the process alone, and not of its children.
fn kill_parent(process: &Process) {
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(process.id() as i32, libc::SIGKILL) }, 0);
}

#[test]
fn a_child_that_drops_or_closes_the_endpoint_disturbs_nothing_of_the_parents() {
    for (rails, closes) in RAILS.into_iter().flat_map(|rails| [(rails, false), (rails, true)]) {
        let mut endpoint = open(rails);
        let (process, peer) = spawn_peer(&mut endpoint, rails, closes, |mut side, closes| {
            (0..20).for_each(|_| follow(&mut side.endpoint, side.peer));
            let Some(child) = fork() else {
                if closes {
                    let _ = side.endpoint.close(PATIENCE);
                }
                return;
            };
            let mut status = -1;
            // SAFETY: `status` may be written.
            assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
            follow(&mut side.endpoint, side.peer);
            side.line.barrier(&mut side.endpoint);
        });
        (0..21).for_each(|_| lead(&mut endpoint, peer));

        // The parent still listens, too.
        let (mut process, mut late) = (process, open(rails));
        let again = late.insert(&endpoint.peer_address(peer).unwrap()).unwrap();
        late.send(To::new(again, 2).until(Level::Delivered), b"late", PATIENCE).unwrap();
        process.line.barrier(&mut endpoint);
        process.join();
    }
}

#[test]
fn neither_a_forked_child_nor_a_program_keeps_a_dead_peer_alive() {
    for rails in RAILS {
        let mut endpoint = open(rails);
        let (mut process, peer) = spawn_peer(&mut endpoint, rails, (), |mut side, ()| {
            follow(&mut side.endpoint, side.peer);
            fork_idle_child(&mut side.line);
            // It reads the line, so it too ends with the test.
            let mut program = Command::new("cat").spawn().unwrap();
            side.line.say(());
            program.wait().unwrap();
        });
        lead(&mut endpoint, peer);
        process.line.hear::<()>();
        kill_parent(&process);
        let error = endpoint.recv((peer, 1), &mut [], PATIENCE).unwrap_err();
        assert_eq!(lost(error, peer), Cause::Died);
    }
}

#[test]
fn a_forked_child_keeps_no_caller_waiting_for_a_dead_peer() {
    for rails in RAILS {
        let mut endpoint = open(rails);
        let (mut process, peer) = spawn_peer(&mut endpoint, rails, (), |mut side, ()| {
            fork_idle_child(&mut side.line);
            side.line.say(());
            side.line.hear()
        });
        process.line.hear::<()>();
        let request = endpoint.start_send((peer, 1), "never read".into()).unwrap();
        endpoint.progress();
        kill_parent(&process);
        lost(endpoint.wait(request, PATIENCE).unwrap().result.unwrap_err(), peer);
    }
}

fn open_descriptors_of_a_program() -> String {
    String::from_utf8(Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout).unwrap()
}

#[test]
fn a_program_inherits_no_descriptor() {
    for rails in RAILS {
        isolated(rails.to_owned(), |rails| {
            let before = open_descriptors_of_a_program();
            let mut endpoint = open(&rails);
            let (mut process, peer) = spawn_peer(&mut endpoint, &rails, (), |mut side, ()| {
                follow(&mut side.endpoint, side.peer);
                side.line.say(open_descriptors_of_a_program());
                side.line.hear()
            });
            lead(&mut endpoint, peer);
            assert_eq!(open_descriptors_of_a_program(), before);
            assert_eq!(process.line.hear::<String>(), before);
        });
    }
}

/// All that has a name in this process's namespaces, and could outlive a process.
fn named_things() -> BTreeSet<String> {
    let tables = ["/proc/net/unix", "/proc/sysvipc/shm", "/proc/sysvipc/sem"];
    let tables = tables.map(|table| fs::read_to_string(table).unwrap_or_default());
    let rows = tables.iter().flat_map(|table| table.lines().skip(1)).map(str::to_owned);
    let files = ["/dev/shm", "/run", "/var/tmp"].into_iter().flat_map(fs::read_dir).flatten();
    rows.chain(files.map(|file| file.unwrap().path().display().to_string())).collect()
}

#[test]
fn a_job_that_is_killed_leaves_nothing_behind() {
    let private = "for d in /dev/shm /run /var/tmp; do mount -t tmpfs none $d || exit; done; \
                   TMPDIR=/var/tmp XDG_RUNTIME_DIR=/run exec \"$0\"";
    let wrapper = ["unshare", "--map-root-user", "--mount", "--net", "--ipc", "sh", "-c", private];
    Process::spawn_under(&wrapper, (), |_, ()| {
        let before = named_things();
        let mut job = [true, false].map(|leads| {
            Process::spawn(leads, |mut line, leads| {
                let mut endpoint = open(SHM);
                let peer = line.introduce(&mut endpoint);
                (if leads { lead } else { follow })(&mut endpoint, peer);
                line.say(());
                line.hear_polling(&mut endpoint)
            })
        });
        introduce(&mut job);
        job.iter_mut().for_each(|process| process.line.hear());
        assert!(named_things().iter().any(|thing| thing.contains("prepost")));
        drop(job);
        assert_eq!(named_things(), before);
    })
    .join();
}
