//! Shared windows: ordinary ones over a segment of ours, which answer as shared ones do.

use std::{
    cell::Cell,
    collections::BTreeMap,
    ffi::{c_int, c_void},
    io::{self, Write},
    ptr,
    sync::{PoisonError, RwLock},
};

use bytemuck::{Pod, Zeroable};

use crate::{
    Next,
    abi::Handle,
    host,
    mpi::{Code, Mpi, Result, check},
    segment::{Name, Segment},
};

static WINDOWS: RwLock<BTreeMap<Handle, Window>> = RwLock::new(BTreeMap::new());

struct Window {
    segment: Segment,
    /// By rank.
    wishes: Vec<Wish>,
    offsets: Vec<usize>,
}

/// What a rank brings to the making of a window.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wish {
    host: u64,
    size: i64,
    unit: i64,
    /// What each rank's part is rounded up to. The first rank's counts.
    rounding: u64,
}

/// The outcome of a rank's attempt to get the segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Attempt {
    token: [u8; 16],
    failed: u8,
}

pub struct Part {
    pub size: isize,
    pub unit: isize,
    pub base: *mut u8,
}

impl Window {
    fn part(&self, rank: usize) -> Option<Part> {
        let Wish { size, unit, .. } = *self.wishes.get(rank)?;
        let base = if size == 0 { ptr::null_mut() } else { self.segment.at(self.offsets[rank]) };
        Some(Part { size: size as isize, unit: unit as isize, base })
    }
}

fn with<T>(mpi: &Mpi, window: Handle, read: impl FnOnce(&Window) -> T) -> Option<T> {
    WINDOWS.read().unwrap_or_else(PoisonError::into_inner).get(&mpi.abi.clean(window)).map(read)
}

fn change<T>(change: impl FnOnce(&mut BTreeMap<Handle, Window>) -> T) -> T {
    change(&mut WINDOWS.write().unwrap_or_else(PoisonError::into_inner))
}

/// `MPI_Win_allocate_shared`. The MPI serves a single rank itself, and refuses what is wrong.
///
/// # Safety
/// `base` has room for a pointer, and `made` for a handle.
pub unsafe fn allocate(
    mpi: &Mpi,
    next: Next,
    (size, unit): (isize, isize),
    info: Handle,
    comm: Handle,
    base: *mut *mut u8,
    made: *mut c_void,
) -> Result<()> {
    if mpi.is_inter(comm)? {
        return check(next());
    }
    let apart = mpi.hint_is(info, c"alloc_shared_noncontig", c"true")?;
    let rounding = if apart { rustix::param::page_size() as u64 } else { 1 };
    let mine =
        Wish { host: host::identity().get(), size: size as i64, unit: unit as i64, rounding };
    let wishes = mpi.gather(comm, mine)?;
    let can_be_met = |wish: &Wish| {
        wish.host == mine.host && wish.size >= 0 && (1..=c_int::MAX.into()).contains(&wish.unit)
    };
    if wishes.len() == 1 || !wishes.iter().all(can_be_met) {
        return check(next());
    }

    let (mut offsets, mut len) = (Vec::new(), 0usize);
    for wish in &wishes {
        offsets.push(len);
        len = len.saturating_add((wish.size as u64).next_multiple_of(wishes[0].rounding) as usize);
    }
    let rank = mpi.rank(comm)?;
    let window = Window { segment: share(mpi, comm, rank, len.max(1))?, wishes, offsets };
    let own = window.part(rank).map_or(ptr::null_mut(), |part| part.base);
    // SAFETY: the segment outlasts the window; the rest is the caller's promise.
    let handle = unsafe {
        check((mpi.calls.win_create)(own, size, unit as c_int, info, comm, made))?;
        *base = own;
        mpi.abi.read(made)
    };
    change(|windows| windows.insert(handle, window));
    Ok(())
}

