//! The directory in which a job's endpoints keep their counters.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{self, PathBuf},
};

use anyhow::{Context, Result};

use crate::counters::{Directory, PREFIX, VARIABLE};

/// Removes a directory when it is dropped.
pub struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        // Ranks may outlive their launcher. Under another name, they cannot add to it meanwhile.
        let aside = self.0.with_extension("ended");
        let _ = fs::rename(&self.0, &aside).and_then(|()| fs::remove_dir_all(aside));
    }
}

/// The user's own, or else one that lasts as long as the second value.
pub fn make() -> Result<(Directory, Option<Temporary>)> {
    if let Some(directory) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        return Ok((Directory::from_now(path::absolute(directory)?), None));
    }
    // A cluster's hosts share the home directory, if it can be written, but not /tmp.
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700));
    let at_home = env::home_dir().and_then(|home| builder.tempdir_in(home).ok());
    let temporary = at_home
        .map_or_else(|| builder.tempdir(), Ok)
        .context("cannot make a directory for the job's counters; set PREPOST_STATS to one")?;
    let path = temporary.keep();
    Ok((Directory::new(path.clone()), Some(Temporary(path))))
}

/// The counters of an endpoint that never closed may be behind, so they prove nothing. Our
/// components open one only once Open MPI has chosen them, so for them that is enough.
pub fn saw_no_use(directory: &Directory) -> bool {
    directory.read().all(|it| {
        it.messages_sent + it.messages_received == 0
            && it.heading.closed
            && it.heading.port != "open-mpi"
    })
}
