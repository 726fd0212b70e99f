//! Puts, gets, atomics and registers. The part that does not send owns the regions.
#![allow(unsafe_code)]

use prepost::{
    Buffer, BytesMut, Element, Error, Key, Operation, Refusal, Region, Register, Request, Rights,
    Segment, SingleCopy,
    internals::{
        rail::RailSet,
        wire::{self, Extent, OneSided},
    },
    limits,
};

use crate::{
    common::{PATIENCE, assert_pattern, lost, pattern},
    memory::{Kind, Memory},
    rig::Rig,
    side::Side,
};

const KEY: Key = Key(1);

/// Registers `memory` in the part that owns regions, and returns when that is done.
async fn offer<R: RailSet>(
    side: &Side<'_, R>,
    key: Key,
    memory: Vec<u8>,
    rights: Rights,
) -> Option<Region> {
    let register = || side.endpoint().regions().register(memory, rights, Some(key)).unwrap();
    let region = (!side.sends).then(register);
    side.meet().await;
    region
}

/// The memory of the region, in the part that owns it, once the other has finished with it.
async fn take_back<R: RailSet>(side: &Side<'_, R>, region: Option<Region>) -> Option<Vec<u8>> {
    side.meet().await;
    let memory = region.map(|region| side.endpoint().deregister(region, PATIENCE).unwrap());
    side.meet().await;
    memory
}

async fn fetched<R: RailSet>(side: &Side<'_, R>, request: Request) -> BytesMut {
    let completion = side.completion(request).await;
    completion.result.unwrap();
    let Buffer::Filled(bytes) = completion.buffer else { panic!("nothing was fetched") };
    bytes
}

fn longest<R: RailSet>(side: &Side<'_, R>) -> usize {
    side.typical_lengths()[4]
}

pub async fn puts_and_gets_touch_their_range_and_no_more<R: RailSet>(side: &Side<'_, R>) {
    const OFFSET: usize = 13;
    let packets =
        [OneSided::Put { op: 0, extent: Extent::default(), at: 0 }, OneSided::Fetched { op: 0 }];
    let frames = packets.map(|packet| wire::FRAME - packet.size());
    let longest_in_frames = side.settings.eager_limit.unwrap_or(wire::MAX_EAGER);
    let mut thresholds = vec![limits::TRY_SEND, frames[0], frames[1], longest_in_frames];
    if side.rig != Rig::SlowProcesses {
        // A piece, and a frame in a ring of shared memory.
        thresholds.push(8 << 10);
        thresholds.extend(packets.map(|packet| (16 << 10) + 64 - packet.size()));
    }
    let around = thresholds.into_iter().flat_map(|len| [len.saturating_sub(1), len, len + 1]);
    for len in around.chain([0, 1, 8, longest(side)]) {
        let region = offer(side, KEY, vec![7; len + 2 * OFFSET], Rights::ReadWrite).await;
        let place = (side.peer, KEY, OFFSET as u64);
        for (seed, kind) in (0..).zip([Kind::Heap, Kind::Mapped, Kind::Scattered]) {
            if !side.sends {
                break;
            }
            let (source, sink) = (Memory::patterned(kind, seed, len), Memory::new(kind, len));
            // SAFETY: both memories outlive their requests.
            let put = unsafe { side.endpoint().put_raw(place, &source.segments) }.unwrap();
            side.succeed([put]).await;
            let get = side.endpoint().start_get(place, len, BytesMut::from("old")).unwrap();
            assert_eq!(fetched(side, get).await, pattern(seed, len));

            let put = side.endpoint().start_put(place, pattern(9, len).into()).unwrap();
            side.succeed([put]).await;
            // SAFETY: as above.
            let get = unsafe { side.endpoint().get_raw(place, &sink.segments) }.unwrap();
            side.succeed([get]).await;
            sink.assert_holds(9, len);
        }
        if let Some(memory) = take_back(side, region).await {
            assert!(
                memory == [vec![7; OFFSET], pattern(9, len), vec![7; OFFSET]].concat(),
                "{len}"
            );
        }
    }
    let stats = side.endpoint().stats();
    let copies = stats.one_sided.single_copy;
    match side.settings.single_copy {
        SingleCopy::Off => assert_eq!(copies, 0),
        _ if side.sends => assert!(copies >= 3),
        _ => {}
    }
}

