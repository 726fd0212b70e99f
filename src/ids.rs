//! Small named types that every layer shares.

use std::fmt;

/// An endpoint's name for one of its peers, from [`Endpoint::insert`](crate::Endpoint::insert) or
/// from the envelope of a message. It never comes to mean another peer, here or on another endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId(pub(crate) u64);

impl PeerId {
    /// The `mark` tells the peer from earlier ones with that index, and from other endpoints' peers.
    #[inline]
    pub(crate) const fn new(index: u32, mark: u32) -> Self {
        Self((mark as u64) << 32 | index as u64)
    }

    /// A small number for tables that the caller keeps for each peer. These count up from zero as
    /// peers become known. A new peer may get the number of one that left long ago, unless that one
    /// was [inserted](crate::Endpoint::insert).
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as u32 as usize
    }

    /// The id as a number, for a caller that keeps it outside Rust.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`to_bits`](Self::to_bits). An endpoint refuses an id that it did not give out.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline]
    pub(crate) const fn mark(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {}", self.index())
    }
}

impl fmt::Debug for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PeerId({})", self.index())
    }
}

/// The 64 bits by which receives select messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag(pub u64);

impl From<u64> for Tag {
    #[inline]
    fn from(bits: u64) -> Self {
        Self(bits)
    }
}

/// The name of a region within its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub u64);

/// One of an endpoint's rails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RailId(pub u8);

/// One connection to one peer on one rail. A rail may reuse the index of a closed link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LinkId {
    /// The rail that the link belongs to.
    pub rail: RailId,
    /// The rail's own number for the link.
    pub index: u32,
}
