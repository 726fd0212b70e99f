//! The table of a window's functions, which Open MPI calls with arguments that it has checked.
#![allow(clippy::too_many_arguments)]

use std::{
    ffi::c_int,
    ptr::{self, NonNull, null_mut},
    sync::atomic::Ordering::{Relaxed, SeqCst},
};

use super::{
    Direction,
    accumulates::Origin,
    copies::Place,
    far::Through,
    locks::Sharing,
    update::{Action, Operands, Update},
    window::{Route, Window},
};
use crate::{
    code::{Code, Result, SUCCESS, boundary},
    mpi::{
        PROC_NULL,
        communicator::Group,
        datatype::{Buffer, Datatype},
        request::Request,
        window::{Module, Op, Win},
    },
};

const EXCLUSIVE: c_int = 1;
const NO_CHECK: c_int = 1;
const NO_SUCCEED: c_int = 16;

type Out<'a> = &'a mut NonNull<Request>;

macro_rules! table {
    ($($function:expr),* $(,)?) => { [$($function as *const ()),*] };
}

#[rustfmt::skip]
pub const MODULE: Module = table![
    shared_query, attach, detach, free,
    transfer::<true>, transfer::<false>, accumulate, compare_and_swap, fetch_and_op, get_accumulate,
    request_transfer::<true>, request_transfer::<false>, request_accumulate, request_get_accumulate,
    fence, start, complete, post, wait, test,
    lock, unlock, lock_all, unlock_all,
    sync, flush::<false>, flush_all::<false>, flush::<true>, flush_all::<true>,
];

/// # Safety
/// We have made `win`.
#[inline(always)]
pub unsafe fn of(win: &Win) -> &Window {
    // SAFETY: the caller's promise.
    unsafe { &*win.module.load(Relaxed).cast() }
}

#[inline(always)]
fn on(win: &Win, body: impl FnOnce(&Window) -> Result<()>) -> c_int {
    // SAFETY: Open MPI has found the function that calls this in the window that `select` stored.
    boundary(
        #[inline(always)]
        || body(unsafe { of(win) }),
    )
}

/// Keeps the general way, with the registers and the stack that it needs, off the direct one.
#[inline(always)]
fn either(
    win: &Win,
    direct: impl FnOnce(&Window) -> Option<()>,
    general: impl FnOnce(&Window) -> Result<()>,
) -> c_int {
    #[inline(never)]
    fn apart(window: &Window, general: impl FnOnce(&Window) -> Result<()>) -> Result<()> {
        general(window)
    }
    on(
        win,
        #[inline(always)]
        |window| direct(window).map_or_else(|| apart(window, general), Ok),
    )
}

extern "C" fn free(win: &Win) -> c_int {
    // After an error, a rank or the engine may still reach the window. So it stays.
    let code = on(win, Window::close);
    if code != SUCCESS {
        return code;
    }
    boundary(|| {
        crate::witness::forget_window(win);
        // SAFETY: `select` made the box, and Open MPI does not use it again.
        drop(unsafe { Box::<Window>::from_raw(win.module.load(Relaxed).cast()) });
        Ok(())
    })
}

/// Memory that loads and stores do not reach has no size.
extern "C" fn shared_query(
    win: &Win,
    rank: c_int,
    size: &mut usize,
    unit: &mut c_int,
    base: &mut usize,
) -> c_int {
    on(win, |window| {
        let first = window.targets.iter().find(|target| target.size > 0);
        let target = match rank {
            _ if window.unlisted.is_some() => return Err(Code::RMA_FLAVOR),
            PROC_NULL => first.map_or(window.target(0), Ok)?,
            _ => window.target(rank)?,
        };
        let is_mapped = matches!(target.route, Route::Mapped);
        (*base, *size) = if is_mapped { (target.base, target.size) } else { (0, 0) };
        *unit = target.unit as c_int;
        Ok(())
    })
}

extern "C" fn attach(win: &Win, base: *mut u8, size: usize) -> c_int {
    on(win, |window| window.attach(base.expose_provenance(), size))
}

extern "C" fn detach(win: &Win, base: *mut u8) -> c_int {
    on(win, |window| window.detach(base.addr()))
}

#[inline(always)]
fn buffer(base: *mut u8, count: c_int, datatype: &Datatype) -> Buffer<'_> {
    Buffer { base, count: count as u32 as usize, datatype }
}

