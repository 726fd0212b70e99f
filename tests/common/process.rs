//! Runs a function of the test binary in a process of its own.
//!
//! The binary is started again, and a constructor calls the function before `main`. So the new
//! process has one thread, no test runner, and every signal at its default, `SIGPIPE` included.
#![allow(unsafe_code)]

use std::{
    env, mem,
    os::{
        fd::{FromRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    panic,
    process::{self, Child, Command, ExitStatus},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process_group, set_parent_process_death_signal, waitid,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{LIMIT, Line};

/// Set in a process that is to run a role in place of `main`.
const MARK: &str = "TEST_PEER_PROCESS";

/// A process that a test started. Dropping it kills it, and so does the end of the starting thread.
pub struct Process {
    /// Our end of the line that the role was given.
    pub line: Line,
    child: Child,
}

impl Process {
    /// Runs `role(line, argument)`. The role may be a closure that captures nothing.
    pub fn spawn<A: Serialize + DeserializeOwned>(argument: A, role: fn(Line, A)) -> Self {
        Self::spawn_under(&[], argument, role)
    }

    /// As `spawn`, under a command such as `ip netns exec NAME`, `prlimit` or `env NAME=VALUE`.
    pub fn spawn_under<A: Serialize + DeserializeOwned>(
        wrapper: &[&str],
        argument: A,
        role: fn(Line, A),
    ) -> Self {
        let program = env::current_exe().unwrap().into_os_string();
        let mut words = wrapper.iter().map(Into::into).chain([program]);
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env(MARK, "1").stdin(OwnedFd::from(theirs)).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let mut line = Line::new(ours);
        line.say([offset(call::<A> as *const ()), offset(role as *const ())]);
        line.say(argument);
        Self { line, child }
    }

    /// The id of the process, or of its wrapper if that forks.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `kill -9`. Returns when the process is gone.
    pub fn kill(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::KILL);
            self.child.wait().unwrap();
        }
    }

    /// Returns when the process has stopped.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), changes).unwrap();
    }

    /// Undoes `stop`.
    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Signals the process and its wrapper.
    pub fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the process to end, and fails unless its role returned.
    #[track_caller]
    pub fn join(self) {
        let status = self.wait(LIMIT);
        assert!(status.success(), "a process of this test failed: {status}");
    }

    /// Waits for the process to end, and fails if that takes longer than `limit`.
    #[track_caller]
    pub fn wait(mut self, limit: Duration) -> ExitStatus {
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return status;
            }
            assert!(start.elapsed() < limit, "a process of this test hung for {limit:?}");
            thread::sleep((start.elapsed() / 8).min(Duration::from_millis(50)));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs `body` in a process of its own, where no other test disturbs what it counts or limits,
/// and where a hang ends as a failure.
#[track_caller]
pub fn isolated<A: Serialize + DeserializeOwned>(argument: A, body: fn(A)) {
    Process::spawn((offset(body as *const ()), argument), |_, (body, argument)| {
        // SAFETY: `body` is the offset of a `fn(A)`, taken just above.
        unsafe { function::<fn(A)>(body)(argument) }
    })
    .join();
}

/// Names a function in a way that holds in every process of this binary, wherever it is loaded.
pub(super) fn offset(function: *const ()) -> usize {
    (function as usize).wrapping_sub((&raw const CONSTRUCTOR) as usize)
}

/// # Safety
/// `offset` must come from [`offset`], for a function pointer of type `F`.
pub(super) unsafe fn function<F>(offset: usize) -> F {
    // SAFETY: the sum is the address of that function in this process.
    unsafe { mem::transmute_copy(&offset.wrapping_add((&raw const CONSTRUCTOR) as usize)) }
}

fn call<A: DeserializeOwned>(mut line: Line, role: usize) {
    let argument = line.hear();
    // SAFETY: `spawn_under` sends this instance of `call` only with a role of this type.
    unsafe { function::<fn(Line, A)>(role)(line, argument) }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = play_role;

extern "C" fn play_role() {
    if env::var_os(MARK).is_none() {
        return;
    }
    let outcome = panic::catch_unwind(|| {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        // SAFETY: `spawn_under` put the socket there, and nothing else reads standard input.
        let mut line = Line::new(unsafe { UnixStream::from_raw_fd(0) });
        let [call, role]: [usize; 2] = line.hear();
        // SAFETY: `spawn_under` sent the offset of an instance of `call`.
        unsafe { function::<fn(Line, usize)>(call)(line, role) }
    });
    process::exit(i32::from(outcome.is_err()));
}
