//! Open MPI's counted objects.

use std::{
    ffi::{c_char, c_int},
    ptr::{self, NonNull},
    sync::atomic::{
        AtomicI32,
        Ordering::{AcqRel, Relaxed},
    },
};

use super::mpi;

type Method = Option<unsafe extern "C" fn(*const Object)>;

/// `opal_class_t`
#[repr(C)]
pub struct Class {
    name: *const c_char,
    parent: *const Class,
    methods: [Method; 2],
    initialized: AtomicI32,
    depth: c_int,
    constructors: *const Method,
    pub(super) destructors: *const Method,
    pub size: usize,
}

/// `opal_object_t`, with which every object begins.
#[repr(C)]
pub struct Object {
    class: *const Class,
    pub(super) references: AtomicI32,
}

impl Object {
    /// The head of an object that we allocate, and that Open MPI never releases.
    pub fn new(class: &'static Class) -> Self {
        Self { class, references: AtomicI32::new(1) }
    }

    #[inline(always)]
    pub fn retain(&self) {
        add(&self.references, 1);
    }

    /// Gives up a reference. The last one runs destructors, which may call us and the application.
    ///
    /// # Safety
    /// The caller has a reference to give up.
    #[inline(always)]
    pub unsafe fn release<T>(object: NonNull<T>) {
        let object = object.cast::<Self>();
        // SAFETY: the reference keeps it alive, and nobody else has it once that was the last.
        unsafe {
            if add(&object.as_ref().references, -1) == 0 {
                Self::destroy(object.as_ptr());
            }
        }
    }

    #[cold]
    unsafe fn destroy(object: *mut Self) {
        // SAFETY: the list ends with a null, and the object came from `malloc`.
        unsafe {
            let mut next = ptr::read(&raw const (*(*object).class).destructors);
            while let Some(destructor) = *next {
                destructor(object);
                next = next.add(1);
            }
            libc::free(object.cast());
        }
    }
}

/// Adds to a counter that Open MPI shares with us, atomically only if threads can meet. Gives the sum.
#[inline(always)]
pub fn add(counter: &AtomicI32, amount: i32) -> i32 {
    if mpi().is_threaded() {
        return counter.fetch_add(amount, AcqRel).wrapping_add(amount);
    }
    let sum = counter.load(Relaxed).wrapping_add(amount);
    counter.store(sum, Relaxed);
    sum
}
