//! Short operations on a neighbour's own memory, which only it and the kernel can reach.
//!
//! A system call costs several times a cache line's round trip. So an origin collects its
//! operations in a `batch`, and lays that on the target's [`Desk`]. A target that is in MPI
//! [serves](serve) it. If it does not do so at once, the origin takes the batch back and has the
//! kernel copy. Whoever holds the target's guard may end a batch, so it is carried out once.

use std::{
    cell::UnsafeCell,
    ptr::{self, NonNull},
    sync::atomic::{
        AtomicBool, AtomicU32,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use prepost::Segment;

use super::{
    board::held_by,
    mutex::Mutex,
    update::{Action, Operands, Update},
    window::Window,
};

/// The bytes in a batch.
pub const ROOM: usize = 16 * 1024 - 8;
/// A turn looks at so many of the desks that were busy last, and at one of the others.
const BUSY: usize = 3;

const TURNS_PER_SUBMIT: usize = 256;
const LINE: usize = 64;

pub const FREE: u32 = 0;
pub const CLAIMED: u32 = 1;
pub const WAITING: u32 = 2;
pub const SERVED: u32 = 3;

/// A short operation shares one cache line with the state.
#[repr(C, align(128))]
pub struct Desk {
    pub state: AtomicU32,
    pub len: AtomicU32,
    pub records: UnsafeCell<[u64; ROOM / 8]>,
}

// SAFETY: the state and the guard give the records to one process at a time.
unsafe impl Sync for Desk {}

/// It is followed by `len` bytes for each of its values, comparands and results that it has.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Record {
    pub address: usize,
    pub len: u32,
    pub update: [u8; 2],
    pub fetches: bool,
    /// It is a put or a get, and need not be atomic.
    pub plain: bool,
}

impl Record {
    #[inline(always)]
    pub fn update(&self) -> Update {
        Update { action: Action(self.update[0]), kind: self.update[1] }
    }

    /// Its operands if it lies at `start`, and where the next record does.
    #[inline(always)]
    pub fn parts(&self, start: *mut u8) -> (Operands, *mut u8) {
        let (mut end, action) = (start.wrapping_add(size_of::<Self>()), self.update().action);
        let mut part = |present: bool| {
            let (at, len) = (end, (self.len as usize).next_multiple_of(8));
            end = end.wrapping_add(if present { len } else { 0 });
            if present { at } else { ptr::null_mut() }
        };
        let (values, comparands) = (part(action != Action::READ), part(action == Action::SWAP));
        (Operands { values, comparands, results: part(self.fetches) }, end)
    }

    pub fn memory(&self) -> Segment {
        Segment { ptr: ptr::with_exposed_provenance_mut(self.address), len: self.len as usize }
    }
}

/// # Safety
/// `len` bytes at `start` must be those of a batch.
#[inline(always)]
pub unsafe fn records(mut start: *mut u8, len: usize) -> impl Iterator<Item = (Record, Operands)> {
    let end = start.wrapping_add(len);
    std::iter::from_fn(move || {
        // SAFETY: the caller's promise.
        let record = (start < end).then(|| unsafe { start.cast::<Record>().read() })?;
        let operands;
        (operands, start) = record.parts(start);
        Some((record, operands))
    })
}

/// The windows whose desks neighbours use. The busiest come first.
struct Desks {
    windows: Vec<NonNull<Window>>,
    turns: usize,
}

// SAFETY: a window is for all threads.
unsafe impl Send for Desks {}

static DESKS: Mutex<Desks> = Mutex::new(Desks { windows: Vec::new(), turns: 0 });
static ANY: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The window stays where it is until [`close`].
pub unsafe fn open(window: &Window) {
    let mut desks = DESKS.lock();
    desks.windows.insert(0, window.into());
    ANY.store(true, Relaxed);
}

pub fn close(window: &Window) {
    let mut desks = DESKS.lock();
    desks.windows.retain(|&open| open != window.into());
    ANY.store(!desks.windows.is_empty(), Relaxed);
}

#[inline(always)]
pub fn any() -> bool {
    ANY.load(Relaxed)
}

/// Carries out what neighbours have laid on our desks. Nothing depends on its being called.
#[inline(always)]
pub fn serve() {
    if any() {
        look_at_desks(false);
    }
}

/// Our part in each poll of the runtime, which must not be in use. It serves, and now and then
/// submits a batch: a program may wait for the effect of an operation that it has not flushed.
#[inline(always)]
pub fn progress() {
    if any() {
        look_at_desks(true);
    }
}

#[inline(never)]
fn look_at_desks(submits: bool) {
    let Some(mut desks) = DESKS.try_lock() else { return };
    let Desks { windows, turns } = &mut *desks;
    // SAFETY: a window that is listed is alive.
    let window = |window: &NonNull<Window>| unsafe { window.as_ref() };
    windows.iter().take(BUSY).for_each(|it| _ = serve_one(window(it)));
    *turns = turns.wrapping_add(submits.into());
    if windows.len() > BUSY {
        let at = BUSY + *turns % (windows.len() - BUSY);
        if serve_one(window(&windows[at])) {
            windows[..=at].rotate_right(1);
        }
    }
    if submits && turns.is_multiple_of(TURNS_PER_SUBMIT) && !windows.is_empty() {
        window(&windows[*turns / TURNS_PER_SUBMIT % windows.len()]).submit_unasked();
    }
}

#[inline(always)]
fn serve_one(window: &Window) -> bool {
    let (desk, guard, rank) = (&window.board().desk, &window.board().guard.0, window.rank);
    let is_waiting = || desk.state.load(Acquire) == WAITING;
    if !is_waiting() || guard.compare_exchange(0, held_by(rank), Acquire, Relaxed).is_err() {
        return false;
    }
    if is_waiting() {
        let (start, len) = (desk.records.get().cast::<u8>(), desk.len.load(Relaxed) as usize);
        // SAFETY: the origin has written a batch, and checked that its addresses are in the window.
        unsafe {
            // Each record says where the next is, so they alone would miss the cache one by one.
            (LINE..len).step_by(LINE).for_each(|at| _ = start.add(at).read_volatile());
            for (record, operands) in records(start, len) {
                record.update().apply(record.memory().ptr, operands, record.len as usize);
            }
        }
        desk.state.store(SERVED, Release);
    }
    guard.store(0, Release);
    true
}
