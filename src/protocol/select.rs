//! Where a message goes, and which messages a receive takes.

use super::{Arrival, Envelope, Level};
use crate::{PeerId, Tag, matching::Pattern, wire::MatchHeader};

/// Where a message goes, and what it carries besides its bytes. A `(peer, tag)` pair converts.
#[derive(Clone, Copy, Debug)]
pub struct To {
    pub(super) peer: PeerId,
    pub(super) label: MatchHeader,
    pub(super) level: Level,
}

impl To {
    /// A tagged message for `peer`.
    #[inline]
    pub fn new(peer: PeerId, tag: impl Into<Tag>) -> Self {
        Self { peer, label: MatchHeader::new(Some(tag.into().0)), level: Level::Reusable }
    }

    /// A message that only [`Filter::untagged`] matches.
    #[inline]
    pub fn untagged(peer: PeerId) -> Self {
        Self { peer, label: MatchHeader::new(None), level: Level::Reusable }
    }

    #[inline]
    pub(crate) fn peer(&self) -> PeerId {
        self.peer
    }

    /// Adds 64 bits of immediate data, which the receiver finds in the [`Envelope`].
    #[inline]
    #[must_use]
    pub fn data(self, data: u64) -> Self {
        Self { label: self.label.with_data(data), ..self }
    }

    /// Sets when the send completes.
    #[inline]
    #[must_use]
    pub fn until(self, level: Level) -> Self {
        Self { level, ..self }
    }
}

impl From<(PeerId, u64)> for To {
    #[inline]
    fn from((peer, tag): (PeerId, u64)) -> Self {
        Self::new(peer, tag)
    }
}

/// Which messages a receive takes. A `(peer, tag)` pair and a [`Claim`] convert.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    pub(super) source: Option<PeerId>,
    tag: u64,
    ignore: u64,
    pub(super) untagged: bool,
    pub(super) claim: Option<Arrival>,
}

impl Filter {
    /// Messages with this tag, from any peer.
    #[inline]
    pub fn tag(tag: impl Into<Tag>) -> Self {
        Self { source: None, tag: tag.into().0, ignore: 0, untagged: false, claim: None }
    }

    /// Messages with any tag, from any peer.
    #[inline]
    pub fn any() -> Self {
        Self::tag(0).ignore(u64::MAX)
    }

    /// Messages sent with [`To::untagged`], from any peer.
    #[inline]
    pub fn untagged() -> Self {
        Self { untagged: true, ..Self::any() }
    }

    /// Lets the tag differ in the bits that are set in `mask`.
    #[inline]
    #[must_use]
    pub fn ignore(self, mask: u64) -> Self {
        Self { ignore: self.ignore | mask, ..self }
    }

    /// Only messages from `peer`. The receive then fails if the peer is lost.
    #[inline]
    #[must_use]
    pub fn source(self, peer: PeerId) -> Self {
        Self { source: Some(peer), ..self }
    }

    pub(crate) fn is_claim(&self) -> bool {
        self.claim.is_some()
    }

    /// Whether it names neither a peer nor a claimed message.
    pub(crate) fn is_open_to_all(&self) -> bool {
        self.source.is_none() && self.claim.is_none()
    }

    #[inline(always)]
    pub(super) fn pattern(&self) -> Pattern {
        Pattern::new(self.source.map(|peer| peer.0), self.tag, self.ignore)
    }
}

impl From<(PeerId, u64)> for Filter {
    #[inline]
    fn from((peer, tag): (PeerId, u64)) -> Self {
        Self::tag(tag).source(peer)
    }
}

/// A message that no other receive can match. Pass it to a receive as the filter, or
/// [`discard`](crate::Endpoint::discard) it: until then the message is held.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub(super) id: Arrival,
    pub(super) envelope: Envelope,
}

impl Claim {
    /// The message's envelope.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// The claim as a number, for a caller that keeps it outside Rust.
    /// [`claim_from_bits`](crate::Endpoint::claim_from_bits) undoes this.
    pub fn to_bits(&self) -> u64 {
        self.id.to_bits()
    }
}

impl From<Claim> for Filter {
    fn from(claim: Claim) -> Self {
        Self { untagged: claim.id.untagged(), claim: Some(claim.id), ..Self::any() }
    }
}
