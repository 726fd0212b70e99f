//! A hub with many peers that echo: real processes, or endpoints on the simulated rail.

use std::time::Duration;

use prepost::{
    Endpoint, Error, Filter, PeerId,
    internals::{
        Settings,
        rail::{
            Abilities,
            sim::{Fabric, Network, SimRails},
        },
    },
};

use crate::common::{LIMIT, PATIENCE, Process, Side, Usage, spawn_peer};

/// The tag of a message that is sent back.
pub const ECHO: u64 = 0;
/// The tag of a message that is answered with the bytes of shared memory that the peer holds.
pub const SHARED: u64 = 1;

/// Starts a process that answers `hub`, and sleeps otherwise.
pub fn spawn_echo(hub: &mut Endpoint, rails: &str) -> (Process, PeerId) {
    spawn_peer(hub, rails, (), |Side { mut endpoint, peer, .. }, ()| {
        let (before, mut buffer) = (Usage::now().shared, [0; 1024]);
        while let Ok(envelope) = endpoint.recv(Filter::any(), &mut buffer, None) {
            let answer = match envelope.tag.0 {
                SHARED => &(Usage::now().shared - before).to_le_bytes()[..],
                _ => &buffer[..envelope.len as usize],
            };
            endpoint.send((peer, envelope.tag.0), answer, None).unwrap();
        }
    })
}

/// Sends `count` messages of `len` bytes to an echo, and then takes them back.
pub fn echo(hub: &mut Endpoint, peer: PeerId, count: usize, len: usize) {
    let buffer = &mut [7; 1024][..len];
    (0..count).for_each(|_| hub.send((peer, ECHO), buffer, PATIENCE).unwrap());
    for _ in 0..count {
        assert_eq!(hub.recv((peer, ECHO), buffer, PATIENCE).unwrap().len, len as u64);
    }
}

/// A simulated hub that has exchanged a message with each of its peers.
pub struct Star {
    pub network: Network,
    pub hub: Endpoint<SimRails>,
    /// Each peer's endpoint, with its id at the hub.
    pub leaves: Vec<(Endpoint<SimRails>, PeerId)>,
}

impl Star {
    pub fn new() -> Self {
        let abilities =
            Abilities { ring_frame: 16 << 10, ring_bytes: 256 << 10, ..Abilities::default() };
        let network = Network::new(1, &[Fabric { abilities, ..Fabric::default() }]);
        let hub = Endpoint::with_rails(network.join(), Settings::default());
        Self { network, hub, leaves: Vec::new() }
    }

    pub fn with_peers(peers: usize) -> Self {
        let mut star = Self::new();
        (0..peers).for_each(|_| star.connect());
        star
    }

    pub fn connect(&mut self) {
        let leaf = Endpoint::with_rails(self.network.join(), Settings::default());
        let peer = self.hub.insert(&leaf.address()).unwrap();
        self.leaves.push((leaf, peer));
        self.ping_pong(self.leaves.len() - 1);
    }

    /// Every peer dies while the hub has a receive posted for it.
    pub fn disband(mut self) {
        for (leaf, peer) in &mut self.leaves {
            self.hub.start_recv_lent((*peer, ECHO)).unwrap();
            self.network.kill(leaf.rails().host());
        }
        for _ in &self.leaves {
            self.hub.wait_any(PATIENCE).unwrap().result.unwrap_err();
        }
    }

    /// Eight bytes from the hub to a peer and back. Only those two are polled.
    pub fn ping_pong(&mut self, leaf: usize) {
        let (leaf, peer) = &mut self.leaves[leaf];
        let hub = leaf.insert(&self.hub.address()).unwrap();
        pass(&self.network, &mut self.hub, leaf, *peer);
        pass(&self.network, leaf, &mut self.hub, hub);
    }
}

impl Drop for Star {
    /// Nobody polls the other end, so a goodbye would wait in vain.
    fn drop(&mut self) {
        self.leaves.iter_mut().for_each(|(leaf, _)| leaf.abort());
        self.hub.abort();
    }
}

fn pass(
    network: &Network,
    from: &mut Endpoint<SimRails>,
    to: &mut Endpoint<SimRails>,
    peer: PeerId,
) {
    let (receive, mut sent) = (to.start_recv_lent(Filter::any()).unwrap(), false);
    loop {
        if !sent {
            sent = !matches!(from.try_send((peer, ECHO), &[7; 8]), Err(Error::WouldBlock));
        }
        if !(from.progress() | to.progress()) {
            network.step(Duration::from_millis(1));
            assert!(network.now() < LIMIT, "stuck");
        }
        if let Some(completion) = to.take(receive).unwrap() {
            return completion.result.unwrap();
        }
    }
}
