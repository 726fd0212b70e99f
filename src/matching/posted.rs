//! The receives that wait for a message.

use super::{GLANCE, Key, Pattern, Shape, buckets::Buckets, chains::Chains};
use crate::hints::{cold_path, unspill};

/// Past this many indexes, an empty one is dropped rather than kept for its allocation.
const KEPT_SHAPES: usize = 8;

/// A receive, named by a small id of the caller's choosing, with its place in the order of posting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiter {
    /// What it accepts.
    pub pattern: Pattern,
    /// Its name.
    pub id: u32,
    /// How many receives had been posted, with this one.
    pub order: u64,
}

/// A waiter within its lane, which knows the source.
#[derive(Clone, Copy, Debug)]
struct Slot {
    mask: u64,
    tag: u64,
    order: u64,
    id: u32,
}

impl From<Waiter> for Slot {
    #[inline(always)]
    fn from(Waiter { pattern, id, order }: Waiter) -> Self {
        Self { mask: pattern.shape.tag, tag: pattern.key.tag, order, id }
    }
}

impl Slot {
    #[inline(always)]
    fn accepts(&self, tag: u64) -> bool {
        tag & self.mask == self.tag
    }

    #[inline(always)]
    fn waiter(&self, source: Option<u64>) -> Waiter {
        Waiter {
            pattern: Pattern::new(source, self.tag, !self.mask),
            id: self.id,
            order: self.order,
        }
    }
}

/// The receives for one source, or for any. The older ones may be indexed, and the rest are the
/// `slots` from `head` on.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Lane {
    /// The complement of its source, or zero: no source has all bits set.
    owner: u64,
    slots: Vec<Slot>,
    head: usize,
    indexed: usize,
}

impl Lane {
    #[inline(always)]
    fn source(&self) -> Option<u64> {
        (self.owner != 0).then_some(!self.owner)
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.head == self.slots.len() && self.indexed == 0
    }

    #[inline(always)]
    fn fresh(&self) -> &[Slot] {
        &self.slots[self.head..]
    }

    #[inline(always)]
    fn push(&mut self, slot: Slot) {
        if self.slots.len() == self.slots.capacity() {
            self.make_room();
        }
        self.slots.push(slot);
    }

    /// Leaves at least half of the allocation free. A lane that is seldom used stays small.
    #[cold]
    fn make_room(&mut self) {
        let least = (2 * self.slots.len()).clamp(1, 64);
        self.slots.drain(..std::mem::take(&mut self.head));
        self.slots.reserve_exact(self.slots.len().max(least));
    }

    /// Takes out the fresh receive `at`, which is near the front.
    #[inline(always)]
    fn remove(&mut self, at: usize) -> Waiter {
        let waiter = self.fresh()[at].waiter(self.source());
        if at > 0 {
            self.slots.copy_within(self.head..self.head + at, self.head + 1);
        }
        self.head += 1;
        waiter
    }

    /// Indexes the fresh receives that come before the first that is `wanted`.
    fn index_until(&mut self, index: &mut Index, wanted: impl Fn(&Slot) -> bool) {
        while let Some(first) = self.fresh().first().filter(|first| !wanted(first)) {
            let run =
                self.fresh().iter().take_while(|slot| slot.mask == first.mask && !wanted(slot));
            let shape = first.waiter(self.source()).pattern.shape;
            let count = index.extend(shape, run.map(|slot| slot.waiter(self.source())));
            (self.head, self.indexed) = (self.head + count, self.indexed + count);
        }
    }
}

/// The receives of all lanes that a search has had to pass.
#[derive(Debug, Default)]
struct Index {
    waiters: Vec<Waiter>,
    chains: Chains,
    shapes: Vec<(Shape, Buckets)>,
}

/// The posted queue. Each source has a lane, so that its messages pass no other source's receives.
#[derive(Debug, Default)]
pub struct Posted {
    /// By the low half of the source.
    lanes: Vec<Lane>,
    any: Lane,
    /// That lane or the index may have receives.
    wild: bool,
    index: Index,
    posts: u64,
}

impl Posted {
    /// Makes a lane for `source`, which lasts until it is [drained](Self::drain).
    pub fn open(&mut self, source: u64) {
        let at = source as u32 as usize;
        self.lanes.resize_with(self.lanes.len().max(at + 1), Lane::default);
        self.lanes[at].owner = !source;
    }

    #[inline(always)]
    fn lane(&mut self, source: Option<u64>) -> Option<(&mut Lane, &mut Index)> {
        let Some(source) = source else {
            self.wild = true;
            return Some((&mut self.any, &mut self.index));
        };
        let lane = self.lanes.get_mut(source as u32 as usize)?;
        (lane.owner == !source).then_some((lane, &mut self.index))
    }

    /// Whether any receive waits that might take a message from `source`, which has a lane.
    #[inline(always)]
    pub fn waits_for(&self, source: u64) -> bool {
        self.lanes.get(source as u32 as usize).is_some_and(|lane| !lane.is_empty())
            || self.wild && !self.any.is_empty()
    }

