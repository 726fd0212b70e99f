//! `prepost mpi`: runs an unmodified MPI program on the libfabric provider.

mod flavour;
mod witness;

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{self, PathBuf},
    process::{Command, ExitCode, ExitStatus},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2},
    iterator::{SignalsInfo, exfiltrator::WithRawSiginfo},
};

use self::{flavour::Flavour, witness::Witness};
use crate::shell_status;

const LIBRARY: &str = "libprepost_fi.so";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost mpi -- mpiexec -n 4 ./app
  eval \"$(prepost mpi --print)\"       in a batch script, before srun

It works with MPICH, MVAPICH and Open MPI, if they were built with libfabric (OFI).")]
pub struct Args {
    /// Print the settings as shell commands, and run nothing
    #[arg(long)]
    print: bool,
    /// The launcher and its arguments
    #[arg(required_unless_present = "print", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // A bad setting gets one message here, not one from each rank amid the MPI's own.
    prepost::Builder::default().settings()?;
    let launcher = args.command.first().map_or(OsStr::new("mpiexec"), OsString::as_os_str);
    let flavour = Flavour::of(launcher);
    let mut variables = vec![
        ("FI_PROVIDER", "prepost".into()),
        ("FI_PROVIDER_PATH", find_provider()?.into_os_string()),
    ];
    variables.extend(flavour.variables().map(|(name, value)| (name, value.into())));
    if args.print {
        for (name, value) in &variables {
            let value = value.to_str().context("the provider's path is not UTF-8")?;
            println!("export {name}={}", shlex::try_quote(value)?);
        }
        return Ok(ExitCode::SUCCESS);
    }

    let witness = Witness::new()?;
    variables.push((witness::VARIABLE, witness.directory().into()));
    let mut command = Command::new(launcher);
    if flavour.needs_exports() {
        let ours = env::vars_os().map(|(name, _)| name).chain(variables.iter().map(|v| v.0.into()));
        let exported = |name: &OsString| {
            ["FI_", "PREPOST_"].iter().any(|p| name.as_encoded_bytes().starts_with(p.as_bytes()))
        };
        command.args(ours.filter(exported).flat_map(|name| ["-x".into(), name]));
    }
    let status = supervise(command.args(&args.command[1..]).envs(variables))
        .with_context(|| format!("cannot run {}", launcher.display()))?;
    if status.success() && !witness.saw_traffic() {
        eprintln!(
            "prepost: warning: the job ran without using prepost. Was its MPI built with libfabric \
             (OFI)? Do its ranks exchange messages, and call MPI_Finalize?"
        );
    }
    Ok(ExitCode::from(shell_status(status)))
}

/// The directory that holds the provider.
fn find_provider() -> Result<PathBuf> {
    let mut places: Vec<_> =
        env::var_os("FI_PROVIDER_PATH").iter().flat_map(env::split_paths).collect();
    let program = env::current_exe().context("cannot find this program's own path")?;
    places.extend(program.parent().map(PathBuf::from));
    places.extend(program.ancestors().nth(2).map(|prefix| prefix.join("lib/prepost")));
    let found = places.iter().find(|place| place.join(LIBRARY).is_file()).with_context(|| {
        let places: Vec<_> = places.iter().map(|place| place.display().to_string()).collect();
        format!(
            "{LIBRARY} is not in {}; run scripts/install-provider in prepost's source",
            places.join(" or ")
        )
    })?;
    Ok(path::absolute(found)?)
}

/// Runs the launcher to its end, and passes on the signals that are sent to us.
fn supervise(command: &mut Command) -> Result<ExitStatus> {
    let wanted = [SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2];
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted)?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // A terminal's Ctrl-C reaches the launcher by itself; a second would stop its clean-up.
        let for_us = |info: &libc::siginfo_t| {
            info.si_signo != SIGCHLD && (info.si_signo, info.si_code) != (SIGINT, libc::SI_KERNEL)
        };
        for signal in signals.wait().filter(for_us).flat_map(|i| Signal::from_named_raw(i.si_signo))
        {
            kill_process(Pid::from_child(&child), signal)?;
        }
    }
}
