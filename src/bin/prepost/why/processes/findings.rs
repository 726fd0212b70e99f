//! From what each process waits for to the causes of a stall, likeliest first.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use prepost::internals::status::{Obstacle, OpenSend, Receive, Unexpected};

use super::{
    super::{Finding, Kind},
    scene::{Actor, Scene},
};
use crate::local::{Process, absence, show_time};

fn finding_of(kind: Kind, pids: Vec<u32>, text: String) -> Finding {
    Finding { kind, pids, ranks: Vec::new(), text }
}

/// For each process that waits, the processes that it waits for.
type Waits<'a> = BTreeMap<u32, BTreeMap<u32, &'a Process>>;

pub(in crate::why) fn find(scene: &Scene) -> Vec<Finding> {
    let waiting: Vec<_> = scene.actors.iter().filter(|actor| actor.is_waiting()).collect();
    let waits = waiting.iter().map(|actor| (actor.process.pid, awaited(scene, actor))).collect();
    let mut findings = not_polling(scene, &waiting, &waits);
    findings.extend(facing_sends(scene, &waiting));
    findings.extend(waiting.iter().filter_map(|actor| near_miss(scene, actor)));
    findings.extend(waiting.iter().filter_map(|actor| budget_spent(scene, actor)));
    findings.extend(cycles(&waits));
    findings.sort_by_key(|finding| finding.kind);
    findings
}

fn awaited<'a>(scene: &Scene<'a>, actor: &Actor) -> BTreeMap<u32, &'a Process> {
    let owners = |identities: &mut dyn Iterator<Item = &String>| -> BTreeMap<_, _> {
        identities.filter_map(|id| scene.owner(id)).map(|owner| (owner.pid, owner)).collect()
    };
    let sources = actor.receives.iter().filter_map(|receive| receive.source.as_ref());
    let mut named: Vec<_> = sources.chain(actor.sends.iter().map(|send| &send.target)).collect();
    if actor.receives.iter().any(|receive| receive.source.is_none()) {
        // A receive from anyone waits for a certain peer only if there is no other.
        let channels = actor.process.endpoints.iter().flat_map(|end| &end.report.channels.listed);
        let peers: BTreeSet<_> = channels.map(|channel| &channel.peer).collect();
        named.extend(peers.first().filter(|_| peers.len() == 1));
    }
    owners(&mut named.into_iter())
}

/// The given processes that do not poll, and any others that one of them waits for.
fn not_polling(scene: &Scene, waiting: &[&Actor], waits: &Waits) -> Vec<Finding> {
    let mut suspects: BTreeMap<_, _> =
        scene.actors.iter().map(|actor| (actor.process.pid, (actor.process, vec![]))).collect();
    for actor in waiting {
        for (&pid, &process) in &waits[&actor.process.pid] {
            suspects.entry(pid).or_insert((process, vec![])).1.push(actor.process.to_string());
        }
    }
    let finding = |(process, waiters): (&Process, Vec<String>)| {
        let reason = match process.stopped {
            true => "A signal or a debugger has stopped it.",
            false => "It is computing, or blocked on something else.",
        };
        let time = show_time(absence(process)?);
        let mut text = format!("{process} has not polled for {time}. {reason}");
        if !waiters.is_empty() {
            text += &format!(" Waiting for it: {}.", waiters.join(", "));
        }
        Some(finding_of(Kind::NotPolling, vec![process.pid], text))
    };
    suspects.into_values().filter_map(finding).collect()
}

/// Pairs whose sends each wait for a receive that the other has not posted.
fn facing_sends(scene: &Scene, waiting: &[&Actor]) -> Vec<Finding> {
    let mut unmatched: BTreeMap<(u32, u32), (&Actor, &OpenSend)> = BTreeMap::new();
    for actor in waiting {
        for send in &actor.sends {
            if let Obstacle::SynchronousMatch | Obstacle::Match | Obstacle::Budget = send.waits_for
                && let Some(target) = scene.owner(&send.target)
            {
                unmatched.entry((actor.process.pid, target.pid)).or_insert((actor, send));
            }
        }
    }
    let finding = |(&(from, to), &(a, there)): (&(u32, u32), &(&Actor, &OpenSend))| {
        let &(b, back) = unmatched.get(&(to, from)).filter(|_| from < to)?;
        let synchronous =
            [there, back].map(|send| send.waits_for) == [Obstacle::SynchronousMatch; 2];
        let text = format!(
            "Two {}sends face each other. In {}, {}. In {}, {}. One of the two must post its \
             receive before it waits for its send.",
            if synchronous { "synchronous " } else { "" },
            a.process,
            scene.send(there),
            b.process,
            scene.send(back),
        );
        Some(finding_of(Kind::FacingSends, vec![from, to], text))
    };
    unmatched.iter().filter_map(finding).collect()
}

