//! The one cause of each core of a deadlock, or else who keeps the others waiting.

use std::collections::BTreeSet;

use prepost::internals::status::Obstacle;

use super::{
    super::{Finding, Kind},
    collectives,
    graph::{Knots, Locks, absent_from_fence},
    needs::Need,
    note::Purpose,
    rank::{Job, Letter, Peer, Stalled, State},
    words::{self, HAS, IS, peer, ranks, subject},
};
use crate::local::show_time;

/// A job in which each pair of ranks has a deadlock of its own is explained by the first few.
const CORES: usize = 64;
/// The most steps of a cycle, and the most locks, that are spelt out.
const STEPS: usize = 4;

pub(super) fn find(job: &Job, knots: &Knots) -> Vec<Finding> {
    let (locks, mut told) = (Locks::new(job), BTreeSet::new());
    let explain = |ranks| {
        let core = Core { job, ranks };
        let message = core.near_miss().or_else(|| core.misdirected());
        // If some are in an epoch and the others in a collective, the fewer have more likely erred.
        let meeting = || {
            let both = core.epoch().into_iter().chain(collectives::find(job, ranks));
            both.min_by_key(|cause| cause.ranks.len())
        };
        message
            .or_else(|| core.lock(&locks))
            .or_else(meeting)
            .or_else(|| core.unanswered())
            .or_else(|| core.cycle())
    };
    let causes = knots.cores.iter().take(CORES).filter_map(explain).chain(not_polling(job, knots));
    causes.filter(|cause| told.insert(cause.text.clone())).collect()
}

impl Job {
    pub(in crate::why) fn finding(
        &self,
        kind: Kind,
        who: impl IntoIterator<Item = u32>,
        text: String,
    ) -> Finding {
        let ranks = Vec::from_iter(who.into_iter().collect::<BTreeSet<_>>());
        Finding {
            kind,
            pids: ranks.iter().filter_map(|&rank| self.pid(rank)).collect(),
            ranks,
            text,
        }
    }
}

fn not_polling(job: &Job, knots: &Knots) -> Option<Finding> {
    let away = job.states().filter_map(|(rank, state)| match state {
        State::Away(time) => Some((rank, Some(*time))),
        State::Stopped => Some((rank, None)),
        _ => None,
    });
    let (who, times): (BTreeSet<_>, Vec<_>) = away.unzip();
    let waiters = job.all_stalled().filter(|it| !it.1.block.clauses.is_empty()).map(|it| it.0);
    let waiters: BTreeSet<_> = waiters.collect();
    let what = match times.into_iter().min().filter(|_| knots.stuck.is_empty())? {
        Some(time) => format!("for {}, being busy or blocked outside MPI.", show_time(time)),
        None => "since a signal or a debugger came.".into(),
    };
    let mut text = format!("{} not polled {what}", subject(&who, HAS));
    if !waiters.is_empty() {
        text += &format!(" Meanwhile {}.", subject(&waiters, ["waits", "wait"]));
    }
    Some(job.finding(Kind::NotPolling, who, text))
}

struct Core<'a> {
    job: &'a Job,
    ranks: &'a BTreeSet<u32>,
}

impl<'a> Core<'a> {
    fn members(&self) -> impl Iterator<Item = (u32, &'a Stalled)> {
        self.ranks.iter().filter_map(|&rank| Some((rank, self.job.stalled(rank)?)))
    }

    fn needs(&self) -> impl Iterator<Item = (u32, &'a Stalled, &'a Need)> {
        self.members().flat_map(|(rank, it)| it.block.needs().map(move |need| (rank, it, need)))
    }

    /// The program's own receives and probes that we know to be awaited.
    fn receives(&self) -> impl Iterator<Item = (u32, &'a Stalled, &'a Letter)> {
        let sure =
            self.members().filter(|it| it.1.note.is_some() || it.1.block.needs().count() == 1);
        let letters =
            sure.flat_map(|(rank, it)| it.block.letters().map(move |letter| (rank, it, letter)));
        letters.filter(|it| it.2.obstacle.is_none() && it.2.label.is_programs())
    }

