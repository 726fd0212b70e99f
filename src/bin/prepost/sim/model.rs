//! The reference model of matching: a list of messages for each sender, searched from the front.
//!
//! A caller cannot see when a message arrives, and the model does not need to. Take a host's
//! receives in the order they were posted. Whichever sender one of them heard from, it must have
//! got that sender's oldest message that it accepts and that no earlier receive took.
//! Only a receive that was [interrupted](Receive::interrupted) counts as posted at some later time.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use prepost::Level;

use super::{
    history::{Catch, Fate, History, Label, Message, Receive, payload},
    invariants,
    scenario::Scenario,
};

/// What the replay has worked out about one message.
#[derive(Clone, Copy, Default)]
struct Finding {
    /// It cannot have been lost, nor be mistaken for a message that may have been.
    sure: bool,
    /// The receive that took it.
    taker: Option<usize>,
    /// A step by which its receiver certainly had it.
    arrived: Option<u64>,
}

struct Replay<'a> {
    history: &'a History,
    host: usize,
    findings: Vec<Finding>,
    /// For each sender, the messages not yet taken.
    queues: Vec<VecDeque<usize>>,
    /// What interrupted receives have caught, until it is known which messages those were.
    unplaced: Vec<&'a Catch>,
}

pub fn check(history: &History, scenario: &Scenario, elapsed: Duration) {
    for host in 0..scenario.settings.len() {
        let mut replay = Replay::new(history, host, scenario.settings.len());
        for (id, receive) in replay.receives() {
            if receive.blind {
                replay.doubt(receive);
            }
            for catch in &receive.catches {
                if history.tainted.contains(&(host, catch.label.from)) {
                    continue;
                }
                assert!(
                    receive.wish.accepts(&catch.label),
                    "receive {id} got {:?} unasked",
                    catch.label
                );
                if receive.interrupted {
                    replay.postpone(catch);
                } else {
                    replay.explain(id, receive, catch);
                }
            }
        }
        replay.place_the_rest();
        replay.check_counts();
        replay.check_nothing_was_overlooked();
        replay.check_completions();
        replay.check_memory(invariants::budget_bound(scenario, host, elapsed));
    }
}

/// Whether `catch` can be of the message `id`.
fn is_of(catch: &Catch, id: usize, message: &Message) -> bool {
    message.label == catch.label
        && message.fate != Fate::Withdrawn
        && payload(id, catch.bytes.len()) == catch.bytes
}

impl<'a> Replay<'a> {
    fn new(history: &'a History, host: usize, hosts: usize) -> Self {
        let findings = vec![Finding::default(); history.messages.len()];
        let (queues, unplaced) = (vec![VecDeque::new(); hosts], Vec::new());
        let mut replay = Self { history, host, findings, queues, unplaced };
        let mut doubted = HashSet::new();
        for (id, message) in history.messages.iter().enumerate().filter(|(_, m)| m.to == host) {
            replay.queues[message.label.from].push_back(id);
            let finding = &mut replay.findings[id];
            match message.fate {
                Fate::Sent(step) if history.is_sound(host, message.label.from) => {
                    finding.sure = !doubted.contains(&message.label);
                    finding.arrived = (message.level != Level::Reusable).then_some(step);
                }
                Fate::Withdrawn => {}
                _ => _ = doubted.insert(message.label),
            }
        }
        replay
    }

