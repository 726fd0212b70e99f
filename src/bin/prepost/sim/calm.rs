//! After the storm: faults stop, and everything must finish with nothing left over.

use std::time::Duration;

use prepost::{
    Region,
    internals::rail::sim::{Host, Mishaps},
};

use super::{buffer::DELAYED, cluster::Cluster, history::Wish, invariants, node::Job};

/// The most rounds of polling that it may take for all to fall silent.
const ROUNDS: usize = 200_000;

impl Cluster {
    pub fn calm(&mut self) {
        note!(self.history, "the calm begins");
        self.network.set_mishaps(Mishaps::default());
        for &(a, b, rail) in &self.cuts {
            self.network.mend(Host(a), Host(b), rail);
        }
        // A peer that drops frames can keep its own operations waiting for ever, as a slow one can.
        for rogue in self.rogues.clone() {
            self.kill(rogue);
        }
        // One tick, for the links that wait for a write to end.
        self.network.advance(Duration::from_millis(5));
        self.settle();
        self.history.step += 1;
        self.history.quiet = self.history.step;
        for host in self.living() {
            self.cancel_receives(host);
        }
        self.settle();
        for host in self.living() {
            self.search(host);
            self.drain(host);
        }
        self.settle();
        for host in self.living() {
            let open = self.nodes[host].open.values().next().map(|open| open.job);
            assert!(open.is_none(), "host {host} waits for ever for {open:?}");
            self.nodes[host].note_withholding(&mut self.history);
            self.nodes[host].drop_loans();
            self.nodes[host].memory.regions(host).for_each(Region::withdraw);
        }
        self.rest();
        invariants::at_rest(self);
        for host in self.living() {
            let endpoint = self.nodes[host].endpoint.take().expect("the host is alive");
            endpoint.close(Some(Duration::from_secs(10))).expect("nothing is left to send");
        }
    }

    /// Polls until nothing more happens. Time passes only while something is on its way, so that
    /// no timer can make up for a frame that should have been sent.
    pub fn settle(&mut self) {
        let living = self.living();
        for _ in 0..ROUNDS {
            let mut happened = false;
            for &host in &living {
                happened |= self.poll(host);
            }
            happened |= DELAYED.take();
            invariants::at_every_step(self);
            match self.network.next_arrival() {
                Some(at) => {
                    self.network.advance(at - self.network.now() + Duration::from_micros(3))
                }
                None if happened || living.iter().any(|&it| self.network.is_woken(Host(it))) => {}
                None => return,
            }
        }
        panic!("the hosts never fall silent");
    }

    fn cancel_receives(&mut self, host: usize) {
        let mut caller = self.caller(host);
        let open = caller.node.open.iter().filter(|(_, open)| !matches!(open.job, Job::Send(_)));
        for (index, job) in open.map(|(&index, open)| (index, open.job)).collect::<Vec<_>>() {
            let (Job::Receive(id, _) | Job::ReceiveMany(id, _)) = job else {
                panic!("host {host} waits for ever for {job:?}");
            };
            let from = caller.history.receives[id].wish.from;
            let hopeless = from.is_some_and(|from| caller.history.gone.contains(&from));
            assert!(!hopeless, "host {host} waits for a peer that is gone, in receive {id}");
            caller.cancel(index);
        }
    }

    /// Probes or claims until the answer is final, which takes one trip to those that withhold.
    fn look_patiently(&mut self, host: usize, wish: Wish, claims: bool) -> bool {
        self.caller(host).look(wish, claims) || {
            self.settle();
            let found = self.caller(host).look(wish, claims);
            let step = self.history.step;
            if let Some(receive) = self.history.receives.last_mut().filter(|_| !found) {
                receive.wanting = Some(step);
            }
            found
        }
    }

    /// Looks for a few messages out of turn. A probe that finds one has to find it again.
    fn search(&mut self, host: usize) {
        for _ in 0..4 {
            let (wish, claims) = (self.caller(host).wish(), self.rng.bool());
            if self.look_patiently(host, wish, false) {
                assert!(self.caller(host).look(wish, claims), "a probe found a message only once");
                let [.., first, second] = &self.history.receives[..] else { unreachable!() };
                assert_eq!(first.catches[0].label, second.catches[0].label, "two probes differ");
            }
        }
    }

    /// Takes every message that waits.
    fn drain(&mut self, host: usize) {
        for tag in [None, Some((0, u64::MAX))] {
            while self.look_patiently(host, Wish { from: None, tag }, true) {
                let mut caller = self.caller(host);
                while caller.node.claims.len() > 40 {
                    caller.redeem();
                }
            }
        }
        let mut caller = self.caller(host);
        while !caller.node.claims.is_empty() {
            caller.redeem();
        }
    }

    /// Lets enough time pass for rings, windows and eager credit to be taken back.
    fn rest(&mut self) {
        let idle = self.scenario.settings.iter().map(|settings| settings.idle).max();
        for _ in 0..12 {
            self.network.advance(idle.unwrap_or_default().max(Duration::from_millis(20)));
            self.settle();
        }
    }
}
