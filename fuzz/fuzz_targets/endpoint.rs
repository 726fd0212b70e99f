//! A whole endpoint, with operations under way, is fed arbitrary frames by one of its two peers.
//!
//! It must not panic, must stay within its budget, must go on serving the other peer, and must
//! end every operation with the first once that is gone.
#![no_main]

use std::time::Duration;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use prepost::{
    Buffer, Bytes, BytesMut, Endpoint, Filter, Key, Level, Operation, PeerId, Region, Request,
    Rights, SingleCopy, To,
    internals::{
        Settings,
        matching::EAGER_CREDIT_FLOOR,
        rail::{
            Abilities,
            sim::{Fabric, Host, Mishaps, Network, SimRails},
        },
        wire::{FRAME, VERSION},
    },
};

const VICTIM: usize = 0;
const ROGUE: usize = 1;
const HONEST: usize = 2;
/// More would only repeat what shorter inputs reach sooner.
const MOST_ACTIONS: usize = 32;
const LONGEST: usize = 132 << 10;
const LENGTHS: [usize; 8] = [0, 8, 300, 3000, 9000, 25_000, 66_000, LONGEST];
static PAYLOAD: [u8; LONGEST] = [7; LONGEST];
const KEY: Key = Key(1);
const REGION: usize = 9000;
/// Enough frames to earn a ring.
const BURST: usize = 18;

struct Scene {
    network: Network,
    rails: usize,
    settings: Settings,
    /// The victim and the rogue, each with its name for the other.
    hosts: [(Endpoint<SimRails>, PeerId); 2],
    regions: [Option<Region>; 2],
    /// The victim's requests.
    open: Vec<Request>,
    newest: [Option<Request>; 2],
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Unstructured::new(bytes);
    let mut scene = Scene::new(input.arbitrary().unwrap_or(0));
    for _ in 0..MOST_ACTIONS {
        if input.is_empty() || scene.act(input).is_err() {
            break;
        }
        let held = scene.hosts[VICTIM].0.audit().held;
        assert!(held <= scene.settings.budget + EAGER_CREDIT_FLOOR, "{held} bytes are held");
    }
    scene.network.set_mishaps(Mishaps::default());
    scene.hosts[ROGUE].0.abort();
    let ended = (0..100).any(|_| {
        scene.run(&[VICTIM], 1);
        scene.open.is_empty()
    });
    assert!(ended, "an operation outlived its peer");
    scene.greet();
    // A close would spend its whole timeout on a peer that is not polled.
    scene.hosts[VICTIM].0.abort();
});

fn bits<const N: usize>(choices: impl Into<u16>) -> [bool; N] {
    let choices = choices.into();
    std::array::from_fn(|bit| choices >> bit & 1 == 1)
}

impl Scene {
    fn new(choices: u16) -> Self {
        let [read, write, cpu_copies, rings, arenas, two_rails, batches, rest @ ..] =
            bits::<11>(choices);
        let [no_budget, short_eager, packets, restless] = rest;
        let (ring_frame, ring_bytes) = if rings { (FRAME, 8 * FRAME) } else { (0, 0) };
        let abilities = Abilities {
            read,
            write,
            cpu_copies,
            batches,
            ring_frame,
            ring_bytes,
            ..Abilities::default()
        };
        let rails = 1 + usize::from(two_rails);
        let network =
            Network::new(0, &vec![Fabric { abilities, arenas, ..Fabric::default() }; rails]);
        let settings = Settings {
            budget: if no_budget { 0 } else { 64 << 10 },
            window_limit: 16,
            eager_limit: short_eager.then_some(FRAME),
            single_copy: if packets { SingleCopy::Off } else { SingleCopy::Auto },
            idle: Duration::from_millis(if restless { 5 } else { 2000 }),
            ..Settings::default()
        };
        let endpoints = [(); 2].map(|()| Endpoint::with_rails(network.join(), settings.clone()));
        let mut others = [ROGUE, VICTIM].into_iter();
        let hosts = endpoints.map(|mut endpoint| {
            let other = network.address(Host(others.next().unwrap()));
            let peer = endpoint.insert(&other).unwrap();
            (endpoint, peer)
        });
        let (regions, open, newest) = Default::default();
        let mut scene = Self { network, rails, settings, hosts, regions, open, newest };
        scene.start(VICTIM, |it, peer| it.start_recv((peer, 0), BytesMut::with_capacity(8)));
        scene.run(&[VICTIM, ROGUE], 3);
        scene
    }