pub async fn a_refused_operation_says_why_and_touches_nothing<R: RailSet>(side: &Side<'_, R>) {
    let size = longest(side).next_multiple_of(8);
    let (readable, writable, peer) = (Key(2), Key(3), side.peer);
    let mut regions = Vec::new();
    for (key, rights) in
        [(KEY, Rights::ReadWrite), (readable, Rights::Read), (writable, Rights::Write)]
    {
        regions.push(offer(side, key, pattern(1, size), rights).await);
    }
    for len in [8, 4096, size].into_iter().filter(|_| side.sends) {
        let (past, words) = ((size - len + 1) as u64, vec![1u64; len / 8]);
        let start = |kind, key, offset| {
            let (mut endpoint, place) = (side.endpoint(), (peer, key, offset));
            match kind {
                "put" => endpoint.start_put(place, vec![0; len].into()),
                "get" => endpoint.start_get(place, len, BytesMut::new()),
                "update" => endpoint.start_update(place, Operation::Sum, &words),
                _ => endpoint.start_fetch(place, Operation::Sum, &words),
            }
            .unwrap()
        };
        let mut refused = Vec::new();
        for kind in ["put", "get", "update", "fetch"] {
            refused.push((start(kind, Key(9), 0), Refusal::UnknownKey));
            refused.push((start(kind, KEY, past), Refusal::OutOfRange));
            refused.push((start(kind, KEY, u64::MAX), Refusal::OutOfRange));
            let sealed = if matches!(kind, "put" | "update") { readable } else { writable };
            refused.push((start(kind, sealed, 0), Refusal::Forbidden));
        }
        let allowed = start("get", readable, 0);
        for (request, expected) in refused {
            let error = side.completion(request).await.result.unwrap_err();
            let is_right = matches!(error, Error::Refused { peer: by, reason } if (by, reason) == (peer, expected));
            assert!(is_right, "{error} for {len} bytes, where {expected:?} was due");
        }
        assert_eq!(fetched(side, allowed).await, pattern(1, size)[..len]);
    }
    if side.sends {
        side.until(|endpoint| endpoint.try_put((peer, readable, 0), &[0]).ok()).await;
        let flush = || side.endpoint().start_flush(peer).unwrap();
        let error = side.completion(flush()).await.result.unwrap_err();
        assert!(matches!(error, Error::Refused { reason: Refusal::Forbidden, .. }), "{error}");
        side.succeed([flush()]).await;
    }
    for region in regions {
        take_back(side, region).await.inspect(|memory| assert_pattern(1, memory));
    }
}

pub async fn atomics_and_short_copies_take_effect_in_order<R: RailSet>(side: &Side<'_, R>) {
    const ROUNDS: u64 = 300;
    let words = longest(side) / 8;
    let region = offer(side, KEY, vec![0; 8 * words], Rights::ReadWrite).await;
    let (place, many): (_, Vec<u64>) = ((side.peer, KEY, 0), (0..words as u64).collect());
    if side.sends {
        let (mut plain, mut fetches) = (Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            let (mut endpoint, mut value) = (side.endpoint(), round.to_ne_bytes());
            // SAFETY: a short put is copied before the call returns.
            plain.push(unsafe { endpoint.put_raw(place, &[Segment::from(&mut value[..])]) });
            value.fill(0xff);
            plain.push(endpoint.start_update(place, Operation::Product, &[3u64]));
            fetches.push((endpoint.start_fetch(place, Operation::Sum, &[1u64]), 3 * round));
            let swap =
                endpoint.start_compare(place, Operation::SwapIfEqual, &[5], &[3 * round + 1]);
            fetches.push((swap, 3 * round + 1));
            fetches.push((endpoint.start_get(place, 1024, BytesMut::new()), 5));
            std::hint::black_box(value);
        }
        plain.push(side.endpoint().start_update(place, Operation::Write, &many));
        let doubled = side.endpoint().start_fetch(place, Operation::Sum, &many).unwrap();
        // Only the second element equals its comparand.
        let (twos, swap) = (vec![2; words], Operation::SwapIfEqual);
        plain.push(side.endpoint().start_compare(place, swap, &many, &twos));
        let read = Memory::new(Kind::Scattered, 8);
        // SAFETY: `read` outlives the request.
        plain.push(unsafe {
            side.endpoint().atomic_raw(
                place,
                Operation::Read,
                Element::U64,
                &[],
                &[],
                &read.segments,
            )
        });
        for (request, old) in fetches {
            assert_eq!(fetched(side, request.unwrap()).await[..8], old.to_ne_bytes());
        }
        assert!(fetched(side, doubled).await == bytes_of(many.iter().copied()));
        side.succeed(plain.into_iter().map(Result::unwrap)).await;
    }
    if let Some(memory) = take_back(side, region).await {
        assert!(memory == bytes_of(many.iter().map(|&n| if n == 1 { 1 } else { 2 * n })));
    }
}

