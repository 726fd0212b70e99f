//! The kind of memory as one more axis, for each end apart. These scenarios need a CUDA driver.
#![allow(unsafe_code)]

use prepost::{
    Buffer, Descriptor, Error, Filter, Key, Level, Operation, Rights, Segment,
    cuda::{self, DeviceBuffer, Rows},
    internals::rail::RailSet,
};

use crate::{
    common::{
        PATIENCE, assert_pattern,
        cuda::{Allocation, Cuda},
        pattern,
    },
    memory::{self, Memory},
    rig::Rig,
    side::Side,
};

const UNTOUCHED: u8 = 0xa5;
const GUARD: usize = 61;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Host,
    Whole(Cuda),
    /// Blocks of this length with gaps between them, and what is left over as a last piece.
    Strided(Cuda, usize),
}

const KINDS: [Kind; 8] = [
    Kind::Host,
    Kind::Whole(Cuda::Device),
    Kind::Whole(Cuda::Pool),
    Kind::Whole(Cuda::Managed),
    Kind::Whole(Cuda::Pinned),
    Kind::Strided(Cuda::Device, 40),
    Kind::Strided(Cuda::Device, 1000),
    Kind::Strided(Cuda::Pinned, 40),
];

enum Place {
    Host(Memory),
    /// With the offset and the length of each block.
    Cuda(Allocation, Vec<(usize, usize)>),
}

impl Place {
    /// Room for `len` bytes, which are those of the pattern `seed` if there is one.
    fn new(kind: Kind, len: usize, seed: Option<u64>) -> Self {
        let (cuda, block) = match kind {
            Kind::Host => {
                let (kind, blank) = (memory::Kind::Heap, || Memory::new(memory::Kind::Heap, len));
                return Self::Host(
                    seed.map_or_else(blank, |seed| Memory::patterned(kind, seed, len)),
                );
            }
            Kind::Whole(cuda) => (cuda, len.max(1)),
            Kind::Strided(cuda, block) => (cuda, block),
        };
        let block_at = |n: usize| (GUARD + n * (block + 24), block.min(len - n * block));
        let blocks: Vec<_> = (0..len.div_ceil(block)).map(block_at).collect();
        let mut bytes = vec![UNTOUCHED; 2 * GUARD + blocks.len() * (block + 24)];
        let payload = seed.map(|seed| pattern(seed, len)).unwrap_or_default();
        for (&(at, len), piece) in blocks.iter().zip(payload.chunks(block)) {
            bytes[at..][..len].copy_from_slice(piece);
        }
        Self::Cuda(Allocation::holding(cuda, &bytes), blocks)
    }

    fn describe(&self) -> Descriptor {
        // SAFETY: each scenario keeps its places until their requests have completed.
        let described = unsafe {
            match self {
                Self::Host(memory) => Descriptor::pieces(&memory.segments),
                Self::Cuda(Allocation(.., whole), blocks) => cuda::describe(
                    blocks
                        .iter()
                        .map(|&(at, len)| Rows::from(Segment { ptr: whole.ptr.add(at), len })),
                ),
            }
        };
        described.unwrap()
    }

    /// Fails unless it begins with `len` bytes of the pattern, and all else is untouched.
    #[track_caller]
    fn assert_holds(self, seed: u64, len: usize) {
        let (mut bytes, blocks) = match self {
            Self::Host(memory) => return memory.assert_holds(seed, len),
            Self::Cuda(allocation, blocks) => (allocation.bytes(), blocks),
        };
        let mut gathered = Vec::new();
        for (at, block) in blocks {
            let written = &mut bytes[at..][..block.min(len - gathered.len())];
            gathered.extend_from_slice(written);
            written.fill(UNTOUCHED);
        }
        assert_eq!(gathered, pattern(seed, len));
        assert!(
            bytes.iter().all(|&byte| byte == UNTOUCHED),
            "a byte outside the message was written"
        );
    }
}

/// Around a frame, the staging fragments and each change of protocol. Most are whole blocks.
fn lengths(rig: Rig) -> &'static [usize] {
    let all = &[0, 8, 1000, 2001, 12_000, 13_000, 16_385, 65_536, 66_000, 1_200_000];
    if rig == Rig::SlowProcesses { &all[2..9] } else { all }
}

