//! An initiator and a target on the simulated rails, where faults come on cue.

use std::{sync::mpsc, time::Duration};

use prepost::{
    Buffer, BytesMut, Cause, Completion, Endpoint, Error, Key, Operation, PeerId, Place, Refusal,
    Region, Request, Rights,
    internals::{
        memory::SpanMut,
        rail::{
            Abilities,
            sim::{Fabric, Host, Mishaps, Network, SimRails},
        },
        wire::{CreditHeader, Extent, OneSided},
    },
};

use crate::common::{builder, lost, pattern};

/// Over the eager limit, so that it may be copied directly.
const LONG: usize = 70_000;
const INITIATOR: Host = Host(0);
const TARGET: Host = Host(1);

struct Pair {
    network: Network,
    initiator: Endpoint<SimRails>,
    target: Endpoint<SimRails>,
    peer: PeerId,
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.initiator.abort();
        self.target.abort();
    }
}

impl Pair {
    fn new(seed: u64, rails: usize, cpu_copies: bool, settings: &str) -> Self {
        let (read, write, ring_frame, ring_bytes) = (true, true, 4096, 32768);
        let abilities =
            Abilities { read, write, cpu_copies, ring_frame, ring_bytes, ..Default::default() };
        let fabric = Fabric { abilities, jitter: Duration::from_micros(3), ..Fabric::default() };
        let network = Network::new(seed, &vec![fabric; rails]);
        let settings = builder(settings).settings().unwrap();
        let [mut initiator, target] =
            [(); 2].map(|()| Endpoint::with_rails(network.join(), settings.clone()));
        let peer = initiator.insert(&target.address()).unwrap();
        Self { network, initiator, target, peer }
    }

    fn with_adapter() -> Self {
        Self::new(1, 1, false, "")
    }

    fn register(&self, memory: Vec<u8>) -> (Region, Place) {
        let region = self.target.regions().register(memory, Rights::ReadWrite, None).unwrap();
        let place = Place::new(self.peer, region.key(), 0);
        (region, place)
    }

    /// Polls the `hosts`, and lets time pass if they have nothing to do.
    fn turn(&mut self, hosts: &[Host]) {
        let moved = (hosts.contains(&INITIATOR) && self.initiator.progress())
            | (hosts.contains(&TARGET) && self.target.progress());
        if !moved {
            self.network.step(Duration::from_millis(1));
            assert!(self.network.now() < Duration::from_secs(20), "stuck");
        }
    }

    fn finish_with(&mut self, request: Request, hosts: &[Host]) -> Completion {
        loop {
            if let Some(completion) = self.initiator.take(request).unwrap() {
                return completion;
            }
            self.turn(hosts);
        }
    }

    fn finish(&mut self, request: Request) -> Completion {
        self.finish_with(request, &[INITIATOR, TARGET])
    }

    fn put(&mut self, place: Place, seed: u64, hosts: &[Host]) -> prepost::Result<()> {
        let request = self.initiator.start_put(place, pattern(seed, LONG).into()).unwrap();
        self.finish_with(request, hosts).result
    }

    fn release(&mut self, region: Region, hosts: &[Host]) -> Vec<u8> {
        region.withdraw();
        while !region.is_released() {
            self.turn(hosts);
        }
        region.into_vec().unwrap()
    }

    fn exposed(&self, host: Host) -> usize {
        self.network.links(host).iter().map(|&link| self.network.link(host, link).exposed).sum()
    }
}

const BOTH: &[Host] = &[INITIATOR, TARGET];

#[test]
fn with_its_key_an_adapter_serves_a_target_that_does_not_poll() {
    let mut pair = Pair::with_adapter();
    let (region, place) = pair.register(vec![0; LONG]);
    pair.put(place, 1, BOTH).unwrap();
    pair.put(place, 2, &[INITIATOR]).unwrap();
    assert_eq!(pair.initiator.stats().one_sided.single_copy, 2);
    assert!(pair.release(region, BOTH) == pattern(2, LONG));
    assert!(pair.network.now() < Duration::from_millis(100), "the key was not given back");
}

#[test]
fn a_region_is_released_even_if_the_holder_of_its_key_does_not_poll() {
    let mut pair = Pair::with_adapter();
    let (region, place) = pair.register(vec![0; LONG]);
    pair.put(place, 1, BOTH).unwrap();
    let memory = pair.release(region, &[TARGET]);
    assert!(!pair.network.can_touch(TARGET, memory[..].into()));
    let error = pair.put(place, 2, BOTH).unwrap_err();
    assert!(matches!(error, Error::Refused { reason: Refusal::UnknownKey, .. }), "{error}");
    assert!(memory == pattern(1, LONG));
}

