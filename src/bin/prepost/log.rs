//! Prints what the library logs, down to the level that `PREPOST_LOG` names.

use std::{env, io};

use anyhow::{Result, anyhow};
use tracing::level_filters::LevelFilter;

pub fn start() -> Result<()> {
    let given = env::var_os("PREPOST_LOG").unwrap_or_default();
    let level = match given.to_string_lossy().trim() {
        "" => LevelFilter::WARN,
        name => name.parse().map_err(|_| {
            anyhow!("PREPOST_LOG is {given:?}, but accepts off, error, warn, info, debug or trace")
        })?,
    };
    tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).init();
    Ok(())
}
