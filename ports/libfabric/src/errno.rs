//! libfabric's error codes, and which of them each of the engine's errors becomes.

use prepost::{Cause, Error, Refusal};

use crate::sys;

pub type Result<T> = std::result::Result<T, Errno>;

/// A positive libfabric error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    pub const AGAIN: Self = Self(libc::EAGAIN);
    pub const AVAILABLE: Self = Self(sys::FI_EAVAIL as i32);
    pub const BAD_FLAGS: Self = Self(sys::FI_EBADFLAGS as i32);
    pub const BAD_STATE: Self = Self(sys::FI_EOPBADSTATE as i32);
    pub const BUSY: Self = Self(libc::EBUSY);
    pub const INVALID: Self = Self(libc::EINVAL);
    pub const NO_ADDRESS_VECTOR: Self = Self(sys::FI_ENOAV as i32);
    pub const NO_DATA: Self = Self(libc::ENODATA);
    pub const NO_MEMORY: Self = Self(libc::ENOMEM);
    pub const NO_MESSAGE: Self = Self(libc::ENOMSG);
    pub const NO_OPERATION: Self = Self(libc::EOPNOTSUPP);
    pub const NO_OPTION: Self = Self(libc::ENOPROTOOPT);
    pub const NO_QUEUE: Self = Self(sys::FI_ENOCQ as i32);
    pub const OTHER: Self = Self(sys::FI_EOTHER as i32);
    pub const TIMED_OUT: Self = Self(libc::ETIMEDOUT);
    pub const TOO_LONG: Self = Self(libc::EMSGSIZE);
    pub const TOO_SMALL: Self = Self(sys::FI_ETOOSMALL as i32);
    pub const UNSUPPORTED: Self = Self(libc::ENOSYS);
    pub const WRONG_DOMAIN: Self = Self(sys::FI_EDOMAIN as i32);

    /// Fails with this code unless `holds`.
    #[inline]
    pub fn unless(self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { Err(self) }
    }

    pub fn of(error: &Error) -> Self {
        Self(match error {
            Error::WouldBlock => libc::EAGAIN,
            Error::TimedOut => libc::ETIMEDOUT,
            Error::Cancelled => libc::ECANCELED,
            Error::Truncated { .. } => sys::FI_ETRUNC as i32,
            Error::Peer(failure) => match failure.cause {
                Cause::Closed => libc::ESHUTDOWN,
                Cause::Died => libc::ECONNRESET,
                Cause::Unreachable => libc::EHOSTUNREACH,
                Cause::Silent => libc::ETIMEDOUT,
                Cause::Exhausted => libc::ENOBUFS,
                _ => libc::ECONNABORTED,
            },
            Error::Refused { reason: Refusal::UnknownKey, .. } => libc::EKEYREJECTED,
            Error::Refused { .. } => libc::EACCES,
            Error::KeyInUse(_) => sys::FI_ENOKEY as i32,
            Error::Limit { .. } => libc::ENOSPC,
            Error::Setting(_) | Error::Invalid(_) | Error::Version(_) => libc::EINVAL,
            _ => libc::EIO,
        })
    }
}

/// A code cannot name the peer, the setting or the limit, so the error's text goes to the log.
impl From<Error> for Errno {
    #[cold]
    fn from(error: Error) -> Self {
        tracing::error!("{error}");
        Self::of(&error)
    }
}