/// The target does not poll meanwhile, so the initiator is told nothing.
#[test]
fn a_kept_key_never_reaches_a_withdrawn_region() {
    for (replaced, gets) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut pair = Pair::with_adapter();
        let (old, place) = pair.register(vec![0; LONG]);
        pair.put(place, 1, BOTH).unwrap();
        let get = |pair: &mut Pair| pair.initiator.start_get(place, LONG, BytesMut::new());
        let first = get(&mut pair).unwrap();
        pair.finish(first).result.unwrap();
        old.withdraw();
        let regions = pair.target.regions();
        let register = || regions.register(pattern(2, LONG), Rights::ReadWrite, Some(place.key));
        let new = replaced.then(register).transpose().unwrap();
        let request = match gets {
            true => get(&mut pair),
            false => pair.initiator.start_put(place, pattern(3, LONG).into()),
        };
        (0..100).for_each(|_| pair.turn(&[INITIATOR]));
        match (pair.finish(request.unwrap()), new) {
            (Completion { result: Ok(()), buffer: Buffer::Filled(got), .. }, Some(_)) => {
                assert!(got == pattern(2, LONG));
            }
            (Completion { result: Ok(()), .. }, Some(new)) => {
                assert!(pair.release(new, BOTH) == pattern(3, LONG));
            }
            (Completion { result: Err(Error::Refused { reason, .. }), .. }, None) => {
                assert_eq!(reason, Refusal::UnknownKey);
            }
            (other, _) => panic!("{:?}", other.result),
        }
        assert!(pair.release(old, BOTH) == pattern(1, LONG));
    }
}

/// An adapter acknowledges a write before its bytes are in memory. Only the answer to a later
/// read shows that they are, and a target that dies first gives none.
#[test]
fn a_put_through_an_adapter_needs_an_answer_after_its_write() {
    let mut pair = Pair::with_adapter();
    let (region, place) = pair.register(vec![0; LONG]);
    pair.put(place, 1, BOTH).unwrap();
    let request = pair.initiator.start_put(place, pattern(2, LONG).into()).unwrap();
    let mut seen = vec![0; LONG];
    while seen != pattern(2, LONG) {
        pair.turn(&[INITIATOR]);
        region.read(0, &mut seen).unwrap();
    }
    pair.network.kill(TARGET);
    lost(pair.finish_with(request, &[INITIATOR]).result.unwrap_err(), pair.peer);
}

#[test]
fn keys_are_given_back_to_make_room_for_others() {
    let mut pair = Pair::with_adapter();
    let regions: Vec<_> = (0..150).map(|_| pair.register(vec![0; LONG])).collect();
    for (_, place) in &regions {
        pair.put(*place, 1, BOTH).unwrap();
    }
    assert_eq!((pair.initiator.stats().one_sided.single_copy, pair.exposed(TARGET)), (150, 2 * 64));
}

#[test]
fn a_death_releases_the_regions_that_the_peer_had_keys_to() {
    let mut pair = Pair::with_adapter();
    let (region, place) = pair.register(vec![0; LONG]);
    pair.put(place, 1, BOTH).unwrap();
    pair.network.kill(INITIATOR);
    pair.release(region, &[TARGET]);
    assert!(pair.network.now() < Duration::from_millis(100));
}

