//! The messages that wait for a receive.

use super::{
    GLANCE, Key, Pattern, Shape,
    buckets::Buckets,
    chains::{Chains, NONE},
    slots::Slots,
};
use crate::hints::{cold_path, spill};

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
    entries: Slots<(Key, T)>,
    order: Chains,
    head: u32,
    indexes: Vec<Index>,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        let (entries, order, indexes) = Default::default();
        Self { entries, order, head: NONE, indexes }
    }
}

impl<T> Unexpected<T> {
    /// The number of messages, unlinked ones included.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many messages it has room for, until it is [trimmed](Self::trim).
    pub fn entries(&self) -> usize {
        self.entries.capacity()
    }

    /// Whether none can match.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    /// The messages that can match, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &(Key, T)> {
        self.order.iter(self.head).filter_map(|id| self.entries.get(id))
    }

    /// The oldest message that can match.
    #[inline(always)]
    pub fn first(&self) -> Option<u32> {
        (self.head != NONE).then_some(self.head)
    }

    /// The message `id`.
    #[inline]
    pub fn get_mut(&mut self, id: u32) -> Option<(Key, &mut T)> {
        self.entries.get_mut(id).map(|(key, value)| (*key, value))
    }

    /// Adds a message behind all others, and returns its id.
    #[inline(always)]
    pub fn push(&mut self, key: Key, value: T) -> u32 {
        self.push_and(key, value, |_| {})
    }

    /// The same for a value that is finished in its place. Moving bytes that have just been written
    /// in pieces stalls the processor.
    #[inline(always)]
    pub fn push_and(&mut self, key: Key, value: T, finish: impl FnOnce(&mut T)) -> u32 {
        let id = self.entries.insert(
            (key, value),
            #[inline(always)]
            |(_, value)| finish(value),
        );
        self.order.push(&mut self.head, id);
        for index in &mut self.indexes {
            cold_path();
            index.frontier = if index.frontier == NONE { id } else { index.frontier };
        }
        id
    }

    /// Adds a message ahead of the first that `is_later`, and returns its id.
    pub fn restore(&mut self, key: Key, value: T, is_later: impl Fn(&T) -> bool) -> u32 {
        let later = self
            .order
            .iter(self.head)
            .find(|&id| self.entries.get(id).is_some_and(|it| is_later(&it.1)));
        let Some(mut next) = later else { return self.push(key, value) };
        let id = self.entries.insert((key, value), |_| {});
        self.order.push(&mut next, id);
        if self.head == next {
            self.head = id;
        }
        self.indexes.retain(|index| !index.chains.contains(next));
        for index in self.indexes.iter_mut().filter(|index| index.frontier == next) {
            index.frontier = id;
        }
        id
    }

    /// The oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<u32> {
        let head = self.first()?;
        if pattern.accepts(key(&self.entries, head)?) {
            Some(head)
        } else {
            self.search(spill(pattern))
        }
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        self.find_where(pattern, |_| true)
    }

    /// The oldest such message that is `usable`. Each that is not costs time.
    #[inline(always)]
    pub fn find_where(&mut self, pattern: Pattern, usable: impl Fn(&T) -> bool) -> Option<u32> {
        let fits = |entries: &Slots<(Key, T)>, id: u32| {
            let (key, value) = entries.get(id)?;
            Some(pattern.accepts(*key) && usable(value))
        };
        let mut id = self.head;
        for _ in 0..GLANCE {
            if fits(&self.entries, id)? {
                return Some(id);
            }
            id = self.order.after(self.head, id);
        }
        let at = self.index_for(pattern.shape);
        let index = &mut self.indexes[at];
        let key_of = |id: u32| pattern.shape.of(key(&self.entries, id).unwrap_or_default());
        if let Some(first) = index.buckets.first(&index.chains, pattern.key, key_of)
            && let Some(found) =
                index.chains.iter(first).find(|&id| fits(&self.entries, id) == Some(true))
        {
            return Some(found);
        }
        while !fits(&self.entries, index.frontier)? {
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

    /// Stops the message `id` from matching.
    #[inline(always)]
    pub fn unlink(&mut self, id: u32) {
        if self.order.contains(id) {
            if !self.indexes.is_empty() {
                self.unindex(id);
            }
            self.order.remove(&mut self.head, id);
        }
    }

    #[inline(never)]
    fn unindex(&mut self, id: u32) {
        for Index { shape, chains, buckets, frontier } in &mut self.indexes {
            if chains.contains(id) {
                buckets
                    .remove(chains, id, |id| shape.of(key(&self.entries, id).unwrap_or_default()));
            } else if *frontier == id {
                *frontier = self.order.after(self.head, id);
            }
        }
    }

    /// Takes out the message `id`.
    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> Option<(Key, T)> {
        self.unlink(id);
        self.entries.remove(id)
    }

    /// As [`remove`](Self::remove), for a message that exists and whose value needs no drop.
    #[inline(always)]
    pub fn forget(&mut self, id: u32) {
        std::mem::forget(self.remove(id));
    }

    /// Frees the tables, if they are empty.
    pub fn trim(&mut self) {
        if self.entries.len() == 0 {
            *self = Self::default();
        }
    }
}

#[inline(always)]
fn key<T>(entries: &Slots<(Key, T)>, id: u32) -> Option<Key> {
    entries.get(id).map(|entry| entry.0)
}
