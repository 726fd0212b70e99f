//! One-sided operations, against a model that is a plain copy of the target's memory.
//!
//! Each initiator has slots of its own in every host's region, so it knows what they must hold.
//! Each host also has a second region, which it keeps withdrawing under its peers' hands.
#![allow(unsafe_code)]

use std::rc::Rc;

use prepost::{
    Buffer, Completion, Error, Key, Operation, Place, Refusal, Region, Regions, Rights, Segment,
    limits,
};

use super::{
    buffer::Scattered,
    history::{History, payload},
    node::{Job, Node, Open},
    scenario::pick,
    workload::Caller,
};

const STEADY: Key = Key(1);
const FICKLE: Key = Key(2);
const SLOTS: usize = 3;
const SLOT: usize = 40 << 10;

/// What an initiator knows of one of its slots at one target.
#[derive(Clone, Default)]
struct Slot {
    /// What it holds once all operations so far have been applied. The rest is zeros.
    bytes: Vec<u8>,
    open: usize,
    /// An operation is open that is not ordered against others.
    unordered: bool,
    /// An operation ended with its effect unknown.
    spoilt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Put,
    Get,
    Fetch,
    /// Becomes an update where `try_put` does not suit.
    TryPut,
    Update,
}

const KINDS: [Kind; 5] = [Kind::Put, Kind::Get, Kind::Fetch, Kind::TryPut, Kind::Update];

struct Access {
    target: usize,
    /// `None` for an operation that may be refused for `refusal`.
    slot: Option<usize>,
    refusal: Refusal,
    /// What it must fetch.
    fetches: Vec<u8>,
}

/// A host's regions, and its view of the others'.
#[derive(Default)]
pub struct Memory {
    /// Every host's steady region, to look at from outside.
    pub steady: Rc<[Region]>,
    fickle: Option<Region>,
    /// `SLOTS` for each target.
    slots: Vec<Slot>,
    accesses: Vec<Access>,
}

/// Gives every node its regions.
pub fn register(nodes: &mut [Node]) {
    let slots = nodes.len() * SLOTS;
    let steady = nodes.iter().map(|node| region(node.endpoint().regions(), STEADY, slots * SLOT));
    let steady: Rc<[Region]> = steady.collect();
    for node in nodes {
        (node.memory.steady, node.memory.slots) = (steady.clone(), vec![Slot::default(); slots]);
    }
}

fn region(regions: &Regions, key: Key, size: usize) -> Region {
    regions.register(vec![0; size], Rights::ReadWrite, Some(key)).expect("the key is free")
}