/// A new segment that all ranks have mapped, or an error on all of them.
fn share(mpi: &Mpi, comm: Handle, rank: usize, len: usize) -> Result<Segment> {
    let mut token = [0; 16];
    let made = (rank == 0).then(|| {
        getrandom::fill(&mut token).map_err(|error| io::Error::other(error.to_string()))?;
        Name::new(token).create(len)
    });
    let failed = matches!(made, Some(Err(_))).into();
    let outcome = mpi.gather(comm, Attempt { token, failed }).and_then(|attempts| {
        let first = attempts[0];
        let segment =
            made.or_else(|| (first.failed == 0).then(|| Name::new(first.token).open(len)));
        let all = mpi.gather(comm, u8::from(matches!(segment, Some(Ok(_)))))?;
        Ok((segment, !all.contains(&0)))
    });
    if rank == 0 {
        Name::new(token).remove();
    }
    match outcome? {
        (Some(Ok(segment)), true) => return Ok(segment),
        (Some(Err(error)), _) => {
            let what = format!("cannot map a shared window of {len} bytes in /dev/shm");
            let _ = io::stderr().write_all(format!("prepost: {what}: {error}\n").as_bytes());
        }
        _ => {}
    }
    // SAFETY: it takes no pointer.
    unsafe { (mpi.calls.call_errhandler)(comm, mpi.abi.no_memory) };
    Err(mpi.abi.no_memory)
}

/// `MPI_Win_shared_query`. The MPI checks the arguments.
pub fn query(mpi: &Mpi, next: Next, window: Handle, rank: c_int, put: impl Fn(Part)) -> Code {
    let code = next();
    let part = with(mpi, window, |window| match rank == mpi.abi.proc_null {
        true => window.part(window.wishes.iter().position(|wish| wish.size > 0)?),
        false => window.part(rank.try_into().ok()?),
    });
    if let (0, Some(Some(part))) = (code, part) {
        put(part);
    }
    code
}

/// `MPI_Win_get_attr`.
///
/// # Safety
/// `value` has room for a pointer.
pub unsafe fn attribute(
    mpi: &Mpi,
    next: Next,
    window: Handle,
    key: c_int,
    value: *mut usize,
) -> Code {
    let code = next();
    if code == 0 && mpi.abi.flavor_keys.contains(&key) && with(mpi, window, |_| ()).is_some() {
        let shared = &mpi.abi.flavor_shared;
        // SAFETY: by the caller's promise. Fortran was given the flavor, and C its address.
        unsafe {
            let is_address = *value >= rustix::param::page_size();
            *value = if is_address { ptr::from_ref(shared) as usize } else { *shared as usize };
        }
    }
    code
}

/// `MPI_Win_sync`. A put to a true shared window needs nothing of its target, which may wait for it
/// in a loop of this call. A put to ours can need a poll there, which a flush makes.
pub fn sync(mpi: &Mpi, next: Next, window: Handle) -> Code {
    /// The chance of a poll is one in this many. A poll costs as much as some dozens of calls.
    const RARITY: u32 = 64;
    thread_local!(static DICE: Cell<u32> = const { Cell::new(1) });
    // With a count in place of dice, a loop over two windows would always poll for the same one.
    let roll = DICE.replace(DICE.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    let code = next();
    if code != 0 || roll > u32::MAX / RARITY || with(mpi, window, |_| ()).is_none() {
        return code;
    }
    // SAFETY: it takes no pointer, and is allowed wherever `MPI_Win_sync` is.
    unsafe { (mpi.calls.win_flush_local_all)(window) }
}

/// `MPI_Win_free`.
///
/// # Safety
/// `place` is null or holds a handle.
pub unsafe fn free(mpi: &Mpi, next: Next, place: *const c_void) -> Code {
    if place.is_null() {
        return next();
    }
    // SAFETY: by the caller's promise.
    let handle = unsafe { mpi.abi.read(place) };
    // Once the MPI has freed the handle, another thread may get it for a new window.
    let window = change(|windows| windows.remove(&handle));
    let code = next();
    if let (1.., Some(window)) = (code, window) {
        change(|windows| windows.insert(handle, window));
    }
    code
}
