//! What a launcher's variables tell of the hosts that a job has.

use super::pmi;

/// The ranks on this host, as MPICH's launcher and our own give it.
pub const LOCAL_SIZE: &str = "MPI_LOCALNRANKS";

/// The size of the job, if it is known to have one host. `variable` reads the environment.
pub fn size_on_one_host(variable: impl Fn(&str) -> Option<String>) -> Option<usize> {
    let number = |name| variable(name)?.trim().parse::<usize>().ok();
    // Slurm comes last: the others run within its steps, and inherit its variables.
    for (here, all) in
        [(LOCAL_SIZE, pmi::SIZE), ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE")]
    {
        if let Some(here) = number(here) {
            return number(all).filter(|&all| all == here);
        }
    }
    let tasks = number("SLURM_STEP_NUM_TASKS")?;
    let is_whole =
        variable("SLURM_HET_SIZE").is_none() && number(pmi::SIZE).is_none_or(|n| n == tasks);
    (is_whole && number("SLURM_STEP_NUM_NODES") == Some(1)).then_some(tasks)
}

/// Whether an MPI job has one host, and gives no sign that `MPI_Comm_spawn` may bring in others:
/// being a single rank, having been spawned, or having more hosts set aside.
pub fn stays_on_one_host(variable: impl Fn(&str) -> Option<String>) -> bool {
    let above = |name, least| variable(name).and_then(|it| it.trim().parse().ok()) > Some(least);
    let spawned = above("PMI_SPAWNED", 0usize) || variable("OMPI_PARENT_PORT").is_some();
    let has_more = ["SLURM_JOB_NUM_NODES", "PBS_NUM_NODES"].into_iter().any(|name| above(name, 1));
    !spawned && !has_more && size_on_one_host(&variable) > Some(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HYDRA: &str = "MPI_LOCALNRANKS=4 PMI_SIZE=4";
    const OPEN_MPI: &str = "OMPI_COMM_WORLD_LOCAL_SIZE=4 OMPI_COMM_WORLD_SIZE=4";
    const SLURM: &str = "SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=4";

    /// The last setting of a variable counts.
    fn judge(all: &[&str]) -> (bool, bool) {
        let pairs =
            || all.iter().flat_map(|text| text.split(' ')).filter_map(|it| it.split_once('='));
        let variable = |name: &str| pairs().rfind(|pair| pair.0 == name).map(|pair| pair.1.into());
        (size_on_one_host(variable).is_some(), stays_on_one_host(variable))
    }

    #[test]
    fn the_innermost_launcher_says_whether_there_is_one_host() {
        for one in [&[HYDRA][..], &[OPEN_MPI], &[SLURM], &[SLURM, "SLURM_STEP_NUM_NODES=2", HYDRA]]
        {
            assert_eq!(judge(one), (true, true), "{one:?}");
        }
        for several in [
            &[][..],
            &[SLURM, HYDRA, "MPI_LOCALNRANKS=2"],
            &[SLURM, OPEN_MPI, "OMPI_COMM_WORLD_SIZE=8"],
            &[SLURM, "SLURM_STEP_NUM_NODES=2"],
            &[SLURM, "SLURM_HET_SIZE=2"],
            &[SLURM, "PMI_SIZE=8"],
        ] {
            assert_eq!(judge(several), (false, false), "{several:?}");
        }
    }

    #[test]
    fn an_mpi_job_that_may_spawn_across_hosts_keeps_the_network() {
        let single = "MPI_LOCALNRANKS=1 PMI_SIZE=1";
        for sign in [single, "PMI_SPAWNED=1", "OMPI_PARENT_PORT=x", "SLURM_JOB_NUM_NODES=2"] {
            assert_eq!(judge(&[HYDRA, sign]), (true, false), "{sign}");
        }
    }
}
