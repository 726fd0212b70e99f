//! Starts the ranks of a job on this host, answers their PMI commands, and sees them end.

use std::{
    ffi::OsString,
    io::{self, Read},
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, ExitStatus},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, FdFlags, fcntl_setfd, retry_on_intr},
    process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions},
};

use super::{
    hosts::LOCAL_SIZE,
    pmi::{self, LONGEST_LINE, send_line},
    server::{Reply, Server},
};
use crate::Error;

const MOST_RANKS: usize = 4096;
const GRACE: Duration = Duration::from_secs(2);

/// Why [`Job::launch`](super::Job::launch) ended a job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// A rank failed. If several did, this is the first that was noticed.
    #[error("rank {rank} failed ({status})")]
    Failed {
        /// The rank.
        rank: usize,
        /// How it ended.
        status: ExitStatus,
    },
    /// A rank's program could not be started.
    #[error("cannot start {program:?}")]
    Start {
        /// The program.
        program: OsString,
        /// The reason.
        source: io::Error,
    },
    /// A rank ended without joining the job, so those that wait for it would wait for ever.
    #[error("rank {0} ended without joining the job, and other ranks were waiting for it")]
    Absent(usize),
    /// A rank sent a command that [`Job`](super::Job) does not, as an MPI library would.
    #[error("rank {0} sent an unknown PMI command; start an MPI program with `prepost mpi`")]
    Foreign(usize),
    /// The size is out of range, or the system refused something.
    #[error(transparent)]
    Other(#[from] Error),
}

struct Rank {
    child: Child,
    /// Readable when the process has ended, and `None` once we have seen that.
    running: Option<OwnedFd>,
    socket: Option<UnixStream>,
    unread: Vec<u8>,
}

/// Dropping it ends the ranks that still run.
struct Ranks(Vec<Rank>);

#[derive(Clone, Copy)]
enum Event {
    Spoke,
    Ended,
}

pub fn launch(size: usize, mut command: impl FnMut(usize) -> Command) -> Result<(), LaunchError> {
    if size == 0 {
        return Err(Error::Invalid("a job has at least one rank").into());
    }
    if size > MOST_RANKS {
        return Err(Error::Limit { what: "ranks on one host", limit: MOST_RANKS as u64 }.into());
    }
    let mut ranks = Ranks(Vec::new());
    for rank in 0..size {
        let place = [(pmi::RANK, rank), (pmi::SIZE, size), (LOCAL_SIZE, size)];
        ranks.start(command(rank).envs(place.map(|(name, value)| (name, value.to_string()))))?;
    }
    let mut server = Server::new(size);
    while ranks.0.iter().any(|rank| rank.running.is_some()) {
        for (rank, event) in ranks.wait()? {
            match event {
                Event::Spoke => ranks.answer(rank, &mut server)?,
                Event::Ended => ranks.reap(rank)?,
            }
        }
        let absent = |&rank: &usize| ranks.0[rank].running.is_none() && server.awaits(rank);
        if let Some(rank) = (0..size).find(absent) {
            return Err(LaunchError::Absent(rank));
        }
    }
    Ok(())
}

/// A descriptor that becomes ready when `child` has ended. It does not reap the child.
fn watch(child: Pid) -> io::Result<OwnedFd> {
    match process::pidfd_open(child, PidfdFlags::empty()) {
        // Linux before 5.3, or a sandbox of that age.
        Err(Errno::NOSYS | Errno::PERM) => {
            let (ended, running) = io::pipe()?;
            thread::Builder::new().stack_size(64 << 10).spawn(move || {
                let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                let _ = retry_on_intr(|| process::waitid(WaitId::Pid(child), options));
                drop(running);
            })?;
            Ok(ended.into())
        }
        opened => Ok(opened?),
    }
}

