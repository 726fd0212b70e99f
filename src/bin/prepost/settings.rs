//! `prepost settings`: what the environment makes of each setting.

use std::process::ExitCode;

use anyhow::Result;
use prepost::{Builder, internals::SETTINGS};

#[derive(clap::Args)]
#[command(after_help = "Example:
  PREPOST_BUDGET=8M prepost settings")]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode> {
    let settings = Builder::default().settings()?;
    for setting in SETTINGS {
        println!("{}={}", setting.variable(), (setting.show)(&settings));
        println!("    {}\n    Accepts {}.", setting.purpose, setting.accepts);
    }
    Ok(ExitCode::SUCCESS)
}
