//! The receives that wait for a message.

use super::{
    GLANCE, Key, Pattern, Shape,
    buckets::Buckets,
    chains::{Chains, NONE},
};

/// The order of a receive that is not in an index.
const FRESH: u64 = u64::MAX;
/// Past this many indexes, an empty one is dropped rather than kept for its allocation.
const KEPT_SHAPES: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
struct Waiter {
    pattern: Pattern,
    order: u64,
}

/// Receives, named by small ids of the caller's choosing. The older ones may be indexed, and the
/// rest are in the `fresh` list.
#[derive(Debug)]
pub struct Posted {
    waiters: Vec<Waiter>,
    chains: Chains,
    fresh: u32,
    indexes: Vec<(Shape, Buckets)>,
    indexed: usize,
    next_order: u64,
}

impl Default for Posted {
    fn default() -> Self {
        let (waiters, chains, indexes) = Default::default();
        Self { waiters, chains, fresh: NONE, indexes, indexed: 0, next_order: 0 }
    }
}

impl Posted {
    /// Whether no receive waits.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.fresh == NONE && self.indexed == 0
    }

    /// What the receive `id` waits for, if it waits.
    pub fn pattern(&self, id: u32) -> Option<Pattern> {
        self.chains.contains(id).then(|| self.waiters[id as usize].pattern)
    }

    /// The receives that wait, in no order.
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        let known = if self.is_empty() { 0 } else { self.waiters.len() as u32 };
        (0..known).filter(|&id| self.chains.contains(id))
    }

    /// Adds a receive behind all others.
    #[inline(always)]
    pub fn push(&mut self, id: u32, pattern: Pattern) {
        if id as usize >= self.waiters.len() {
            self.waiters.resize(id as usize + 1, Waiter::default());
        }
        self.waiters[id as usize] = Waiter { pattern, order: FRESH };
        self.chains.push(&mut self.fresh, id);
    }

    /// The oldest receive that accepts `key`.
    #[inline(always)]
    pub fn find(&mut self, key: Key) -> Option<u32> {
        if self.indexed == 0 && self.waiters.get(self.fresh as usize)?.pattern.accepts(key) {
            return Some(self.fresh);
        }
        self.search(key)
    }

    #[inline(never)]
    fn search(&mut self, key: Key) -> Option<u32> {
        let waiters = &self.waiters;
        let key_of = |id: u32| waiters[id as usize].pattern.key;
        let heads = self
            .indexes
            .iter()
            .filter_map(|(shape, b)| b.first(&self.chains, shape.of(key), key_of));
        if let Some(oldest) = heads.min_by_key(|&id| waiters[id as usize].order) {
            return Some(oldest);
        }
        let mut id = self.fresh;
        for _ in 0..GLANCE {
            if waiters.get(id as usize)?.pattern.accepts(key) {
                return Some(id);
            }
            id = self.chains.after(self.fresh, id);
        }
        while !self.waiters.get(self.fresh as usize)?.pattern.accepts(key) {
            self.index_run(key);
        }
        Some(self.fresh)
    }

    /// Indexes the oldest fresh receives, while they have one shape and do not accept `key`.
    #[inline(never)]
    fn index_run(&mut self, key: Key) {
        let shape = self.waiters[self.fresh as usize].pattern.shape;
        let at = self.indexes.iter().position(|index| index.0 == shape).unwrap_or_else(|| {
            self.indexes.push((shape, Buckets::default()));
            self.indexes.len() - 1
        });
        let (buckets, waiters) = (&mut self.indexes[at].1, &mut self.waiters[..]);
        let (mut fresh, mut order) = (self.fresh, self.next_order);
        while let Some(waiter) = waiters.get_mut(fresh as usize)
            && waiter.pattern.shape == shape
            && !waiter.pattern.accepts(key)
        {
            let id = fresh;
            (waiter.order, order) = (order, order + 1);
            self.chains.remove(&mut fresh, id);
            buckets.push(&mut self.chains, id, |id| waiters[id as usize].pattern.key);
        }
        self.indexed += (order - self.next_order) as usize;
        (self.fresh, self.next_order) = (fresh, order);
    }

    /// Takes out a receive that waits.
    #[inline(always)]
    pub fn remove(&mut self, id: u32) {
        if self.waiters[id as usize].order == FRESH {
            self.chains.remove(&mut self.fresh, id);
        } else {
            self.remove_indexed(id);
        }
    }

    #[inline(never)]
    fn remove_indexed(&mut self, id: u32) {
        let shape = self.waiters[id as usize].pattern.shape;
        let Some(at) = self.indexes.iter().position(|index| index.0 == shape) else { return };
        let buckets = &mut self.indexes[at].1;
        buckets.remove(&mut self.chains, id, |id| self.waiters[id as usize].pattern.key);
        self.indexed -= 1;
        if buckets.is_empty() && self.indexes.len() > KEPT_SHAPES {
            self.indexes.swap_remove(at);
        }
    }
}