    fn receives(&self) -> impl Iterator<Item = (usize, &'a Receive)> + use<'a> {
        let host = self.host;
        self.history.receives.iter().enumerate().filter(move |(_, receive)| receive.host == host)
    }

    /// The messages that must arrive, newest first.
    fn sure(&self) -> impl Iterator<Item = (usize, &Finding)> {
        self.findings.iter().enumerate().rev().filter(|(_, finding)| finding.sure)
    }

    /// Finds the message that `catch` must be.
    fn explain(&mut self, receive_id: usize, receive: &Receive, catch: &Catch) {
        let Catch { label, bytes, step, .. } = catch;
        let queue = &mut self.queues[label.from];
        let mut at = 0;
        while let Some(&id) = queue.get(at) {
            let (message, finding) = (&self.history.messages[id], &mut self.findings[id]);
            if !receive.wish.accepts(&message.label) {
                at += 1;
                continue;
            }
            if receive.takes {
                queue.remove(at);
            } else {
                at += 1;
            }
            let same = message.label == *label && payload(id, bytes.len()) == bytes;
            if same && !(receive.takes && message.fate == Fate::Withdrawn) {
                finding.taker = finding.taker.or(receive.takes.then_some(receive_id));
                finding.arrived = Some(finding.arrived.map_or(*step, |known| known.min(*step)));
                return;
            }
            if let Some(taker) = self.unplaced.iter().position(|it| is_of(it, id, message)) {
                self.unplaced.remove(taker);
                if !receive.takes {
                    at -= 1;
                    queue.remove(at);
                }
                continue;
            }
            let got = if message.label == *label { "other bytes" } else { &format!("{label:?}") };
            assert!(!finding.sure, "receive {receive_id} was due message {id}, but got {got}");
        }
        panic!(
            "receive {receive_id} got {label:?}, which was not sent, or not so often or so late"
        );
    }

    /// Leaves `catch` for when a later receive passes over its message. Which of several like
    /// messages that is cannot be told, so those are only counted.
    fn postpone(&mut self, catch: &'a Catch) {
        self.unplaced.push(catch);
        for &id in &self.queues[catch.label.from] {
            self.findings[id].sure &= self.history.messages[id].label != catch.label;
        }
    }

    fn place_the_rest(&mut self) {
        for catch in self.unplaced.drain(..) {
            let mut messages = self.history.messages.iter().enumerate();
            let sent =
                messages.any(|(id, message)| message.to == self.host && is_of(catch, id, message));
            assert!(sent, "an interrupted receive got {:?} with other bytes", catch.label);
        }
    }

    /// Each send that succeeded was received once, and none that failed was.
    fn check_counts(&self) {
        #[derive(Debug, Default)]
        struct Count {
            sent: usize,
            unknown: usize,
            received: usize,
            discarded: usize,
        }
        let mut counts = HashMap::<Label, Count>::new();
        for message in self.history.messages.iter().filter(|message| message.to == self.host) {
            let count = counts.entry(message.label).or_default();
            let sound = self.history.is_sound(self.host, message.label.from);
            match message.fate {
                Fate::Sent(_) if sound => count.sent += 1,
                Fate::Refused if sound => {}
                Fate::Withdrawn => {}
                _ => count.unknown += 1,
            }
        }
        for catch in self.receives().flat_map(|(_, receive)| &receive.catches) {
            let count = counts.entry(catch.label).or_default();
            count.received += usize::from(catch.received);
            count.discarded += usize::from(catch.discarded);
        }
        counts.retain(|label, _| !self.history.tainted.contains(&(self.host, label.from)));
        let gone = self.history.gone.contains(&self.host);
        for (label, count) in counts {
            let (least, most) = (if gone { 0 } else { count.sent }, count.sent + count.unknown);
            let right = least <= count.received + count.discarded && count.received <= most;
            assert!(right, "host {} has the wrong number of {label:?}: {count:?}", self.host);
        }
    }

    /// Whether a receive that began on the message by `step` may have left it to another.
    fn may_be_set_aside(&self, id: usize, step: u64) -> bool {
        let label = &self.history.messages[id].label;
        self.receives().any(|(_, it)| it.gave_up && it.posted <= step && it.wish.accepts(label))
    }

    /// Stops counting on the messages that a blind receive may have taken.
    fn doubt(&mut self, receive: &Receive) {
        for &id in self.queues.iter().flatten() {
            self.findings[id].sure &= !receive.wish.accepts(&self.history.messages[id].label);
        }
    }

    /// No receive went on waiting for a message that was there and that no earlier one took.
    fn check_nothing_was_overlooked(&self) {
        let steady = self.receives().filter(|(_, receive)| !receive.interrupted);
        let wanting = steady.filter_map(|(id, it)| Some((id, it.wanting?, it.wish)));
        let wanting: Vec<_> = wanting.collect();
        // A message has arrived once a later one from its sender has, unless it was withheld.
        let mut arrived = vec![self.history.quiet; self.queues.len()];
        for (id, finding) in self.sure() {
            let label = &self.history.messages[id].label;
            let arrived = &mut arrived[label.from];
            if !self.history.withholders.contains(&label.from) {
                *arrived = finding.arrived.unwrap_or(u64::MAX).min(*arrived);
            }
            let earlier = wanting.iter().take_while(|it| finding.taker.is_none_or(|t| it.0 < t));
            for (receive, until, wish) in earlier {
                let overlooked = *arrived < *until && wish.accepts(label);
                assert!(!overlooked, "receive {receive} overlooked message {id}");
            }
        }
    }

    /// Each send completed no sooner than its level allows, and its message was not lost.
    fn check_completions(&self) {
        for (id, finding) in self.sure() {
            let message = &self.history.messages[id];
            let posted = finding.taker.map(|taker| self.history.receives[taker].posted);
            if self.history.gone.contains(&self.host) && posted.is_none() {
                continue;
            }
            let posted = posted.unwrap_or_else(|| panic!("message {id} was lost"));
            if let (Level::Matched, Fate::Sent(step)) = (message.level, message.fate) {
                let matched = posted <= step || self.may_be_set_aside(id, step);
                assert!(matched, "the send of message {id} completed before its match");
            }
        }
    }

    /// A payload that its sender has let go of, and that no receive has yet been posted for, can
    /// only be with the receiver. This bounds its memory without asking the engine.
    fn check_memory(&self, bound: u64) {
        let mut changes = Vec::new();
        for (id, finding) in self.sure() {
            let message = &self.history.messages[id];
            if let (Fate::Sent(sent), Some(taker)) = (message.fate, finding.taker) {
                let (posted, len) = (self.history.receives[taker].posted, message.label.len as i64);
                if sent < posted && !self.may_be_set_aside(id, sent) {
                    changes.extend([(sent, len), (posted, -len)]);
                }
            }
        }
        changes.sort_unstable();

        let mut held = 0;
        for (step, change) in changes {
            held += change;
            assert!(held <= bound as i64, "host {} held {held} bytes at step {step}", self.host);
        }
    }
}
