//! Forwards the engine's `tracing` events to libfabric's log.

use std::{
    collections::BTreeSet,
    env,
    ffi::CString,
    io::{self, Write},
};

use parking_lot::Mutex;
use prepost::Origin;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use crate::{PROVIDER, sys};

/// Starts forwarding, if that has not been done. The library has a copy of `tracing` to itself, so
/// this takes nothing from an application written in Rust.
pub fn start() {
    let logged = [Level::DEBUG, Level::INFO].into_iter().find(|&level| is_logged(level));
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(logged.unwrap_or(Level::WARN))
        .with_writer(Log)
        .with_level(false)
        .with_target(false)
        .without_time();
    let _ = tracing::subscriber::set_global_default(subscriber.finish());
}

fn translate(level: Level) -> sys::fi_log_level {
    match level {
        Level::ERROR | Level::WARN => sys::FI_LOG_WARN,
        Level::INFO => sys::FI_LOG_INFO,
        _ => sys::FI_LOG_DEBUG,
    }
}

fn is_logged(level: Level) -> bool {
    // SAFETY: libfabric has registered the provider before it calls us.
    unsafe { sys::fi_log_enabled(&raw const PROVIDER, translate(level), sys::FI_LOG_EP_CTRL) != 0 }
}

struct Log;

impl MakeWriter<'_> for Log {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { level: Level::WARN, number: 0 }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        Line { level: *event.level(), number: event.line().unwrap_or(0) }
    }
}

/// Whether `text` has not been said yet. A lost peer fails many operations, on each endpoint.
fn is_news(text: &[u8]) -> bool {
    const REMEMBERED: usize = 4096;
    static SAID: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());
    let mut said = SAID.lock();
    if said.len() >= REMEMBERED {
        said.clear();
    }
    said.insert(text.to_vec())
}

/// Takes one event, in one write.
struct Line {
    level: Level,
    number: u32,
}

impl Write for Line {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if self.level <= Level::WARN && !is_news(text) {
            return Ok(text.len());
        }
        let line = [format!("{}: ", Origin::here()).as_bytes(), text].concat();
        if is_logged(self.level) {
            let text = CString::new(line)?;
            // SAFETY: the provider is as above, and the format takes one string.
            unsafe {
                sys::fi_log(
                    &raw const PROVIDER,
                    translate(self.level),
                    sys::FI_LOG_EP_CTRL,
                    c"engine".as_ptr(),
                    self.number as i32,
                    c"%s".as_ptr(),
                    text.as_ptr(),
                );
            }
        } else if env::var_os("FI_LOG_LEVEL").is_none() {
            // libfabric's log is off by default, and an MPI would report only an error code.
            io::stderr().write_all(&[b"prepost: ", &line[..]].concat())?;
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
