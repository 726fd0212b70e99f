//! The door from C: objects behind libfabric's handles, and a stop to panics.

use std::{
    cell::UnsafeCell,
    ffi::c_int,
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

use crate::{
    c::{table, unsupported},
    errno::{Errno, Result},
    lock::Lock,
    sys::{self, Opaque},
};

/// A kind of libfabric object, with the calls that every kind answers.
pub trait Kind: Sized + 'static {
    /// The structure that the application sees. It begins with a `fid`.
    type Handle;
    const CLASS: u32;
    const CALLS: &'static sys::fi_ops = &sys::fi_ops {
        size: size_of::<sys::fi_ops>(),
        close: Some(close::<Self>),
        bind: Some(bind::<Self>),
        control: Some(control::<Self>),
        ops_open: unsupported(),
        tostr: None,
        ops_set: unsupported(),
    };

    /// The handle, with this kind's tables of calls.
    fn handle(&self, fid: sys::fid) -> Self::Handle;

    /// Lets go of other objects, or refuses to close.
    fn close(_: &Shared<Self>) -> Result<()> {
        Ok(())
    }

    fn bind(_: &Shared<Self>, _other: Other, _flags: u64) -> Result<()> {
        Err(Errno::UNSUPPORTED)
    }

    /// # Safety
    /// `argument` is what `fi_control(3)` says for `command`.
    unsafe fn control(&self, _command: u32, _argument: Opaque) -> Result<()> {
        Err(Errno::UNSUPPORTED)
    }
}

/// What a handle points to. Its state is touched by one thread at a time: see [`Lock`].
#[repr(C)]
pub struct Object<T: Kind> {
    handle: UnsafeCell<T::Handle>,
    pub lock: Lock,
    state: T,
    this: Weak<Self>,
}

/// The application's handle counts as one owner.
pub type Shared<T> = Arc<Object<T>>;

impl<T: Kind> Deref for Object<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.state
    }
}

impl<T: Kind> Object<T> {
    /// Makes an object and gives its handle to the application.
    ///
    /// # Safety
    /// `out` may be written.
    pub unsafe fn open(
        state: T,
        lock: Lock,
        context: Opaque,
        out: *mut *mut T::Handle,
    ) -> Shared<T> {
        let ops = table(T::CALLS);
        let handle = state.handle(sys::fid { fclass: T::CLASS as usize, context, ops }).into();
        let object = Arc::new_cyclic(|this| Self { handle, lock, state, this: this.clone() });
        // SAFETY: the caller's promise.
        unsafe { out.write(Arc::into_raw(object.clone()).cast_mut().cast()) };
        object
    }

    /// One more owner.
    pub fn share(&self) -> Shared<T> {
        self.this.upgrade().expect("an object that is in use has an owner")
    }

    /// # Safety
    /// `handle` is an open handle of this kind.
    #[inline]
    pub unsafe fn of<'a, H>(handle: *mut H) -> &'a Self {
        // SAFETY: the handle is the object's first field.
        unsafe { &*handle.cast() }
    }
}

/// An open handle of any kind, from the same provider as the object that it is bound to.
#[derive(Clone, Copy)]
pub struct Other(*mut sys::fid);

impl Other {
    /// The object, if it is a `T`.
    pub fn get<T: Kind>(self) -> Option<Shared<T>> {
        // SAFETY: every handle begins with a `fid`, whose class tells its kind.
        unsafe { ((*self.0).fclass == T::CLASS as usize).then(|| Object::<T>::of(self.0).share()) }
    }
}

/// What a call gives back on success.
pub trait Success {
    fn count(self) -> isize;
}

impl Success for () {
    #[inline]
    fn count(self) -> isize {
        0
    }
}

impl Success for usize {
    #[inline]
    fn count(self) -> isize {
        self as isize
    }
}

/// Runs `call`, and turns its error or its panic into a negative code.
#[inline(always)]
pub fn shield<S: Success>(call: impl FnOnce() -> Result<S>) -> isize {
    match catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Errno::OTHER)) {
        Ok(success) => success.count(),
        Err(Errno(code)) => -(code as isize),
    }
}

/// Defines C functions whose first argument is a handle. Each body gets the object, holds its
/// lock and gives a `Result`.
///
/// A body may use its other arguments as the call's man page describes them, unsafely: the
/// application answers for them, as it does for the handle.
macro_rules! calls {
    ($kind:ty, $handle:ty; $(
        fn $name:ident($this:pat_param $(, $arg:tt: $type:ty)* $(,)?) -> $code:ty $body:block
    )*) => {$(
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name(handle: *mut $handle $(, $arg: $type)*) -> $code {
            // SAFETY: see the macro.
            $crate::object::shield(#[inline(always)] || unsafe {
                let object = $crate::object::Object::<$kind>::of(handle);
                let _held = object.lock.hold();
                let $this = object;
                $body
            }) as $code
        }
    )*};
}
pub(crate) use calls;

unsafe extern "C" fn close<T: Kind>(handle: *mut sys::fid) -> c_int {
    shield(|| {
        // SAFETY: this table is reached only through an open handle of this kind.
        let lock = unsafe { Object::<T>::of(handle) }.lock.clone();
        let _held = lock.hold();
        // SAFETY: as above.
        let object = unsafe { Object::<T>::of(handle) }.share();
        T::close(&object)?;
        // SAFETY: the application gives up the ownership that `open` gave it.
        unsafe { Arc::decrement_strong_count(handle.cast::<Object<T>>()) };
        Ok(())
    }) as c_int
}

unsafe extern "C" fn bind<T: Kind>(handle: *mut sys::fid, to: *mut sys::fid, flags: u64) -> c_int {
    // SAFETY: this table is reached only through an open handle of this kind.
    let object = unsafe { Object::<T>::of(handle) };
    shield(|| {
        let _held = object.lock.hold();
        Errno::INVALID.unless(!to.is_null())?;
        T::bind(&object.share(), Other(to), flags)
    }) as c_int
}

unsafe extern "C" fn control<T: Kind>(handle: *mut sys::fid, command: c_int, arg: Opaque) -> c_int {
    // SAFETY: the handle is as above, and the application answers for the argument.
    shield(|| unsafe {
        let object = Object::<T>::of(handle);
        let _held = object.lock.hold();
        object.control(command as u32, arg)
    }) as c_int
}
