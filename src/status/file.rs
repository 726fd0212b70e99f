//! The file of counters that the `stats` setting asks for. It is kept up while the endpoint runs,
//! so that a process that crashes leaves one too.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde::Serialize;

use super::Origin;
use crate::{Address, Error, Result};

/// Writing takes at most one part in this many of an endpoint's time, on a slow file system too.
const THRIFT: u32 = 2000;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// What makes the file out of date: a number that changes with any traffic, and the lost peers.
type News = [u64; 2];

#[derive(Debug)]
pub struct StatsFile {
    folder: PathBuf,
    name: String,
    port: &'static str,
    origin: Origin,
    len: usize,
    news: News,
    due: Instant,
}

#[derive(Serialize)]
struct Contents<'a, S> {
    port: &'a str,
    #[serde(flatten)]
    origin: &'a Origin,
    /// If not, the counters may be behind.
    closed: bool,
    #[serde(flatten)]
    stats: &'a S,
}

impl StatsFile {
    /// Only [`close`](Self::close) reports a failure to write: counters are no reason not to run.
    pub fn new(
        folder: &Path,
        address: &Address,
        port: &'static str,
        stats: &impl Serialize,
    ) -> Self {
        let mut file = Self {
            // The program may change its directory.
            folder: std::path::absolute(folder).unwrap_or_else(|_| folder.into()),
            name: format!("prepost-{}-{}.json", std::process::id(), address.identity()),
            port,
            origin: Origin::here(),
            len: 0,
            news: News::default(),
            due: Instant::now(),
        };
        let _ = fs::create_dir_all(folder).and_then(|()| file.write(stats, false));
        file
    }

    /// Writes if there is news and it is time. It is always time for the first peer to be lost,
    /// since a job seldom outlives that.
    pub fn refresh<S: Serialize>(&mut self, news: News, stats: impl FnOnce() -> S) {
        if news == self.news {
            return;
        }
        let start = Instant::now();
        if start >= self.due || (self.news[1] == 0 && news[1] > 0) {
            let _ = self.write(&stats(), false);
            self.news = news;
            self.due = start + SHORTEST_PAUSE.max(start.elapsed() * THRIFT);
        }
    }

    pub fn close(mut self, stats: &impl Serialize) -> Result<()> {
        fs::create_dir_all(&self.folder).and_then(|()| self.write(stats, true)).map_err(|error| {
            Error::system(&format!("write the counters in {}", self.folder.display()), error)
        })
    }

    /// One write covers all of the old text, so that a kill leaves one version or the other.
    fn write(&mut self, stats: &impl Serialize, closed: bool) -> io::Result<()> {
        let contents = Contents { port: self.port, origin: &self.origin, closed, stats };
        let mut text = serde_json::to_vec_pretty(&contents)?;
        self.len = self.len.max(text.len());
        text.resize(self.len, b' ');
        text.push(b'\n');
        let path = self.folder.join(&self.name);
        File::options().write(true).create(true).truncate(false).open(path)?.write_all(&text)
    }
}
