//! Circular lists of small integers, and a hash table of such lists.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::{HashTable, hash_table::Entry};

use super::Key;

/// The head of an empty list.
pub const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Link {
    prev: u32,
    next: u32,
}

const UNLINKED: Link = Link { prev: NONE, next: NONE };

/// The links of any number of lists. An id is in at most one of them.
#[derive(Debug, Default)]
pub struct Chains(Vec<Link>);

impl Chains {
    #[inline(always)]
    pub fn contains(&self, id: u32) -> bool {
        self.0.get(id as usize).is_some_and(|link| link.next != NONE)
    }

    /// What follows `id` in the list at `head`, or `NONE`.
    #[inline(always)]
    pub fn after(&self, head: u32, id: u32) -> u32 {
        let next = self.0[id as usize].next;
        if next == head { NONE } else { next }
    }

    /// What comes before `id`. Before the head comes the last.
    pub fn before(&self, id: u32) -> u32 {
        self.0[id as usize].prev
    }

    pub fn iter(&self, head: u32) -> impl Iterator<Item = u32> {
        let some = |id| (id != NONE).then_some(id);
        std::iter::successors(some(head), move |&id| some(self.after(head, id)))
    }

    #[inline(always)]
    pub fn push(&mut self, head: &mut u32, id: u32) {
        if id as usize >= self.0.len() {
            self.0.resize(id as usize + 1, UNLINKED);
        }
        if *head == NONE {
            *head = id;
            self.0[id as usize] = Link { prev: id, next: id };
        } else {
            let last = std::mem::replace(&mut self.0[*head as usize].prev, id);
            self.0[last as usize].next = id;
            self.0[id as usize] = Link { prev: last, next: *head };
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, head: &mut u32, id: u32) {
        let Link { prev, next } = std::mem::replace(&mut self.0[id as usize], UNLINKED);
        if next == id {
            *head = NONE;
            return;
        }
        self.0[prev as usize].next = next;
        self.0[next as usize].prev = prev;
        if *head == id {
            *head = next;
        }
    }
}

/// One list for each key. It stores only the heads, and asks `key_of` for their keys.
#[derive(Debug, Default)]
pub struct Buckets(HashTable<u32>);

#[inline(always)]
fn hash(key: Key) -> u64 {
    FixedState::default().hash_one(key)
}

impl Buckets {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn first(&self, key: Key, key_of: impl Fn(u32) -> Key) -> Option<u32> {
        self.0.find(hash(key), |&head| key_of(head) == key).copied()
    }

    #[inline]
    pub fn push(&mut self, chains: &mut Chains, id: u32, key_of: impl Fn(u32) -> Key) {
        let key = key_of(id);
        match self.0.entry(hash(key), |&head| key_of(head) == key, |&head| hash(key_of(head))) {
            Entry::Occupied(mut entry) => chains.push(entry.get_mut(), id),
            Entry::Vacant(entry) => {
                chains.push(&mut { NONE }, id);
                entry.insert(id);
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, chains: &mut Chains, id: u32, key_of: impl Fn(u32) -> Key) {
        let key = key_of(id);
        if let Ok(mut entry) = self.0.find_entry(hash(key), |&head| key_of(head) == key) {
            chains.remove(entry.get_mut(), id);
            if *entry.get() == NONE {
                entry.remove();
            }
        }
    }
}
