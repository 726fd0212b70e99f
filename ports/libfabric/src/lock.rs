//! One lock for all the objects of a domain, which is taken only if threads can meet.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use parking_lot::{FairMutex, FairMutexGuard};

use crate::open_mpi::OpenMpi;

pub type Held<'a> = FairMutexGuard<'a, ()>;

#[derive(Clone)]
pub struct Lock(Arc<Inner>);

struct Inner {
    /// It is fair, or a thread that spins on a queue would keep it from one that wants to send.
    mutex: FairMutex<()>,
    /// The reasons to take it: the application's threads count as one, and so does each [`Guest`].
    sharers: AtomicU32,
    always: bool,
    open_mpi: Option<OpenMpi>,
}

impl Lock {
    /// It is not `needed` if the application serialises its calls.
    pub fn new(needed: bool, open_mpi: Option<OpenMpi>) -> Self {
        let (mutex, sharers) = (FairMutex::new(()), AtomicU32::new(needed.into()));
        Self(Arc::new(Inner { mutex, sharers, always: needed, open_mpi }))
    }

    /// For a call of the application's on the domain.
    #[inline(always)]
    pub fn hold(&self) -> Option<Held<'_>> {
        (self.0.sharers.load(Ordering::Acquire) != 0).then(|| self.take())
    }

    #[inline(never)]
    fn take(&self) -> Held<'_> {
        let held = self.0.mutex.lock();
        self.0.open_mpi.iter().for_each(OpenMpi::note_thread);
        held
    }

    /// For a call on another domain. Gives nothing if the lock is held, or if a call may be under
    /// way without it.
    pub fn try_hold(&self) -> Option<Held<'_>> {
        self.0.always.then(|| self.0.mutex.try_lock())?
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn open_mpi(&self) -> Option<&OpenMpi> {
        self.0.open_mpi.as_ref()
    }

    /// Lets a thread of ours in: the application's calls take the lock while the result lives.
    ///
    /// # Safety
    /// This is a call on the domain, which may not have taken the lock. So it touches none of the
    /// domain's objects once the guest is in use.
    pub unsafe fn admit(&self) -> Guest {
        self.0.sharers.fetch_add(1, Ordering::Relaxed);
        Guest(self.clone())
    }
}

pub struct Guest(Lock);

impl Guest {
    pub fn hold(&self) -> Held<'_> {
        self.0.0.mutex.lock()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.0.0.sharers.fetch_sub(1, Ordering::Release);
    }
}