/// The held message that comes closest to a waiting receive: right in all but one respect.
fn near_miss(scene: &Scene, actor: &Actor) -> Option<Finding> {
    let miss = |receive: &Receive, held: &Unexpected| {
        let difference = match (receive.tag, held.tag) {
            (Some(wanted), Some(tag)) => (wanted ^ tag) & !receive.ignore,
            (None, None) => 0,
            _ => u64::MAX,
        };
        let right_source = receive.source.as_ref().is_none_or(|source| *source == held.source);
        let (kind, what) = match (difference, right_source) {
            (0, false) => (Kind::SourceMismatch, "The tag matches, but the sources differ"),
            (0, true) | (_, false) => return None,
            _ => (Kind::TagMismatch, "The tags differ"),
        };
        Some((kind, difference.count_ones(), what))
    };
    let pairs =
        actor.receives.iter().flat_map(|wanted| actor.held.iter().map(move |&held| (wanted, held)));
    let misses = pairs.filter_map(|(wanted, held)| Some((miss(wanted, held)?, wanted, held)));
    let ((kind, _, what), wanted, held) = misses.min_by_key(|&(miss, ..)| miss)?;
    let (wanted, holds) = (scene.wanted(wanted), scene.held(held));
    let text = format!("{what}: {} waits for {wanted}, and holds {holds}.", actor.process);
    let sender = scene.owner(&held.source).map(|sender| sender.pid);
    Some(finding_of(kind, [actor.process.pid].into_iter().chain(sender).collect(), text))
}

fn budget_spent(scene: &Scene, actor: &Actor) -> Option<Finding> {
    let send = actor.sends.iter().find(|send| send.waits_for == Obstacle::Budget)?;
    let text = format!(
        "{} holds all the unexpected messages that it will take from {}, whose sends now wait. \
         Receive them sooner, or raise PREPOST_BUDGET there.",
        scene.name(&send.target),
        actor.process,
    );
    let target = scene.owner(&send.target).map(|target| target.pid);
    let pids = target.into_iter().chain([actor.process.pid]).collect();
    Some(finding_of(Kind::BudgetSpent, pids, text))
}

/// Cycles of waiting, each through a process that no earlier one has shown.
fn cycles(waits: &Waits) -> Vec<Finding> {
    let (mut findings, mut shown) = (Vec::new(), BTreeSet::new());
    for &start in waits.keys() {
        if !shown.contains(&start)
            && let Some(cycle) = shortest_cycle(waits, start)
        {
            let names: Vec<_> =
                cycle.iter().cycle().skip(1).take(cycle.len()).map(|p| p.to_string()).collect();
            let text = format!(
                "There is a cycle of waiting: {} waits for {}.",
                cycle[0],
                names.join(", which waits for ")
            );
            let pids: Vec<_> = cycle.iter().map(|process| process.pid).collect();
            shown.extend(pids.iter().copied());
            findings.push(finding_of(Kind::Cycle, pids, text));
        }
    }
    findings
}

/// The processes on the shortest way from `start` back to itself, beginning with `start`.
fn shortest_cycle<'a>(waits: &Waits<'a>, start: u32) -> Option<Vec<&'a Process>> {
    let mut reached_from: HashMap<u32, (u32, &Process)> = HashMap::new();
    let mut queue = VecDeque::from([start]);
    while !reached_from.contains_key(&start) {
        let from = queue.pop_front()?;
        for (&pid, &process) in waits.get(&from).into_iter().flatten() {
            reached_from.entry(pid).or_insert_with(|| {
                queue.push_back(pid);
                (from, process)
            });
        }
    }
    let earlier = |&(from, _): &(u32, _)| (from != start).then(|| reached_from[&from]);
    let steps = std::iter::successors(Some(reached_from[&start]), earlier);
    let mut cycle: Vec<_> = steps.map(|(_, process)| process).collect();
    cycle[1..].reverse();
    Some(cycle)
}
