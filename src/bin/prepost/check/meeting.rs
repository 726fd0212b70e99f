//! How the ranks learn each other's addresses: by PMI, or else through files that all hosts see.

use std::{
    env,
    fs::{self, DirBuilder},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use prepost::{Address, Endpoint, Job};

/// NFS can take a minute to show a new file.
const PATIENCE: Duration = Duration::from_secs(150);
/// The variables in which launchers without PMI give the rank and the size.
const LAUNCHERS: [[&str; 2]; 2] =
    [["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"], ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"]];
/// Those that tell one job from another.
const JOB: [&str; 4] =
    ["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports", "SLURM_JOB_ID", "SLURM_STEP_ID"];

pub struct Meeting {
    pub rank: usize,
    /// By rank. Other ranks may have only that of rank 0.
    pub addresses: Vec<Address>,
    _job: Option<Job>,
    /// What rank 0 removes at the end.
    folder: Option<PathBuf>,
}

impl Meeting {
    pub fn join(endpoint: &mut Endpoint, shared: Option<PathBuf>) -> Result<Self> {
        let number = |name| env::var(name).ok()?.trim().parse::<usize>().ok();
        let place = LAUNCHERS.iter().find_map(|[rank, size]| number(rank).zip(number(size)));
        let Some((rank, size)) = place.filter(|_| env::var_os("PMI_FD").is_none()) else {
            let job = Job::join(endpoint)?;
            ensure!(job.size() > 1, "start it with several ranks: `mpiexec -n 4 prepost check`");
            let (rank, addresses) = (job.rank(), job.addresses().to_vec());
            return Ok(Self { rank, addresses, _job: Some(job), folder: None });
        };
        ensure!(size > 1, "start it with several ranks");
        let shared = shared.or_else(|| Some(env::home_dir()?.join(".cache/prepost")));
        let job = JOB.map(|name| env::var(name).unwrap_or_default()).join(" ");
        let name = format!("check-{}", &blake2b_simd::blake2b(job.as_bytes()).to_hex()[..16]);
        let folder = shared.context("there is no home directory; give --meet-in")?.join(name);
        let mut meeting = Self {
            rank,
            addresses: Vec::new(),
            _job: None,
            folder: (rank == 0).then(|| folder.clone()),
        };
        publish(&folder, rank, &endpoint.address())
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        let deadline = Instant::now() + PATIENCE;
        for other in 0..if rank == 0 { size } else { 1 } {
            meeting.addresses.push(await_address(&folder, other, deadline)?);
        }
        Ok(meeting)
    }
}

/// An address holds its key, so only its owner may read the file.
fn publish(folder: &Path, rank: usize, address: &Address) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    write!(file, "{address}")?;
    file.as_file().sync_all()?;
    file.persist(folder.join(rank.to_string()))?;
    Ok(())
}

fn await_address(folder: &Path, rank: usize, deadline: Instant) -> Result<Address> {
    loop {
        if let Ok(text) = fs::read_to_string(folder.join(rank.to_string())) {
            return Ok(text.parse()?);
        }
        ensure!(
            Instant::now() < deadline,
            "rank {rank} has not appeared in {}; give --meet-in a directory that all hosts share",
            folder.display()
        );
        thread::sleep(Duration::from_millis(50));
    }
}

impl Drop for Meeting {
    fn drop(&mut self) {
        self.folder.iter().for_each(|folder| _ = fs::remove_dir_all(folder));
    }
}
