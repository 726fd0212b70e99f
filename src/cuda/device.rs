//! The GPUs, our streams and events on each, and what the driver knows of an address.

use std::{
    ffi::{CStr, c_int, c_uint, c_void},
    fmt, ptr,
    sync::Mutex,
};

use super::{driver::*, lock};
use crate::{Error, Result};

/// A GPU that this process can see.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gpu {
    /// Its model.
    pub name: String,
    /// What names it in every process, as its number does not.
    pub uuid: [u8; 16],
}

/// The GPUs, in the order of their numbers. This loads the driver and starts it.
pub fn gpus() -> Result<Vec<Gpu>> {
    let (driver, mut count) = (Driver::get()?, 0);
    // SAFETY: each call writes only its results, which have room.
    unsafe {
        driver.check("start the CUDA driver", (driver.cuInit)(0))?;
        driver.check("count the GPUs", (driver.cuDeviceGetCount)(&mut count))?;
        let describe = |ordinal| {
            let (mut device, mut name, mut uuid) = (0, [0u8; 256], [0; 16]);
            let check = |code| driver.check("name a GPU", code);
            check((driver.cuDeviceGet)(&mut device, ordinal))?;
            check((driver.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, device))?;
            check((driver.cuDeviceGetUuid_v2)(&mut uuid, device))?;
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
            Ok(Gpu { name: name.to_string_lossy().into(), uuid })
        };
        (0..count).map(describe).collect()
    }
}

/// The kinds of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// CUDA knows nothing of it.
    #[default]
    Host,
    /// Host memory that CUDA has allocated or registered. Any call takes it as it is.
    Pinned,
    /// It is on a GPU, and the CPU cannot touch it.
    Device,
    /// It moves between the two.
    Managed,
}

impl Memory {
    /// Whether a buffer there should be [described](super::describe).
    pub fn is_for_device(self) -> bool {
        matches!(self, Self::Device | Self::Managed)
    }
}