    /// The receives that wait, in no order.
    pub fn iter(&self) -> impl Iterator<Item = Waiter> {
        let lanes = self.lanes.iter().chain([&self.any]);
        let fresh =
            lanes.flat_map(|lane| lane.fresh().iter().map(|slot| slot.waiter(lane.source())));
        fresh.chain(self.index.iter().copied())
    }

    /// The order of the newest receive.
    pub fn newest(&self) -> u64 {
        self.posts
    }

    /// Gives a new receive its place behind all others.
    #[inline(always)]
    pub fn admit(&mut self, id: u32, pattern: Pattern) -> Waiter {
        self.posts += 1;
        Waiter { pattern, id, order: self.posts }
    }

    /// Adds the receive that was admitted last. Returns false if its source has no lane.
    #[inline(always)]
    pub fn push(&mut self, waiter: Waiter) -> bool {
        let Some((lane, _)) = self.lane(waiter.pattern.source()) else { return false };
        lane.push(waiter.into());
        true
    }

    /// Puts a receive back in its place. Returns as [`push`](Self::push) does.
    pub fn restore(&mut self, waiter: Waiter) -> bool {
        let Some((lane, index)) = self.lane(waiter.pattern.source()) else { return false };
        match lane.fresh().partition_point(|other| other.order < waiter.order) {
            0 if lane.indexed > 0 => {
                lane.indexed += 1;
                index.insert(waiter);
            }
            0 if lane.head > 0 => {
                lane.head -= 1;
                lane.slots[lane.head] = waiter.into();
            }
            at => lane.slots.insert(lane.head + at, waiter.into()),
        }
        true
    }

    /// Offers a message from a source that has a lane to `claim`, if the oldest receive that might
    /// take it does. That one is taken out if it is claimed. Then this also says whether more wait.
    #[inline(always)]
    pub fn take_first<T>(
        &mut self,
        key: Key,
        claim: impl FnOnce(u32) -> Option<T>,
    ) -> Option<(T, bool)> {
        let mut lane = self.lanes.get_mut(key.source as u32 as usize)?;
        if self.wild {
            cold_path();
            self.wild = !(self.any.is_empty() && self.index.is_empty());
            if !self.any.is_empty() {
                lane = lane.is_empty().then_some(&mut self.any)?;
            }
            (lane.indexed == 0).then_some(())?;
        }
        let (head, count) = (lane.head, lane.slots.len());
        let first = lane.slots.get(head).filter(|first| first.accepts(key.tag))?;
        // Done first and undone if need be, so that the lane need not be kept at hand.
        let (id, more) = (first.id, head + 1 < count);
        lane.head = head + 1;
        let Some(claimed) = claim(id) else {
            lane.head = head;
            return None;
        };
        Some((claimed, more))
    }

    /// Takes out the oldest receive that accepts `key`.
    #[inline(always)]
    pub fn take(&mut self, key: Key) -> Option<Waiter> {
        if !self.wild
            && let Some((lane, _)) = self.lane(Some(key.source))
            && let Some(at) = lane.fresh().iter().take(GLANCE).position(|it| it.accepts(key.tag))
        {
            return Some(lane.remove(at));
        }
        unspill(self.search(key))
    }

    /// The same, where a receive for any source or an indexed one may be older.
    #[inline(never)]
    fn search(&mut self, key: Key) -> Option<Waiter> {
        let (_, source, place) = self.locate(key)?;
        let (lane, index) = self.lane(source)?;
        lane.indexed -= usize::from(place.is_err());
        Some(place.map_or_else(|id| index.remove(id), |at| lane.remove(at)))
    }

    /// The order of the oldest receive that accepts `key`.
    pub fn peek(&mut self, key: Key) -> Option<u64> {
        self.locate(key).map(|(order, ..)| order)
    }

    /// Its order, its lane, and its place among the fresh ones or else its id.
    #[inline(always)]
    fn locate(&mut self, key: Key) -> Option<(u64, Option<u64>, Result<usize, u32>)> {
        let mut best = self.index.first(key).map(|it| (it.order, it.pattern.source(), Err(it.id)));
        for source in [Some(key.source), None] {
            let lane = self.lane(source).filter(|(lane, _)| lane.head < lane.slots.len());
            let Some((lane, index)) = lane else { continue };
            let is_older = |slot: &&Slot| best.is_none_or(|best| slot.order < best.0);
            let mut glance = lane.fresh().iter().take(GLANCE).take_while(is_older);
            let mut found = glance.position(|slot| slot.accepts(key.tag));
            if found.is_none() && lane.fresh().get(GLANCE).filter(is_older).is_some() {
                lane.index_until(index, |slot| slot.accepts(key.tag));
                found = lane.fresh().first().filter(is_older).map(|_| 0);
            }
            best = found.map(|at| (lane.fresh()[at].order, source, Ok(at))).or(best);
        }
        best
    }

