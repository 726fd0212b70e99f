//! A rank's side of the PMI 1.1 wire protocol: lines of `key=value` words over an inherited socket.
//!
//! MPICH's launcher speaks it, and so does Slurm's `pmi2` plugin, to a client that asks for it.

use std::{
    env,
    fmt::Display,
    io::{self, BufRead, BufReader, Read},
    os::{
        fd::{BorrowedFd, RawFd},
        unix::net::UnixStream,
    },
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rustix::{
    io::retry_on_intr,
    net::{SendFlags, send},
};

use crate::{Address, Error, Result, limits};

pub const SOCKET: &str = "PMI_FD";
pub const RANK: &str = "PMI_RANK";
pub const SIZE: &str = "PMI_SIZE";
pub const LONGEST_LINE: usize = 1024;

/// The value of `key` in a line.
pub fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

/// Sends a line in one piece, because Slurm takes each read for one command.
pub fn send_line(socket: &UnixStream, line: &str) -> io::Result<()> {
    let line = format!("{line}\n");
    let sent = retry_on_intr(|| send(socket, line.as_bytes(), SendFlags::NOSIGNAL))?;
    if sent == line.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

fn failed(reason: impl Display) -> Error {
    Error::System(format!("cannot join the job: {reason}").into())
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.trim().parse().ok()
}

/// Without this, each process of such a launcher would take itself for a whole job.
fn refuse_other_launchers() -> Result<()> {
    let several = |variable| number(variable).is_some_and(|size| size > 1);
    if several("OMPI_COMM_WORLD_SIZE") {
        Err(failed("Open MPI's launcher has no PMI socket; use MPICH's mpiexec or `prepost run`"))
    } else if env::var_os("PMI_PORT").is_some() {
        Err(failed("the launcher offers a port in place of a socket; leave out -pmi-port"))
    } else if several("SLURM_STEP_NUM_TASKS") {
        Err(failed("Slurm gave this task no PMI socket; use `srun --mpi=pmi2`"))
    } else {
        Ok(())
    }
}

#[allow(unsafe_code)]
fn duplicate(descriptor: RawFd) -> io::Result<UnixStream> {
    // SAFETY: the launcher left the descriptor open for us, and we never close it. It is not
    // negative. If the variable is stale, the worst outcome is an error from `dup` or `send`.
    Ok(unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?.into())
}

/// The connection to the launcher.
#[derive(Debug)]
pub struct Client {
    pub rank: usize,
    size: usize,
    socket: BufReader<UnixStream>,
    joined: bool,
}

impl Client {
    /// `None` if no launcher started this process.
    pub fn from_env() -> Result<Option<Self>> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        if env::var_os(SOCKET).is_none() {
            return refuse_other_launchers().map(|()| None);
        }
        if TAKEN.swap(true, Ordering::Relaxed) {
            return Err(Error::Invalid("a process can join its job only once"));
        }
        let below = |variable, limit| {
            let value = number(variable).filter(|&value| value < limit);
            value.ok_or_else(|| failed(format_args!("{variable} must be a number below {limit}")))
        };
        let size = below(SIZE, limits::PEERS + 1)?;
        let rank = below(RANK, size)?;
        let socket = duplicate(below(SOCKET, RawFd::MAX as usize)? as RawFd)
            .map_err(|error| failed(format_args!("{SOCKET} names no open socket: {error}")))?;
        Ok(Some(Self { rank, size, socket: BufReader::new(socket), joined: false }))
    }

    /// Publishes `ours`, and returns every rank's address once all have done so.
    pub fn exchange(&mut self, ours: Address) -> Result<Vec<Address>> {
        self.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let store = self.ask("get_my_kvsname", "my_kvsname")?;
        let store = field(&store, "kvsname").ok_or_else(|| failed("the job has no name"))?;
        let entry = |rank| format!("kvsname={store} key=prepost-{rank}");
        self.ask(&format!("put {} value={ours}", entry(self.rank)), "put_result")?;
        self.ask("barrier_in", "barrier_out")?;
        let addresses = (0..self.size).map(|rank| {
            let reply = self.ask(&format!("get {}", entry(rank)), "get_result")?;
            let address = field(&reply, "value").unwrap_or_default().parse();
            address.map_err(|error| failed(format_args!("rank {rank}: {error}")))
        });
        let addresses = addresses.collect::<Result<_>>()?;
        self.joined = true;
        Ok(addresses)
    }

    fn ask(&mut self, command: &str, expected: &str) -> Result<String> {
        let mut reply = String::new();
        send_line(self.socket.get_ref(), &format!("cmd={command}"))
            .and_then(|()| (&mut self.socket).take(LONGEST_LINE as u64).read_line(&mut reply))
            .map_err(|error| failed(format_args!("the launcher's socket failed: {error}")))?;
        if reply.is_empty() {
            return Err(failed("the launcher hung up"));
        }
        if field(&reply, "cmd") != Some(expected) || field(&reply, "rc").is_some_and(|c| c != "0") {
            return Err(failed(format_args!("the launcher answered {:?}", reply.trim_end())));
        }
        Ok(reply)
    }
}

impl Drop for Client {
    /// A rank that ends without this goodbye is one that `mpiexec` takes to have crashed.
    fn drop(&mut self) {
        if self.joined && !thread::panicking() {
            let _ = self.ask("finalize", "finalize_ack");
        }
    }
}
