//! A mutex that is taken only if threads can meet.

use std::{
    cell::{Cell, UnsafeCell},
    ops::{Deref, DerefMut},
};

use parking_lot::{RawMutex, lock_api::RawMutex as _};

use crate::mpi::mpi;

/// Its holder may [`try_lock`](Self::try_lock) it again, in vain, but must not `lock` it.
pub struct Mutex<T> {
    raw: RawMutex,
    is_held: Cell<bool>,
    value: UnsafeCell<T>,
}

// SAFETY: the cells are used under the lock, or while only one thread at a time calls us.
unsafe impl<T: Send> Sync for Mutex<T> {}

pub struct Held<'a, T> {
    mutex: &'a Mutex<T>,
    locked: bool,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self { raw: RawMutex::INIT, is_held: Cell::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Held<'_, T> {
        let locked = mpi().is_threaded();
        if locked {
            self.raw.lock();
        }
        self.hold(locked)
    }

    #[inline(always)]
    fn hold(&self, locked: bool) -> Held<'_, T> {
        self.is_held.set(true);
        Held { mutex: self, locked }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Held<'_, T>> {
        let locked = mpi().is_threaded();
        let is_free = if locked { self.raw.try_lock() } else { !self.is_held.get() };
        is_free.then(|| self.hold(locked))
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: nobody else holds it.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: nobody else holds it.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.mutex.is_held.set(false);
        if self.locked {
            // SAFETY: we have locked it.
            unsafe { self.mutex.raw.unlock() };
        }
    }
}