    fn run(&mut self, hosts: &[usize], rounds: usize) {
        for _ in 0..rounds {
            self.network.advance(Duration::from_micros(20));
            for &host in hosts {
                self.hosts[host].0.progress();
            }
            while let Some(done) = self.hosts[VICTIM].0.next_completion() {
                let at = self.open.iter().position(|&request| request == done.request);
                self.open.swap_remove(at.expect("a request completed twice"));
            }
        }
    }

    fn start(
        &mut self,
        host: usize,
        call: impl FnOnce(&mut Endpoint<SimRails>, PeerId) -> prepost::Result<Request>,
    ) {
        let (endpoint, peer) = &mut self.hosts[host];
        self.newest[host] = call(endpoint, *peer).ok();
        self.open.extend(self.newest[host].filter(|_| host == VICTIM));
    }

    /// Both hosts make honest calls, which bring the victim to states that forgery seldom reaches.
    fn act(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let [action, detail]: [u8; 2] = input.arbitrary()?;
        let [second_host, second_tag, then_run] = bits(action >> 4);
        let (host, tag) = (usize::from(second_host), u64::from(second_tag));
        let (len, variant) = (LENGTHS[usize::from(detail & 7)], detail >> 3);
        match action & 15 {
            0 | 1 => self.send(host, tag, len, variant),
            2 | 3 => self.receive(host, tag, len, variant),
            4 => self.reach_region(host, len.min(REGION), variant),
            5 => self.disturb(host, detail),
            6 => self.run(&[VICTIM, ROGUE], 1 + usize::from(detail & 7)),
            7 => drop(self.newest[host].map(|request| self.hosts[host].0.cancel(request))),
            8 => {
                for _ in 0..BURST {
                    self.send(host, tag, LENGTHS[usize::from(detail % 3)], variant);
                    self.run(&[VICTIM, ROGUE], usize::from(then_run));
                }
            }
            _ => return self.forge(action >> 4, detail, input),
        }
        self.run(&[VICTIM, ROGUE], 2 * usize::from(then_run));
        Ok(())
    }

    fn send(&mut self, host: usize, tag: u64, len: usize, variant: u8) {
        let [untagged, with_data, copied] = bits(variant >> 2);
        let level =
            [Level::Reusable, Level::Delivered, Level::Matched][usize::from(variant & 3) % 3];
        let (endpoint, peer) = &mut self.hosts[host];
        let to = if untagged { To::untagged(*peer) } else { To::new(*peer, tag) };
        let to = if with_data { to.data(tag) } else { to };
        if copied {
            let _ = endpoint.try_send(to, &PAYLOAD[..len]);
        } else {
            let payload = Bytes::from_static(&PAYLOAD[..len]);
            self.start(host, |it, _| it.start_send(to.until(level), payload));
        }
    }

    fn receive(&mut self, host: usize, tag: u64, len: usize, variant: u8) {
        let [untagged, lent, claimed, discarded] = bits(variant);
        let (endpoint, peer) = &mut self.hosts[host];
        let mut filter = if untagged { Filter::untagged() } else { Filter::tag(tag) }.source(*peer);
        if claimed && let Ok(Some(claim)) = endpoint.claim(filter) {
            if discarded {
                return endpoint.discard(claim).unwrap();
            }
            filter = claim.into();
        }
        self.start(host, |it, _| match lent {
            true => it.start_recv_lent(filter),
            false => it.start_recv(filter, BytesMut::with_capacity(len)),
        });
    }