    fn waiting(rank: u32, stalled: &Stalled, need: &Need) -> String {
        format!(
            "rank {rank} waits in {} for {}",
            stalled.call(),
            stalled.need(need, &peer(need.peer()))
        )
    }

    /// A held message from the right source that differs in its tag or its communicator alone.
    fn near_miss(&self) -> Option<Finding> {
        let misses = self.receives().flat_map(|(rank, stalled, wanted)| {
            let is_candidate = |it: &&Letter| {
                it.label.is_programs() && [it.peer, Peer::Anyone].contains(&wanted.peer)
            };
            stalled.held.iter().filter(is_candidate).filter_map(move |held| {
                let same = [
                    wanted.label.takes(held.label.tag),
                    wanted.label.context == held.label.context,
                ];
                (same[0] != same[1]).then_some((same[1], rank, stalled, wanted, held))
            })
        });
        let (in_tag, rank, stalled, wanted, held) = misses.min_by_key(|it| it.0)?;
        let (kind, what) = if in_tag {
            (Kind::TagMismatch, "tags")
        } else {
            (Kind::CommunicatorMismatch, "communicators")
        };
        let (waiting, holds) = (
            Self::waiting(rank, stalled, &Need::Message(*wanted)),
            stalled.held(held, &peer(held.peer)),
        );
        let sender = if let Peer::Rank(sender) = held.peer { sender } else { rank };
        Some(self.job.finding(
            kind,
            [rank, sender],
            format!("The {what} differ: {waiting}, and holds {holds}."),
        ))
    }

    /// The awaited rank has gone on to other things, and just one message is astray that would fit.
    /// With several, they are more likely the other parts of something that this rank gathers.
    fn misdirected(&self) -> Option<Finding> {
        let job = self.job;
        let is_past = |rank| {
            job.has_left(rank) || job.stalled(rank).is_some_and(|it| it.block.shape.is_some())
        };
        self.receives().take(CORES).find_map(|(rank, stalled, wanted)| {
            let Peer::Rank(source) = wanted.peer else { return None };
            let fits = |it: &&Letter| is_past(source) && it.label == wanted.label;
            let (waiting, place) = (Self::waiting(rank, stalled, &Need::Message(*wanted)), job.place(source));
            if let [held] = stalled.held.iter().filter(fits).collect::<Vec<_>>()[..]
                && let Peer::Rank(sender) = held.peer
            {
                let text = format!("The sources differ: {waiting}, and holds one like it from rank {sender}. Rank {source} is {place}.");
                return Some(job.finding(Kind::SourceMismatch, [rank, sender], text));
            }
            let holds = |it: &Stalled| it.held.iter().filter(fits).any(|it| it.peer == wanted.peer);
            let mut holders = job.all_stalled().filter(|it| is_past(it.0) && holds(it.1)).map(|it| it.0);
            let holder = holders.next().filter(|_| holders.next().is_none())?;
            let text = format!("The destinations differ: {waiting}, and rank {source} has sent one like it to rank {holder}. Rank {source} is {place}.");
            Some(job.finding(Kind::DestinationMismatch, [rank, source], text))
        })
    }

    fn lock(&self, locks: &Locks) -> Option<Finding> {
        let (mut holders, mut waiters, mut waits) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for (rank, stalled, need) in self.needs() {
            if let Need::Window(
                window,
                purpose @ (Purpose::SharedLock | Purpose::ExclusiveLock),
                owner,
            ) = need
            {
                let rivals = locks.rivals(window, *purpose, *owner);
                waits.push(format!(
                    "{}, which {}",
                    Self::waiting(rank, stalled, need),
                    subject(&rivals, ["holds", "hold"])
                ));
                holders.extend(rivals);
                waiters.insert(rank);
            }
        }
        waits.truncate(STEPS);
        let elsewhere = self.job.whereabouts(&(&holders - &waiters));
        let text = format!("A lock is never given back: {}. {elsewhere}", waits.join("; "));
        (!waits.is_empty()).then(|| self.job.finding(Kind::Lock, holders, text.trim_end().into()))
    }

