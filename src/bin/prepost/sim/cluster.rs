//! The hosts of one scenario, and the storm: a random call or fault at every step.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use prepost::internals::rail::sim::{Host, Network};

use super::{
    buffer::DELAYED,
    history::{Fate, History},
    invariants, model,
    node::{Job, Node},
    regions,
    scenario::{Action, Scenario, pick},
    workload::Caller,
};

pub struct Cluster {
    pub scenario: Scenario,
    pub network: Network,
    pub nodes: Vec<Node>,
    pub history: History,
    pub rng: Rng,
    /// The pairs of hosts, lower first, and the rails between them that have ever been cut.
    pub cuts: BTreeSet<(usize, usize, usize)>,
    /// The pairs that had a link on every rail before one was cut.
    pub fully_linked: BTreeSet<(usize, usize)>,
    /// The hosts that have been made to break the protocol.
    pub rogues: BTreeSet<usize>,
}

impl Cluster {
    pub fn new(scenario: Scenario, verbose: bool) -> Self {
        DELAYED.set(false);
        let network = Network::new(scenario.seed, &scenario.fabrics);
        network.set_mishaps(scenario.mishaps);
        let settings = scenario.settings.iter().cloned();
        let mut nodes: Vec<_> =
            settings.map(|it| Node::new(&network, scenario.settings.len(), it)).collect();
        regions::register(&mut nodes);
        let endpoints: Vec<_> =
            nodes.iter().map(|it| std::rc::Rc::downgrade(&it.endpoint)).collect();
        network.while_sleeping(move || {
            for endpoint in endpoints.iter().filter_map(|endpoint| endpoint.upgrade()) {
                if let Ok(Some(endpoint)) = endpoint.try_borrow_mut().as_deref_mut() {
                    endpoint.progress();
                }
            }
        });
        let history = History { verbose, ..History::default() };
        note!(history, "{scenario:#?}");
        let rng = Rng::with_seed(!scenario.seed);
        Self {
            scenario,
            network,
            nodes,
            history,
            rng,
            cuts: BTreeSet::new(),
            fully_linked: BTreeSet::new(),
            rogues: BTreeSet::new(),
        }
    }

    /// Runs the scenario to its end. Panics if anything is wrong.
    pub fn play(&mut self) {
        self.flood();
        for turn in 0..self.scenario.steps {
            let host = self.rng.usize(..self.nodes.len());
            if self.nodes[host].is_alive() && self.nodes[host].stalled_until <= turn {
                let action = self.scenario.action(&mut self.rng);
                self.act(host, action, turn);
                invariants::at_every_step(self);
            }
        }
        self.calm();
        self.history.note_damage(&self.network, self.nodes.len());
        // A host that has left without a good close cannot send again what a cut lost.
        let History { gone, closed, parted, .. } = &mut self.history;
        for &(a, b, _) in &self.cuts {
            if [a, b].iter().any(|host| gone.contains(host) && !closed.contains(host)) {
                parted.extend([(a, b), (b, a)]);
            }
        }
        self.history.note_interruptions();
        model::check(&self.history, &self.scenario, self.network.now());
    }

    /// Has one or two hosts send the first more than it can hold.
    fn flood(&mut self) {
        for host in 1..self.nodes.len().min(self.rng.usize(2..=3)) {
            (0..self.scenario.flood).for_each(|_| self.caller(host).send(0));
        }
        if self.scenario.flood > 0 && self.rng.u8(..4) > 0 {
            self.settle();
        }
    }