    fn reach_region(&mut self, host: usize, len: usize, variant: u8) {
        let (target, region) = (&self.hosts[1 - host].0, &mut self.regions[1 - host]);
        if region.is_none() {
            *region = target.regions().register(vec![0; REGION], Rights::ReadWrite, Some(KEY)).ok();
        }
        let (place, words) =
            ((self.hosts[host].1, KEY, u64::from(variant & 8)), vec![1u64; len / 8]);
        match variant & 7 {
            0 => self.start(host, |it, _| it.start_put(place, Bytes::from_static(&PAYLOAD[..len]))),
            1 => self.start(host, |it, _| it.start_get(place, len, BytesMut::new())),
            2 => self.start(host, |it, _| it.start_update(place, Operation::Sum, &words)),
            3 => self.start(host, |it, _| it.start_fetch(place, Operation::Max, &words)),
            4 => self.start(host, |it, _| {
                it.start_compare(place, Operation::SwapIfEqual, &words, &words)
            }),
            5 => self.start(host, |it, peer| it.start_flush(peer)),
            6 => drop(self.hosts[host].0.try_put(place, &PAYLOAD[..len])),
            _ => *region = None,
        }
    }

    fn disturb(&mut self, host: usize, detail: u8) {
        let (victim, rogue, chance) = (Host(VICTIM), Host(ROGUE), detail & 0xf8);
        let calm = Mishaps::default();
        match detail & 7 {
            0 => self.network.advance(Duration::from_millis(10)),
            1 => self.network.advance(Duration::from_secs(3)),
            2 => self.network.cut(victim, rogue, host % self.rails, Duration::from_micros(50)),
            3 => self.network.mend(victim, rogue, host % self.rails),
            // Damage to real frames, whose ids and offsets are right to begin with.
            4 => self.network.garble(rogue, chance),
            5 => self.network.set_mishaps(Mishaps { busy: chance / 2, late: chance / 2, ..calm }),
            6 => self.network.set_mishaps(Mishaps { refused: chance, ..calm }),
            _ => self.run(&[host], 1),
        }
    }

    fn forge(&mut self, choices: u8, kind: u8, input: &mut Unstructured<'_>) -> Result<()> {
        let [raw, padded, by_ring, second_rail] = bits(choices);
        let rail = usize::from(second_rail) % self.rails;
        let [flags, count]: [u8; 2] = input.arbitrary()?;
        // A plausible grant keeps the victim answering.
        let channels = self.hosts[VICTIM].0.audit().channels;
        let channel = channels.iter().find(|it| usize::from(it.link.rail.0) == rail);
        let seen = channel.map_or(0, |it| it.ledger.grants().1);
        let grant = seen.wrapping_add([0, 1, 2, 300][usize::from(kind >> 6)]);
        let mut frame = [[kind & 63 | VERSION << 6, flags], grant.to_le_bytes()].concat();
        if raw {
            frame.extend(input.bytes(usize::from(count % 64).min(input.len()))?);
        } else {
            // Real fields are mostly small numbers and the lengths in use, at multiples of four.
            for &code in input.bytes(usize::from(count % 16).min(input.len()))? {
                frame.extend(u32::to_le_bytes(match code >> 5 {
                    0..4 => u32::from(code & 3),
                    4 => u32::from(code & 31),
                    5 | 6 => LENGTHS[usize::from(code & 7)] as u32,
                    _ => u32::MAX >> (code & 31),
                }));
            }
        }
        if padded {
            frame.resize(input.int_in_range(0..=FRAME)?, 0);
        }
        self.network.forge(Host(ROGUE), Host(VICTIM), rail, &frame, by_ring);
        self.run(&[VICTIM], 1);
        Ok(())
    }

    /// A peer that joins only now sends the victim a message.
    fn greet(&mut self) {
        let mut honest = Endpoint::with_rails(self.network.join(), self.settings.clone());
        let victim = &mut self.hosts[VICTIM].0;
        let from = victim.insert(&self.network.address(Host(HONEST))).unwrap();
        let to = honest.insert(&victim.address()).unwrap();
        honest.start_send((to, 0), Bytes::from_static(b"hello")).unwrap();
        let request = victim.start_recv((from, 0), BytesMut::with_capacity(8)).unwrap();
        let done = (0..8).find_map(|_| {
            self.network.advance(Duration::from_micros(20));
            honest.progress();
            victim.progress();
            victim.take(request).unwrap()
        });
        let done = done.expect("the honest peer was not heard");
        assert!(matches!(done.buffer, Buffer::Filled(bytes) if *bytes == *b"hello"));
        honest.abort();
    }
}
