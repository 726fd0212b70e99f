//! The `prepost` command. Each subcommand is a module with an `Args` and a `run`.

mod addresses;
mod check;
mod counters;
mod info;
mod lab;
mod local;
mod log;
mod mpi;
mod pattern;
mod perf;
mod plot;
mod procfs;
mod reference;
mod reg;
mod run;
mod settings;
mod sim;
mod top;
mod why;

use std::{
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// Measure, launch and inspect programs that pass messages with prepost.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  prepost perf                  latency, message rate and bandwidth on this host
  prepost run -n 4 -- ./app     start four processes that find each other

PREPOST_LOG=debug logs connections, fallbacks and faults."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the rails, GPUs and MPIs that prepost can use here, those that it cannot, and why.
    Info(info::Args),
    /// Under a launcher: connect every pair of hosts, and report the slow and unreachable ones.
    Check(check::Args),
    /// Run an unmodified MPI program on prepost.
    Mpi(mpi::Args),
    /// Measure latency, message rate and bandwidth between two processes.
    Perf(perf::Args),
    /// Start several processes on this host, as one job.
    Run(run::Args),
    /// Explain what stalled processes are waiting for.
    Why(why::Args),
    /// Watch the endpoints on this host: rates, credits, memory and stalls.
    Top(top::Args),
    /// Read and write the registers of running endpoints.
    Reg(reg::Args),
    /// List the settings: what each accepts, and its value now.
    Settings(settings::Args),
    /// Find the window that a link needs, on a simulated one.
    Lab(lab::Args),
    /// Test the engine with random traffic and faults, in a simulation that replays by seed.
    Sim(sim::Args),
    /// Print the completions for a shell.
    Completions(reference::Completions),
    /// Write the manual pages.
    Manual(reference::Manual),
}

fn main() -> ExitCode {
    end_on_closed_pipe();
    run(Cli::parse().command).unwrap_or_else(|error| {
        log::say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    log::start()?;
    match command {
        Command::Info(args) => info::run(args),
        Command::Check(args) => check::run(args),
        Command::Mpi(args) => mpi::run(args),
        Command::Perf(args) => perf::run(args),
        Command::Run(args) => run::run(args),
        Command::Why(args) => why::run(args),
        Command::Top(args) => top::run(args),
        Command::Reg(args) => reg::run(args),
        Command::Settings(args) => settings::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Completions(args) => reference::completions(args, Cli::command()),
        Command::Manual(args) => reference::manual(args, Cli::command()),
    }
}

/// The exit status that a shell gives for a process that ended with `status`.
fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Makes `prepost ... | head` end quietly. Rust ignores `SIGPIPE`, and `println!` would panic.
#[allow(unsafe_code)]
fn end_on_closed_pipe() {
    // SAFETY: this restores the default action, so no code of ours runs as a handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}
