//! The file of counters that the `stats` setting asks for. It is kept up while the endpoint runs,
//! so that a process that crashes leaves one too, and `prepost why` sees a stall on any host.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::{Origin, Profile, Report};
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
    heading: Heading,
    /// Whether the folder was there to begin with.
    has_begun: bool,
    len: usize,
    news: News,
    due: Instant,
}

/// Whose file it is, and how fresh.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heading {
    /// Who opened the endpoint.
    pub port: String,
    /// The process.
    #[serde(flatten)]
    pub origin: Origin,
    /// The endpoint's identity.
    pub identity: String,
    /// If not, the counters may be behind.
    pub closed: bool,
    /// When it was written, in milliseconds since 1970.
    pub written_ms: u64,
    /// About how long an endpoint under an MPI that is polled takes to write it again.
    pub pause_ms: u64,
}

/// What a file has at times, beside the counters.
#[derive(Default, Serialize)]
pub struct Extras {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

#[derive(Serialize)]
struct Contents<'a, S> {
    #[serde(flatten)]
    heading: &'a Heading,
    #[serde(flatten)]
    stats: S,
    #[serde(flatten)]
    extras: Extras,
}

impl StatsFile {
    /// Only [`close`](Self::close) reports a failure to write: counters are no reason not to run.
    pub fn new(folder: &Path, address: &Address, port: &str, stats: impl Serialize) -> Self {
        let mut file = Self {
            // The program may change its directory.
            folder: std::path::absolute(folder).unwrap_or_else(|_| folder.into()),
            name: format!("prepost-{}-{}.json", std::process::id(), address.identity()),
            heading: Heading {
                port: port.into(),
                origin: Origin::here(),
                identity: address.identity().to_string(),
                closed: false,
                written_ms: 0,
                pause_ms: SHORTEST_PAUSE.as_millis() as u64,
            },
            has_begun: fs::create_dir_all(folder).is_ok(),
            len: 0,
            news: News::default(),
            due: Instant::now(),
        };
        let _ = file.write((stats, Extras::default()));
        file
    }

    /// Writes if there is news and it is time. It is always time for the first peer to be lost,
    /// since a job seldom outlives that.
    pub fn refresh<S: Serialize>(&mut self, news: News, contents: impl FnOnce() -> (S, Extras)) {
        if news == self.news {
            return;
        }
        let now = Instant::now();
        if now >= self.due || (self.news[1] == 0 && news[1] > 0) {
            let contents = contents();
            // A stalled endpoint has time to spare, and the reader is waiting.
            let thrift = if contents.1.stalled.is_some() { THRIFT / 10 } else { THRIFT };
            let start = Instant::now();
            let _ = self.write(contents);
            let pause = SHORTEST_PAUSE.max(start.elapsed() * thrift);
            (self.news, self.due) = (news, start + pause);
            self.heading.pause_ms = pause.as_millis() as u64;
        }
    }

    pub fn close(mut self, contents: (impl Serialize, Extras)) -> Result<()> {
        // A launcher that has gone first has taken its folder with it.
        if self.has_begun && !self.folder.exists() {
            return Ok(());
        }
        self.heading.closed = true;
        let made = if self.has_begun { Ok(()) } else { fs::create_dir_all(&self.folder) };
        made.and_then(|()| self.write(contents)).map_err(|error| {
            Error::system(&format!("write the counters in {}", self.folder.display()), error)
        })
    }

    /// One write covers all of the old text, so that a kill leaves one version or the other.
    fn write(&mut self, (stats, extras): (impl Serialize, Extras)) -> io::Result<()> {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.heading.written_ms = since_1970.as_millis() as u64;
        let contents = Contents { heading: &self.heading, stats, extras };
        let mut text = serde_json::to_vec_pretty(&contents)?;
        self.len = self.len.max(text.len());
        text.resize(self.len, b' ');
        text.push(b'\n');
        let path = self.folder.join(&self.name);
        File::options().write(true).create(true).truncate(false).open(path)?.write_all(&text)
    }
}
