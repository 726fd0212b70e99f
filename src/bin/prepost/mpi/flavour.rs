//! Which MPI a launcher belongs to, and the variables that put that MPI on libfabric.

use std::{
    ffi::OsStr,
    path::Path,
    process::{Command, Stdio},
};

type Variables = &'static [(&'static str, &'static str)];

/// Without `NOLOCAL`, MPICH and MVAPICH keep the traffic within a host to themselves.
const MPICH: Variables = &[("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1")];

const OPEN_MPI: Variables = &[
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_coll", "^sm,ucc,han"),
    ("OMPI_MCA_opal_common_ofi_provider_include", "prepost"),
    ("OMPI_MCA_mtl_ofi_provider_include", "prepost"),
];

/// Windows go over messages. `sm` stays for `MPI_Win_allocate_shared`.
const OPEN_MPI_4: Variables = &[("OMPI_MCA_btl", "self"), ("OMPI_MCA_osc", "pt2pt,sm")];

/// Windows go over one-sided operations. `sm` stays, in last place, for `MPI_Win_allocate_shared`.
const OPEN_MPI_5: Variables =
    &[("OMPI_MCA_btl", "self,ofi"), ("OMPI_MCA_osc", "rdma,sm"), ("OMPI_MCA_osc_sm_priority", "1")];

#[derive(Clone, Copy)]
pub enum Flavour {
    /// MPICH or one of its descendants, such as MVAPICH.
    Mpich,
    OpenMpi {
        major: u32,
    },
    /// `srun` or a script, which may start any MPI. One MPI ignores another's variables.
    Unknown {
        open_mpi_major: u32,
    },
}

impl Flavour {
    pub fn of(launcher: &OsStr) -> Self {
        // Asking a user's own script for its version would run the job.
        let name = Path::new(launcher).file_name().unwrap_or_default().to_string_lossy();
        let known = ["mpiexec", "mpirun", "orterun"]
            .contains(&name.split('.').next().unwrap_or(""))
            && !name.ends_with(".sh");
        let version = if known { version_of(launcher) } else { String::new() };
        if version.contains("HYDRA") {
            Self::Mpich
        } else if let Some(major) = open_mpi_major(&version) {
            Self::OpenMpi { major }
        } else {
            let installed = open_mpi_major(&version_of("ompi_info".as_ref()));
            Self::Unknown { open_mpi_major: installed.unwrap_or(5) }
        }
    }

    pub fn variables(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let windows = |major| if major < 5 { OPEN_MPI_4 } else { OPEN_MPI_5 };
        let tables = match self {
            Self::Mpich => vec![MPICH],
            Self::OpenMpi { major } => vec![OPEN_MPI, windows(major)],
            Self::Unknown { open_mpi_major } => vec![MPICH, OPEN_MPI, windows(open_mpi_major)],
        };
        tables.into_iter().flatten().copied()
    }

    /// Whether ranks on other hosts get only the variables that are named with `-x`.
    pub fn needs_exports(self) -> bool {
        matches!(self, Self::OpenMpi { .. })
    }
}

/// Empty if the program cannot be run: starting the job will say why.
fn version_of(program: &OsStr) -> String {
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

/// From "mpiexec (Open MPI) 5.0.11", "orterun (OpenRTE) 4.1.4" or "Open MPI v4.1.4".
fn open_mpi_major(version: &str) -> Option<u32> {
    let (_, rest) = ["Open MPI", "OpenRTE"].iter().find_map(|name| version.split_once(name))?;
    rest.trim_start_matches([')', ' ', 'v']).split('.').next()?.parse().ok()
}
