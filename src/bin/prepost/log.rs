//! Prints our messages, and what the library logs down to the level that `PREPOST_LOG` names.

use std::{
    env, fmt,
    io::{self, Write},
};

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

/// In one write, unlike `eprintln!`, so that the lines of ranks that share the stream stay whole.
pub fn say(what: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("prepost: {what}\n").as_bytes());
}