#[inline(always)]
fn place(rank: c_int, displacement: isize, count: c_int, datatype: &Datatype) -> Place<'_> {
    Place { rank, displacement, count: count as u32 as usize, datatype }
}

unsafe extern "C" fn transfer<const PUT: bool>(
    base: *mut u8,
    count: c_int,
    datatype: &Datatype,
    rank: c_int,
    displacement: isize,
    target_count: c_int,
    target_type: &Datatype,
    win: &Win,
) -> c_int {
    let direction = if PUT { Direction::Put } else { Direction::Get };
    let (local, place) =
        (buffer(base, count, datatype), place(rank, displacement, target_count, target_type));
    // SAFETY: the program's promises.
    unsafe {
        either(
            win,
            #[inline(always)]
            |window| window.transfer_directly(direction, local, place),
            move |window| window.transfer(direction, local, place),
        )
    }
}

unsafe extern "C" fn accumulate(
    base: *mut u8,
    count: c_int,
    datatype: &Datatype,
    rank: c_int,
    displacement: isize,
    target_count: c_int,
    target_type: &Datatype,
    op: Op,
    win: &Win,
) -> c_int {
    let place = place(rank, displacement, target_count, target_type);
    let operands = Operands { values: base, comparands: null_mut(), results: null_mut() };
    let is_single = count == 1 && target_count == 1 && ptr::eq(datatype, target_type);
    // SAFETY: the program's promises.
    unsafe {
        either(
            win,
            #[inline(always)]
            |window| {
                is_single.then_some(())?;
                window.update_directly(Action::of(op).ok()?, operands, place)
            },
            move |window| {
                let values = Some(buffer(base, count, datatype));
                let origin = Origin { values, results: None, comparand: null_mut() };
                window.accumulate(Action::of(op)?, origin, place)
            },
        )
    }
}

/// With `MPI_NO_OP`, the origin's datatype may be anything.
unsafe extern "C" fn get_accumulate(
    base: *mut u8,
    count: c_int,
    datatype: *const Datatype,
    result: *mut u8,
    result_count: c_int,
    result_type: &Datatype,
    rank: c_int,
    displacement: isize,
    target_count: c_int,
    target_type: &Datatype,
    op: Op,
    win: &Win,
) -> c_int {
    // SAFETY: the program's promises.
    on(win, |window| unsafe {
        let (action, results) = (Action::of(op)?, Some(buffer(result, result_count, result_type)));
        let values = (action != Action::READ).then(|| buffer(base, count, &*datatype));
        let origin = Origin { values, results, comparand: null_mut() };
        window.accumulate(action, origin, place(rank, displacement, target_count, target_type))
    })
}

unsafe extern "C" fn fetch_and_op(
    value: *mut u8,
    result: *mut u8,
    datatype: &Datatype,
    rank: c_int,
    displacement: isize,
    op: Op,
    win: &Win,
) -> c_int {
    let place = place(rank, displacement, 1, datatype);
    let operands = Operands { values: value, comparands: null_mut(), results: result };
    let general = move |window: &Window| {
        let (action, place) = (Action::of(op)?, self::place(rank, displacement, 1, datatype));
        // For this call alone, Open MPI has not checked.
        if action.computes() && !Update::new(action, datatype).is_some_and(Update::is_plain_sum) {
            op.check(datatype.element().ok_or(Code::TYPE)?)?;
        }
        let [values, results] = [value, result].map(|base| Some(buffer(base, 1, datatype)));
        let values = values.filter(|_| action != Action::READ);
        // SAFETY: the program's promises.
        unsafe {
            window.accumulate(action, Origin { values, results, comparand: null_mut() }, place)
        }
    };
    // SAFETY: likewise.
    let direct =
        |window: &Window| unsafe { window.update_directly(Action::of(op).ok()?, operands, place) };
    either(win, direct, general)
}

unsafe extern "C" fn compare_and_swap(
    value: *mut u8,
    comparand: *mut u8,
    result: *mut u8,
    datatype: &Datatype,
    rank: c_int,
    displacement: isize,
    win: &Win,
) -> c_int {
    let place = place(rank, displacement, 1, datatype);
    let operands = Operands { values: value, comparands: comparand, results: result };
    // SAFETY: the program's promises.
    unsafe {
        either(
            win,
            #[inline(always)]
            |window| window.update_directly(Action::SWAP, operands, place),
            move |window| {
                let [values, results] = [value, result].map(|base| Some(buffer(base, 1, datatype)));
                window.accumulate(Action::SWAP, Origin { values, results, comparand }, place)
            },
        )
    }
}

