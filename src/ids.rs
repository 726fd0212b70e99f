//! Small named types that every layer shares.

use std::fmt;

/// An endpoint's name for one of its peers, from [`Endpoint::insert`](crate::Endpoint::insert).
///
/// Ids count up from zero in the order that peers become known, and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId(pub(crate) u32);

impl PeerId {
    /// The id as an index, for tables that the caller keeps for each peer.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {}", self.0)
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
