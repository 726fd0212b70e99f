//! Which MPI a launcher belongs to.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
};

use super::open_mpi::{OpenMpi, output_of};

pub enum Flavour {
    /// MPICH or one of its descendants, such as MVAPICH.
    Mpich,
    OpenMpi(OpenMpi),
    /// `srun` or a script, which may start any MPI. One MPI ignores another's variables. If it is
    /// Open MPI, it is taken to be the one at hand.
    Unknown(Option<OpenMpi>),
}

impl Flavour {
    pub fn of(launcher: &OsStr, arguments: &[OsString]) -> Self {
        // Asking a user's own script for its version would run the job.
        if is_mpiexec(launcher) {
            let version = version_of(launcher);
            if version.contains("HYDRA") {
                return Self::Mpich;
            } else if let Some(open_mpi) = OpenMpi::new(&version, info_for(launcher), arguments) {
                return Self::OpenMpi(open_mpi);
            }
        }
        let wrapped = arguments.iter().find(|word| is_mpiexec(word));
        let info = info_for(wrapped.map_or(launcher, OsString::as_os_str));
        Self::Unknown(OpenMpi::new(&version_of(info.as_ref()), info, arguments))
    }

    pub fn open_mpi(&self) -> Option<&OpenMpi> {
        match self {
            Self::OpenMpi(open_mpi) | Self::Unknown(Some(open_mpi)) => Some(open_mpi),
            Self::Mpich | Self::Unknown(None) => None,
        }
    }
}

pub fn is_mpiexec(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    ["mpiexec", "mpirun", "orterun"].contains(&name.split('.').next().unwrap_or(""))
        && !name.ends_with(".sh")
}

/// Empty if the program cannot be run: starting the job will say why.
fn version_of(program: &OsStr) -> String {
    output_of(Command::new(program).arg("--version")).0
}

/// The `ompi_info` that was installed with `launcher`, or else the one on the `PATH`.
fn info_for(launcher: &OsStr) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let file = match launcher.as_encoded_bytes().contains(&b'/') {
        true => Some(launcher.into()),
        false => env::split_paths(&path).map(|it| it.join(launcher)).find(|file| file.is_file()),
    };
    let file = file.filter(|_| is_mpiexec(launcher));
    let places = [file.as_ref().and_then(|file| file.canonicalize().ok()), file];
    let mut beside = places.into_iter().flatten().map(|file| file.with_file_name("ompi_info"));
    beside.find(|info| info.is_file()).unwrap_or("ompi_info".into())
}
