//! Memory whose pages stay the same until we are told, so that an adapter's registration of it can
//! be kept: shared buffers, regions, and all memory if the program reports what it unmaps.
#![allow(unsafe_code)]
#![cfg_attr(not(feature = "verbs"), allow(dead_code, reason = "only that rail registers memory"))]

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use super::{Block, Segment};

/// How many releases a reader may fall behind by. After that it takes all memory to be released.
const KEPT: usize = 1024;
const ALL: Range<usize> = 0..usize::MAX;

/// The latest releases: one more than the number of each, its start and its end.
static RELEASES: [[AtomicUsize; 3]; KEPT] = [const { [const { AtomicUsize::new(0) }; 3] }; KEPT];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static REPORTED: AtomicBool = AtomicBool::new(false);
/// The starts and ends that have a [`Promise`], and how many each has.
static PROMISED: Mutex<BTreeMap<(usize, usize), usize>> = Mutex::new(BTreeMap::new());

/// A program's promise to report all memory that it gives back to the system. While that lasts, a
/// buffer that goes over verbs again and again is registered once. It is for an MPI that has hooks
/// on `munmap` and its kin.
#[derive(Debug)]
pub struct Unmappings(());

impl Unmappings {
    /// Makes the promise, for all endpoints of the process.
    ///
    /// # Safety
    /// Until this is dropped, [`report`](Self::report) must be called before any page is unmapped,
    /// replaced, moved or discarded.
    pub unsafe fn promise() -> Self {
        REPORTED.store(true, SeqCst);
        Self(())
    }

    /// Says that the pages of `memory` are about to go. It takes no lock and allocates nothing, so
    /// it can be called from within an allocator.
    pub fn report(memory: Segment) {
        let page = rustix::param::page_size();
        let Range { start, end } = memory.addresses();
        release(start / page * page..end.checked_next_multiple_of(page).unwrap_or(usize::MAX));
    }
}

impl Drop for Unmappings {
    fn drop(&mut self) {
        REPORTED.store(false, SeqCst);
        release(ALL);
    }
}

/// Makes some memory steady until it is dropped.
#[derive(Debug)]
pub struct Promise((usize, usize));

fn promised() -> MutexGuard<'static, BTreeMap<(usize, usize), usize>> {
    PROMISED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Promise {
    pub fn new(memory: Segment) -> Self {
        let Range { start, end } = memory.addresses();
        *promised().entry((start, end)).or_default() += 1;
        Self((start, end))
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let mut promised = promised();
        if let Some(count @ 2..) = promised.remove(&self.0) {
            promised.insert(self.0, count - 1);
        }
        release(self.0.0..self.0.1);
    }
}

/// Whether all of `memory` is steady.
pub fn covers(memory: Segment) -> bool {
    let Range { start, end } = memory.addresses();
    REPORTED.load(SeqCst)
        || Block::around(memory).is_some()
        || promised().range(..=(start, usize::MAX)).next_back().is_some_and(|(it, _)| it.1 >= end)
}

/// Says that the memory at `addresses` is steady no more.
pub(super) fn release(addresses: Range<usize>) {
    let number = COUNT.fetch_add(1, SeqCst);
    let [mark, start, end] = &RELEASES[number % KEPT];
    start.store(addresses.start, SeqCst);
    end.store(addresses.end, SeqCst);
    mark.store(number + 1, SeqCst);
}

/// The addresses that have been released since the last look.
#[derive(Debug)]
pub struct Releases(usize);

impl Releases {
    pub fn from_now() -> Self {
        Self(COUNT.load(SeqCst))
    }
}

impl Iterator for Releases {
    type Item = Range<usize>;

    #[inline]
    fn next(&mut self) -> Option<Range<usize>> {
        (self.0 != COUNT.load(SeqCst)).then_some(())?;
        let [mark, start, end] = RELEASES[self.0 % KEPT].each_ref().map(|word| word.load(SeqCst));
        let count = COUNT.load(SeqCst);
        // It may have been overwritten, or not be written yet.
        let is_whole = mark == self.0 + 1 && count - self.0 <= KEPT;
        self.0 = if is_whole { self.0 + 1 } else { count };
        Some(if is_whole { start..end } else { ALL })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// For the tests that a release of all memory would upset, and the one that makes it.
    pub fn alone() -> MutexGuard<'static, ()> {
        static TURN: Mutex<()> = Mutex::new(());
        TURN.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[test]
    fn a_reader_that_falls_behind_takes_everything_to_be_released() {
        let (_alone, mut releases) = (alone(), Releases::from_now());
        release(5..9);
        assert!(releases.by_ref().any(|it| it == (5..9) || it == ALL));
        (0..=KEPT).for_each(|_| release(1..2));
        assert_eq!(releases.next(), Some(ALL));
    }

    #[test]
    fn memory_is_steady_until_its_last_promise_ends() {
        let bytes = [0; 100];
        let [first, second] = [(); 2].map(|()| Promise::new(bytes[10..90].into()));
        drop(first);
        assert!(covers(bytes[10..50].into()) && !covers(bytes[50..].into()));
        drop(second);
        assert!(!covers(bytes[10..50].into()));
    }
}