/// The kind of memory at `address`, for a caller that has not been told. It costs a call of the
/// driver, and does not load that.
pub fn classify(address: *const u8) -> Memory {
    Driver::if_loaded().map_or(Memory::Host, |it| Allocation::around(it, address.addr()).memory)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Allocation {
    pub memory: Memory,
    pub ordinal: c_int,
    /// Zero for memory from a pool, or from the calls for virtual memory.
    pub context: Object,
    /// No other allocation of this process ever has it.
    pub id: u64,
    pub start: usize,
    pub len: usize,
    pub is_exportable: bool,
}

impl Allocation {
    pub fn around(driver: &Driver, address: usize) -> Self {
        fn out<T>(place: &mut T) -> *mut c_void {
            ptr::from_mut(place).cast()
        }
        // The driver's booleans have a size that its manual leaves open, so each gets a zeroed word.
        let (mut it, mut kind, mut managed, mut exportable) =
            (Self::default(), 0 as c_uint, 0u64, 0u64);
        let wanted = [
            (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, out(&mut kind)),
            (CU_POINTER_ATTRIBUTE_IS_MANAGED, out(&mut managed)),
            (CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, out(&mut exportable)),
            (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, out(&mut it.ordinal)),
            (CU_POINTER_ATTRIBUTE_CONTEXT, out(&mut it.context)),
            (CU_POINTER_ATTRIBUTE_BUFFER_ID, out(&mut it.id)),
            (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, out(&mut it.start)),
            (CU_POINTER_ATTRIBUTE_RANGE_SIZE, out(&mut it.len)),
        ];
        let (mut names, mut places) = (wanted.map(|it| it.0), wanted.map(|it| it.1));
        // SAFETY: each place has room for its attribute.
        let code = unsafe {
            let count = names.len() as c_uint;
            (driver.cuPointerGetAttributes)(count, names.as_mut_ptr(), places.as_mut_ptr(), address)
        };
        it.memory = match kind {
            // A driver that nobody has started has given out no memory.
            _ if code != 0 || kind == 0 => return Self::default(),
            _ if managed != 0 => Memory::Managed,
            CU_MEMORYTYPE_HOST => Memory::Pinned,
            _ => Memory::Device,
        };
        Self { is_exportable: exportable != 0 && it.memory == Memory::Device, ..it }
    }

    pub fn holds(&self, addresses: &std::ops::Range<usize>) -> bool {
        self.start <= addresses.start && addresses.end - self.start <= self.len
    }
}

/// Each way has a stream, so that copies in different directions overlap.
#[derive(Clone, Copy)]
pub enum Lane {
    ToHost,
    ToDevice,
    Across,
}

/// A GPU in use. All our work is in its primary context, which nobody can destroy under us.
pub struct Device {
    pub(super) driver: &'static Driver,
    pub(super) ordinal: c_int,
    pub(super) max_pitch: usize,
    /// Those of all that are visible, by ordinal.
    pub(super) uuids: Vec<[u8; 16]>,
    context: Object,
    streams: [Object; 3],
    spare_events: Mutex<Vec<Object>>,
}

impl Device {
    pub(super) fn get(ordinal: c_int) -> Result<&'static Self> {
        static IN_USE: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
        let mut all = lock(&IN_USE);
        if let Some(device) = all.iter().find(|device| device.ordinal == ordinal) {
            return Ok(device);
        }
        let device = &*Box::leak(Box::new(Self::open(ordinal)?));
        all.push(device);
        Ok(device)
    }

    fn open(ordinal: c_int) -> Result<Self> {
        let uuids: Vec<_> = gpus()?.iter().map(|gpu| gpu.uuid).collect();
        uuids.get(ordinal as usize).ok_or(Error::Invalid("there is no GPU with that number"))?;
        let (driver, mut device, mut pitch, mut context) = (Driver::get()?, 0, 0, Object(0));
        let (check, mut streams) = (|code| driver.check("open a GPU", code), [Object(0); 3]);
        // SAFETY: each call writes only its result.
        unsafe {
            check((driver.cuDeviceGet)(&mut device, ordinal))?;
            check((driver.cuDeviceGetAttribute)(
                &mut pitch,
                CU_DEVICE_ATTRIBUTE_MAX_PITCH,
                device,
            ))?;
            check((driver.cuDevicePrimaryCtxRetain)(&mut context, device))?;
            within(driver, context, || {
                let create = |it| check((driver.cuStreamCreate)(it, CU_STREAM_NON_BLOCKING));
                streams.iter_mut().map(ptr::from_mut).try_for_each(create)
            })?;
        }
        let (max_pitch, spare_events) = (pitch as usize, Mutex::default());
        Ok(Self { driver, ordinal, max_pitch, uuids, context, streams, spare_events })
    }

    /// Runs `work` with our context as the thread's.
    pub(super) fn with<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        within(self.driver, self.context, work)
    }

    /// Has `enqueue` start copies on the stream of `lane`, and gives what marks their end. After an
    /// error, none of them is still running.
    pub(super) fn start(
        &'static self,
        lane: Lane,
        enqueue: impl FnOnce(Object) -> Result<()>,
    ) -> Result<Event> {
        let (driver, stream) = (self.driver, self.streams[lane as usize]);
        let spare = lock(&self.spare_events).pop();
        // SAFETY: the stream and the event are of our context, which is current.
        self.with(|| unsafe {
            let mut object = spare.unwrap_or_default();
            if spare.is_none() {
                let made = (driver.cuEventCreate)(&mut object, CU_EVENT_DISABLE_TIMING);
                driver.check("make an event on a GPU", made)?;
            }
            let mut event = Event { device: self, object, is_pending: false };
            enqueue(stream)
                .and_then(|()| driver.check(COPY, (driver.cuEventRecord)(object, stream)))
                .inspect_err(|_| _ = (driver.cuStreamSynchronize)(stream))?;
            event.is_pending = true;
            Ok(event)
        })
    }

    /// Copies between this GPU and any host memory, and waits for that.
    ///
    /// # Safety
    /// Both hold `len` bytes.
    pub unsafe fn copy(&'static self, from: *const u8, to: *mut u8, len: usize) -> Result<()> {
        let (driver, from, to) = (self.driver, from.expose_provenance(), to.expose_provenance());
        // SAFETY: the caller's promise, which holds until the wait is over.
        let copy =
            |stream| driver.check(COPY, unsafe { (driver.cuMemcpyAsync)(to, from, len, stream) });
        if len == 0 { Ok(()) } else { self.start(Lane::ToDevice, copy)?.wait() }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.ordinal)
    }
}

pub const COPY: &str = "copy to or from a GPU";

/// Runs `work` in `context`, and leaves the thread with the one that it had.
pub fn within<T>(driver: &Driver, context: Object, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the context is alive.
    driver.check("use a GPU's context", unsafe { (driver.cuCtxPushCurrent_v2)(context) })?;
    // SAFETY: it undoes the push.
    let pop = |()| _ = unsafe { (driver.cuCtxPopCurrent_v2)(&mut Object(0)) };
    let _guard = scopeguard::guard((), pop);
    work()
}

/// The end of some copies. Dropping it waits for them.
pub struct Event {
    device: &'static Device,
    object: Object,
    is_pending: bool,
}

impl Event {
    /// Whether they are over. A failure is reported once.
    pub fn poll(&mut self) -> Result<bool> {
        self.ask(self.device.driver.cuEventQuery)
    }

    pub fn wait(&mut self) -> Result<()> {
        self.ask(self.device.driver.cuEventSynchronize).map(drop)
    }

    fn ask(&mut self, call: unsafe extern "C" fn(Object) -> c_int) -> Result<bool> {
        if !std::mem::take(&mut self.is_pending) {
            return Ok(true);
        }
        // SAFETY: the event is ours.
        let code = self.device.with(|| Ok(unsafe { call(self.object) }))?;
        self.is_pending = code == CUDA_ERROR_NOT_READY;
        if self.is_pending {
            Ok(false)
        } else {
            self.device.driver.check(COPY, code).map(|()| true)
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _ = self.wait();
        lock(&self.device.spare_events).push(self.object);
    }
}
