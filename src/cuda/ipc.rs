//! Reaching another endpoint's device buffer on this host: by CUDA IPC, or by its address in this process.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock, Mutex},
};

use bytemuck::{Pod, Zeroable};

use super::{
    device::{Device, within},
    driver::{CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, CUDA_ERROR_ALREADY_MAPPED, IpcHandle},
    layout::{Layout, Rows},
    lock,
};
use crate::{Error, Result};

/// The most allocations of other processes that stay mapped, and their most bytes beside the newest.
/// A mapping keeps memory that its owner has freed.
const MAPPINGS: usize = 64;
const MAPPED_BYTES: usize = 2 << 30;

/// What tells this process from the others on its host, whatever their namespaces.
pub fn process() -> u64 {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYS.hash_one(std::process::id())
}

/// Why a message between two devices on a host is staged.
#[derive(Debug)]
pub enum Detour {
    Unexportable,
    Hidden,
    Failed(Error),
}

impl From<Error> for Detour {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What a sender says of its buffer. It never leaves the host.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Handle {
    process: u64,
    /// Within that process the key of a [`Loan`], and for others the id of the allocation.
    id: u64,
    /// Where the allocation lies there, and where the rows do.
    start: usize,
    len: usize,
    rows: [usize; 4],
    gpu: [u8; 16],
    ipc: [u8; 64],
}

// SAFETY: it is integers, with no padding.
unsafe impl Zeroable for Handle {}
// SAFETY: as above.
unsafe impl Pod for Handle {}

/// The last key, and the buffers that are open to this process's other endpoints.
static LOANS: Mutex<(u64, BTreeMap<u64, Layout>)> = Mutex::new((0, BTreeMap::new()));

/// Keeps a buffer open to this process's endpoints. They get a key, so that no address is taken on trust.
pub struct Loan(u64);

impl Drop for Loan {
    fn drop(&mut self) {
        lock(&LOANS).1.remove(&self.0);
    }
}

impl Handle {
    pub(super) fn lend(layout: &Layout) -> (Self, Loan) {
        let (last, loans) = &mut *lock(&LOANS);
        *last += 1;
        loans.insert(*last, layout.clone());
        (Self { process: process(), id: *last, ..Self::zeroed() }, Loan(*last))
    }

    pub(super) fn export(layout: &Layout) -> Result<Self, Detour> {
        let Layout { allocation, device, .. } = layout;
        let rows = layout.only().filter(|it| it.extent().is_some_and(|it| allocation.holds(&it)));
        let Rows { start, len, stride, count } =
            rows.filter(|_| allocation.is_exportable).ok_or(Detour::Unexportable)?;
        let (driver, mut ipc) = (device.driver, IpcHandle([0; 64]));
        within(driver, allocation.context, || {
            // SAFETY: it writes only the handle.
            let code = unsafe { (driver.cuIpcGetMemHandle)(&mut ipc, allocation.start) };
            driver.check("export device memory", code)
        })?;
        Ok(Self {
            process: process(),
            id: allocation.id,
            start: allocation.start,
            len: allocation.len,
            rows: [start - allocation.start, len, stride as usize, count],
            gpu: device.uuids[device.ordinal as usize],
            ipc: ipc.0,
        })
    }

    /// Lets `start` begin a copy from the buffer, to one like `ours`. Gives what keeps that in reach.
    pub(super) fn reach<T>(
        &self,
        ours: &Layout,
        imports: &mut Imports,
        start: impl FnOnce(&Layout) -> Result<T>,
    ) -> Result<(T, Option<Arc<Mapping>>), Detour> {
        let unsound = || Error::Invalid("the sender has named no buffer of its own");
        if self.process == process() {
            return Ok((start(lock(&LOANS).1.get(&self.id).ok_or_else(unsound)?)?, None));
        } else if !ours.device.uuids.contains(&self.gpu) {
            return Err(Detour::Hidden);
        }
        let [offset, len, stride, count] = self.rows;
        let rows = Rows { start: offset, len, stride: stride as isize, count };
        rows.extent()
            .filter(|it| it.end <= self.len.min(isize::MAX as usize))
            .ok_or_else(unsound)?;
        imports.0 = Some(self.process);
        let mapping = self.map(ours.device)?;
        let rows = [(0, Rows { start: mapping.address + offset, ..rows })].into();
        Ok((start(&Layout { rows, len: len * count, ..*ours })?, Some(mapping)))
    }

    fn map(&self, device: &'static Device) -> Result<Arc<Mapping>> {
        let mut cache = lock(&CACHE);
        let is_theirs = |it: &Mapping| it.handle.process == self.process;
        let is_it = |it: &Arc<Mapping>| {
            is_theirs(it) && it.handle.id == self.id && it.device.ordinal == device.ordinal
        };
        let mapping = if let Some(at) = cache.iter().position(is_it) {
            cache.remove(at)
        } else {
            // Whatever had those addresses there has been freed.
            let overlaps = |it: &Self| {
                it.id != self.id
                    && (it.start.wrapping_sub(self.start) < self.len
                        || self.start.wrapping_sub(it.start) < it.len)
            };
            cache.retain(|it| !(is_theirs(it) && overlaps(&it.handle)));
            let (driver, flags, mut address) =
                (device.driver, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 0);
            // SAFETY: it writes only the address.
            let mut open = || unsafe {
                device.with(|| {
                    Ok((driver.cuIpcOpenMemHandle_v2)(&mut address, IpcHandle(self.ipc), flags))
                })
            };
            let mut code = open()?;
            if code == CUDA_ERROR_ALREADY_MAPPED {
                cache.retain(|it| !is_theirs(it));
                code = open()?;
            }
            driver.check("map a peer's device memory", code)?;
            Arc::new(Mapping { handle: *self, device, address })
        };
        let bytes =
            |all: &[Arc<Mapping>]| all.iter().fold(0, |sum, it| it.handle.len.saturating_add(sum));
        while cache.len() >= MAPPINGS || bytes(&cache) > MAPPED_BYTES {
            cache.remove(0);
        }
        cache.push(mapping.clone());
        Ok(mapping)
    }
}

/// The least recently used first.
static CACHE: Mutex<Vec<Arc<Mapping>>> = Mutex::new(Vec::new());

/// An allocation of another process, in our address space.
pub struct Mapping {
    handle: Handle,
    device: &'static Device,
    address: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: each copy from it has a share in it.
        let _ = self
            .device
            .with(|| Ok(unsafe { (self.device.driver.cuIpcCloseMemHandle)(self.address) }));
    }
}

/// A connection's claim on the mappings of its peer's process. Dropping it lets that memory go.
#[derive(Debug, Default)]
pub struct Imports(Option<u64>);

impl Drop for Imports {
    fn drop(&mut self) {
        if let Some(process) = self.0 {
            lock(&CACHE).retain(|mapping| mapping.handle.process != process);
        }
    }
}
