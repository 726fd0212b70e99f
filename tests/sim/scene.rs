//! Two endpoints on a simulated network, of which one blocks while the other is polled.
#![allow(dead_code, reason = "each test binary uses a part of this module")]

use std::{cell::RefCell, rc::Rc, time::Duration};

use prepost::{
    Endpoint, PeerId,
    internals::{
        Settings,
        rail::{
            Abilities,
            sim::{Fabric, Host, Network, SimRails},
        },
    },
};

pub type Node = Endpoint<SimRails>;

pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(5));

/// A rail that only carries frames, one with an adapter, and one on which a CPU copies.
pub fn abilities() -> [Abilities; 3] {
    let adapter = Abilities { read: true, write: true, ..Abilities::default() };
    [Abilities::default(), adapter, Abilities { cpu_copies: true, ..adapter }]
}

pub struct Scene {
    pub network: Network,
    pub near: Node,
    /// It is polled while `near` sleeps.
    pub far: Rc<RefCell<Node>>,
    /// The name of `far` at `near`, and the reverse.
    pub there: PeerId,
    pub here: PeerId,
}

impl Scene {
    /// The two are connected. `meanwhile` runs each time that `near` sleeps.
    pub fn new(abilities: Abilities, mut meanwhile: impl FnMut() + 'static) -> Self {
        let fabric = Fabric { abilities, bandwidth: 1 << 30, ..Fabric::default() };
        let network = Network::new(1, &[fabric]);
        let [mut near, mut far] =
            [(); 2].map(|()| Endpoint::with_rails(network.join(), Settings::default()));
        let there = near.insert(&far.address()).unwrap();
        let here = far.insert(&near.address()).unwrap();
        let far = Rc::new(RefCell::new(far));
        let poll = |far: &Rc<RefCell<Node>>| {
            let far = Rc::downgrade(far);
            move || {
                if let Some(far) = far.upgrade()
                    && let Ok(mut far) = far.try_borrow_mut()
                {
                    far.progress();
                }
            }
        };
        network.while_sleeping(poll(&far));
        near.flush(there, PATIENCE).unwrap();
        near.send((there, 0), &[], PATIENCE).unwrap();
        let poll = poll(&far);
        network.while_sleeping(move || {
            poll();
            meanwhile();
        });
        Self { network, near, far, there, here }
    }

    /// Connects a third endpoint to `near`, and returns it with its host.
    pub fn bystander(&mut self) -> (Node, Host) {
        let rails = self.network.join();
        let host = rails.host();
        let mut third = Endpoint::with_rails(rails, Settings::default());
        let near = third.insert(&self.near.address()).unwrap();
        third.start_send((near, u64::MAX), Default::default()).unwrap();
        for _ in 0..10 {
            self.network.advance(Duration::from_micros(5));
            third.progress();
            self.near.progress();
        }
        (third, host)
    }

    /// Polls both for long enough that all that can happen has.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            self.network.advance(Duration::from_micros(20));
            while self.near.progress() | self.far.borrow_mut().progress() {}
        }
    }
}
