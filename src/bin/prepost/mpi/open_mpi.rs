//! What an installation of Open MPI says of itself, through `ompi_info`.

use std::{
    cell::OnceCell,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

/// With `opal_`, it outranks the usual name, and PMIx does not take it for its own.
pub const COMPONENT_PATH: &str = "OMPI_MCA_opal_mca_base_component_path";

/// What the components say before their reason for not loading.
const DECLINED: &str = "components stay out: ";

pub struct OpenMpi {
    version: String,
    pub major: u32,
    info: PathBuf,
    /// The parameters that the launcher's arguments set.
    options: Vec<(String, OsString)>,
    parameters: OnceCell<String>,
}

impl OpenMpi {
    /// From "mpiexec (Open MPI) 5.0.11", "orterun (OpenRTE) 4.1.4" or "Open MPI v4.1.4".
    pub fn new(banner: &str, info: PathBuf, arguments: &[OsString]) -> Option<Self> {
        let (_, rest) = ["Open MPI", "OpenRTE"].iter().find_map(|name| banner.split_once(name))?;
        let version = rest.trim_start_matches([')', ' ', 'v']).split_whitespace().next()?;
        let option = |(at, pair): (usize, &[OsString])| match pair[0].to_str()? {
            "-tune" | "--tune" => Some(("mca_base_envar_file_prefix".into(), pair[1].clone())),
            "-am" | "--am" => Some(("mca_base_param_file_prefix".into(), pair[1].clone())),
            "-with-ft" | "--with-ft" if pair[1] != "no" && pair[1] != "none" => {
                Some(("mpi_ft_enable".into(), "1".into()))
            }
            _ if is_mca(&pair[0]) => {
                Some((pair[1].to_str()?.into(), arguments.get(at + 2)?.clone()))
            }
            _ => None,
        };
        Some(Self {
            major: version.split('.').next()?.parse().ok()?,
            version: version.into(),
            info,
            options: arguments.windows(2).enumerate().filter_map(option).collect(),
            parameters: OnceCell::new(),
        })
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    /// What the launcher's arguments set the parameter `name` to.
    pub fn option(&self, name: &str) -> Option<&OsStr> {
        self.options.iter().find(|option| option.0 == name).map(|option| option.1.as_os_str())
    }

    /// One of the `mca_base_` parameters, if the environment, a file or an argument sets it. A
    /// default can hold this installation's paths, and a script may start another.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let parameters = self.parameters.get_or_init(|| {
            let mut info = self.info();
            info.args(["--internal", "--level", "9", "--param", "mca", "base"]);
            output_of(info.env("OMPI_MCA_mca_base_component_disable_dlopen", "1")).0
        });
        let field = |field| {
            let start = format!("mca:mca:base:param:{name}:{field}:");
            parameters.lines().find_map(|line| line.strip_prefix(&start))
        };
        let value = field("value").filter(|_| field("source") != Some("default"))?;
        let quoted = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
        Some(quoted.filter(|value| value.contains(':')).unwrap_or(value))
    }

    /// Has it load the components in `directory` and no others, which is quick. One that finds that
    /// it does not fit is left out of the listing.
    pub fn try_loading(&self, directory: &Path) -> Result<()> {
        let (listing, errors) = output_of(self.info().env(COMPONENT_PATH, directory));
        let info = self.info.display();
        let version = listing.lines().find_map(|line| line.strip_prefix("ompi:version:full:"));
        let version = version.with_context(|| format!("{info} gave no answer"))?;
        ensure!(version == self.version, "{info} belongs to Open MPI {version}");
        if !listing.lines().any(|line| line.starts_with("mca:pml:prepost:")) {
            match errors.lines().find_map(|line| line.split_once(DECLINED)) {
                Some((_, reason)) => bail!("{reason}"),
                None => bail!("{info} does not load them from {}", directory.display()),
            }
        }
        Ok(())
    }

    pub fn has_libfabric(&self) -> bool {
        output_of(&mut self.info()).0.lines().any(|line| line.starts_with("mca:mtl:ofi:"))
    }

    fn info(&self) -> Command {
        let mut info = Command::new(&self.info);
        for (name, value) in &self.options {
            if ["mca_base_", "opal_mca_base_", "mpi_"].iter().any(|it| name.starts_with(it)) {
                info.env(format!("OMPI_MCA_{name}"), value);
            }
        }
        info.arg("--parsable");
        info
    }
}

fn is_mca(argument: &OsStr) -> bool {
    ["-mca", "--mca", "-gmca", "--gmca", "--omca", "--gomca"].iter().any(|it| argument == *it)
}

/// The value that `arguments` give the parameter `name`.
pub fn option_in<'a>(arguments: &'a mut [OsString], name: &str) -> Option<&'a mut OsString> {
    let at = arguments.windows(2).position(|pair| is_mca(&pair[0]) && pair[1] == name)?;
    arguments.get_mut(at + 2)
}

/// Standard output and standard error, both empty if it cannot be run.
pub fn output_of(command: &mut Command) -> (String, String) {
    // UCX, if it is linked in, would take several times as long as the answer to patch libc.
    let output = command.env("UCX_MEM_EVENTS", "no").stdin(Stdio::null()).output();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    output.as_ref().map(|output| (text(&output.stdout), text(&output.stderr))).unwrap_or_default()
}
