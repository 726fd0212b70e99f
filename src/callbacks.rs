//! Calling the user's code from the middle of the engine.
//!
//! A `tracing` subscriber or a failure handler may panic. Unwinding there would leave the engine
//! half way through a step, so the panic is kept, and goes on from the next [`resume`].

use std::{
    any::Any,
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::atomic::{AtomicUsize, Ordering},
};

/// How many threads keep a panic. A shared library pays a call for each look at a thread-local.
static KEEPERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static KEPT: Cell<Option<Kept>> = const { Cell::new(None) };
}

struct Kept(Option<Box<dyn Any + Send>>);

impl Drop for Kept {
    fn drop(&mut self) {
        KEEPERS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Runs `callback`, and keeps its panic unless one is kept or is unwinding already.
#[inline]
pub fn shield(callback: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(callback))
        && !std::thread::panicking()
    {
        KEEPERS.fetch_add(1, Ordering::Relaxed);
        let panic = Kept(Some(panic));
        let _ = KEPT.try_with(|kept| kept.set(kept.take().or(Some(panic))));
    }
}

/// False if [`resume`] has nothing to do.
#[inline(always)]
pub fn may_have_panicked() -> bool {
    KEEPERS.load(Ordering::Relaxed) != 0
}

/// Unwinds with the panic that this thread keeps, if there is one.
#[cold]
pub fn resume() {
    let panic = KEPT.try_with(Cell::take).ok().flatten().and_then(|mut kept| kept.0.take());
    if let Some(panic) = panic.filter(|_| !std::thread::panicking()) {
        resume_unwind(panic);
    }
}

/// The library's only way to log: `log!(warn, "...")` is a shielded `tracing::warn!("...")`.
macro_rules! log {
    ($level:ident, $($event:tt)*) => {
        $crate::callbacks::shield(|| tracing::$level!($($event)*))
    };
}
pub(crate) use log;
