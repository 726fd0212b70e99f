//! `prepost mpi`: runs an unmodified MPI program on one of the ports.

mod deadlock;
mod directory;
mod exports;
mod flavour;
mod libraries;
mod open_mpi;
mod ports;
mod profile;
pub mod survey;

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    path::PathBuf,
    process::{Command, ExitCode, ExitStatus},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2},
    iterator::{SignalsInfo, exfiltrator::WithRawSiginfo},
};

use self::{
    deadlock::Response, flavour::Flavour, open_mpi::OpenMpi, ports::Port, profile::Profile,
};
use crate::{
    counters::{self, Directory},
    shell_status,
};

/// Whether we have ended the job for a deadlock.
static ABORTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost mpi -- mpiexec -n 4 ./app
  prepost mpi --on-deadlock abort --profile job.html -- mpiexec -n 4 ./app
  eval \"$(prepost mpi --print)\"       in a batch script, before srun

It works with Open MPI 4.1 and 5.0, and with an MPICH, MVAPICH or other Open MPI that was built
with libfabric (OFI).")]
pub struct Args {
    /// How the MPI reaches prepost [default: the fastest that it can load]
    #[arg(long, ignore_case = true)]
    port: Option<Port>,
    /// Print the settings as shell commands, and run nothing
    #[arg(long)]
    print: bool,
    /// What to do once it is certain that no rank of an Open MPI job can go on
    #[arg(long, ignore_case = true, default_value = "report", conflicts_with = "print")]
    on_deadlock: Response,
    /// At the end, print who sent to whom and who waited, and write it to this HTML file
    #[arg(long, value_name = "FILE", conflicts_with = "print")]
    profile: Option<PathBuf>,
    /// The launcher and its arguments
    #[arg(required_unless_present = "print", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // A bad setting gets one message here, not one from each rank amid the MPI's own.
    prepost::Builder::default().settings()?;
    let launcher = args.command.first().map_or(OsStr::new("mpiexec"), OsString::as_os_str);
    let mut arguments = args.command.get(1..).unwrap_or_default().to_vec();
    let flavour = Flavour::of(launcher, &arguments);
    let mut variables = ports::variables(&flavour, args.port, &mut arguments)?;
    if !matches!(flavour, Flavour::Mpich | Flavour::OpenMpi(OpenMpi { major: ..5, .. })) {
        variables.push(exports::patterns());
    }
    if args.print {
        for (name, value) in &variables {
            let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?;
            println!("export {name}={}", shlex::try_quote(value)?);
        }
        return Ok(ExitCode::SUCCESS);
    }

    prepost::internals::raise_descriptor_limit();
    let (directory, _temporary) = directory::make()?;
    variables.push((counters::VARIABLE, directory.path.clone().into()));
    let unwritable = |path: &PathBuf| format!("cannot write {}", path.display());
    if let Some(path) = &args.profile {
        // Better to fail now than after the job.
        File::options().append(true).create(true).open(path).with_context(|| unwritable(path))?;
        variables.push(("PREPOST_PROFILE", "on".into()));
    }
    if let Flavour::OpenMpi(mpi @ OpenMpi { major: ..5, .. }) = &flavour {
        variables.extend(exports::extend_list(mpi, &mut arguments, &variables));
    }
    let mut command = Command::new(launcher);
    let watch = |pid| watch(directory.clone(), args.on_deadlock, pid);
    let (status, interrupted) = supervise(command.args(arguments).envs(variables), watch)
        .with_context(|| format!("cannot run {}", launcher.display()))?;
    if let Some(path) = &args.profile {
        match Profile::read(&directory) {
            Some(profile) => {
                eprintln!("{}", profile.table());
                fs::write(path, profile.page()).with_context(|| unwritable(path))?;
            }
            None => crate::log::say(format_args!("warning: no rank has left a profile")),
        }
    }
    if ABORTED.load(Relaxed) {
        return Ok(deadlock::ENDED.into());
    }
    // A script that is interrupted may well end with success.
    if status.success() && !interrupted && directory::saw_no_use(&directory) {
        crate::log::say(format_args!(
            "warning: the job ran without using prepost. Do its ranks exchange messages? Do \
             its own settings choose another transport? Unless it is Open MPI 4.1 or 5.0, was its \
             MPI built with libfabric (OFI)?"
        ));
    }
    Ok(ExitCode::from(shell_status(status)))
}

fn watch(directory: Directory, response: Response, launcher: u32) {
    thread::spawn(move || {
        crate::log::say(format_args!("{}", deadlock::await_one(&directory)));
        if response == Response::Abort {
            ABORTED.store(true, Relaxed);
            deadlock::end(launcher);
        }
    });
}

/// Runs the launcher to its end, and passes on the signals that are sent to us. Also says whether
/// one of them asked it to stop.
fn supervise(command: &mut Command, started: impl FnOnce(u32)) -> Result<(ExitStatus, bool)> {
    let wanted = [SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2];
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted)?;
    let mut child = command.spawn()?;
    started(child.id());
    let mut interrupted = false;
    let stops = |info: &libc::siginfo_t| matches!(info.si_signo, SIGHUP | SIGINT | SIGTERM);
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((status, interrupted || signals.pending().any(|info| stops(&info))));
        }
        for info in signals.wait().filter(|info| info.si_signo != SIGCHLD) {
            interrupted |= stops(&info);
            // A terminal's Ctrl-C reaches the launcher by itself; a second would stop its clean-up.
            if (info.si_signo, info.si_code) != (SIGINT, libc::SI_KERNEL)
                && let Some(signal) = Signal::from_named_raw(info.si_signo)
            {
                kill_process(Pid::from_child(&child), signal)?;
            }
        }
    }
}
