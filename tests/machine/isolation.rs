//! Containers: system calls that are forbidden, process ids that mean something else, no `/dev/shm`.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

use crate::*;

/// Has seccomp take `action` whenever this process makes the system call `number`.
pub fn forbid(number: c_long, action: u32) {
    filter(&mut [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, number as u32),
        step(BPF_RET | BPF_K, 0, action),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ]);
}

/// An instruction of a filter, which skips `jf` more if it is a comparison that fails.
pub fn step(code: u32, jf: u8, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf, k }
}

/// Has seccomp run `steps` for each system call of this process and its children.
pub fn filter(steps: &mut [sock_filter]) {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program is valid for the length of the call.
    let failed = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(failed, 0);
}

pub const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
pub const READ: c_long = libc::SYS_process_vm_readv;
pub const WRITE: c_long = libc::SYS_process_vm_writev;

/// Runs `role` in two processes, each under its wrapper. Returns how many parts of
/// each one's messages moved by a single copy.
fn converse<A>(
    settings: &str,
    ends: [(&[&str], A); 2],
    role: fn(Line, (String, bool, A)),
) -> [u64; 2]
where
    A: serde::Serialize + serde::de::DeserializeOwned,
{
    let mut leads = false;
    let mut job = ends.map(|(wrapper, argument)| {
        leads = !leads;
        Process::spawn_under(wrapper, (settings.to_owned(), leads, argument), role)
    });
    introduce(&mut job);
    let copies = job.each_mut().map(|process| process.line.hear());
    job.into_iter().for_each(Process::join);
    copies
}

/// Talks before and after `between`, and reports the single copies after it.
fn take_part(mut line: Line, settings: &str, leads: bool, between: impl FnOnce()) {
    let mut endpoint = open(settings);
    let peer = line.introduce(&mut endpoint);
    let mut talk = || {
        (if leads { lead } else { follow })(&mut endpoint, peer);
        let protocols = endpoint.stats().protocols;
        protocols.rendezvous_read + protocols.rendezvous_write
    };
    let before = talk();
    between();
    line.say(talk() - before);
}

#[test]
fn large_messages_take_a_single_copy_where_nothing_forbids_it() {
    let copies = converse(
        "rails=shm single_copy=read",
        [(&[], ()), (&[], ())],
        |line, (settings, leads, ())| {
            // Yama, where it is on, would allow only a parent. Without Yama this fails, harmlessly.
            let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
            take_part(line, &settings, leads, || {});
        },
    );
    assert!(copies.iter().all(|&copies| copies > 0));
}

#[test]
fn large_messages_arrive_whichever_end_may_not_read_or_write_the_other() {
    let calls = [vec![], vec![READ], vec![WRITE], vec![READ, WRITE]];
    for (index, ours) in calls.iter().enumerate() {
        for theirs in &calls[index.max(1)..] {
            let copies = converse(
                SHM,
                [(&[], ours.clone()), (&[], theirs.clone())],
                |line, (rails, leads, calls)| {
                    calls.into_iter().for_each(|call| forbid(call, REFUSE));
                    take_part(line, &rails, leads, || {});
                },
            );
            if ours.len() == 2 {
                assert_eq!(copies, [0, 0]);
            }
        }
    }
}

#[test]
fn large_messages_arrive_when_the_ban_comes_after_the_probe() {
    for mode in ["auto", "read", "write"] {
        let settings = format!("{SHM} single_copy={mode}");
        let copies = converse(&settings, [(&[], ()), (&[], ())], |line, (settings, leads, ())| {
            take_part(line, &settings, leads, || {
                [READ, WRITE].into_iter().for_each(|call| forbid(call, REFUSE));
            });
        });
        assert_eq!(copies, [0, 0]);
    }
}

#[test]
fn with_single_copy_off_a_sandbox_that_kills_for_those_calls_never_sees_one() {
    converse("rails=shm single_copy=off", [(&[], ()), (&[], ())], |line, (settings, leads, ())| {
        [READ, WRITE].into_iter().for_each(|call| forbid(call, libc::SECCOMP_RET_KILL_PROCESS));
        take_part(line, &settings, leads, || {});
    });
}

/// Yama is not in every kernel. A process that cannot be dumped fails the same check of the right
/// to trace it, for a peer that has no `CAP_SYS_PTRACE`.
#[test]
fn large_messages_arrive_between_processes_that_may_not_trace_each_other() {
    let copies = converse(SHM, [(&[], ()), (&[], ())], |line, (settings, leads, ())| {
        use rustix::{process::*, thread::*};
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::SYS_PTRACE);
        set_capabilities(None, sets).unwrap();
        set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        take_part(line, &settings, leads, || {});
    });
    assert_eq!(copies, [0, 0]);
}

#[test]
fn messages_arrive_where_membarrier_is_forbidden() {
    converse(SHM, [(&[], ()), (&[], ())], |line, (settings, leads, ())| {
        forbid(libc::SYS_membarrier, REFUSE);
        take_part(line, &settings, leads, || {});
    });
}

/// In a namespace each process is number 1, and without randomisation both have their buffers at
/// the same addresses. So a copy aimed by the peer's own idea of its id would succeed, wrongly.
#[test]
fn processes_in_different_pid_namespaces_never_copy_from_the_wrong_one() {
    let inside: &[&str] =
        &["unshare", "--map-current-user", "--pid", "--fork", "--kill-child", "setarch", "-R"];
    for wrappers in [[inside, inside], [inside, &[]], [&[], inside]] {
        let ends = wrappers.map(|wrapper| (wrapper, !wrapper.is_empty()));
        let copies = converse(SHM, ends, |line, (settings, leads, inside)| {
            assert_eq!(std::process::id() == 1, inside);
            take_part(line, &settings, leads, || {});
        });
        // A process outside can see the other, and may copy both ways.
        assert!(wrappers != [inside; 2] || copies == [0, 0]);
    }
}

#[test]
fn a_tiny_or_absent_dev_shm_has_no_effect() {
    for (options, place) in [("size=4k", "/dev/shm"), ("ro", "/dev")] {
        let script = format!("mount -t tmpfs -o {options} none {place} && exec \"$0\"");
        let wrapper: &[&str] =
            &["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", &script];
        converse(SHM, [(wrapper, ()), (wrapper, ())], |line, (settings, leads, ())| {
            assert!(std::fs::write("/dev/shm/probe", [0; 8192]).is_err());
            take_part(line, &settings, leads, || {});
        });
    }
}