fn bytes_of(words: impl Iterator<Item = u64>) -> Vec<u8> {
    words.flat_map(u64::to_ne_bytes).collect()
}

pub async fn blocking_calls_reach_a_region_until_it_is_withdrawn<R: RailSet>(side: &Side<'_, R>) {
    let (len, place) = (longest(side), (side.peer, KEY, 0));
    for (seed, timeout) in [(1, None), (2, PATIENCE)] {
        let region = offer(side, KEY, vec![0; len], Rights::ReadWrite).await;
        let mut bytes = vec![0; len];
        if side.sends {
            let mut endpoint = side.endpoint();
            assert_eq!(endpoint.compare_swap(place, 0.0, 1.5, timeout).unwrap(), 0.0);
            assert_eq!(endpoint.fetch(place, Operation::Max, 0.5, timeout).unwrap(), 1.5);
            endpoint.put(place, &pattern(seed, len), timeout).unwrap();
            endpoint.get(place, &mut bytes, timeout).unwrap();
            endpoint.flush(side.peer, timeout).unwrap();
            assert_pattern(seed, &bytes);
        }
        take_back(side, region).await.inspect(|memory| assert_pattern(seed, memory));
        if side.sends {
            let error = side.endpoint().put(place, &bytes, timeout).unwrap_err();
            assert!(matches!(error, Error::Refused { reason: Refusal::UnknownKey, .. }), "{error}");
        }
        side.meet().await;
    }
}

pub async fn the_death_of_the_target_ends_every_operation<R: RailSet>(side: &Side<'_, R>) {
    let (len, place) = (longest(side), (side.peer, KEY, 0));
    let region = offer(side, KEY, vec![0; len], Rights::ReadWrite).await;
    if !side.sends {
        side.until(|endpoint| (endpoint.stats().one_sided.served > 0).then_some(())).await;
        std::mem::forget(region);
        return side.dies.set(true);
    }
    let failure = loop {
        let mut requests = Vec::new();
        for _ in 0..4 {
            let mut endpoint = side.endpoint();
            requests.push(endpoint.start_fetch(place, Operation::Sum, &[1u8]).unwrap());
            requests.push(endpoint.start_put(place, vec![1; len].into()).unwrap());
            requests.push(endpoint.start_get(place, len, BytesMut::new()).unwrap());
            requests.push(endpoint.start_flush(side.peer).unwrap());
        }
        let mut failure = None;
        for request in requests {
            failure = side.completion(request).await.result.err().or(failure);
        }
        if let Some(failure) = failure {
            break failure;
        }
    };
    lost(failure, side.peer);
    assert_eq!(side.endpoint().stats().open_requests, 0);
}

pub async fn registers_can_be_written_and_read_back<R: RailSet>(side: &Side<'_, R>) {
    if side.sends {
        let (mut endpoint, twice) = (side.endpoint(), [side.peer; 2]);
        let written = endpoint.write_register(&twice, Register::SCRATCH, u64::MAX, PATIENCE);
        let read = endpoint.read_register(&twice, Register::SCRATCH, PATIENCE);
        let values = [written, read].into_iter().flat_map(Result::unwrap).map(Result::unwrap);
        assert_eq!(values.collect::<Vec<_>>(), [u64::MAX; 4]);
    }
    side.meet().await;
}
