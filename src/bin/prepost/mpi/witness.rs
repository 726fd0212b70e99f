//! Tells whether a job used prepost, from the counters that its endpoints write as they close.

use std::{
    collections::HashSet,
    env, fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub const VARIABLE: &str = "PREPOST_STATS";

pub struct Witness {
    directory: PathBuf,
    /// What earlier jobs left in the user's own directory.
    earlier: HashSet<PathBuf>,
    _temporary: Option<TempDir>,
}

impl Witness {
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

    pub fn saw_traffic(&self) -> bool {
        let messages = |file: PathBuf| {
            let stats: serde_json::Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
            Some(stats["messages_sent"].as_u64()? + stats["messages_received"].as_u64()?)
        };
        let new = files(&self.directory).filter(|file| !self.earlier.contains(file));
        new.filter_map(messages).any(|messages| messages > 0)
    }
}

fn files(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
