//! An endpoint's counters, for the caller and for the file that the `stats` setting asks for.

use std::{fs, io};

use super::Endpoint;
use crate::{Error, Result, Stats, rail::RailSet};

impl<R: RailSet> Endpoint<R> {
    /// The counters as they stand.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    pub(super) fn write_stats(&self) -> Result<()> {
        let Some(folder) = &self.engine.core.fabric.settings.stats else { return Ok(()) };
        let name = format!("prepost-{}-{}.json", std::process::id(), self.address().identity());
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            fs::write(folder.join(name), serde_json::to_string_pretty(&self.stats())? + "\n")
        };
        write()
            .map_err(|e| Error::system(&format!("write the counters in {}", folder.display()), e))
    }
}
