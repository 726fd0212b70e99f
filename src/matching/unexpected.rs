//! The messages that wait for a receive.

use slab::Slab;

use super::{
    GLANCE, Key, Pattern, Shape,
    buckets::Buckets,
    chains::{Chains, NONE},
};

/// The most indexes that are kept up. Each costs memory for every message that it covers.
const MAX_SHAPES: usize = 32;

#[derive(Debug)]
struct Index {
    shape: Shape,
    chains: Chains,
    buckets: Buckets,
    /// The oldest message that is not indexed yet. No later one is.
    frontier: u32,
}

/// Messages in order of arrival. One that is [unlinked](Self::unlink) keeps its id and its value,
/// but matches nothing.
#[derive(Debug)]
pub struct Unexpected<T> {
    entries: Slab<(Key, T)>,
    order: Chains,
    head: u32,
    indexes: Vec<Index>,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { entries: Slab::new(), order: Chains::default(), head: NONE, indexes: Vec::new() }
    }
}

impl<T> Unexpected<T> {
    /// The number of messages, unlinked ones included.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The messages that can match, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &(Key, T)> {
        self.order.iter(self.head).map(|id| &self.entries[id as usize])
    }

    /// The message `id`.
    #[inline]
    pub fn get_mut(&mut self, id: u32) -> Option<(Key, &mut T)> {
        self.entries.get_mut(id as usize).map(|(key, value)| (*key, value))
    }

    /// Whether the message `id` can match.
    pub fn is_linked(&self, id: u32) -> bool {
        self.order.contains(id)
    }

    /// Adds a message behind all others, and returns its id.
    #[inline]
    pub fn push(&mut self, key: Key, value: T) -> u32 {
        let id = self.entries.insert((key, value)) as u32;
        self.order.push(&mut self.head, id);
        for index in self.indexes.iter_mut().filter(|index| index.frontier == NONE) {
            index.frontier = id;
        }
        id
    }

    /// The oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<u32> {
        if self.head == NONE { None } else { self.search(pattern) }
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        let mut id = self.head;
        for _ in 0..GLANCE {
            if pattern.accepts(self.entries.get(id as usize)?.0) {
                return Some(id);
            }
            id = self.order.after(self.head, id);
        }
        let at = self.index_for(pattern.shape);
        let index = &mut self.indexes[at];
        let key_of = |id: u32| pattern.shape.of(self.entries[id as usize].0);
        if let Some(found) = index.buckets.first(&index.chains, pattern.key, key_of) {
            return Some(found);
        }
        while !pattern.accepts(self.entries.get(index.frontier as usize)?.0) {
            index.buckets.push(&mut index.chains, index.frontier, key_of);
            index.frontier = self.order.after(self.head, index.frontier);
        }
        Some(index.frontier)
    }

    fn index_for(&mut self, shape: Shape) -> usize {
        self.indexes.iter().position(|index| index.shape == shape).unwrap_or_else(|| {
            if self.indexes.len() == MAX_SHAPES {
                self.indexes.remove(0);
            }
            let (chains, buckets) = Default::default();
            self.indexes.push(Index { shape, chains, buckets, frontier: self.head });
            self.indexes.len() - 1
        })
    }

    /// The message with exactly this key that `wanted` picks. The search works inwards from the
    /// oldest and the newest such message.
    pub fn pick(&mut self, key: Key, wanted: impl Fn(&T) -> bool) -> Option<u32> {
        let shape = Pattern::new(Some(key.source), key.tag, 0).shape;
        let at = self.index_for(shape);
        let index = &mut self.indexes[at];
        let key_of = |id: u32| self.entries[id as usize].0;
        while index.frontier != NONE {
            index.buckets.push(&mut index.chains, index.frontier, key_of);
            index.frontier = self.order.after(self.head, index.frontier);
        }
        let oldest = index.buckets.first(&index.chains, key, key_of)?;
        let mut back = oldest;
        let mut both_ways = index.chains.iter(oldest).flat_map(|front| {
            back = index.chains.before(back);
            [front, back]
        });
        both_ways.find(|&id| wanted(&self.entries[id as usize].1))
    }

    /// Stops the message `id` from matching.
    #[inline]
    pub fn unlink(&mut self, id: u32) {
        if !self.order.contains(id) {
            return;
        }
        for Index { shape, chains, buckets, frontier } in &mut self.indexes {
            if chains.contains(id) {
                buckets.remove(chains, id, |id| shape.of(self.entries[id as usize].0));
            } else if *frontier == id {
                *frontier = self.order.after(self.head, id);
            }
        }
        self.order.remove(&mut self.head, id);
    }

    /// Takes out the message `id`, which exists.
    #[inline]
    pub fn remove(&mut self, id: u32) -> (Key, T) {
        self.unlink(id);
        self.entries.remove(id as usize)
    }

    /// Frees the tables, if they are empty.
    pub fn trim(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }
}
