//! Writes the engine's `tracing` events, and ours, to standard error.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    io::{self, Write},
};

use parking_lot::Mutex;
use prepost::{Origin, PeerId};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// The library has a copy of `tracing` to itself, so this takes nothing from a Rust application.
pub fn start() {
    let verbosity =
        env::var("OMPI_MCA_pml_base_verbose").ok().and_then(|it| it.trim().parse().ok());
    let level = if verbosity.is_some_and(|it: u32| it > 0) { Level::DEBUG } else { Level::WARN };
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(Log)
        .with_level(false)
        .with_target(false)
        .without_time();
    let _ = tracing::subscriber::set_global_default(subscriber.finish());
}

/// What the user calls each peer, by its index.
static NAMES: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

/// Has every line say `name` where the engine says "peer 3", a number that no user knows.
pub fn name(peer: PeerId, name: String) {
    NAMES.lock().insert(peer.index(), name);
}

/// For when the endpoint has closed.
pub fn forget_names() {
    NAMES.lock().clear();
}

fn with_names(text: &str) -> String {
    let (names, mut parts) = (NAMES.lock(), text.split("peer "));
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |line, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        match part[..part.len() - rest.len()].parse().ok().and_then(|index| names.get(&index)) {
            Some(name) => line + name + rest,
            None => line + "peer " + part,
        }
    })
}

struct Log;

impl MakeWriter<'_> for Log {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line(Level::WARN)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        Line(*event.level())
    }
}

/// Whether `text` has not been said yet. A lost peer fails many operations.
fn is_news(text: &[u8]) -> bool {
    const REMEMBERED: usize = 4096;
    static SAID: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());
    let mut said = SAID.lock();
    if said.len() >= REMEMBERED {
        said.clear();
    }
    said.insert(text.to_vec())
}

/// Takes one event, and writes it at once so that no other rank's line cuts into it.
struct Line(Level);

impl Write for Line {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if self.0 > Level::WARN || is_news(text) {
            let said = with_names(&String::from_utf8_lossy(text));
            io::stderr().write_all(format!("prepost: {}: {said}", Origin::here()).as_bytes())?;
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