    pub fn living(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&host| self.nodes[host].is_alive()).collect()
    }

    pub fn caller(&mut self, host: usize) -> Caller<'_> {
        let Self { scenario, history, rng, nodes, .. } = self;
        Caller { node: &mut nodes[host], history, scenario, rng }
    }

    /// Polls `host`, and says whether anything happened.
    pub fn poll(&mut self, host: usize) -> bool {
        self.history.step += 1;
        let happened = self.nodes[host].endpoint().progress();
        if happened {
            note!(self.history, "{host} made progress at {:?}", self.network.now());
        }
        self.nodes[host].collect(&mut self.history) | happened
    }

    fn act(&mut self, host: usize, action: Action, turn: u64) {
        let burst = pick(&mut self.rng, &[3, 10, 20, 70]);
        let mut caller = self.caller(host);
        match action {
            Action::Poll => _ = self.poll(host),
            Action::PollAll => {
                self.network.step(Duration::from_micros(2));
                for host in self.living() {
                    if self.nodes[host].stalled_until <= turn {
                        self.poll(host);
                    }
                }
            }
            Action::Wait => self.network.advance(Duration::from_nanos(self.rng.u64(..5000))),
            Action::LongWait => self.network.advance(Duration::from_millis(burst)),
            Action::Send | Action::SendBurst => {
                let to = caller.destination();
                (0..if action == Action::Send { 1 } else { burst }).for_each(|_| caller.send(to));
            }
            Action::Access | Action::AccessBurst => {
                let to = caller.destination();
                (0..if action == Action::Access { 1 } else { burst })
                    .for_each(|_| caller.access(to));
            }
            Action::ShiftRegion => caller.shift_region(),
            // A garbled query could be a write of the budget, which any peer is allowed.
            Action::Query if caller.scenario.has_rogues() => {}
            Action::Query => caller.query(),
            Action::Receive => caller.receive(),
            Action::ReceiveBurst => (0..burst).for_each(|_| caller.receive()),
            Action::ReceiveMany => caller.receive_many(),
            Action::Claim if !caller.node.claims.is_empty() && caller.rng.bool() => caller.redeem(),
            Action::Probe | Action::Claim => {
                let wish = caller.wish();
                caller.look(wish, action == Action::Claim);
            }
            Action::Cancel => caller.any_request().into_iter().for_each(|it| caller.cancel(it)),
            Action::BlockingSend => caller.blocking_send(),
            Action::BlockingReceive => caller.blocking_receive(),
            Action::Sleep => caller.sleep(),
            Action::DropLoans => caller.node.drop_loans(),
            Action::StallHost => caller.node.stalled_until = turn + 5 * burst,
            Action::Kill => self.kill(host),
            Action::Close => self.close(host),
            Action::StallLink | Action::Cut | Action::Mend | Action::Misbehave => {
                self.harm_link(host, action);
            }
        }
    }

    fn harm_link(&mut self, host: usize, action: Action) {
        let (hosts, rails) = (self.nodes.len(), self.scenario.fabrics.len());
        let (other, rail) = ((host + self.rng.usize(1..hosts)) % hosts, self.rng.usize(..rails));
        let time = Duration::from_micros(pick(&mut self.rng, &[0, 5, 100, 10_000]));
        note!(self.history, "{action:?} from {host} to {other} on rail {rail}, {time:?}");
        let (from, to) = (Host(host), Host(other));
        match action {
            Action::StallLink => self.network.stall(from, to, rail, time),
            Action::Mend => self.network.mend(from, to, rail),
            Action::Cut => {
                let pair = (host.min(other), host.max(other));
                self.cuts.insert((pair.0, pair.1, rail));
                let working = invariants::working_rails(self, host, other);
                if working.len() == rails {
                    self.fully_linked.insert(pair);
                }
                if working.iter().all(|&spare| spare == rail) {
                    self.history.parted.extend([(host, other), (other, host)]);
                }
                self.network.cut(from, to, rail, time);
            }
            _ if self.rogues.iter().any(|&rogue| rogue != host) => {}
            _ => {
                self.rogues.insert(host);
                self.network.garble(from, pick(&mut self.rng, &[2, 10, 60]));
            }
        }
    }

    pub fn kill(&mut self, host: usize) {
        note!(self.history, "{host} is killed");
        self.network.kill(Host(host));
        self.nodes[host].leave(&mut self.history);
    }

    fn close(&mut self, host: usize) {
        let timeout = self.caller(host).timeout() * pick(&mut self.rng, &[1, 100]);
        let endpoint = self.nodes[host].leave(&mut self.history).expect("the host is alive");
        let result = endpoint.close(Some(timeout));
        note!(self.history, "{host} closes within {timeout:?}: {result:?}");
        if result.is_err() {
            return;
        }
        self.history.step += 1;
        self.history.closed.insert(host);
        for open in self.nodes[host].open.values().filter(|open| open.cancelled.is_none()) {
            if let Job::Send(id) = open.job {
                self.history.messages[id].fate = Fate::Sent(self.history.step);
            }
        }
    }
}
