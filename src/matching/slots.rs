//! Values by small integers, in blocks that never move.
//!
//! One growing vector would break the memory bound in two ways. An allocator may copy it, and hold
//! both copies at once: glibc does under MVAPICH. And it cannot use the memory that vbufs have freed.

use super::chains::NONE;

/// The slots in a block.
const BLOCK: usize = 256;

#[derive(Debug)]
enum Slot<T> {
    /// With the next vacant slot, or `NONE`.
    Vacant(u32),
    Taken(T),
}

#[derive(Debug)]
pub struct Slots<T> {
    blocks: Vec<Box<[Slot<T>; BLOCK]>>,
    vacant: u32,
    len: usize,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { blocks: Vec::new(), vacant: NONE, len: 0 }
    }
}

impl<T> Slots<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.blocks.len() * BLOCK
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> Option<&T> {
        match &self.blocks.get(id as usize / BLOCK)?[id as usize % BLOCK] {
            Slot::Taken(value) => Some(value),
            Slot::Vacant(_) => None,
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        match slot(&mut self.blocks, id)? {
            Slot::Taken(value) => Some(value),
            Slot::Vacant(_) => None,
        }
    }

    /// Stores `value`, lets `finish` complete it in its place, and returns its id.
    #[inline(always)]
    pub fn insert(&mut self, value: T, finish: impl FnOnce(&mut T)) -> u32 {
        if self.vacant as usize / BLOCK >= self.blocks.len() {
            self.grow();
        }
        let id = self.vacant;
        let slot = &mut self.blocks[id as usize / BLOCK][id as usize % BLOCK];
        if let Slot::Vacant(next) = *slot {
            self.vacant = next;
        }
        std::mem::forget(std::mem::replace(slot, Slot::Taken(value)));
        if let Slot::Taken(value) = slot {
            finish(value);
        }
        self.len += 1;
        id
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> Option<T> {
        let slot = slot(&mut self.blocks, id).filter(|slot| matches!(slot, Slot::Taken(_)))?;
        let Slot::Taken(value) = std::mem::replace(slot, Slot::Vacant(self.vacant)) else {
            return None;
        };
        (self.vacant, self.len) = (id, self.len - 1);
        Some(value)
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        self.vacant = self.capacity() as u32;
        let next = |at| if at + 1 < BLOCK { self.vacant + at as u32 + 1 } else { NONE };
        self.blocks.push(Box::new(std::array::from_fn(|at| Slot::Vacant(next(at)))));
    }
}

#[inline(always)]
fn slot<T>(blocks: &mut [Box<[Slot<T>; BLOCK]>], id: u32) -> Option<&mut Slot<T>> {
    Some(&mut blocks.get_mut(id as usize / BLOCK)?[id as usize % BLOCK])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_used_again_before_a_block_is_added() {
        const COUNT: u32 = 2 * BLOCK as u32;
        let mut slots = Slots::default();
        assert!((0..COUNT).all(|n| slots.insert(n, |it| *it *= 2) == n));
        assert_eq!([slots.remove(3), slots.remove(3), slots.remove(NONE)], [Some(6), None, None]);
        assert_eq!([slots.get(3), slots.get(300), slots.get(COUNT)], [None, Some(&600), None]);
        assert_eq!((slots.insert(0, |_| {}), slots.capacity()), (3, 2 * BLOCK));
        assert_eq!((slots.insert(0, |_| {}), slots.capacity()), (COUNT, 3 * BLOCK));
        assert_eq!(slots.len(), 2 * BLOCK + 1);
    }
}
