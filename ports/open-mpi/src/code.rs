//! Error codes, and the boundary that turns a result or a panic into one.

use std::{
    ffi::c_int,
    num::NonZero,
    panic::{self, AssertUnwindSafe},
};

/// A positive code is MPI's, and a negative one is Open MPI's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(NonZero<c_int>);

pub type Result<T, E = Code> = std::result::Result<T, E>;

pub const SUCCESS: c_int = 0;

impl Code {
    pub const BUFFER: Self = Self::new(1);
    pub const TYPE: Self = Self::new(3);
    pub const RANK: Self = Self::new(6);
    pub const REQUEST: Self = Self::new(7);
    pub const GROUP: Self = Self::new(9);
    pub const OP: Self = Self::new(10);
    pub const TRUNCATE: Self = Self::new(15);
    pub const OTHER: Self = Self::new(16);
    pub const INTERN: Self = Self::new(17);
    pub const BASE: Self = Self::new(24);
    pub const NO_MEM: Self = Self::new(39);
    pub const RMA_SYNC: Self = Self::new(47);
    pub const RMA_RANGE: Self = Self::new(68);
    pub const RMA_ATTACH: Self = Self::new(69);
    pub const RMA_FLAVOR: Self = Self::new(70);
    pub const FAILED: Self = Self::new(-1);
    /// From a component's register hook, this leaves the component out with no further message.
    pub const NOT_AVAILABLE: Self = Self::new(-16);

    pub const fn new(code: c_int) -> Self {
        Self(NonZero::new(code).expect("zero is no error"))
    }

    /// What a C function has returned.
    #[inline(always)]
    pub fn check(code: c_int) -> Result<()> {
        NonZero::new(code).map_or(Ok(()), |code| Err(Self(code)))
    }

    #[inline(always)]
    pub const fn get(self) -> c_int {
        self.0.get()
    }
}

/// Runs the body of a function that C calls. A panic has printed its message, and ends here.
#[inline(always)]
pub fn boundary(body: impl FnOnce() -> Result<()>) -> c_int {
    contain(Err(Code::INTERN), body).map_or_else(Code::get, |()| SUCCESS)
}

/// As [`boundary`], for a function that returns something else.
#[inline(always)]
pub fn contain<T>(after_panic: T, body: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(after_panic)
}
