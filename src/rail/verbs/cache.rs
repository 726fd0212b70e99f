//! Registrations that outlast their transfers, so that a buffer that is used again costs nothing.
//!
//! Only [steady](crate::memory::steady) memory is kept, whose release we hear of first.

use std::{collections::BTreeMap, io, ops::Range, sync::Arc};

use rustix::process::{Resource, getrlimit};

use super::ffi::{Registration, Rights};
use crate::memory::{Segment, steady};

/// The most registrations that are kept, and the most bytes.
const ENTRIES: usize = 1024;
const BYTES: usize = 4 << 30;

struct Entry<T> {
    end: usize,
    used: u64,
    registration: Arc<T>,
}

pub struct Cache<T = Registration> {
    /// By their starts. Those with the same rights do not overlap.
    entries: BTreeMap<(Rights, usize), Entry<T>>,
    bytes: usize,
    most_bytes: usize,
    uses: u64,
    releases: steady::Releases,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        // Windows, rings and other ports need locked memory too.
        let share = getrlimit(Resource::Memlock).current.map_or(BYTES, |limit| limit as usize / 4);
        let (entries, releases) = (BTreeMap::new(), steady::Releases::from_now());
        Self { entries, bytes: 0, most_bytes: share.min(BYTES), uses: 0, releases }
    }
}

impl<T> Cache<T> {
    /// A registration that covers `memory`, from `register` if there is none. That may be asked for
    /// more, where the memory overlaps some that has been used with the same rights.
    pub fn get(
        &mut self,
        memory: Segment,
        rights: Rights,
        mut register: impl FnMut(Segment) -> io::Result<Arc<T>>,
    ) -> Option<Arc<T>> {
        self.refresh();
        self.uses += 1;
        let mut range = memory.addresses();
        let below = self.entries.range_mut((rights, 0)..=(rights, range.start)).next_back();
        if let Some((_, entry)) = below.filter(|(_, entry)| entry.end >= range.end) {
            entry.used = self.uses;
            return Some(entry.registration.clone());
        }
        if steady::covers(memory) && memory.len <= self.most_bytes {
            let joined = self.remove(rights, range.clone());
            range = if joined.len() <= self.most_bytes { joined } else { range };
            while self.entries.len() >= ENTRIES || self.bytes + range.len() > self.most_bytes {
                let (&(rights, start), _) = self.entries.iter().min_by_key(|it| it.1.used)?;
                self.remove(rights, start..start + 1);
            }
            let whole = Segment { ptr: memory.ptr.with_addr(range.start), len: range.len() };
            if let Ok(registration) = register(whole) {
                let (end, used) = (range.end, self.uses);
                let entry = Entry { end, used, registration: registration.clone() };
                self.entries.insert((rights, range.start), entry);
                self.bytes += range.len();
                return Some(registration);
            }
            self.clear();
        }
        self.get_unkept(memory, register)
    }

    /// A registration of just `memory`, which is not kept. If it fails, those that are make way.
    pub fn get_unkept(
        &mut self,
        memory: Segment,
        mut register: impl FnMut(Segment) -> io::Result<Arc<T>>,
    ) -> Option<Arc<T>> {
        register(memory)
            .or_else(|error| if self.clear() { register(memory) } else { Err(error) })
            .ok()
    }

    /// Drops the entries that overlap `range`, and gives what they and it span.
    fn remove(&mut self, rights: Rights, mut range: Range<usize>) -> Range<usize> {
        let asked = range.clone();
        while let Some((&key, &Entry { end, .. })) =
            self.entries.range((rights, 0)..(rights, asked.end)).next_back()
            && end > asked.start
        {
            self.entries.remove(&key);
            self.bytes -= end - key.1;
            range = range.start.min(key.1)..range.end.max(end);
        }
        range
    }

    /// Drops the registrations of memory that has been released.
    #[inline]
    pub fn refresh(&mut self) {
        while let Some(range) = self.releases.next() {
            use Rights::*;
            for rights in [LocalRead, LocalWrite, RemoteRead, RemoteWrite, RemoteBoth] {
                self.remove(rights, range.clone());
            }
        }
    }

    /// Drops them all, and says whether there were any.
    fn clear(&mut self) -> bool {
        self.bytes = 0;
        !std::mem::take(&mut self.entries).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SharedBuffer;

    /// The addresses that the registration for `memory` covers, and whether it is new.
    fn get(cache: &mut Cache<Range<usize>>, memory: &[u8]) -> (Range<usize>, bool) {
        let mut is_new = false;
        let found = cache.get(memory.into(), Rights::RemoteRead, |whole| {
            is_new = true;
            Ok(whole.addresses().into())
        });
        ((*found.unwrap()).clone(), is_new)
    }

    #[test]
    fn only_steady_memory_is_kept_and_only_until_it_is_released() {
        let _alone = steady::tests::alone();
        let (mut cache, heap) = (Cache::default(), vec![0; 100]);
        assert!(get(&mut cache, &heap).1 && get(&mut cache, &heap).1);
        let buffer = SharedBuffer::new(100).unwrap();
        assert!(get(&mut cache, &buffer).1 && !get(&mut cache, &buffer[10..20]).1);
        drop(buffer);
        cache.refresh();
        assert!(cache.entries.is_empty() && cache.bytes == 0);
    }

    #[test]
    fn overlapping_ranges_are_joined_and_the_least_used_make_room() {
        let _alone = steady::tests::alone();
        let mut cache = Cache { most_bytes: 100, ..Cache::default() };
        let buffer = SharedBuffer::new(1000).unwrap();
        let addresses = |range: Range<usize>| Segment::from(&buffer[range]).addresses();
        for range in [0..20, 30..50, 200..240] {
            assert_eq!(get(&mut cache, &buffer[range.clone()]), (addresses(range), true));
        }
        assert_eq!(get(&mut cache, &buffer[10..40]), (addresses(0..50), true));
        assert!(get(&mut cache, &buffer[300..340]).1);
        assert!(!get(&mut cache, &buffer[..50]).1 && get(&mut cache, &buffer[200..240]).1);
        assert!(get(&mut cache, &buffer).1 && get(&mut cache, &buffer).1 && cache.bytes <= 100);
    }
}
