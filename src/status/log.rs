//! The log that the `log_level` register turns on, in a program that may have none of its own.

use std::{
    fmt::{Debug, Write as _},
    io::{self, Write as _},
    sync::LazyLock,
};

use tracing::{
    Dispatch, Event, Level, Metadata, Subscriber,
    field::Field,
    span::{Attributes, Id, Record},
};

/// All are made at once: while `tracing` knows of only one dispatcher, it takes an event that
/// occurs outside that one's scope to be disabled for good.
static LOGS: LazyLock<[Dispatch; 5]> = LazyLock::new(|| {
    let levels = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    levels.map(|level| Dispatch::new(Stderr(level)))
});

/// A log on stderr, at a `level` from 1 for errors to 5 for everything.
pub fn stderr_log(level: u64) -> Option<Dispatch> {
    LOGS.get(level.checked_sub(1)? as usize).cloned()
}

struct Stderr(Level);

impl Subscriber for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.0
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = format!("prepost[{}] {}:", std::process::id(), event.metadata().level());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        let _ = io::stderr().write_all((line + "\n").as_bytes());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
