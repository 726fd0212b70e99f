//! What a test can do to the network.

use std::time::Duration;

use super::{
    Host, Mishaps, Network,
    link::Parcel,
    world::{EndId, World},
};
use crate::wire::FRAME;

impl Network {
    /// Sets how often the rails let the engine down from now on.
    pub fn set_mishaps(&self, mishaps: Mishaps) {
        self.world().mishaps = mishaps;
    }

    /// Holds back what `from` sends to `to` on `rail`, for `time`.
    pub fn stall(&self, from: Host, to: Host, rail: usize, time: Duration) {
        let mut world = self.world();
        let until = world.now + time;
        if let Some(end) = world.route(to, from, rail) {
            world.ends[end].not_before = world.ends[end].not_before.max(until);
        }
    }

    /// Breaks the link between two hosts on `rail`, and allows no new one until [`mend`](Self::mend).
    /// Some of what is on its way is lost. Each host finds out at its own time, within `notice`.
    pub fn cut(&self, a: Host, b: Host, rail: usize, notice: Duration) {
        let world = &mut *self.world();
        world.severed.extend([(a, b, rail), (b, a, rail)]);
        let Some(&end) = world.routes.get(&(a, b, rail)) else { return };
        for id in [end, world.ends[end].far] {
            let end = &mut world.ends[id];
            end.cut = true;
            let opening = matches!(end.inbound.front(), Some(Parcel::Opened));
            end.inbound.truncate(world.rng.usize(usize::from(opening)..=end.inbound.len()));
            let at = world.now + notice.mul_f64(world.rng.f64());
            world.deliver_at(at, id, Parcel::HungUp);
        }
    }

    /// Lets two hosts connect on `rail` again.
    pub fn mend(&self, a: Host, b: Host, rail: usize) {
        let mut world = self.world();
        world.severed.remove(&(a, b, rail));
        world.severed.remove(&(b, a, rail));
    }

    /// Ends `host` as `kill -9` would: dropping its endpoint afterwards sends nothing.
    pub fn kill(&self, host: Host) {
        self.world().kill(host);
    }

    /// Sends `frame` as if `from` had, into the ring of `to` if `by_ring` and there is one.
    /// Returns false if `from` has no link on `rail` that is ready to send.
    pub fn forge(&self, from: Host, to: Host, rail: usize, frame: &[u8], by_ring: bool) -> bool {
        let mut world = self.world();
        let Some(end) = world.route(from, to, rail).filter(|&end| world.ends[end].started) else {
            return false;
        };
        let frame = frame[..frame.len().min(FRAME)].to_vec();
        let parcel = match &world.ends[world.ends[end].far].ring {
            Some(ring) if by_ring => Parcel::RingFrame(ring.number, frame),
            _ => Parcel::Frame(frame),
        };
        world.taint(end);
        world.send(end, parcel);
        true
    }

    /// From now on each frame from `host` is changed, repeated or lost, with a `chance` in 256.
    pub fn garble(&self, host: Host, chance: u8) {
        self.world().hosts[host.0].garbles = chance;
    }

    /// Whether a link between the two hosts could not get its first vbufs.
    pub fn ran_out(&self, a: Host, b: Host) -> bool {
        self.world().ran_out.contains(&(a, b))
    }

    /// Whether a frame between the two hosts has been forged or garbled.
    pub fn is_tainted(&self, a: Host, b: Host) -> bool {
        self.world().tainted.contains(&(a, b))
    }
}

impl World {
    fn taint(&mut self, end: EndId) {
        let (a, b) = (self.ends[end].host, self.ends[self.ends[end].far].host);
        self.tainted.extend([(a, b), (b, a)]);
    }

    pub(super) fn send_garbled(&mut self, from: EndId, parcel: Parcel) {
        let (ring, mut frame) = match parcel {
            Parcel::Frame(frame) => (None, frame),
            Parcel::RingFrame(number, frame) => (Some(number), frame),
            other => return self.send(from, other),
        };
        self.taint(from);
        // The header is where the damage is interesting.
        let at = self.rng.usize(..frame.len().min(48));
        let mut copies = 1;
        match self.rng.u8(..10) {
            0 => copies = 0,
            1 => copies = self.rng.usize(2..8),
            2 => frame.truncate(at),
            3 => frame[at] = self.rng.u8(..),
            4 => frame[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            5 => frame[0] = self.rng.u8(..),
            6 => frame.resize(frame.len() + self.rng.usize(1..100), 0),
            7 => frame[at] = frame[at].wrapping_add(1),
            _ => frame[at] ^= 1 << self.rng.u8(..8),
        }
        for frame in std::iter::repeat_n(frame, copies) {
            let parcel = match ring {
                Some(number) => Parcel::RingFrame(number, frame),
                None => Parcel::Frame(frame),
            };
            self.send(from, parcel);
        }
    }
}
