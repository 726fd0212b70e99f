//! The state that all hosts share: the clock, what is due when, and the ports' share of the time.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use hashbrown::{HashMap, HashSet};
use slab::Slab;

use super::{Fabric, Host, Mishaps, link::End};
use crate::{Address, address::Identity, error::Fault, ids::LinkId};

/// An index into [`World::ends`].
pub type EndId = usize;

/// What is due at some time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    /// The oldest parcel on its way to an end arrives.
    Parcel(EndId),
    /// The transfer that an end knows by a token is over.
    Transfer(EndId, u32),
    /// A host's attempt to connect reaches the host it is for, if there is one.
    Connect(Host, Identity),
}

/// What a host has not yet been told about one of its ends.
pub enum News {
    Opened,
    Started,
    Landed,
    Transferred { token: u32, moved: bool },
    Broken(Fault),
}

/// When a port will have finished with all it was given, in picoseconds.
#[derive(Clone, Copy, Default)]
struct Port {
    sending: u128,
    receiving: u128,
}

pub struct HostState {
    pub address: Address,
    pub alive: bool,
    /// The end behind each link index.
    pub links: Slab<EndId>,
    pub news: VecDeque<(EndId, News)>,
    pub unreachable: Vec<Identity>,
    /// Something that is not `news` has happened since the last poll.
    pub stirred: bool,
    /// The chance in 256 that a frame from this host is damaged.
    pub garbles: u8,
    ports: Vec<Port>,
}

impl HostState {
    pub fn is_woken(&self) -> bool {
        self.stirred || !self.news.is_empty() || !self.unreachable.is_empty()
    }
}

pub struct World {
    pub now: Duration,
    pub rng: Rng,
    pub fabrics: Vec<Fabric>,
    pub mishaps: Mishaps,
    pub hosts: Vec<HostState>,
    pub ends: Vec<End>,
    pub by_identity: HashMap<Identity, Host>,
    /// The newest end that a host has towards another, on each rail.
    pub routes: HashMap<(Host, Host, usize), EndId>,
    /// The routes, in both directions, on which no link can be made.
    pub severed: HashSet<(Host, Host, usize)>,
    /// The pairs, in both orders, between which a frame was forged.
    pub tainted: HashSet<(Host, Host)>,
    /// The pairs, in both orders, for which an arena ran out before their link had started.
    pub ran_out: HashSet<(Host, Host)>,
    agenda: BinaryHeap<Reverse<(Duration, Due)>>,
}

impl World {
    pub fn new(seed: u64, fabrics: &[Fabric]) -> Self {
        Self {
            now: Duration::ZERO,
            rng: Rng::with_seed(seed),
            fabrics: fabrics.to_vec(),
            mishaps: Mishaps::default(),
            hosts: Vec::new(),
            ends: Vec::new(),
            by_identity: HashMap::new(),
            routes: HashMap::new(),
            severed: HashSet::new(),
            tainted: HashSet::new(),
            ran_out: HashSet::new(),
            agenda: BinaryHeap::new(),
        }
    }

    pub fn add_host(&mut self) -> Host {
        let host = Host(self.hosts.len());
        let address = crate::address::numbered_address(self.rng.u64(..) << 32 | host.0 as u64);
        self.by_identity.insert(address.identity(), host);
        self.hosts.push(HostState {
            address,
            alive: true,
            links: Slab::new(),
            news: VecDeque::new(),
            unreachable: Vec::new(),
            stirred: false,
            garbles: 0,
            ports: vec![Port::default(); self.fabrics.len()],
        });
        host
    }

    #[track_caller]
    pub fn end_of(&self, host: Host, link: LinkId) -> EndId {
        let end = self.hosts[host.0].links.get(link.index as usize).copied();
        let end = end.filter(|&end| self.ends[end].link == Some(link));
        end.expect("the engine named a link that is not open")
    }

    /// Draws against a chance in 256.
    pub fn happens(&mut self, chance: u8) -> bool {
        chance != 0 && self.rng.u8(..) < chance
    }

    pub fn tell(&mut self, end: EndId, news: News) {
        self.hosts[self.ends[end].host.0].news.push_back((end, news));
    }

    pub fn schedule(&mut self, at: Duration, due: Due) {
        self.agenda.push(Reverse((at, due)));
    }

    pub fn next_arrival(&self) -> Option<Duration> {
        self.agenda.peek().map(|next| next.0.0)
    }

    pub fn run_until(&mut self, until: Duration) {
        while let Some(&Reverse((at, due))) = self.agenda.peek().filter(|next| next.0.0 <= until) {
            self.agenda.pop();
            self.now = at;
            match due {
                Due::Parcel(end) => self.arrive(end),
                Due::Transfer(end, token) => self.finish_transfer(end, token),
                Due::Connect(host, peer) => self.connect(host, peer),
            }
        }
        self.now = until;
    }

    /// Books both ports for `bytes` that leave `from` now, and returns when the last arrives.
    pub fn carry(&mut self, from: EndId, bytes: usize) -> Duration {
        let (rail, sender) = (self.ends[from].rail, self.ends[from].host);
        let fabric = self.fabrics[rail];
        let mut sent = self.now.as_nanos() * 1000;
        if bytes > 0 {
            let length = bytes as u128 * 1_000_000_000_000 / u128::from(fabric.bandwidth);
            let port = &mut self.hosts[sender.0].ports[rail];
            let start = port.sending.max(sent);
            port.sending = start + length;
            let port = &mut self.hosts[self.ends[self.ends[from].far].host.0].ports[rail];
            port.receiving = port.receiving.max(start) + length;
            sent = port.receiving;
        }
        let jitter = self.rng.u64(..=fabric.jitter.as_nanos() as u64);
        Duration::from_nanos(sent.div_ceil(1000) as u64 + jitter) + fabric.latency
    }

    /// The engine at `end`, or at its other end, did `what`, which the contract forbids.
    #[track_caller]
    pub fn breach(&mut self, end: EndId, what: &str) {
        let pair = (self.ends[end].host, self.ends[self.ends[end].far].host);
        assert!(self.tainted.contains(&pair), "{what}, between {pair:?}");
        self.ends[end].inbound.clear();
        self.break_end(end, Fault::protocol(what));
    }
}
