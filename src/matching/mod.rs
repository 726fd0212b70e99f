//! Matching: the posted and unexpected queues, and the budget that bounds the second.
//!
//! Both queues are lists in order of arrival, and most matches are at a head. Entries are
//! put in a hash index only when a search has to pass them, once for each [`Shape`] of filter, so
//! a search takes constant time for each shape in use.

mod buckets;
mod budget;
mod chains;
mod posted;
mod slots;
#[cfg(test)]
mod tests;
mod unexpected;

pub use budget::{Budget, EAGER_CREDIT_FLOOR, ENVELOPE, INLINE, charge, slack};
pub use posted::{Posted, Waiter};
pub use unexpected::Unexpected;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    /// The tag.
    pub tag: u64,
    /// The peer that sent it.
    pub source: u64,
}

/// The parts of a key that a filter looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The bits of the tag that count.
    pub tag: u64,
    /// All ones if the source counts, else zero.
    pub source: u64,
}

impl Shape {
    #[inline(always)]
    fn of(self, key: Key) -> Key {
        Key { tag: key.tag & self.tag, source: key.source & self.source }
    }
}

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pattern {
    shape: Shape,
    key: Key,
}

impl Pattern {
    /// Messages from `source`, or from anyone, whose tag equals `tag` outside `ignore`.
    #[inline]
    pub fn new(source: Option<u64>, tag: u64, ignore: u64) -> Self {
        let shape = Shape { tag: !ignore, source: if source.is_some() { u64::MAX } else { 0 } };
        Self { shape, key: shape.of(Key { tag, source: source.unwrap_or(0) }) }
    }

    /// The only source that it accepts.
    #[inline(always)]
    pub fn source(self) -> Option<u64> {
        (self.shape.source != 0).then_some(self.key.source)
    }

    /// The same, for messages from `source` alone.
    pub fn only_from(self, source: u64) -> Self {
        Self::new(Some(source), self.key.tag, !self.shape.tag)
    }

    /// The source, the tag and the ignored bits.
    pub fn parts(self) -> (Option<u64>, u64, u64) {
        (self.source(), self.key.tag, !self.shape.tag)
    }

    /// Whether it accepts a message with this key.
    #[inline(always)]
    pub fn accepts(self, key: Key) -> bool {
        self.shape.of(key) == self.key
    }
}

/// How many entries at the head of a queue are searched without an index.
pub const GLANCE: usize = 8;
