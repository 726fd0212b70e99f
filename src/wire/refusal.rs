//! The reasons that an answer can give for saying no.

/// Why a target refused a one-sided operation, or a query of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No region is registered under the key.
    #[error("no region has that key")]
    UnknownKey,
    /// The range does not lie within the region.
    #[error("the range lies outside the region")]
    OutOfRange,
    /// The region's access rights do not allow the operation.
    #[error("the region's access rights do not allow it")]
    Forbidden,
    /// The target has no such register.
    #[error("there is no such register")]
    UnknownRegister,
    /// The register cannot be written.
    #[error("the register is read-only")]
    ReadOnly,
    /// The register does not accept the value.
    #[error("the value is out of the register's range")]
    BadValue,
    /// The target's registers are written only by its own user on its own host.
    #[error("only its own user on its own host may write, unless it has PREPOST_OPEN_REGISTERS=on")]
    OtherUser,
    /// The region is on a GPU, and a copy there failed. It may be partly written.
    #[error("a copy on its GPU failed")]
    Device,
}
