//! Has Open MPI pass our variables to every rank. Those on other hosts get only what is named.
//!
//! `-x` will not do: it serves one program of a line with `:`, and none of an application file.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
};

use super::open_mpi::{OpenMpi, option_in};

/// How the names of the variables that ranks need begin.
const OURS: [&str; 2] = ["FI_", "PREPOST_"];

const LIST: &str = "mca_base_env_list";
/// Where Open MPI 4 gathers the `-x` lines of its files. Unlike [`LIST`], it goes with `-x`.
const LIST_FROM_FILES: &str = "mca_base_env_list_internal";

/// For Open MPI 5, whose PMIx takes patterns.
pub fn patterns() -> (&'static str, OsString) {
    const VARIABLE: &str = "PMIX_MCA_pmdl_ompi_include_envars";
    let mut patterns = env::var_os(VARIABLE).unwrap_or("OMPI_*,OPAL_*".into());
    OURS.iter().for_each(|start| patterns.push(format!(",{start}*")));
    (VARIABLE, patterns)
}

/// For Open MPI 4, which has two lists and refuses a job that uses both. Adds to the one that is in
/// use: in `arguments` if it is there, or else in the variable that this returns.
pub fn extend_list(
    mpi: &OpenMpi,
    arguments: &mut [OsString],
    variables: &[(&str, OsString)],
) -> Option<(&'static str, OsString)> {
    let parameter = |name| mpi.parameter(name).map(String::from);
    let in_use = |name| {
        let value = env::var(format!("OMPI_MCA_{name}")).ok();
        value.or_else(|| parameter(name).filter(|value| !value.is_empty()))
    };
    let delimiter = parameter("mca_base_env_list_delimiter").unwrap_or(";".into());
    if let Some(theirs) = option_in(arguments, LIST) {
        *theirs = list(variables, &delimiter, theirs);
        return None;
    }
    Some(match in_use(LIST) {
        Some(theirs) => {
            ("OMPI_MCA_mca_base_env_list", list(variables, &delimiter, theirs.as_ref()))
        }
        None => {
            let theirs = in_use(LIST_FROM_FILES).unwrap_or_default();
            ("OMPI_MCA_mca_base_env_list_internal", list(variables, ";", theirs.as_ref()))
        }
    })
}

/// Ours, and then the user's, which so have the last word.
fn list(variables: &[(&str, OsString)], delimiter: &str, theirs: &OsStr) -> OsString {
    let inherited =
        env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let set = variables.iter().map(|(name, value)| (name.to_string(), value.clone()));
    let all: BTreeMap<_, _> = inherited.chain(set).collect();
    let mut list = OsString::new();
    for (name, value) in all.iter().filter(|(name, _)| OURS.iter().any(|it| name.starts_with(it))) {
        list.push(name);
        // Open MPI takes a value that it looks up for an assignment, if that has an equals sign.
        if value.as_encoded_bytes().contains(&b'=') {
            list.extend([OsStr::new("="), value]);
        }
        list.push(delimiter);
    }
    list.push(theirs);
    list
}
