//! Tells whether a job used prepost, from the counters that its endpoints keep.

use std::{
    collections::HashSet,
    env, fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub const VARIABLE: &str = "PREPOST_STATS";

pub struct UsageCheck {
    directory: PathBuf,
    /// What earlier jobs left in the user's own directory.
    earlier: HashSet<PathBuf>,
    _temporary: Option<TempDir>,
}

impl UsageCheck {
    pub fn new() -> Result<Self> {
        if let Some(directory) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
            let directory = path::absolute(directory)?;
            return Ok(Self { earlier: files(&directory).collect(), directory, _temporary: None });
        }
        // A cluster's hosts share the home directory, if it can be written, but not /tmp.
        let mut builder = tempfile::Builder::new();
        builder.prefix(".prepost-job-");
        let at_home = env::home_dir().and_then(|home| builder.tempdir_in(home).ok());
        let temporary = at_home
            .map_or_else(|| builder.tempdir(), Ok)
            .context("cannot make a directory for the job's counters; set PREPOST_STATS to one")?;
        let directory = temporary.path().into();
        Ok(Self { directory, earlier: HashSet::new(), _temporary: Some(temporary) })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The counters of an endpoint that never closed may be behind, so they prove nothing. Our
    /// components open one only once Open MPI has chosen them, so for them that is enough.
    pub fn saw_no_use(&self) -> bool {
        let may_be_used = |file: PathBuf| {
            let stats: serde_json::Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
            let messages =
                stats["messages_sent"].as_u64()? + stats["messages_received"].as_u64()?;
            Some(messages > 0 || stats["closed"] == false || stats["port"] == "open-mpi")
        };
        let new = files(&self.directory).filter(|file| !self.earlier.contains(file));
        !new.filter_map(may_be_used).any(|used| used)
    }
}

fn files(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
