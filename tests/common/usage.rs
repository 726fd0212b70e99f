//! What this process holds and has used, as the kernel sees it.

use std::{fs, time::Duration};

use rustix::time::{ClockId, clock_gettime};

/// The processor time that this process has had.
pub fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// A reading for the whole process, so take it in an [`isolated`](super::isolated) one.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    /// Open descriptors.
    pub descriptors: usize,
    /// Shared mappings. The allocator's private ones come and go, and are left out.
    pub mappings: usize,
    /// Resident bytes, shared ones included.
    pub resident: usize,
    /// The most that `resident` has been.
    pub peak: usize,
    /// Bytes that are pinned for devices.
    pub pinned: usize,
    /// Resident bytes of shared memory, each page divided among the processes that map it.
    pub shared: usize,
}

impl Usage {
    /// Takes a reading.
    pub fn now() -> Self {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let shared = |line: &&str| line.split(' ').nth(1).is_some_and(|mode| mode.ends_with('s'));
        let status = ["/proc/self/status", "/proc/self/smaps_rollup"]
            .map(|path| fs::read_to_string(path).unwrap())
            .concat();
        let bytes = |name| {
            let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            1024 * value.trim_end_matches("kB").trim().parse::<usize>().unwrap()
        };
        Self {
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            mappings: maps.lines().filter(shared).count(),
            resident: bytes("VmRSS:"),
            peak: bytes("VmHWM:"),
            pinned: bytes("VmPin:"),
            shared: bytes("Pss_Shmem:"),
        }
    }
}
