//! Who can never go on, and which of those are the reason for the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::{algo::kosaraju_scc, graphmap::DiGraphMap};

use super::{
    needs::Need,
    note::{Group, Id, Key, Purpose},
    rank::{Job, Letter, Peer, Stalled},
};

pub struct Knots {
    pub stuck: BTreeSet<u32>,
    /// Sets of stuck ranks that wait only for each other, or for ranks that have left.
    pub cores: Vec<BTreeSet<u32>>,
}

/// The first nodes are the ranks. The others stand for sets of them, which keeps the edges few when
/// many wait for many.
struct Graph<'a> {
    job: &'a Job,
    /// For each node, as in a [`Block`](super::needs::Block).
    clauses: Vec<Vec<Vec<u32>>>,
    sets: HashMap<Option<Key<'a>>, u32>,
    /// The node for whatever we cannot see, and so must think free.
    unknown: u32,
    locks: Locks,
}

/// For the lock of each rank in each window, those who hold it, and whether alone.
pub struct Locks(BTreeMap<(Id, u32), Vec<(u32, bool)>>);

impl Locks {
    pub fn new(job: &Job) -> Self {
        let mut locks = BTreeMap::<_, Vec<_>>::new();
        for (rank, stalled) in job.all_stalled() {
            for lock in stalled.note.iter().flat_map(|note| &note.locks) {
                locks.entry((lock.window, lock.rank)).or_default().push((rank, lock.exclusive));
            }
        }
        Self(locks)
    }

    /// Those who stand in the way of one who wants a lock of `rank`.
    pub fn rivals(&self, window: &Group, purpose: Purpose, rank: u32) -> BTreeSet<u32> {
        let holders = self.0.get(&(window.id, rank)).into_iter().flatten();
        holders.filter(|it| it.1 || purpose == Purpose::ExclusiveLock).map(|it| it.0).collect()
    }
}

/// The members of `window` that are not in its fence.
pub fn absent_from_fence(job: &Job, window: &Group) -> Option<BTreeSet<u32>> {
    let is_this =
        |need: &Need| matches!(need, Need::Window(it, Purpose::Fence, _) if it.id == window.id);
    let is_in = |rank| job.stalled(rank).is_some_and(|it| it.block.needs().any(is_this));
    Some(window.ranks()?.filter(|&rank| !is_in(rank)).collect())
}

impl<'a> Graph<'a> {
    fn new(job: &'a Job) -> Self {
        let (unknown, locks) = (job.size(), Locks::new(job));
        let clauses = vec![Vec::new(); unknown as usize + 1];
        let mut graph = Self { job, clauses, sets: HashMap::new(), unknown, locks };
        for (rank, stalled) in job.all_stalled().filter(|it| !it.1.is_moving) {
            let clause =
                |needs: &'a Vec<Need>| needs.iter().map(|it| graph.node(stalled, it)).collect();
            graph.clauses[rank as usize] = stalled.block.clauses.iter().map(clause).collect();
        }
        graph
    }

    fn add(&mut self, clauses: Vec<Vec<u32>>) -> u32 {
        let known = |clause: Vec<u32>| clause.into_iter().map(|it| it.min(self.unknown)).collect();
        let clauses = clauses.into_iter().map(known).collect();
        self.clauses.push(clauses);
        self.clauses.len() as u32 - 1
    }

    fn set(&mut self, key: Option<Key<'a>>, clauses: impl FnOnce() -> Vec<Vec<u32>>) -> u32 {
        let node = self.sets.get(&key).copied().unwrap_or_else(|| self.add(clauses()));
        *self.sets.entry(key).or_insert(node)
    }

    fn node(&mut self, stalled: &'a Stalled, need: &'a Need) -> u32 {
        let (job, all) =
            (self.job, |ranks: BTreeSet<u32>| ranks.into_iter().map(|it| vec![it]).collect());
        match need {
            Need::Message(Letter { peer: Peer::Rank(rank), .. })
            | Need::Window(_, Purpose::Post | Purpose::Complete, rank) => self.unknown.min(*rank),
            Need::Message(Letter { peer: Peer::Stranger, .. }) => self.unknown,
            Need::Message(_) if stalled.note.is_none() => {
                self.set(None, || vec![(0..job.size()).collect()])
            }
            Need::Message(letter) => match stalled.communicator(letter.label.context) {
                Some(it) => {
                    self.set(Some(it.key()), || Vec::from_iter(it.ranks().map(Vec::from_iter)))
                }
                None => self.unknown,
            },
            Need::Window(window, Purpose::Fence, _) => self.set(Some(window.key()), || {
                all(absent_from_fence(job, window).unwrap_or_default())
            }),
            Need::Window(window, purpose, rank) => {
                self.add(all(self.locks.rivals(window, *purpose, *rank)))
            }
        }
    }

    /// For each node, which of its clauses can never be met.
    fn unmet(&self) -> Vec<BTreeSet<usize>> {
        let mut unmet: Vec<BTreeSet<_>> =
            self.clauses.iter().map(|it| (0..it.len()).collect()).collect();
        let mut waiters = vec![Vec::new(); unmet.len()];
        for (node, clauses) in self.clauses.iter().enumerate() {
            for (at, clause) in clauses.iter().enumerate() {
                clause.iter().for_each(|&other| waiters[other as usize].push((node, at)));
            }
        }
        let is_free = |&node: &usize| unmet[node].is_empty() && !self.job.has_left(node as u32);
        let mut freed: Vec<_> = (0..unmet.len()).filter(is_free).collect();
        while let Some(free) = freed.pop() {
            for &(node, at) in &waiters[free] {
                if unmet[node].remove(&at) && unmet[node].is_empty() {
                    freed.push(node);
                }
            }
        }
        unmet
    }
}

impl Knots {
    pub fn find(job: &Job) -> Self {
        let graph = Graph::new(job);
        let unmet = graph.unmet();
        let awaited = |node: u32| {
            let clauses = unmet[node as usize].iter().map(|&at| &graph.clauses[node as usize][at]);
            clauses.flatten().copied().filter(|&it| !job.has_left(it)).collect::<Vec<_>>()
        };
        // A set of ranks that have all left is no reason in itself.
        let counts = |&node: &u32| {
            !unmet[node as usize].is_empty() && (node < job.size() || !awaited(node).is_empty())
        };
        let mut waits = DiGraphMap::<u32, ()>::new();
        (0..unmet.len() as u32).filter(counts).for_each(|node| _ = waits.add_node(node));
        for node in waits.nodes().collect::<Vec<_>>() {
            let others: Vec<_> =
                awaited(node).into_iter().filter(|&it| waits.contains_node(it)).collect();
            others.into_iter().for_each(|other| _ = waits.add_edge(node, other, ()));
        }
        let is_core = |nodes: &BTreeSet<u32>| {
            nodes.iter().flat_map(|&it| waits.neighbors(it)).all(|other| nodes.contains(&other))
        };
        let cores = kosaraju_scc(&waits).into_iter().map(BTreeSet::from_iter).filter(is_core);
        let mut cores: Vec<BTreeSet<_>> =
            cores.map(|it| it.range(..job.size()).copied().collect()).collect();
        cores.sort();
        Self { stuck: waits.nodes().filter(|&node| node < job.size()).collect(), cores }
    }
}