/// Gives a request for an operation that has been started with `code`.
fn with_request(code: c_int, rank: c_int, win: &Win, out: Out) -> c_int {
    on(win, |window| {
        Code::check(code)?;
        window.request_for(rank, win).map(|request| *out = request)
    })
}

unsafe extern "C" fn request_transfer<const PUT: bool>(
    base: *mut u8,
    count: c_int,
    datatype: &Datatype,
    rank: c_int,
    at: isize,
    target_count: c_int,
    target_type: &Datatype,
    win: &Win,
    out: Out,
) -> c_int {
    // SAFETY: the program's promises.
    let code =
        unsafe { transfer::<PUT>(base, count, datatype, rank, at, target_count, target_type, win) };
    with_request(code, rank, win, out)
}

unsafe extern "C" fn request_accumulate(
    base: *mut u8,
    count: c_int,
    datatype: &Datatype,
    rank: c_int,
    at: isize,
    target_count: c_int,
    target_type: &Datatype,
    op: Op,
    win: &Win,
    out: Out,
) -> c_int {
    // SAFETY: the program's promises.
    let code =
        unsafe { accumulate(base, count, datatype, rank, at, target_count, target_type, op, win) };
    with_request(code, rank, win, out)
}

#[rustfmt::skip]
unsafe extern "C" fn request_get_accumulate(
    base: *mut u8, count: c_int, datatype: *const Datatype,
    result: *mut u8, result_count: c_int, result_type: &Datatype,
    rank: c_int, at: isize, target_count: c_int, target_type: &Datatype,
    op: Op, win: &Win, out: Out,
) -> c_int {
    // SAFETY: the program's promises.
    let code = unsafe {
        get_accumulate(
            base, count, datatype, result, result_count, result_type,
            rank, at, target_count, target_type, op, win,
        )
    };
    with_request(code, rank, win, out)
}

extern "C" fn fence(promises: c_int, win: &Win) -> c_int {
    on(win, |window| window.fence(promises & NO_SUCCEED != 0))
}

extern "C" fn start(targets: &Group, promises: c_int, win: &Win) -> c_int {
    on(win, |window| window.start(targets, promises & NO_CHECK != 0))
}

extern "C" fn complete(win: &Win) -> c_int {
    on(win, Window::complete)
}

extern "C" fn post(origins: &Group, promises: c_int, win: &Win) -> c_int {
    on(win, |window| window.post(origins, promises & NO_CHECK != 0))
}

extern "C" fn wait(win: &Win) -> c_int {
    on(win, Window::await_origins)
}

extern "C" fn test(win: &Win, flag: &mut c_int) -> c_int {
    on(win, |window| window.test().map(|over| *flag = over.into()))
}

extern "C" fn lock(kind: c_int, rank: c_int, promises: c_int, win: &Win) -> c_int {
    let sharing = if kind == EXCLUSIVE { Sharing::Exclusive } else { Sharing::Shared };
    on(win, |window| window.lock(rank, sharing, promises & NO_CHECK != 0))
}

extern "C" fn unlock(rank: c_int, win: &Win) -> c_int {
    on(win, |window| window.unlock(rank))
}

extern "C" fn lock_all(promises: c_int, win: &Win) -> c_int {
    on(win, |window| window.lock_all(promises & NO_CHECK != 0))
}

extern "C" fn unlock_all(win: &Win) -> c_int {
    on(win, Window::unlock_all)
}

extern "C" fn sync(win: &Win) -> c_int {
    on(win, |window| {
        window.breathe();
        std::sync::atomic::fence(SeqCst);
        Ok(())
    })
}

extern "C" fn flush<const LOCAL: bool>(rank: c_int, win: &Win) -> c_int {
    let through = if LOCAL { Through::Holding } else { Through::All };
    either(
        win,
        |window| window.flush_directly(rank),
        move |window| match window.target(rank) {
            Err(_) if rank == PROC_NULL => Ok(()),
            target => window.flush(target?, through),
        },
    )
}

extern "C" fn flush_all<const LOCAL: bool>(win: &Win) -> c_int {
    on(win, |window| window.flush_all(if LOCAL { Through::Holding } else { Through::All }))
}