/// Makes the command's process inherit `socket`, and die with the calling thread.
#[allow(unsafe_code)]
fn tie(command: &mut Command, socket: &UnixStream) {
    let (socket, launcher) = (socket.as_raw_fd(), process::getpid());
    let in_child = move || {
        // SAFETY: the caller keeps the socket open until the process has started.
        fcntl_setfd(unsafe { BorrowedFd::borrow_raw(socket) }, FdFlags::empty())?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let orphaned = process::getppid() != Some(launcher);
        if orphaned { Err(io::ErrorKind::NotFound.into()) } else { Ok(()) }
    };
    // SAFETY: the closure only makes system calls, which is safe between fork and exec.
    unsafe { command.env(pmi::SOCKET, socket.to_string()).pre_exec(in_child) };
}

impl Ranks {
    fn start(&mut self, command: &mut Command) -> Result<(), LaunchError> {
        let refused = |error| Error::system("start a rank", error);
        let (ours, theirs) = UnixStream::pair().map_err(refused)?;
        // A rank that does not read its replies must not hold up the others.
        ours.set_nonblocking(true).map_err(refused)?;
        tie(command, &theirs);
        let child = command.spawn().map_err(|source| match source.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => refused(source).into(),
            _ => LaunchError::Start { program: command.get_program().into(), source },
        })?;
        let (running, outcome) = match watch(Pid::from_child(&child)) {
            Ok(descriptor) => (Some(descriptor), Ok(())),
            Err(error) => (None, Err(refused(error).into())),
        };
        self.0.push(Rank { child, running, socket: Some(ours), unread: Vec::new() });
        outcome
    }

    fn wait(&self) -> Result<Vec<(usize, Event)>, Error> {
        let (mut events, mut descriptors) = (Vec::new(), Vec::new());
        for (number, rank) in self.0.iter().enumerate() {
            if let Some(socket) = &rank.socket {
                events.push((number, Event::Spoke));
                descriptors.push(PollFd::new(socket, PollFlags::IN));
            }
            if let Some(running) = &rank.running {
                events.push((number, Event::Ended));
                descriptors.push(PollFd::new(running, PollFlags::IN));
            }
        }
        retry_on_intr(|| poll(&mut descriptors, None))
            .map_err(|error| Error::system("wait for the ranks", error))?;
        let ready = events.into_iter().zip(descriptors).filter(|(_, d)| !d.revents().is_empty());
        Ok(ready.map(|(event, _)| event).collect())
    }

    fn answer(&mut self, rank: usize, server: &mut Server) -> Result<(), LaunchError> {
        let Rank { socket, unread, .. } = &mut self.0[rank];
        let mut bytes = [0; LONGEST_LINE];
        match socket.as_mut().map(|socket| socket.read(&mut bytes)) {
            Some(Ok(read @ 1..)) => unread.extend(&bytes[..read]),
            _ => *socket = None,
        }
        if unread.len() > LONGEST_LINE {
            return Err(LaunchError::Foreign(rank));
        }
        // A rank awaits each reply before its next command, so a line ends where a read does.
        if unread.last() == Some(&b'\n') {
            let line = std::mem::take(unread);
            match server.answer(rank, &String::from_utf8_lossy(&line)) {
                Reply::ToSender(reply) => self.0[rank].tell(&reply),
                Reply::ToAll(reply) => self.0.iter_mut().for_each(|rank| rank.tell(reply)),
                Reply::Later => {}
                Reply::Unknown => return Err(LaunchError::Foreign(rank)),
            }
        }
        Ok(())
    }

    fn reap(&mut self, rank: usize) -> Result<(), LaunchError> {
        self.0[rank].running = None;
        let status = self.0[rank].child.wait().map_err(|e| Error::system("wait for a rank", e))?;
        if status.success() { Ok(()) } else { Err(LaunchError::Failed { rank, status }) }
    }
}

impl Rank {
    fn tell(&mut self, line: &str) {
        self.socket.take_if(|socket| send_line(socket, line).is_err());
    }

    fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        for rank in &mut self.0 {
            if rank.is_alive() {
                let _ = process::kill_process(Pid::from_child(&rank.child), Signal::TERM);
            }
        }
        let deadline = Instant::now() + GRACE;
        for rank in &mut self.0 {
            while rank.is_alive() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(5));
            }
            let _ = rank.child.kill().and_then(|()| rank.child.wait());
        }
    }
}
