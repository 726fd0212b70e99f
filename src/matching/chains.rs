//! Circular lists of small integers.

/// The head of an empty list.
pub const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Link {
    prev: u32,
    next: u32,
    /// For a head in [`Buckets`](super::buckets::Buckets), the next head in its slot.
    neighbour: u32,
}

const UNLINKED: Link = Link { prev: NONE, next: NONE, neighbour: NONE };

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

    #[inline(always)]
    pub fn neighbour(&self, id: u32) -> u32 {
        self.0[id as usize].neighbour
    }

    #[inline(always)]
    pub fn set_neighbour(&mut self, id: u32, neighbour: u32) {
        self.0[id as usize].neighbour = neighbour;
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
            self.0[id as usize] = Link { prev: id, next: id, ..UNLINKED };
        } else {
            let last = std::mem::replace(&mut self.0[*head as usize].prev, id);
            self.0[last as usize].next = id;
            self.0[id as usize] = Link { prev: last, next: *head, ..UNLINKED };
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, head: &mut u32, id: u32) {
        let Link { prev, next, .. } = std::mem::replace(&mut self.0[id as usize], UNLINKED);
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
