//! The table of regions, and the checks that stand between a peer's numbers and our memory.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use hashbrown::HashMap;

use super::{Atomic, Entry, Extent, Key, Lease, Memory, Region, Rights, arithmetic};
use crate::{
    Error, Refusal, Result, Segment,
    cuda::{Device, Layout},
    memory::{Span, SpanMut, steady::Promise},
};

/// The least key that the table chooses: clear of the small ones that callers choose.
const FIRST_KEY: u64 = 1 << 32;

#[derive(Default)]
pub(super) struct Table {
    pub(super) regions: HashMap<u64, Arc<Memory>>,
}

/// A table of registered regions. Clones are the same table, which any number of endpoints, on
/// any threads, can serve.
#[derive(Clone, Default)]
pub struct Regions(Arc<Mutex<Table>>);

impl Regions {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens `memory` to peers, under `key`, or under a random key, which a peer cannot guess.
    pub fn register(
        &self,
        mut memory: Vec<u8>,
        rights: Rights,
        key: Option<Key>,
    ) -> Result<Region> {
        let segment = Segment { ptr: memory.as_mut_ptr(), len: memory.len() };
        self.insert(segment, (Some(memory), None), rights, key)
    }

    /// As [`register`](Self::register), for memory that the caller keeps.
    ///
    /// A null pointer with a length of `usize::MAX` covers all memory, and makes offsets addresses.
    ///
    /// # Safety
    /// Until the region [is released](Region::is_released), every byte of it that a peer names
    /// must allow `rights`, with no Rust reference to it in use. So must every byte given to
    /// [`Region::read`] and [`Region::write`] allow that access. Unless the pointer is null, no page
    /// of it may be replaced meanwhile.
    pub unsafe fn register_raw(
        &self,
        memory: Segment,
        rights: Rights,
        key: Option<Key>,
    ) -> Result<Region> {
        if memory.ptr.addr().checked_add(memory.len).is_none() {
            return Err(Error::Invalid("the region runs past the end of the address space"));
        }
        self.insert(memory, (None, None), rights, key)
    }

    /// As [`register_raw`](Self::register_raw), for device or managed memory. The endpoint that serves
    /// an operation copies frame by frame, and waits for each copy. Atomics are atomic among
    /// themselves, and not against kernels.
    ///
    /// # Safety
    /// As for `register_raw`.
    pub unsafe fn register_device(
        &self,
        memory: Segment,
        rights: Rights,
        key: Option<Key>,
    ) -> Result<Region> {
        let device = Layout::new([memory.into()])?.map(|layout| layout.device());
        self.insert(memory, (None, device), rights, key)
    }

