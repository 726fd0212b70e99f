//! Finds the ports' libraries, and gives Open MPI's the names under which it looks for components.

use std::{
    env,
    fs::{self, DirBuilder},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, symlink},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

pub const PROVIDER: &str = "libprepost_fi.so";
pub const MPICH: &str = "libprepost_mpich.so";
const OPEN_MPI: &str = "libprepost_ompi.so";
const COMPONENTS: [&str; 2] = ["mca_pml_prepost.so", "mca_osc_prepost.so"];

/// The directory that holds `library`.
pub fn find(library: &str) -> Result<PathBuf> {
    let mut places: Vec<_> =
        env::var_os("FI_PROVIDER_PATH").iter().flat_map(env::split_paths).collect();
    let program = env::current_exe().context("cannot find this program's own path")?;
    places.extend(program.parent().map(PathBuf::from));
    places.extend(program.ancestors().nth(2).map(|prefix| prefix.join("lib/prepost")));
    let found = places.iter().find(|place| place.join(library).is_file()).with_context(|| {
        let places: Vec<_> = places.iter().map(|place| place.display().to_string()).collect();
        format!("{library} is not in {}; {}", places.join(" or "), remedy(&program))
    })?;
    let found = path::absolute(found)?;
    let listable = !found.as_os_str().as_encoded_bytes().contains(&b':');
    ensure!(listable, "{} has a colon, so it cannot go in a search path", found.display());
    Ok(found)
}

/// `cargo install` installs only the command, and keeps the source that it was built from.
fn remedy(program: &Path) -> String {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/install");
    let prefix = program.ancestors().nth(2).filter(|it| program.starts_with(it.join("bin")));
    let words = prefix
        .filter(|_| script.is_file())
        .and_then(|prefix| shlex::try_join([script.to_str()?, prefix.to_str()?]).ok());
    words.map_or("run scripts/install in prepost's source".into(), |it| format!("run: {it}"))
}

/// A directory of components for Open MPI.
///
/// Other hosts must see it too, and a batch script uses it after we have gone. So it is not
/// temporary: it is beside the library, or else in the home directory.
pub fn components() -> Result<PathBuf> {
    let place = find(OPEN_MPI)?;
    let library = place.join(OPEN_MPI);
    let owner = fs::metadata(&library)?.uid();
    let beside = place.join("open-mpi");
    let Err(error) = link(&beside, &Path::new("..").join(OPEN_MPI), owner) else {
        return Ok(beside);
    };
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&library);
    let at_home = env::home_dir().map(|home| home.join(format!(".cache/prepost/{digest:016x}")));
    let at_home = at_home.filter(|it| it.is_absolute() && link(it, &library, owner).is_ok());
    at_home.with_context(|| format!("cannot use {}: {error}", beside.display()))
}

/// Makes what is missing of `directory` and its links to `target`; several jobs may do so at once.
/// Open MPI runs whatever it finds there, so only those who could change the library, or this
/// process, may be able to change it.
fn link(directory: &Path, target: &Path, owner: u32) -> io::Result<()> {
    let refuse = |why| Err(io::Error::other(why));
    DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
    let found = fs::symlink_metadata(directory)?;
    let trusted = [0, owner, rustix::process::geteuid().as_raw()];
    if !found.is_dir() || !trusted.contains(&found.uid()) || found.mode() & 0o022 != 0 {
        return refuse("other users may change it");
    }
    for link in COMPONENTS.map(|name| directory.join(name)) {
        if !link.is_symlink()
            && let Err(error) = symlink(target, &link)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(error);
        }
        if fs::read_link(link)? != target {
            return refuse("it holds links to another library");
        }
    }
    Ok(())
}
