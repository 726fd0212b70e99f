//! The files of counters that a job's endpoints keep in its directory.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use prepost::internals::status::{Heading, Profile, Report};
use serde::Deserialize;

pub const VARIABLE: &str = "PREPOST_STATS";
/// How the directories that `prepost mpi` makes begin.
pub const PREFIX: &str = ".prepost-job-";

/// What we use of one file.
#[derive(Deserialize)]
pub struct Counters {
    #[serde(flatten)]
    pub heading: Heading,
    pub messages_sent: u64,
    pub messages_received: u64,
    pub rails: BTreeMap<String, Rail>,
    pub stalled: Option<Report>,
    pub profile: Option<Profile>,
}

#[derive(Deserialize)]
pub struct Rail {
    pub bytes_sent: u64,
}

impl Counters {
    /// A read may meet a write, so it is tried again.
    fn read(path: PathBuf) -> Option<Self> {
        (0..3).find_map(|_| serde_json::from_slice(&fs::read(&path).ok()?).ok())
    }

    pub fn age(&self) -> Duration {
        let written = SystemTime::UNIX_EPOCH + Duration::from_millis(self.heading.written_ms);
        written.elapsed().unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct Directory {
    pub path: PathBuf,
    /// What earlier jobs have left there.
    earlier: HashSet<PathBuf>,
}

impl Directory {
    pub fn new(path: PathBuf) -> Self {
        Self { path, earlier: HashSet::new() }
    }

    /// One that passes over the files that are there now.
    pub fn from_now(path: PathBuf) -> Self {
        Self { earlier: files(&path).collect(), path }
    }

    pub fn read(&self) -> impl Iterator<Item = Counters> {
        files(&self.path).filter(|file| !self.earlier.contains(file)).filter_map(Counters::read)
    }
}

fn files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let ours = entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"prepost-"));
    ours.map(|entry| entry.path())
}
