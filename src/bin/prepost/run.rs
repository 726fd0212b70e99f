//! `prepost run`: a launcher for one host.
//!
//! `Job::launch` looks after the ranks. This adds what only a whole program may do: it handles
//! signals, and adopts whatever the ranks started, so that a failed job leaves nothing behind.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitCode, Stdio},
    sync::OnceLock,
    thread,
    time::Duration,
};

use anyhow::Result;
use prepost::{Job, LaunchError};
use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::{
    consts::{SIGINT, SIGPIPE, SIGTERM},
    iterator::Signals,
    low_level::emulate_default_handler,
};

/// How long ranks have to act on a signal that was passed on to them.
const GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Example:
  prepost run -n 4 -- ./app --input data.csv

Each process calls Job::from_env() to find the others. Rank 0 gets the standard input.
If a rank fails, the others are ended, and its exit status becomes ours.")]
pub struct Args {
    /// How many processes to start
    #[arg(short = 'n', long, value_name = "N")]
    ranks: usize,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    static INTERRUPTED: OnceLock<i32> = OnceLock::new();
    process::set_child_subreaper(Some(process::getpid()))?;
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            INTERRUPTED.get_or_init(|| signal);
            signal_children(Signal::TERM);
            thread::sleep(GRACE);
            signal_children(Signal::KILL);
        }
    });

    let outcome = Job::launch(args.ranks, |rank| {
        let mut command = Command::new(&args.command[0]);
        let input = if rank == 0 { Stdio::inherit() } else { Stdio::null() };
        command.args(&args.command[1..]).stdin(input);
        command
    });
    if outcome.is_err() || INTERRUPTED.get().is_some() {
        end_descendants();
    }
    if let Some(&signal) = INTERRUPTED.get() {
        emulate_default_handler(signal)?;
    }
    let Err(error) = outcome else { return Ok(ExitCode::SUCCESS) };
    // The statuses that a shell would give.
    let code = match &error {
        LaunchError::Failed { status, .. } => status.code().or(status.signal().map(|n| 128 + n)),
        LaunchError::Start { source, .. } if source.kind() == io::ErrorKind::NotFound => Some(127),
        LaunchError::Start { .. } => Some(126),
        _ => None,
    };
    if code != Some(128 + SIGPIPE) {
        eprintln!("prepost: {:#}", anyhow::Error::from(error));
    }
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

/// Each death makes orphans, which become our children, until there are none.
fn end_descendants() {
    while signal_children(Signal::KILL) > 0 {
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        thread::sleep(Duration::from_millis(1));
    }
}

/// Returns how many children took the signal.
fn signal_children(signal: Signal) -> usize {
    let as_child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name in brackets may hold anything. The state and the parent follow it.
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?;
        (parent.parse() == Ok(std::process::id())).then_some(pid)
    };
    let children = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(as_child);
    children.filter(|&child| process::kill_process(child, signal).is_ok()).count()
}