impl Caller<'_> {
    /// Starts a put, a get, an atomic or a flush.
    pub fn access(&mut self, target: usize) {
        let (peer, id) = (self.node.peer(target), self.node.memory.accesses.len());
        let number = self.rng.usize(..SLOTS);
        let len = self.length().clamp(8, SLOT / 2) / 8 * 8;
        let at = pick(self.rng, &[0, 0, 8, 1000]);
        let kind = KINDS[usize::from(self.rng.u8(..KINDS.len() as u8))];
        let unordered = matches!(kind, Kind::Put | Kind::Get) && len > limits::TRY_SEND;
        let mut access =
            Access { target, slot: None, refusal: Refusal::UnknownKey, fetches: vec![] };
        let mut place = Place::new(peer, FICKLE, at as u64);
        let slot = &self.node.memory.slots[target * SLOTS + number];
        if self.rng.u8(..16) == 0 {
            access.refusal = Refusal::OutOfRange;
            place = Place::new(peer, STEADY, self.node.memory.steady[target].size() as u64);
        } else if slot.open == 0 || !(unordered || slot.unordered) {
            access.slot = Some(target * SLOTS + number);
            place = Place::new(peer, STEADY, ((self.node.id * SLOTS + number) * SLOT + at) as u64);
        }
        self.history.step += 1;
        note!(
            self.history,
            "{} starts access {id}, of kind {kind:?}: {len} bytes at {place:?}",
            self.node.id
        );

        let (bytes, pieces, mut raw) = (payload(id, len), self.pieces(), None);
        let addends: Vec<_> =
            bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).collect();
        let mut endpoint = self.node.endpoint();
        let result = match kind {
            Kind::Put => {
                let segments = raw.insert(Scattered::holding(self.rng, bytes, pieces)).segments();
                // SAFETY: the node keeps the buffer, untouched until the put completes.
                unsafe { endpoint.put_raw(place, &segments) }.map(Some)
            }
            Kind::Get => {
                let segments = raw.insert(Scattered::new(self.rng, len, pieces)).segments();
                // SAFETY: the node keeps the buffer, untouched until the get completes.
                unsafe { endpoint.get_raw(place, &segments) }.map(Some)
            }
            Kind::Fetch => endpoint.start_fetch(place, Operation::Sum, &addends).map(Some),
            Kind::TryPut if access.slot.is_some() && len <= limits::TRY_SEND => {
                endpoint.try_put(place, bytes).map(|()| None)
            }
            Kind::TryPut | Kind::Update => {
                endpoint.start_update(place, Operation::Sum, &addends).map(Some)
            }
        };
        drop(endpoint);
        let request = match result {
            Ok(request) => request,
            Err(Error::WouldBlock) => return,
            Err(error) => return self.node.explain(self.history, &error, Some(target)),
        };
        if let Some(slot) = access.slot.map(|slot| &mut self.node.memory.slots[slot]) {
            slot.bytes.resize(slot.bytes.len().max(at + len), 0);
            let memory = &mut slot.bytes[at..at + len];
            if matches!(kind, Kind::Get | Kind::Fetch) {
                access.fetches = memory.to_vec();
            }
            if kind == Kind::Put || request.is_none() {
                memory.copy_from_slice(bytes);
            } else if kind != Kind::Get {
                for (sum, addend) in memory.as_chunks_mut().0.iter_mut().zip(addends) {
                    *sum = u64::from_ne_bytes(*sum).wrapping_add(addend).to_ne_bytes();
                }
            }
            slot.open += 1;
            slot.unordered = unordered;
        }
        // A put with no request is known to have ended when a flush behind it has.
        let flush = || self.node.endpoint().start_flush(peer).expect("the peer is known");
        let request = request.unwrap_or_else(flush);
        self.node.memory.accesses.push(access);
        self.node.track(request, Job::Access(id), raw);
    }

    /// Takes the next step in the life of the second region: registered, withdrawn, freed.
    pub fn shift_region(&mut self) {
        note!(self.history, "{} registers or withdraws its second region", self.node.id);
        let fickle = match self.node.memory.fickle.take().map(Region::into_vec) {
            None => Some(region(self.node.endpoint().regions(), FICKLE, SLOT)),
            Some(Err(region)) => Some(region),
            Some(Ok(memory)) => {
                self.node.assert_untouchable(Segment::from(&memory[..]));
                None
            }
        };
        self.node.memory.fickle = fickle;
    }
}

impl Node {
    pub fn complete_access(
        &mut self,
        history: &mut History,
        id: usize,
        open: &mut Open,
        done: Completion,
    ) {
        let Access { target, slot, refusal, .. } = self.memory.accesses[id];
        let fetched = match (&mut open.raw, done.buffer) {
            (Some(raw), _) => raw.take(0..raw.len()),
            (None, Buffer::Filled(bytes)) => bytes.to_vec(),
            _ => Vec::new(),
        };
        history.note_damage(&self.network, self.hosts);
        // A peer that breaks the protocol can write anywhere in a region that it has the key of.
        let trusted = !history.tainted.iter().any(|pair| pair.0 == target);
        match &done.result {
            Ok(()) => assert!(refusal != Refusal::OutOfRange || !trusted, "access {id} was let in"),
            Err(Error::Refused { reason, .. }) if slot.is_none() && *reason == refusal => {}
            Err(error) => self.explain(history, error, Some(target)),
        }
        let Some(index) = slot else { return };
        let slot = &mut self.memory.slots[index];
        slot.open -= 1;
        slot.spoilt |= done.result.is_err() || !trusted;
        let expected = std::mem::take(&mut self.memory.accesses[id].fetches);
        let right = slot.spoilt || expected.is_empty() || fetched == expected;
        assert!(right, "access {id} fetched the wrong bytes");
        if slot.open == 0 && !slot.spoilt {
            let mut actual = vec![0; slot.bytes.len()];
            let offset = (self.id * SLOTS + index % SLOTS) * SLOT;
            self.memory.steady[target]
                .read(offset, &mut actual)
                .expect("the slot is in the region");
            assert!(actual == slot.bytes, "access {id} completed, but the target has other bytes");
        }
    }
}

impl Memory {
    /// The regions of `host`, whose memory this is.
    pub fn regions(&self, host: usize) -> impl Iterator<Item = &Region> {
        self.steady.get(host).into_iter().chain(&self.fickle)
    }
}
