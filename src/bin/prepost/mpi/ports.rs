//! Chooses the port for an MPI, and gives the variables that put the MPI on it.

use std::{
    env,
    ffi::{OsStr, OsString},
};

use anyhow::{Context, Result, bail};

use super::{
    flavour::Flavour,
    libraries,
    open_mpi::{COMPONENT_PATH, OpenMpi, option_in},
};

pub type Variables = Vec<(&'static str, OsString)>;
type Table = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Port {
    /// Components of Open MPI 4.1 and 5.0
    OpenMpi,
    /// A provider for any MPI that was built with libfabric (OFI)
    Libfabric,
}

const THROUGH_LIBFABRIC: Table = &[
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_opal_common_ofi_provider_include", "prepost"),
    ("OMPI_MCA_mtl_ofi_provider_include", "prepost"),
];

/// Windows go over messages. `sm` stays for `MPI_Win_allocate_shared`.
const WINDOWS_IN_4: Table = &[("OMPI_MCA_btl", "self"), ("OMPI_MCA_osc", "pt2pt,sm")];

/// Windows go over one-sided operations. `sm` stays, in last place, for `MPI_Win_allocate_shared`.
const WINDOWS_IN_5: Table =
    &[("OMPI_MCA_btl", "self,ofi"), ("OMPI_MCA_osc", "rdma,sm"), ("OMPI_MCA_osc_sm_priority", "1")];

/// The one set of collectives that is on by default and brings a transport of its own.
const NO_HCOLL: Table = &[("OMPI_MCA_coll_hcoll_enable", "0")];

/// The variables for `port`, or else for the fastest that the MPI can load. A search path among the
/// launcher's `arguments` is extended there.
pub fn variables(
    flavour: &Flavour,
    port: Option<Port>,
    arguments: &mut [OsString],
) -> Result<Variables> {
    let mut native = |mpi: &OpenMpi| {
        let version = mpi.version();
        components(mpi, arguments)
            .with_context(|| format!("Open MPI {version} cannot use prepost's own components"))
    };
    let (mut variables, declined) = match (port, flavour.open_mpi()) {
        (Some(Port::OpenMpi), Some(mpi)) => return native(mpi),
        (Some(Port::OpenMpi), None) if matches!(flavour, Flavour::Mpich) => {
            bail!("--port open-mpi needs Open MPI, and this launcher is MPICH's; leave it out")
        }
        (Some(Port::OpenMpi), None) => {
            bail!("--port open-mpi needs Open MPI's mpiexec, or its ompi_info on the PATH")
        }
        (None, Some(mpi)) => match native(mpi) {
            Ok(variables) if matches!(flavour, Flavour::OpenMpi(_)) => return Ok(variables),
            // The launcher may start an MPICH instead.
            Ok(variables) => match provider() {
                Ok(provider) => return Ok([variables, provider, mpich()].concat()),
                Err(_) => return Ok(variables),
            },
            Err(why) => match provider() {
                Ok(provider) => (provider, Some(why)),
                Err(missing) => bail!("{why:#}; nor libfabric: {missing:#}"),
            },
        },
        (Some(Port::Libfabric), _) | (None, None) => (provider()?, None),
    };
    if let Some(why) = declined {
        crate::log::say(format_args!("using libfabric, which is slower. {why:#}"));
    }
    if !matches!(flavour, Flavour::Mpich) {
        let is_4 = flavour.open_mpi().is_some_and(|mpi| mpi.major < 5);
        let windows = if is_4 { WINDOWS_IN_4 } else { WINDOWS_IN_5 };
        variables.extend(all(THROUGH_LIBFABRIC).chain(all(windows)).chain(unless_set(NO_HCOLL)));
    }
    if !matches!(flavour, Flavour::OpenMpi(_)) {
        variables.extend(mpich());
    }
    Ok(variables)
}

fn components(mpi: &OpenMpi, arguments: &mut [OsString]) -> Result<Variables> {
    let directory = libraries::components()?;
    mpi.try_loading(&directory)?;
    // Ours goes first, since the search ends at a directory that does not exist.
    let theirs = mpi.parameter("mca_base_component_path").unwrap_or("SYSTEM_DEFAULT:USER_DEFAULT");
    let path = joined(directory.as_ref(), theirs.as_ref());
    if let Some(option) = option_in(arguments, "opal_mca_base_component_path") {
        option.clone_from(&path);
    }
    let mut variables = vec![(COMPONENT_PATH, path), ("OMPI_MCA_pml", "prepost".into())];
    variables.extend(unless_set(NO_HCOLL));
    // Our components need no BTL, but those that the user has chosen instead may.
    let own_choice = env::var_os("OMPI_MCA_osc").is_some()
        || mpi.option("osc").is_some()
        || mpi.option("pml").is_some_and(|pml| pml != "prepost");
    if !own_choice {
        variables.extend(unless_set(&[("OMPI_MCA_osc", "prepost,sm"), ("OMPI_MCA_btl", "self")]));
    }
    Ok(variables)
}

fn provider() -> Result<Variables> {
    let directory = libraries::find(libraries::PROVIDER)?;
    Ok(vec![("FI_PROVIDER", "prepost".into()), ("FI_PROVIDER_PATH", directory.into())])
}

/// Without `NOLOCAL`, MPICH and MVAPICH keep the traffic within a host to themselves. With it, they
/// need our library to know which ranks share memory.
fn mpich() -> Variables {
    let mut variables =
        vec![("MPIR_CVAR_CH4_NETMOD", "ofi".into()), ("FI_PREPOST_LOCAL_SENDS", "1".into())];
    if env::var_os("MPIR_CVAR_NOLOCAL").is_some() {
        return variables;
    }
    variables.push(("MPIR_CVAR_NOLOCAL", "1".into()));
    let appended =
        |name, ours: &OsStr| (name, joined(&env::var_os(name).unwrap_or_default(), ours));
    match libraries::find(libraries::MPICH) {
        // A space would split the path in LD_PRELOAD.
        Ok(directory) if directory.as_os_str().as_encoded_bytes().contains(&b' ') => {
            variables.push(appended("LD_LIBRARY_PATH", directory.as_ref()));
            variables.push(appended("LD_PRELOAD", libraries::MPICH.as_ref()));
        }
        Ok(directory) => {
            variables.push(appended("LD_PRELOAD", directory.join(libraries::MPICH).as_ref()));
        }
        Err(error) => {
            crate::log::say(format_args!("warning: MPICH's ranks cannot share memory: {error:#}"))
        }
    }
    variables
}

fn all(table: Table) -> impl Iterator<Item = (&'static str, OsString)> {
    table.iter().map(|&(name, value)| (name, value.into()))
}

fn unless_set(table: Table) -> impl Iterator<Item = (&'static str, OsString)> {
    all(table).filter(|(name, _)| env::var_os(name).is_none())
}

/// Two search paths as one. An empty entry would stand for the current directory.
fn joined(first: &OsStr, second: &OsStr) -> OsString {
    let parts: Vec<_> = [first, second].into_iter().filter(|part| !part.is_empty()).collect();
    parts.join(OsStr::new(":"))
}