    fn epoch(&self) -> Option<Finding> {
        self.needs().find_map(|(rank, stalled, need)| {
            let Need::Window(window, purpose, awaited) = need else { return None };
            let (absent, text) = match purpose {
                Purpose::Fence => {
                    let absent = absent_from_fence(self.job, window)?;
                    let inside = subject(&(&window.ranks()?.collect() - &absent), IS);
                    let call = format!("{} on {}", stalled.call(), words::window(window));
                    let text = format!(
                        "{} not entered the {call} that {inside} in.",
                        subject(&absent, HAS)
                    );
                    (absent, text)
                }
                _ => (
                    [*awaited].into(),
                    format!("An epoch is not matched: {}.", Self::waiting(rank, stalled, need)),
                ),
            };
            let text = format!("{text} {}", self.job.whereabouts(&absent));
            Some(self.job.finding(Kind::Epoch, absent, text))
        })
    }

    /// A wait for a rank that has left, or for anyone when there is nobody.
    fn unanswered(&self) -> Option<Finding> {
        let left = self.needs().find_map(|(rank, stalled, need)| {
            let Peer::Rank(other) = need.peer() else { return None };
            self.job.has_left(other).then(|| {
                let (waiting, place) = (Self::waiting(rank, stalled, need), self.job.place(other));
                self.job.finding(
                    Kind::LeftEarly,
                    [other],
                    format!("rank {other} has left early: {waiting}, and rank {other} is {place}."),
                )
            })
        });
        left.or_else(|| {
            let (rank, stalled, need) = self.needs().find(|it| it.2.peer() == Peer::Anyone)?;
            let text = format!(
                "Nobody is left to send: {}, and all who could send it wait too, or have left.",
                Self::waiting(rank, stalled, need)
            );
            let wildcards = self.needs().filter(|it| it.2.peer() == Peer::Anyone);
            Some(self.job.finding(Kind::NoSender, wildcards.map(|it| it.0), text))
        })
    }

    fn cycle(&self) -> Option<Finding> {
        let step = |rank: u32| {
            let stalled = self.job.stalled(rank)?;
            stalled.block.needs().find_map(|need| match need.peer() {
                Peer::Rank(next) if self.ranks.contains(&next) => Some((rank, stalled, need, next)),
                _ => None,
            })
        };
        let (mut path, mut seen) = (vec![step(*self.ranks.first()?)?], BTreeSet::new());
        while let Some(&(.., next)) = path.last().filter(|it| seen.insert(it.0)) {
            path.push(step(next)?);
        }
        let again = path.pop()?.0;
        let cycle = &path[path.iter().position(|it| it.0 == again)?..];
        let obstacles =
            || cycle.iter().map(|it| if let Need::Message(it) = it.2 { it.obstacle } else { None });
        let (kind, heading, advice) = match obstacles().collect::<Option<Vec<_>>>() {
            Some(all) if all.contains(&Obstacle::Budget) => (
                Kind::BudgetSpent,
                "The budgets for unexpected messages are spent",
                " Receive sooner, or raise PREPOST_BUDGET.",
            ),
            Some(_) => (
                Kind::FacingSends,
                "Sends face each other",
                " One must post its receive before it waits for its send.",
            ),
            None => (Kind::Cycle, "There is a cycle of waiting", ""),
        };
        let who: BTreeSet<_> = cycle.iter().map(|it| it.0).collect();
        let mut steps: Vec<_> =
            cycle.iter().take(STEPS).map(|it| Self::waiting(it.0, it.1, it.2)).collect();
        steps.extend((cycle.len() > STEPS).then(|| format!("and so on, around {}", ranks(&who))));
        Some(self.job.finding(kind, who, format!("{heading}: {}.{advice}", steps.join("; "))))
    }
}
