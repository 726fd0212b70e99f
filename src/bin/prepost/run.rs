//! `prepost run`: a launcher for one host.
//!
//! `Job::launch` looks after the ranks. This adds what only a whole program may do: it handles
//! signals, and adopts whatever the ranks started, so that a failed job leaves nothing behind.

use std::{
    ffi::OsString,
    io,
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

use crate::{procfs, shell_status};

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
        LaunchError::Failed { status, .. } => shell_status(*status),
        LaunchError::Start { source, .. } if source.kind() == io::ErrorKind::NotFound => 127,
        LaunchError::Start { .. } => 126,
        _ => 1,
    };
    if i32::from(code) != 128 + SIGPIPE {
        crate::log::say(format_args!("{:#}", anyhow::Error::from(error)));
    }
    Ok(ExitCode::from(code))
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
    let is_ours = |&pid: &u32| procfs::parent(pid) == Some(std::process::id());
    let children = procfs::pids().into_iter().flatten().filter(is_ours);
    let children = children.filter_map(|pid| Pid::from_raw(pid as i32));
    children.filter(|&child| process::kill_process(child, signal).is_ok()).count()
}
