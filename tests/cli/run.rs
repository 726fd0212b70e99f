//! `prepost run`, and joining a job.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{Expect, PREPOST, example, limited, prepost};

fn shell(ranks: usize, script: &str) -> Command {
    let mut command = prepost(&format!("run -n {ranks} sh -c"));
    command.arg(script);
    command
}

/// Two ranks that ignore `SIGTERM`. Each prints its id, and that of a child in another session.
fn stubborn_job() -> (Child, Vec<Pid>) {
    let script = "trap '' TERM; setsid sleep 170 >/dev/null & echo $$; echo $!; wait";
    let mut command = Command::new(PREPOST);
    command.args(["run", "-n", "2", "sh", "-c", script]).stdout(Stdio::piped());
    let mut launcher = command.stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(launcher.stdout.take().unwrap()).lines().take(4);
    let ids = lines.map(|line| Pid::from_raw(line.unwrap().parse().unwrap()).unwrap()).collect();
    (launcher, ids)
}

fn exists(process: &Pid) -> bool {
    Path::new(&format!("/proc/{}", process.as_raw_nonzero())).exists()
}

#[test]
fn each_rank_learns_its_place_and_only_the_first_gets_the_input() {
    let (input, mut typed) = io::pipe().unwrap();
    writeln!(typed, "first\nsecond").unwrap();
    let output = shell(3, "read line; echo $PMI_RANK/$PMI_SIZE $line").stdin(input).succeeds();
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort();
    assert_eq!(lines, ["0/3 first", "1/3", "2/3"]);
}

#[test]
fn a_failed_rank_is_named_and_its_status_is_passed_on() {
    let rank_two = |act| format!("[ $PMI_RANK = 2 ] && {act}; sleep 999");
    shell(3, &rank_two("exit 7")).fails(7, "rank 2 failed (exit status: 7)");
    shell(3, &rank_two("kill -9 $$")).fails(137, "rank 2 failed (signal: 9 (SIGKILL))");
}

#[test]
fn a_failure_leaves_no_process_behind() {
    let (mut launcher, ids) = stubborn_job();
    kill_process(ids[0], Signal::KILL).unwrap();
    assert_eq!(launcher.wait().unwrap().code(), Some(137));
    assert!(!ids.iter().any(exists));
}

#[test]
fn an_interrupt_leaves_no_process_behind() {
    for signal in [Signal::INT, Signal::TERM] {
        let (mut launcher, ids) = stubborn_job();
        kill_process(Pid::from_child(&launcher), signal).unwrap();
        assert_eq!(launcher.wait().unwrap().signal(), Some(signal.as_raw()));
        assert!(!ids.iter().any(exists));
    }
}

#[test]
fn ranks_die_with_a_launcher_that_is_killed() {
    let mut command = Command::new(PREPOST);
    command.args(["run", "-n", "1", "sh", "-c", "echo $$; exec sleep 170"]);
    let mut launcher = command.stdout(Stdio::piped()).spawn().unwrap();
    let rank = BufReader::new(launcher.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    let start = Instant::now();
    while fs::read_to_string(format!("/proc/{rank}/stat")).is_ok_and(|s| !s.contains(") Z ")) {
        assert!(start.elapsed() < Duration::from_secs(120), "the rank lives on");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_rank_that_never_joins_does_not_hang_the_others() {
    let mut job = shell(3, "[ $PMI_RANK = 1 ] || exec \"$0\"");
    job.arg(example("halo")).fails(1, "rank 1 ended without joining the job");
}

#[test]
fn a_job_that_cannot_start_says_why() {
    prepost("run -n 2 ./no-such-program").fails(127, "cannot start \"./no-such-program\"");
    prepost("run -n 0 true").fails(1, "at least one rank");
    prepost("run -n 4097 true").fails(1, "past the limit of 4096 ranks");
    let script = "ulimit -n 32; exec \"$0\" run -n 40 sleep 999";
    limited("sh").args(["-c", script, PREPOST]).fails(1, "ulimit -n");
}

#[test]
fn a_launcher_that_cannot_be_joined_is_an_error_and_not_a_job_of_one() {
    let halo = |variables: &[(&str, &str)], reason| {
        limited(example("halo")).envs(variables.iter().copied()).fails(1, reason);
    };
    halo(&[("OMPI_COMM_WORLD_SIZE", "2")], "use MPICH's mpiexec");
    halo(&[("PMI_FD", "900"), ("PMI_RANK", "2"), ("PMI_SIZE", "2")], "PMI_RANK must be a number");
    halo(&[("PMI_FD", "900"), ("PMI_RANK", "0"), ("PMI_SIZE", "2")], "PMI_FD names no open socket");
}

#[test]
fn ranks_get_a_soft_limit_on_descriptors_that_is_raised_to_the_hard_one() {
    let script =
        format!("ulimit -Sn 64; ulimit -Hn 1000; {PREPOST} run -n 40 -- sh -c 'ulimit -Sn'");
    assert_eq!(super::limited("sh").args(["-c", &script]).succeeds(), "1000\n".repeat(40));
}
