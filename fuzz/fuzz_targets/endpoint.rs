//! A whole endpoint, with operations under way, is fed arbitrary frames by one of its two peers.
//!
//! It must not panic, must stay within its budget, must go on serving the other peer, and must
//! end every operation with the first once that is gone.
#![no_main]

use std::{collections::HashSet, time::Duration};

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use prepost::{
    Buffer, Bytes, BytesMut, Endpoint, Filter, Level, PeerId, Request, To,
    internals::{
        Settings,
        matching::ALLOWANCE_FLOOR,
        rail::{
            Abilities,
            sim::{Fabric, Host, Network, SimRails},
        },
        wire::FRAME,
    },
};

const VICTIM: usize = 0;
const ROGUE: usize = 1;
const BUDGET: u64 = 64 << 10;
const LENGTHS: [usize; 6] = [0, 8, 300, 3000, 20_000, 100_000];
static PAYLOAD: [u8; 100_000] = [7; 100_000];

struct Scene {
    network: Network,
    rails: usize,
    endpoints: [Endpoint<SimRails>; 3],
    /// The victim's name for the rogue, and the rogue's for the victim.
    ids: [PeerId; 2],
    open: HashSet<Request>,
    newest: Option<Request>,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Unstructured::new(bytes);
    let mut scene = Scene::new(input.arbitrary().unwrap_or(0));
    while !input.is_empty() && scene.act(input).is_ok() {
        let held = scene.endpoints[VICTIM].audit().held;
        assert!(held <= BUDGET + ALLOWANCE_FLOOR, "{held} bytes are held");
    }
    scene.network.kill(Host(ROGUE));
    scene.run(&[VICTIM], 8);
    assert!(scene.open.is_empty(), "an operation outlived its peer");
    scene.greet();
});

impl Scene {
    fn new(choices: u8) -> Self {
        let [read, write, cpu_copies, rings, arenas, two_rails] =
            std::array::from_fn(|bit| choices >> bit & 1 == 1);
        let (ring_frame, ring_bytes) = if rings { (FRAME, 8 * FRAME) } else { (0, 0) };
        let abilities =
            Abilities { read, write, cpu_copies, ring_frame, ring_bytes, ..Abilities::default() };
        let rails = 1 + usize::from(two_rails);
        let network =
            Network::new(0, &vec![Fabric { abilities, arenas, ..Fabric::default() }; rails]);
        let settings = Settings { budget: BUDGET, window_limit: 16, ..Settings::default() };
        let mut endpoints =
            [(); 3].map(|()| Endpoint::with_rails(network.join(), settings.clone()));
        let ids = [(VICTIM, ROGUE), (ROGUE, VICTIM)]
            .map(|(host, peer)| endpoints[host].insert(&network.address(Host(peer))).unwrap());
        let mut scene = Self { network, rails, endpoints, ids, open: HashSet::new(), newest: None };
        scene.receive(VICTIM, 0, 8);
        scene.run(&[VICTIM, ROGUE], 4);
        scene
    }

    fn run(&mut self, hosts: &[usize], rounds: usize) {
        for _ in 0..rounds {
            self.network.advance(Duration::from_micros(20));
            for &host in hosts {
                self.endpoints[host].progress();
            }
            while let Some(done) = self.endpoints[VICTIM].next_completion() {
                assert!(self.open.remove(&done.request), "a request completed twice");
            }
        }
    }

    fn track(&mut self, host: usize, request: prepost::Result<Request>) {
        if host == VICTIM {
            self.newest = request.ok();
            self.open.extend(self.newest);
        }
    }

    fn receive(&mut self, host: usize, tag: u64, len: usize) {
        let filter = Filter::tag(tag).source(self.ids[host]);
        let request = self.endpoints[host].start_recv(filter, BytesMut::with_capacity(len));
        self.track(host, request);
    }

    fn act(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let action: u8 = input.arbitrary()?;
        let (host, tag) = (usize::from(action >> 3 & 1), u64::from(action >> 4 & 1));
        match action & 7 {
            0 => self.receive(host, tag, *input.choose(&LENGTHS)?),
            1 => {
                let level = *input.choose(&[Level::Reusable, Level::Delivered, Level::Matched])?;
                let payload = Bytes::from_static(&PAYLOAD[..*input.choose(&LENGTHS)?]);
                let to = To::new(self.ids[host], tag).until(level);
                let request = self.endpoints[host].start_send(to, payload);
                self.track(host, request);
            }
            // Honest traffic, which brings the victim to states that forgery would seldom reach.
            2 => self.run(&[VICTIM, ROGUE], 1 + usize::from(action >> 5)),
            3 if host == VICTIM => drop(self.newest.map(|it| self.endpoints[VICTIM].cancel(it))),
            3 => self.network.advance(Duration::from_secs(3)),
            _ => self.forge(action, input)?,
        }
        Ok(())
    }

    fn forge(&mut self, choices: u8, input: &mut Unstructured<'_>) -> Result<()> {
        let [padded, granting, by_ring, second_rail] =
            std::array::from_fn(|bit| choices >> (3 + bit) & 1 == 1);
        let rail = usize::from(second_rail) % self.rails;
        let len = input.int_in_range(0..=63)?.min(input.len());
        let mut frame = input.bytes(len)?.to_vec();
        if padded {
            frame.resize(input.int_in_range(len..=FRAME)?, 0);
        }
        // A plausible grant keeps the victim answering.
        let channels = self.endpoints[VICTIM].audit().channels;
        if let Some(channel) = channels.iter().find(|it| usize::from(it.link.rail.0) == rail)
            && let Some(grant) = frame.get_mut(2..4).filter(|_| granting)
        {
            grant.copy_from_slice(&channel.ledger.grants().1.wrapping_add(2).to_le_bytes());
        }
        self.network.forge(Host(ROGUE), Host(VICTIM), rail, &frame, by_ring);
        self.run(&[VICTIM], 1);
        Ok(())
    }

    /// The honest peer sends the victim a message.
    fn greet(&mut self) {
        let [victim, _, honest] = &mut self.endpoints;
        let (from, to) = (victim.insert(&honest.address()), honest.insert(&victim.address()));
        honest.start_send((to.unwrap(), 0), Bytes::from_static(b"hello")).unwrap();
        let request = victim.start_recv_lent((from.unwrap(), 0)).unwrap();
        for _ in 0..8 {
            self.network.advance(Duration::from_micros(20));
            victim.progress();
            honest.progress();
        }
        let done = victim.take(request).unwrap().expect("the honest peer was not heard");
        assert!(matches!(done.buffer, Buffer::Lent(lent) if *lent == *b"hello"));
    }
}
