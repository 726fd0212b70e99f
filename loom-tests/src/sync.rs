//! prepost's `sync` module, over loom.
//!
//! Shared memory is an array of words, each of which may be accessed atomically or plainly. loom
//! fails a model in which a plain access races with any other, so it sees payloads too, and a
//! payload that lands where a length used to be.

use std::{
    cell::{Ref, RefCell},
    env,
    ops::Range,
    panic::Location,
    rc::Rc,
    sync::LazyLock,
};

pub use loom::sync::atomic::Ordering;

/// The variable that, set to `FILE:LINE`, relaxes the ordering or fence on that line.
pub const WEAKEN: &str = "WEAKEN";

fn is_weakened(at: &Location<'_>) -> bool {
    static PLACE: LazyLock<Option<(String, u32)>> = LazyLock::new(|| {
        let place = env::var(WEAKEN).ok()?;
        let (file, line) = place.rsplit_once(':').expect("FILE:LINE");
        Some((file.to_owned(), line.parse().expect("FILE:LINE")))
    });
    PLACE.as_ref().is_some_and(|(file, line)| at.line() == *line && at.file().ends_with(file))
}

#[track_caller]
fn effective(order: Ordering) -> Ordering {
    if is_weakened(Location::caller()) { Ordering::Relaxed } else { order }
}

#[track_caller]
pub fn fence(order: Ordering) {
    if effective(order) != Ordering::Relaxed {
        loom::sync::atomic::fence(order);
    }
}

/// The kernel makes a light and a heavy fence act as two full ones.
#[track_caller]
pub fn light_fence() {
    fence(Ordering::SeqCst);
}

#[track_caller]
pub fn heavy_fence() {
    fence(Ordering::SeqCst);
}

#[derive(Debug, Default)]
pub struct AtomicU32 {
    value: RefCell<loom::sync::atomic::AtomicU32>,
    turns: loom::sync::atomic::AtomicU32,
}

// SAFETY: loom runs all the threads of a model on one thread of the system.
unsafe impl Sync for AtomicU32 {}

macro_rules! read_modify_write {
    ($($name:ident)*) => {$(
        #[track_caller]
        pub fn $name(&self, operand: u32, order: Ordering) -> u32 {
            self.turn().$name(operand, effective(order))
        }
    )*};
}

impl AtomicU32 {
    read_modify_write!(fetch_add fetch_and fetch_or fetch_sub);

    pub fn new(value: u32) -> Self {
        Self { value: RefCell::new(value.into()), turns: 0.into() }
    }

    /// loom reorders a store only against the latest access to its word, so a thread's own load
    /// would hide another thread's. This makes every two accesses worth reordering.
    fn turn(&self) -> Ref<'_, loom::sync::atomic::AtomicU32> {
        self.turns.fetch_add(1, Ordering::Relaxed);
        self.value.borrow()
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> u32 {
        self.turn().load(effective(order))
    }

    #[track_caller]
    pub fn store(&self, value: u32, order: Ordering) {
        self.turn().store(value, effective(order));
    }

    /// loom's swap always reads the newest value. A real one may be ordered before a store that
    /// does not happen before it, which this adds for the swaps that change nothing.
    #[track_caller]
    pub fn swap(&self, value: u32, order: Ordering) -> u32 {
        if self.load(Ordering::Relaxed) == value {
            return value;
        }
        self.turn().swap(value, effective(order))
    }
}

#[derive(Clone, Debug)]
pub struct Shared(Rc<[AtomicU32]>);

impl Shared {
    pub fn zeroed(len: usize) -> Self {
        Self((0..len.div_ceil(4)).map(|_| AtomicU32::new(0)).collect())
    }

    pub fn view(&self, _len: usize) -> &Self {
        self
    }

    pub fn word(&self, at: usize) -> &AtomicU32 {
        &self.0[at / 4]
    }

    pub fn span(&self, at: usize, len: usize) -> Span<'_> {
        Span(&self.0[words(at, len)])
    }

    pub fn span_mut(&self, at: usize, len: usize) -> SpanMut<'_> {
        SpanMut(&self.0[words(at, len)])
    }

    pub fn prepare_read(&self, _at: usize) {}

    pub fn prepare_write(&self, _at: usize) {}
}

fn words(at: usize, len: usize) -> Range<usize> {
    at / 4..(at + len).div_ceil(4)
}

pub struct Span<'a>(&'a [AtomicU32]);

impl Span<'_> {
    pub fn read(&self) -> Vec<u32> {
        // SAFETY: loom panics if this load races with a store.
        self.0.iter().map(|word| unsafe { word.value.borrow().unsync_load() }).collect()
    }
}

pub struct SpanMut<'a>(&'a [AtomicU32]);

impl SpanMut<'_> {
    pub fn fill(&self, value: u32) {
        for word in self.0 {
            word.value.borrow_mut().with_mut(|word| *word = value);
        }
    }
}