    fn insert(
        &self,
        segment: Segment,
        (owned, device): (Option<Vec<u8>>, Option<&'static Device>),
        rights: Rights,
        key: Option<Key>,
    ) -> Result<Region> {
        let mut table = self.lock();
        let key = match key {
            Some(key) if table.regions.contains_key(&key.0) => return Err(Error::KeyInUse(key)),
            Some(key) => key,
            None => loop {
                let key = getrandom::u64().map_err(|error| {
                    Error::System(format!("cannot draw a random key: {error}").into())
                })?;
                if key >= FIRST_KEY && !table.regions.contains_key(&key) {
                    break Key(key);
                }
            },
        };
        let memory = Arc::new(Memory { segment, rights, owned, withdrawn: Arc::default(), device });
        table.regions.insert(key.0, memory.clone());
        let promise =
            (!segment.ptr.is_null() && device.is_none()).then(|| Promise::new(segment)).into();
        let entry = Entry { regions: self.clone(), key, listed: true.into(), promise };
        Ok(Region { entry, memory })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Table> {
        // No panic can leave the map half changed.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks an access to host memory, and runs `access` on its bytes, which allow `needed` until it
    /// returns.
    pub(crate) fn access<T>(
        &self,
        extent: Extent,
        needed: Rights,
        access: impl FnOnce(Segment) -> T,
    ) -> Result<T, Refusal> {
        let table = self.lock();
        Ok(access(table.on_host(extent.key, needed)?.part(extent)?))
    }

    /// Checks an access to any memory, and runs `copy` on its bytes from the `at`th on.
    #[inline]
    fn copy<T>(
        &self,
        (extent, at): (Extent, u64),
        needed: Rights,
        copy: impl FnOnce(&Memory, Segment) -> Result<T>,
    ) -> Result<T, Refusal> {
        let table = self.lock();
        let memory = table.find(extent.key, needed)?;
        let Segment { ptr, len } = memory.part(extent)?;
        let at = len.min(at as usize);
        copy(memory, Segment { ptr: ptr.wrapping_add(at), len: len - at }).map_err(|error| {
            crate::log!(warn, "a peer's operation on a region has failed: {error}");
            Refusal::Device
        })
    }

    /// Copies as much of `extent` as fits in `to`.
    pub(crate) fn read(&self, extent: Extent, to: SpanMut<'_>) -> Result<(), Refusal> {
        // SAFETY: `copy` has checked that the part may be read.
        self.copy((extent, 0), Rights::Read, |memory, part| unsafe { memory.read(part, to) })
    }

    /// Shows `look` up to `most` bytes of `extent`, from the `at`th on.
    pub(crate) fn look<T>(
        &self,
        (extent, at): (Extent, u64),
        most: usize,
        look: impl FnOnce(Span<'_>) -> T,
    ) -> Result<T, Refusal> {
        // SAFETY: as in `read`.
        self.copy((extent, at), Rights::Read, |memory, part| unsafe {
            if memory.device.is_none() {
                return Ok(look(Span::new(part.ptr, part.len).first(most)));
            }
            let mut bytes = vec![0; part.len.min(most)];
            memory.read(part, bytes[..].as_mut().into()).map(|()| look(bytes[..].into()))
        })
    }

    /// Copies as much of `from` as fits to the `at`th byte of `extent`.
    pub(crate) fn write(&self, extent: Extent, at: u64, from: Span<'_>) -> Result<(), Refusal> {
        // SAFETY: `copy` has checked that the part may be written.
        self.copy((extent, at), Rights::Write, |memory, part| unsafe { memory.write(part, from) })
    }

    /// Applies `atomic` from the `at`th byte of `extent` on, to as many elements as `values`
    /// holds. Those are the operands, and are replaced with what the region held before.
    pub(crate) fn apply(
        &self,
        extent: Extent,
        at: u64,
        atomic: Atomic,
        values: &mut [u8],
        comparands: &[u8],
    ) -> Result<(), Refusal> {
        if !(Extent { offset: at, len: values.len() as u64, ..extent }).fits(extent.len) {
            return Err(Refusal::OutOfRange);
        }
        // SAFETY: the elements lie within the part, which allows what the operation needs.
        self.copy((extent, at), atomic.needs(), |memory, part| unsafe {
            if memory.device.is_none() {
                arithmetic::apply(atomic, part.ptr, values, comparands);
                return Ok(());
            }
            let mut elements = vec![0; values.len()];
            memory.read(part, elements[..].as_mut().into())?;
            arithmetic::apply(atomic, elements.as_mut_ptr(), values, comparands);
            if elements == values { Ok(()) } else { memory.write(part, elements[..].into()) }
        })
    }

    /// Holds the region under `key` for an adapter, if it allows `needed`.
    pub(crate) fn lease(&self, key: u64, needed: Rights) -> Result<Lease, Refusal> {
        Ok(Lease(self.lock().on_host(key, needed)?.clone()))
    }
}

impl Table {
    /// For a rail, whose operation then goes in packets instead.
    fn on_host(&self, key: u64, needed: Rights) -> Result<&Arc<Memory>, Refusal> {
        Some(self.find(key, needed)?).filter(|it| it.device.is_none()).ok_or(Refusal::Device)
    }

    fn find(&self, key: u64, needed: Rights) -> Result<&Arc<Memory>, Refusal> {
        let memory = self.regions.get(&key).ok_or(Refusal::UnknownKey)?;
        if memory.rights.allow(needed) { Ok(memory) } else { Err(Refusal::Forbidden) }
    }
}

impl fmt::Debug for Regions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Regions({} registered)", self.lock().regions.len())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    use super::{
        super::{Element, Operation},
        *,
    };

    fn write(regions: &Regions, key: Key, offset: u64, bytes: &[u8]) -> Result<(), Refusal> {
        regions.write(Extent { key: key.0, offset, len: bytes.len() as u64 }, 0, bytes.into())
    }

    #[test]
    fn a_refused_write_touches_nothing() {
        let regions = Regions::new();
        let open = regions.register(vec![0; 8], Rights::Write, None).unwrap();
        let sealed = regions.register(vec![0; 8], Rights::Read, None).unwrap();
        assert_eq!(write(&regions, Key(1), 0, &[1]), Err(Refusal::UnknownKey));
        assert_eq!(write(&regions, sealed.key(), 0, &[1]), Err(Refusal::Forbidden));
        for offset in [7, 9, u64::MAX] {
            assert_eq!(write(&regions, open.key(), offset, &[1, 1]), Err(Refusal::OutOfRange));
        }
        assert_eq!(write(&regions, open.key(), 6, &[2, 3]), Ok(()));
        assert_eq!(open.into_vec().unwrap(), [0, 0, 0, 0, 0, 0, 2, 3]);
        assert_eq!(sealed.into_vec().unwrap(), [0; 8]);
    }

    #[test]
    fn a_withdrawn_key_can_name_a_region_that_outlives_the_first() {
        let (regions, key) = (Regions::new(), Key(5));
        let register = || regions.register(vec![0], Rights::Write, Some(key));
        let first = register().unwrap();
        assert!(matches!(register(), Err(Error::KeyInUse(Key(5)))));
        first.withdraw();
        let second = register().unwrap();
        drop(first);
        assert_eq!(write(&regions, key, 0, &[9]), Ok(()));
        drop(second);
        assert_eq!(write(&regions, key, 0, &[9]), Err(Refusal::UnknownKey));
    }

    #[test]
    fn one_key_that_a_table_chose_tells_nothing_of_the_next() {
        let keys = [(); 2].map(|()| {
            let regions = Regions::new();
            [(); 64].map(|()| regions.register(vec![], Rights::None, None).unwrap().key().0)
        });
        let changed = keys[0].windows(2).fold(0, |bits, pair| bits | pair[0] ^ pair[1]);
        assert_eq!(changed, u64::MAX, "some bits never change");
        assert!(keys[0].iter().all(|key| *key >= FIRST_KEY && !keys[1].contains(key)));
    }

    #[test]
    fn a_lease_holds_the_memory_back() {
        let regions = Regions::new();
        let region = regions.register(vec![4], Rights::Read, None).unwrap();
        let lease = regions.lease(region.key().0, Rights::Read).unwrap();
        let withdrawn = lease.withdrawn();
        assert!(!withdrawn.load(Ordering::SeqCst));
        let region = region.into_vec().unwrap_err();
        assert!(withdrawn.load(Ordering::SeqCst) && !region.is_released());
        drop(lease);
        assert_eq!(region.into_vec().unwrap(), [4]);
    }

    #[test]
    fn offsets_from_a_null_base_are_addresses() {
        let (regions, mut cell) = (Regions::new(), [0u8; 2]);
        let all = Segment { ptr: std::ptr::null_mut(), len: usize::MAX };
        // SAFETY: only `cell` is named, and it outlives the region.
        let region = unsafe { regions.register_raw(all, Rights::Write, None) }.unwrap();
        let address = cell.as_mut_ptr().expose_provenance() as u64;
        assert_eq!(write(&regions, region.key(), address + 1, &[7]), Ok(()));
        assert_eq!(write(&regions, region.key(), 0, &[7]), Err(Refusal::OutOfRange));
        assert_eq!(cell, [0, 7]);
    }

    #[test]
    fn two_tables_over_the_same_word_lose_no_increment() {
        let word = std::sync::atomic::AtomicU64::new(0);
        let count = || {
            let (regions, memory) = (Regions::new(), Segment { ptr: word.as_ptr().cast(), len: 8 });
            // SAFETY: `word` outlives the region, and is changed only atomically.
            let region = unsafe { regions.register_raw(memory, Rights::Write, None) }.unwrap();
            let extent = Extent { key: region.key().0, offset: 0, len: 8 };
            let sum = Atomic::new(Operation::Sum, Element::U64, false).unwrap();
            for _ in 0..100_000 {
                regions.apply(extent, 0, sum, &mut 1u64.to_ne_bytes(), &[]).unwrap();
            }
        };
        std::thread::scope(|threads| {
            threads.spawn(count);
            count();
        });
        assert_eq!(word.into_inner(), 200_000);
    }
}
