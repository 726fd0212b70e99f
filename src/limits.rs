//! The stated limits. A call that would pass one fails at once with [`Error::Limit`].

use crate::{Error, Result};

/// The most peers that an endpoint knows.
pub const PEERS: usize = 1 << 20;
/// The most sends whose completions have not been taken.
pub const OPEN_SENDS: usize = 1 << 22;
/// The most receives whose completions have not been taken.
pub const POSTED_RECEIVES: usize = 1 << 22;
/// The most pieces in a scattered buffer.
pub const SEGMENTS: usize = 1024;
/// The longest message, in bytes.
pub const MESSAGE: u64 = 1 << 47;
/// The longest message for [`Endpoint::try_send`](crate::Endpoint::try_send), in bytes.
pub const TRY_SEND: usize = 1024;
/// The most bytes of operands in one atomic operation.
pub const ATOMIC: usize = 1 << 30;
/// The most targets of one read or write of a register.
pub const REGISTER_TARGETS: usize = 64;

/// Refuses an `amount` above `limit`. `what` reads well after "the limit of 1024".
#[inline(always)]
pub(crate) fn check(amount: usize, limit: u64, what: &'static str) -> Result<()> {
    if amount as u64 <= limit { Ok(()) } else { Err(Error::Limit { what, limit }) }
}