/// Each put has a slot of its own, each get reads bytes that never change, and each atomic adds
/// one to a counter, so all results are known whatever the timing.
#[test]
fn every_operation_takes_effect_once_through_mishaps_and_cut_rails() {
    const SLOTS: usize = 24;
    let (mut failovers, mut copies) = (0, 0);
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = ["", "window_limit=4 rings=0", "eager_limit=0 idle=1ms"][random.usize(..3)];
        let mut pair = Pair::new(seed, 2, random.bool(), settings);
        let (constant, (slots, to), (counters, at)) = (
            pair.register(pattern(0, LONG)),
            pair.register(vec![0; SLOTS * LONG]),
            pair.register(vec![0; 4000]),
        );
        pair.put(to, 0, BOTH).unwrap();
        (0..50).for_each(|_| pair.turn(BOTH));
        pair.network.set_mishaps(Mishaps { busy: 20, late: 20, refused: 40, exhausted: 0 });
        let (mut expected, mut open) = (pattern(0, LONG), Vec::new());
        expected.resize(SLOTS * LONG, 0);
        let cut_before = random.usize(..SLOTS);
        for slot in 0..SLOTS {
            if slot == cut_before {
                pair.network.cut(
                    INITIATOR,
                    TARGET,
                    usize::from(random.u8(..4) == 0),
                    Duration::from_micros(50),
                );
            }
            let (len, endpoint) = ([8, 3000, LONG][random.usize(..3)], &mut pair.initiator);
            let bytes = pattern(slot as u64 + 1, len);
            expected[slot * LONG..][..len].copy_from_slice(&bytes);
            let place = (to.peer, to.key, (slot * LONG) as u64);
            open.push((endpoint.start_put(place, bytes.into()), None));
            let get = endpoint.start_get(constant.1, len, BytesMut::new());
            open.push((get, Some(pattern(0, LONG)[..len].to_vec())));
            open.push((
                endpoint.start_fetch(at, Operation::Sum, &[1u8; 4000]),
                Some(vec![slot as u8; 4000]),
            ));
            (0..random.usize(..12)).for_each(|_| pair.turn(BOTH));
        }
        for (request, fetched) in open {
            let completion = loop {
                match pair.initiator.next_completion() {
                    Some(completion) => break completion,
                    None => pair.turn(BOTH),
                }
            };
            completion.result.unwrap();
            assert_eq!(completion.request, request.unwrap(), "seed {seed}: out of order");
            if let Some(fetched) = fetched {
                assert!(
                    matches!(completion.buffer, Buffer::Filled(got) if got == fetched),
                    "seed {seed}"
                );
            }
        }
        assert!(pair.release(slots, BOTH) == expected, "seed {seed}");
        assert!(pair.release(counters, BOTH) == [SLOTS as u8; 4000], "seed {seed}");
        pair.release(constant.0, BOTH);
        assert_eq!(pair.exposed(INITIATOR) + pair.exposed(TARGET), 0, "seed {seed}");
        let stats = pair.initiator.stats();
        (failovers, copies) = (failovers + stats.failovers, copies + stats.one_sided.single_copy);
    }
    assert!(failovers > 100 && copies > 1000, "{failovers} failovers, {copies} single copies");
}

fn frame(packet: OneSided, payload: &[u8]) -> Vec<u8> {
    let mut header = vec![0; packet.size()];
    packet.emit(CreditHeader::default(), &mut SpanMut::from(&mut header[..]));
    [&header, payload].concat()
}

/// Credits alone stop such a peer on a channel, so this one writes to a ring.
#[test]
fn an_initiator_that_never_reads_its_answers_is_cut_off() {
    for len in [1, 1024, LONG as u64] {
        let mut pair = Pair::with_adapter();
        let (tell, failures) = mpsc::channel();
        pair.target.on_peer_failure(move |failure| tell.send(failure.to_string()).unwrap());
        let (_region, place) = pair.register(vec![0; LONG]);
        for _ in 0..100 {
            let get = pair.initiator.start_get(place, 1, BytesMut::new()).unwrap();
            pair.finish(get).result.unwrap();
        }
        assert_eq!(pair.target.stats().rings, 1);
        let extent = Extent { key: place.key.0, offset: 0, len };
        let failure = (0..5000).find_map(|op| {
            let get = frame(OneSided::Get { op, extent }, &[]);
            pair.network.forge(INITIATOR, TARGET, 0, &get, true);
            (0..2).for_each(|_| pair.turn(&[TARGET]));
            failures.try_recv().ok()
        });
        let failure = failure.expect("the target kept every request");
        assert!(failure.contains("more one-sided operations than it may have open"), "{failure}");
    }
}

#[test]
fn an_answer_that_does_not_fit_its_operation_fails_the_peer() {
    let refusal = OneSided::Refused { op: 2, reason: Refusal::Forbidden };
    let wrong: [(_, &[u8]); 4] = [
        (OneSided::Fetched { op: 1 }, &[1; 9]),
        (OneSided::Fetched { op: 0 }, &[]),
        (OneSided::Applied { first: 1, count: 1 }, &[]),
        (refusal, &[]),
    ];
    for (packet, payload) in wrong {
        let mut pair = Pair::with_adapter();
        let (_region, place) = pair.register(vec![0; LONG]);
        let first = pair.initiator.start_get(place, 8, BytesMut::new()).unwrap();
        pair.finish(first).result.unwrap();
        let get = pair.initiator.start_get((pair.peer, Key(0), 0), 8, BytesMut::new()).unwrap();
        assert!(pair.network.forge(TARGET, INITIATOR, 0, &frame(packet, payload), false));
        let error = pair.finish_with(get, &[INITIATOR]).result.unwrap_err();
        assert_eq!(lost(error, pair.peer), Cause::Protocol, "{packet:?}");
    }
}