pub async fn every_kind_of_memory_meets_every_other<R: RailSet>(side: &Side<'_, R>) {
    let pairs = KINDS.into_iter().flat_map(|sending| KINDS.map(|receiving| [receiving, sending]));
    let step = if side.rig == Rig::SlowProcesses { 9 } else { 1 };
    for (round, kinds) in pairs.enumerate().step_by(step) {
        let (kind, mut open) = (kinds[usize::from(side.sends)], Vec::new());
        for (n, &len) in lengths(side.rig).iter().enumerate() {
            let (seed, turn) = ((round * 100 + n) as u64, round + round / 8 + n);
            let capacity = [len, len + 1000, len / 2, len, len][turn % 5];
            let place = match side.sends {
                true => Place::new(kind, len, Some(seed)),
                false => Place::new(kind, capacity, None),
            };
            // Every other message is unexpected.
            if side.sends == (turn % 2 == 0) {
                side.meet().await;
            }
            let request = if side.sends {
                let level = [Level::Reusable, Level::Delivered, Level::Matched][turn % 3];
                side.endpoint()
                    .send_described(side.to(seed).until(level), place.describe())
                    .unwrap()
            } else {
                if turn % 2 == 1 {
                    side.arrival(Filter::tag(seed)).await;
                }
                Some(side.endpoint().recv_described(Filter::tag(seed), place.describe()).unwrap())
            };
            if side.sends != (turn % 2 == 0) {
                side.meet().await;
            }
            open.push((request, place, seed, len, if side.sends { len } else { capacity }));
        }
        for (request, place, seed, len, capacity) in open {
            match if let Some(it) = request { side.completion(it).await.result } else { Ok(()) } {
                Ok(()) if len <= capacity => {}
                Err(Error::Truncated { .. }) if len > capacity => {}
                other => panic!("{kinds:?}, {len} bytes into {capacity}: {other:?}"),
            }
            place.assert_holds(seed, len.min(capacity));
        }
    }
}

pub async fn more_requests_than_staging_buffers_all_complete<R: RailSet>(side: &Side<'_, R>) {
    let len = |seed| if seed % 4 == 0 { 20_000 } else { 100 };
    let requests = (0..200).map(|seed| {
        let mut buffer = DeviceBuffer::new(0, len(seed)).unwrap();
        if !side.sends {
            return side.endpoint().start_recv_device(Filter::tag(seed), buffer).unwrap();
        }
        buffer.write(0, &pattern(seed, len(seed))).unwrap();
        side.endpoint().start_send_device(side.to(seed), buffer, len(seed)).unwrap()
    });
    // These begin their copies at once, and find no fragment when the first have taken them all.
    let place = Place::new(Kind::Whole(Cuda::Device), 100, side.sends.then_some(7));
    let requests: Vec<_> = requests.collect();
    let short = (0..200).filter_map(|_| match side.sends {
        true => side.endpoint().send_described(side.to(999), place.describe()).unwrap(),
        false => Some(side.endpoint().recv_described(Filter::tag(999), place.describe()).unwrap()),
    });
    side.succeed(short.collect::<Vec<_>>()).await;
    place.assert_holds(7, 100);
    for (seed, request) in (0..).zip(requests) {
        let done = side.completion(request).await;
        done.result.unwrap();
        let (Buffer::Device(buffer), mut bytes) = (done.buffer, vec![0; len(seed)]) else {
            panic!()
        };
        buffer.read(0, &mut bytes).unwrap();
        assert_pattern(seed, &bytes);
    }
}

pub async fn puts_gets_and_atomics_reach_any_region_from_any_memory<R: RailSet>(
    side: &Side<'_, R>,
) {
    let lengths = [8, 1500, 20_000, if side.rig == Rig::SlowProcesses { 70_001 } else { 300_001 }];
    for cuda in [Cuda::Device, Cuda::Managed, Cuda::Pinned] {
        let (memory, at) =
            (Allocation::holding(cuda, &vec![0; 16 + lengths[3]]), (side.peer, Key(1), 8));
        // SAFETY: the memory outlasts the region.
        let region = (!side.sends).then(|| unsafe {
            let regions = side.endpoint().regions().clone();
            match cuda {
                Cuda::Pinned => regions.register_raw(memory.1, Rights::ReadWrite, Some(Key(1))),
                _ => regions.register_device(memory.1, Rights::ReadWrite, Some(Key(1))),
            }
        });
        side.meet().await;
        let cases = KINDS.into_iter().flat_map(|kind| lengths.map(|len| (kind, len))).zip(1..);
        for ((kind, len), seed) in cases.filter(|_| side.sends) {
            let (source, sink) = (Place::new(kind, len, Some(seed)), Place::new(kind, len, None));
            let put = side.endpoint().put_described(at, source.describe()).unwrap();
            side.succeed([put]).await;
            let get = side.endpoint().get_described(at, sink.describe()).unwrap();
            side.succeed([get]).await;
            sink.assert_holds(seed, len);
        }
        if side.sends {
            let add =
                |n: u64| side.endpoint().start_update((side.peer, Key(1), 0), Operation::Sum, &[n]);
            side.succeed([40, 2].map(|n| add(n).unwrap())).await;
        }
        side.meet().await;
        if let Some(region) = region {
            let (region, mut sum) = (region.unwrap(), [0; 8]);
            region.read(0, &mut sum).unwrap();
            side.endpoint().deregister(region, PATIENCE).unwrap();
            let bytes = memory.bytes();
            assert_eq!((sum, &bytes[8 + lengths[3]..]), (42u64.to_ne_bytes(), &[0; 8][..]));
            assert_pattern((KINDS.len() * lengths.len()) as u64, &bytes[8..][..lengths[3]]);
        }
    }
}
