//! The MPIs on the `PATH`, and the port that each would get.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{
    flavour::{Flavour, is_mpiexec},
    libraries,
    open_mpi::{OpenMpi, output_of},
};

#[derive(Serialize)]
pub struct Found {
    pub launcher: String,
    pub name: String,
    pub port: Option<&'static str>,
    /// Why it gets no port, or not the fastest.
    pub reason: Option<String>,
}

pub fn survey() -> Vec<Found> {
    let (path, mut seen) = (env::var_os("PATH").unwrap_or_default(), BTreeSet::new());
    let launchers = env::split_paths(&path).flat_map(|directory| {
        let files = fs::read_dir(directory).into_iter().flatten().flatten();
        let is_launcher = |file: &PathBuf| is_mpiexec(file.as_ref()) && file.is_file();
        files.map(|file| file.path()).filter(is_launcher).collect::<BTreeSet<_>>()
    });
    let distinct = launchers.filter(|file| file.canonicalize().is_ok_and(|it| seen.insert(it)));
    distinct.filter_map(|launcher| examine(&launcher)).collect()
}

fn examine(launcher: &Path) -> Option<Found> {
    let (name, port, reason) = match Flavour::of(launcher.as_ref(), &[]) {
        Flavour::OpenMpi(mpi) => {
            let (port, reason) = of_open_mpi(&mpi);
            (format!("Open MPI {}", mpi.version()), port, reason)
        }
        Flavour::Mpich => {
            let (name, fits) = of_mpich(launcher);
            (name, fits.is_ok().then_some("libfabric"), fits.err().map(|why| format!("{why:#}")))
        }
        Flavour::Unknown(_) => return None,
    };
    Some(Found { launcher: launcher.display().to_string(), name, port, reason })
}

fn of_open_mpi(mpi: &OpenMpi) -> (Option<&'static str>, Option<String>) {
    let Err(why) = libraries::components().and_then(|it| mpi.try_loading(&it)) else {
        return (Some("open-mpi"), None);
    };
    match with_provider(mpi.has_libfabric()) {
        Ok(()) => (Some("libfabric"), Some(format!("{why:#}"))),
        Err(also) => (None, Some(format!("{why:#}; and {also:#}"))),
    }
}

/// `mpichversion` has lines such as "MPICH Version: 5.0.2" and "MPICH Device: ch4:ucx,ofi".
fn of_mpich(launcher: &Path) -> (String, Result<()>) {
    let text = output_of(&mut Command::new(launcher.with_file_name("mpichversion"))).0;
    let field = |name| text.lines().find_map(|line| line.split_once(name));
    let name = field(" Version:").map(|(name, version)| format!("{name} {}", version.trim()));
    let has_libfabric = field(" Device:").is_none_or(|(_, device)| device.contains("ofi"));
    (name.unwrap_or("MPICH".into()), with_provider(has_libfabric))
}

fn with_provider(has_libfabric: bool) -> Result<()> {
    ensure!(has_libfabric, "it was built without libfabric (OFI)");
    libraries::find(libraries::PROVIDER).map(drop)
}