    /// Takes out the receive `id`, which names `source`, if it waits.
    pub fn remove(&mut self, id: u32, source: Option<u64>) -> Option<Waiter> {
        self.wild = true;
        let (lane, index) = self.lane(source)?;
        if index.chains.contains(id) {
            lane.indexed -= 1;
            return Some(index.remove(id));
        }
        if lane.fresh().last()?.id == id {
            return lane.slots.pop().map(|slot| slot.waiter(source));
        }
        let near = lane.fresh().iter().take(GLANCE).position(|slot| slot.id == id);
        if near.is_none() {
            lane.index_until(index, |slot| slot.id == id);
        }
        (!lane.fresh().is_empty()).then(|| lane.remove(near.unwrap_or(0)))
    }

    /// Frees the room that the lane of `source` grew to.
    pub fn trim(&mut self, source: Option<u64>) {
        if let Some((lane, _)) = self.lane(source) {
            lane.slots.drain(..std::mem::take(&mut lane.head));
            lane.slots.shrink_to_fit();
        }
    }

    /// Ends the lane of `source`, and gives its receives, oldest first.
    pub fn drain(&mut self, source: u64) -> Vec<Waiter> {
        let Some((lane, index)) = self.lane(Some(source)) else { return Vec::new() };
        let theirs = index.iter().filter(|waiter| waiter.pattern.source() == Some(source));
        let mut all: Vec<_> = theirs.take(lane.indexed).copied().collect();
        all.sort_unstable_by_key(|waiter| waiter.order);
        all.iter().for_each(|waiter| _ = index.remove(waiter.id));
        all.extend(std::mem::take(lane).fresh().iter().map(|slot| slot.waiter(Some(source))));
        all
    }
}

impl Index {
    #[inline]
    fn is_empty(&self) -> bool {
        self.shapes.iter().all(|(_, buckets)| buckets.is_empty())
    }

    fn iter(&self) -> impl Iterator<Item = &Waiter> {
        let all = (0..).zip(if self.is_empty() { &[] } else { &self.waiters[..] });
        all.filter(|&(id, _)| self.chains.contains(id)).map(|(_, waiter)| waiter)
    }

    /// The oldest that accepts `key`.
    #[inline(always)]
    fn first(&self, key: Key) -> Option<&Waiter> {
        let (key_of, mut oldest) =
            (|id: u32| self.waiters[id as usize].pattern.key, None::<&Waiter>);
        for (shape, buckets) in &self.shapes {
            if let Some(id) = buckets.first(&self.chains, shape.of(key), key_of)
                && oldest.is_none_or(|it| self.waiters[id as usize].order < it.order)
            {
                oldest = Some(&self.waiters[id as usize]);
            }
        }
        oldest
    }

    /// Adds receives of one shape behind those with the same patterns, and counts them.
    fn extend(&mut self, shape: Shape, waiters: impl Iterator<Item = Waiter>) -> usize {
        let at = self.shapes.iter().position(|index| index.0 == shape).unwrap_or_else(|| {
            self.shapes.push((shape, Buckets::default()));
            self.shapes.len() - 1
        });
        let (buckets, mut count) = (&mut self.shapes[at].1, 0);
        for waiter in waiters {
            if waiter.id as usize >= self.waiters.len() {
                self.waiters.resize(waiter.id as usize + 1, Waiter::default());
            }
            self.waiters[waiter.id as usize] = waiter;
            buckets.push(&mut self.chains, waiter.id, |id| self.waiters[id as usize].pattern.key);
            count += 1;
        }
        count
    }

    /// Adds a receive among those with the same pattern, in its order.
    fn insert(&mut self, waiter: Waiter) {
        let Pattern { shape, key } = waiter.pattern;
        let buckets = self.shapes.iter().find(|index| index.0 == shape);
        let key_of = |id: u32| self.waiters[id as usize].pattern.key;
        let head = buckets.and_then(|(_, buckets)| buckets.first(&self.chains, key, key_of));
        let alike = head.into_iter().flat_map(|head| self.chains.iter(head));
        let later = alike.map(|id| self.waiters[id as usize]).filter(|it| it.order > waiter.order);
        let later: Vec<_> = later.collect();
        later.iter().for_each(|later| _ = self.remove(later.id));
        self.extend(shape, [waiter].into_iter().chain(later));
    }

    #[inline(always)]
    fn remove(&mut self, id: u32) -> Waiter {
        let waiter = self.waiters[id as usize];
        if let Some(at) = self.shapes.iter().position(|index| index.0 == waiter.pattern.shape) {
            let buckets = &mut self.shapes[at].1;
            buckets.remove(&mut self.chains, id, |id| self.waiters[id as usize].pattern.key);
            if buckets.is_empty() && self.shapes.len() > KEPT_SHAPES {
                self.shapes.swap_remove(at);
            }
        }
        waiter
    }
}
