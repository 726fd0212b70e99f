//! A hash table with one [list](Chains) for each key.
//!
//! Programs count their tags and ranks up, and the hash sends such keys to different slots. So a
//! lookup seldom meets another key, and its branches are predicted, which a general table's are not.

use super::{
    Key,
    chains::{Chains, NONE},
};

/// 2<sup>64</sup> divided by the golden ratio.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
/// The fractional part of the square root of two, made odd.
const ROOT_TWO: u64 = 0x6a09_e667_f3bc_c909;
/// So many tags in a row have neighbouring slots, which saves a cache miss for each.
const RUN: usize = 16;

/// It stores only the heads of the lists, and asks `key_of` for their keys.
#[derive(Debug, Default)]
pub struct Buckets {
    /// The first head in each slot. Their number is a power of two, and at least twice that of the keys.
    slots: Vec<u32>,
    keys: usize,
}

impl Buckets {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys == 0
    }

    #[inline(always)]
    fn slot(&self, key: Key) -> usize {
        let (run, within) = (key.tag / RUN as u64, key.tag as usize % RUN);
        let hash = (run ^ run >> 32).wrapping_mul(GOLDEN);
        let hash = hash.wrapping_add(key.source.wrapping_mul(ROOT_TWO));
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize ^ within
    }

    /// The head for `key`, and the head before it in `slot`. Either may be `NONE`.
    #[inline(always)]
    fn seek(&self, chains: &Chains, slot: usize, is_key: impl Fn(u32) -> bool) -> (u32, u32) {
        let (mut head, mut before) = (self.slots.get(slot).copied().unwrap_or(NONE), NONE);
        while head != NONE && !is_key(head) {
            (head, before) = (chains.neighbour(head), head);
        }
        (head, before)
    }

    #[inline(always)]
    pub fn first(&self, chains: &Chains, key: Key, key_of: impl Fn(u32) -> Key) -> Option<u32> {
        let (head, _) = self.seek(chains, self.slot(key), |head| key_of(head) == key);
        (head != NONE).then_some(head)
    }

    #[inline(always)]
    pub fn push(&mut self, chains: &mut Chains, id: u32, key_of: impl Fn(u32) -> Key) {
        if 2 * self.keys >= self.slots.len() {
            self.grow(chains, &key_of);
        }
        let key = key_of(id);
        let slot = self.slot(key);
        let (mut head, _) = self.seek(chains, slot, |head| key_of(head) == key);
        chains.push(&mut head, id);
        if head == id {
            chains.set_neighbour(id, std::mem::replace(&mut self.slots[slot], id));
            self.keys += 1;
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, chains: &mut Chains, id: u32, key_of: impl Fn(u32) -> Key) {
        let key = key_of(id);
        let slot = self.slot(key);
        let (mut head, before) = self.seek(chains, slot, |head| head == id || key_of(head) == key);
        let (was_head, neighbour) = (head == id, chains.neighbour(id));
        chains.remove(&mut head, id);
        if !was_head {
            return;
        }
        if head == NONE {
            (head, self.keys) = (neighbour, self.keys - 1);
        } else {
            chains.set_neighbour(head, neighbour);
        }
        if before == NONE { self.slots[slot] = head } else { chains.set_neighbour(before, head) }
    }

    #[cold]
    fn grow(&mut self, chains: &mut Chains, key_of: impl Fn(u32) -> Key) {
        let slots = vec![NONE; (2 * self.slots.len()).max(RUN)];
        for mut head in std::mem::replace(&mut self.slots, slots) {
            while head != NONE {
                let (slot, next) = (self.slot(key_of(head)), chains.neighbour(head));
                chains.set_neighbour(head, std::mem::replace(&mut self.slots[slot], head));
                head = next;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_count_up_in_any_bits_of_the_tag_or_in_the_source_share_few_slots() {
        const KEYS: u32 = 10_000;
        for (shift, sources) in (0..50).flat_map(|shift| [1, 100, KEYS].map(|n| (shift, n))) {
            let key_of = |id: u32| Key {
                tag: u64::from(id / sources) << shift,
                source: (id % sources).into(),
            };
            let (mut buckets, mut chains) = (Buckets::default(), Chains::default());
            (0..KEYS).for_each(|id| buckets.push(&mut chains, id, key_of));
            assert!((0..KEYS).all(|id| buckets.first(&chains, key_of(id), key_of) == Some(id)));
            let used = buckets.slots.iter().filter(|&&head| head != NONE).count();
            assert!(used > KEYS as usize / 8, "{used} slots for a shift of {shift}");
        }
    }

    #[test]
    fn keys_that_come_and_go_do_not_grow_the_table() {
        let (mut buckets, mut chains) = (Buckets::default(), Chains::default());
        for tag in 0..1000 {
            let key_of = |_| Key { tag, source: 0 };
            buckets.push(&mut chains, 0, key_of);
            assert!(!buckets.is_empty());
            buckets.remove(&mut chains, 0, key_of);
            assert!(buckets.is_empty());
        }
        assert_eq!(buckets.slots.len(), RUN);
    }
}
