//! The simulated rails: a network inside one thread, seeded, in virtual time.
//!
//! They are as unhelpful as the [`Rail`](super::Rail) contract allows, and they panic when the
//! engine breaks that contract, as by sending a frame that finds no posted vbuf. Between two hosts
//! that have seen a forged frame, such a breach is a fault of the link instead, as on a real rail.

mod arena;
mod connect;
mod faults;
mod link;
mod rails;
mod ring;
mod transfer;
mod world;

use std::{cell::RefCell, rc::Rc, time::Duration};

pub use rails::SimRails;
use world::World;

use super::Abilities;
use crate::{Address, ids::LinkId, memory::Segment};

/// The longest that the other hosts go unpolled while one sleeps.
const NAP: Duration = Duration::from_millis(1);

/// One rail of a [`Network`]. Every host has a port on it.
#[derive(Clone, Copy, Debug)]
pub struct Fabric {
    /// The time from one port to another.
    pub latency: Duration,
    /// The most that is added to the latency at random. A link keeps its order.
    pub jitter: Duration,
    /// Bytes a second through each port, in each direction.
    pub bandwidth: u64,
    /// What its links can do. Transfers end at once with `cpu_copies`, and later without.
    /// `siblings` follows from the number of fabrics.
    pub abilities: Abilities,
    /// Whether vbufs must come from the link's arena.
    pub arenas: bool,
}

impl Default for Fabric {
    fn default() -> Self {
        Self {
            latency: Duration::from_micros(1),
            jitter: Duration::ZERO,
            bandwidth: 12_500_000_000,
            abilities: Abilities::default(),
            arenas: false,
        }
    }
}

/// How often the rails let the engine down, each as a chance in 256.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mishaps {
    /// There is no room to send just now.
    pub busy: u8,
    /// A poll stops short of the next piece of news.
    pub late: u8,
    /// A ring, an exposure or a transfer is declined.
    pub refused: u8,
    /// An arena cannot grow.
    pub exhausted: u8,
}

/// The place of one endpoint in a [`Network`], counted from zero in order of joining.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Host(pub usize);

/// What the network knows of one end of a link.
#[derive(Clone, Copy, Debug)]
pub struct LinkState {
    /// Empty vbufs.
    pub posted: usize,
    /// Frames in vbufs, not yet taken.
    pub landed: usize,
    /// Frames on their way to those vbufs.
    pub coming: usize,
    /// Vbufs that the link's arena has given out, if it has an arena.
    pub carved: Option<usize>,
    /// Whether this end has a ring open.
    pub ring: bool,
    /// Pieces of memory that this end has exposed.
    pub exposed: usize,
    /// The other end, while both are open and the link is whole.
    pub far: Option<(Host, LinkId)>,
}

/// Hosts, the fabrics between them, and their common clock. Clones are the same network.
#[derive(Clone)]
pub struct Network(Rc<Shared>);

struct Shared {
    world: RefCell<World>,
    others: RefCell<Option<Box<dyn FnMut()>>>,
}

impl Network {
    /// A network with a rail for each of `fabrics`, named `sim:0`, `sim:1` and so on.
    pub fn new(seed: u64, fabrics: &[Fabric]) -> Self {
        let world = RefCell::new(World::new(seed, fabrics));
        Self(Rc::new(Shared { world, others: RefCell::new(None) }))
    }

    fn world(&self) -> std::cell::RefMut<'_, World> {
        self.0.world.borrow_mut()
    }

    /// Adds a host, and returns its rails for `Endpoint::with_rails`.
    pub fn join(&self) -> SimRails {
        SimRails::new(self.clone())
    }

    /// The address of `host`.
    pub fn address(&self, host: Host) -> Address {
        self.world().hosts[host.0].address
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.world().now
    }

    /// When the next thing arrives anywhere, if anything is on its way.
    pub fn next_arrival(&self) -> Option<Duration> {
        self.world().next_arrival()
    }

    /// Lets `time` pass.
    pub fn advance(&self, time: Duration) {
        let mut world = self.world();
        let until = world.now + time;
        world.run_until(until);
    }

    /// Lets time pass until the next arrival, or for `limit` if that comes first.
    pub fn step(&self, limit: Duration) {
        let wait = self.next_arrival().map_or(limit, |at| at - self.now());
        self.advance(wait.min(limit));
    }

    /// Whether the descriptor of `host`, if it had one, would be readable.
    pub fn is_woken(&self, host: Host) -> bool {
        self.world().hosts[host.0].is_woken()
    }

    /// Sets what runs while an endpoint sleeps in a blocking call: usually a poll of all the others.
    pub fn while_sleeping(&self, others: impl FnMut() + 'static) {
        *self.0.others.borrow_mut() = Some(Box::new(others));
    }

    fn sleep(&self, host: Host, limit: Duration) {
        let until = self.now().saturating_add(limit);
        loop {
            if let Ok(Some(others)) = self.0.others.try_borrow_mut().as_deref_mut() {
                others();
            }
            if self.is_woken(host) || self.now() >= until {
                return;
            }
            self.step((until - self.now()).min(NAP));
        }
    }

    /// The open links of `host`.
    pub fn links(&self, host: Host) -> Vec<LinkId> {
        let world = self.world();
        world.hosts[host.0].links.iter().filter_map(|(_, &end)| world.ends[end].link).collect()
    }

    /// The state of an open link.
    pub fn link(&self, host: Host, link: LinkId) -> LinkState {
        let world = self.world();
        world.state(world.end_of(host, link))
    }

    /// Whether a peer or a running transfer can still touch any of `memory`, which `host` owns.
    pub fn can_touch(&self, host: Host, memory: Segment) -> bool {
        let world = self.world();
        world.hosts[host.0].links.iter().any(|(_, &end)| world.ends[end].can_touch(memory))
    }
}
