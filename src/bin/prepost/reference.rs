//! `prepost completions` and `prepost manual`: what a shell and `man` show, from the options themselves.

use std::{fs, io, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Example:
  source <(prepost completions bash)")]
pub struct Completions {
    /// The shell that will read them
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  prepost manual ~/.local/share/man/man1")]
pub struct Manual {
    /// Where to write them
    directory: PathBuf,
}

pub fn completions(args: Completions, mut command: Command) -> Result<ExitCode> {
    clap_complete::generate(args.shell, &mut command, "prepost", &mut io::stdout());
    Ok(ExitCode::SUCCESS)
}

pub fn manual(Manual { directory }: Manual, command: Command) -> Result<ExitCode> {
    fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(command, &directory))
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
