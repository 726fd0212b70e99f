//! What each rank of a job is doing, in the program's terms.

use std::{collections::HashMap, time::Duration};

use prepost::internals::status::{Obstacle, Receive, Report};

use super::{
    members::{Member, Members, Presence},
    needs::{self, Block},
    note::{Group, Note},
    site::{self, Site, Symbols},
    tags::Label,
};
use crate::local::Mpi;

/// A file that claims more ranks than this is damaged.
const MOST_RANKS: u32 = 1 << 24;

pub struct Job {
    /// By rank.
    states: Vec<State>,
    /// The ids of those on this host.
    pids: HashMap<u32, u32>,
}

pub enum State {
    /// It has no page here and no file that we can see.
    Unseen,
    Closed,
    Away(Duration),
    Stopped,
    Active,
    Stalled(Box<Stalled>),
}

/// A rank that polls, while no message moves.
pub struct Stalled {
    pub site: Site,
    pub quiet: Duration,
    pub note: Option<Note>,
    pub receives: Vec<Letter>,
    pub sends: Vec<Letter>,
    pub held: Vec<Letter>,
    pub probe: Option<Letter>,
    /// Whether it has no more receives and sends than these.
    pub is_listed: bool,
    /// Whether a message is on its way to or from it, as far as it knows.
    pub is_moving: bool,
    /// Messages sent, less those arrived.
    surplus: i128,
    pub block: Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Rank(u32),
    Anyone,
    /// Of another job, or unseen.
    Stranger,
}

/// A receive, a send or an unexpected message.
#[derive(Clone, Copy, Debug)]
pub struct Letter {
    pub peer: Peer,
    pub label: Label,
    pub len: u64,
    pub awaited: bool,
    /// For a send, what it waits for.
    pub obstacle: Option<Obstacle>,
}

impl Job {
    pub fn new(members: &Members, symbols: &mut Symbols) -> Self {
        let sizes =
            members.iter().map(|(rank, it)| it.origin.ranks.unwrap_or(rank.saturating_add(1)));
        let size = sizes.max().unwrap_or(0).min(MOST_RANKS);
        let mut owners = HashMap::new();
        for (&rank, member) in members.range(..size) {
            owners.extend(member.identities.iter().map(|identity| (&**identity, rank)));
        }
        let state = |rank| match members.get(&rank).map(|it| &it.presence) {
            None => State::Unseen,
            Some(Presence::Closed) => State::Closed,
            Some(Presence::Away(time)) => State::Away(*time),
            Some(Presence::Stopped) => State::Stopped,
            Some(Presence::Active) => State::Active,
            Some(Presence::Stalled(reports)) => Stalled::new(reports, &owners, symbols)
                .map_or(State::Active, |it| State::Stalled(it.into())),
        };
        let pid = |(&rank, it): (&u32, &Member)| it.is_local.then_some((rank, it.origin.pid));
        Self {
            states: (0..size).map(state).collect(),
            pids: members.iter().filter_map(pid).collect(),
        }
    }

    pub fn size(&self) -> u32 {
        self.states.len() as u32
    }

    pub fn state(&self, rank: u32) -> &State {
        self.states.get(rank as usize).unwrap_or(&State::Unseen)
    }

    pub fn states(&self) -> impl Iterator<Item = (u32, &State)> {
        (0..).zip(&self.states)
    }

    pub fn stalled(&self, rank: u32) -> Option<&Stalled> {
        match self.state(rank) {
            State::Stalled(stalled) => Some(stalled),
            _ => None,
        }
    }

    pub fn all_stalled(&self) -> impl Iterator<Item = (u32, &Stalled)> {
        (0..self.size()).filter_map(|rank| Some((rank, self.stalled(rank)?)))
    }

    pub fn pid(&self, rank: u32) -> Option<u32> {
        self.pids.get(&rank).copied()
    }

    /// Whether it will start no more communication.
    pub fn has_left(&self, rank: u32) -> bool {
        matches!(self.state(rank), State::Closed)
            || self.stalled(rank).is_some_and(|it| it.call() == "MPI_Finalize" && !it.is_moving)
    }

    /// Whether every message that was sent has arrived, if all ranks have told.
    pub fn is_balanced(&self) -> Option<bool> {
        let surpluses = (0..self.size()).map(|rank| Some(self.stalled(rank)?.surplus));
        Some(surpluses.sum::<Option<i128>>()? == 0)
    }
}

impl Stalled {
    fn new(reports: &[Report], owners: &HashMap<&str, u32>, symbols: &mut Symbols) -> Option<Self> {
        let stalls = || reports.iter().filter_map(|report| report.stall.as_ref());
        let first = stalls().next()?;
        let note: Option<Note> = first.note.clone().and_then(|it| serde_json::from_value(it).ok());
        let mpi =
            if first.note.is_some() { Mpi::OpenMpiNative } else { site::family(&first.stack) };
        let letter = |peer: Option<&String>, tag: Option<u64>, ignore| {
            let (label, acknowledges) = Label::new(mpi, tag?, ignore);
            let rank = |it: &String| owners.get(&**it).map_or(Peer::Stranger, |&it| Peer::Rank(it));
            let (peer, obstacle) = (
                peer.map_or(Peer::Anyone, rank),
                acknowledges.then_some(Obstacle::SynchronousMatch),
            );
            Some(Letter { peer, label, len: 0, awaited: false, obstacle })
        };
        let wanted = |it: &Receive| {
            Some(Letter { awaited: it.awaited, ..letter(it.source.as_ref(), it.tag, it.ignore)? })
        };
        let posted = reports.iter().flat_map(|it| &it.receives.listed).filter(|it| !it.standing);
        let (mut sends, receives): (Vec<_>, _) =
            posted.filter_map(wanted).partition(|it| it.obstacle.is_some());
        let open = || reports.iter().flat_map(|it| &it.sends.listed);
        sends.extend(open().filter_map(|it| {
            let (len, awaited, obstacle) = (it.len, it.awaited, Some(it.waits_for));
            Some(Letter { len, awaited, obstacle, ..letter(Some(&it.target), it.tag, 0)? })
        }));
        let held = reports.iter().flat_map(|it| &it.held.listed);
        let held = held
            .filter_map(|it| Some(Letter { len: it.len, ..letter(Some(&it.source), it.tag, 0)? }));
        let moves = |it| matches!(it, Obstacle::Connection | Obstacle::Credit | Obstacle::Delivery);
        let mut stalled = Self {
            site: symbols.site(&first.stack),
            quiet: Duration::from_millis(stalls().map(|it| it.quiet_ms).min()?),
            note,
            receives,
            sends,
            held: held.collect(),
            probe: stalls().find_map(|it| wanted(it.probe.as_ref()?)),
            is_listed: reports.iter().all(|Report { receives, sends, .. }| {
                receives.total + sends.total == receives.listed.len() + sends.listed.len()
            }),
            is_moving: stalls().any(|it| it.is_receiving) || open().any(|it| moves(it.waits_for)),
            surplus: stalls().map(|it| i128::from(it.sent) - i128::from(it.arrived)).sum(),
            block: Block::default(),
        };
        stalled.block = needs::of(&stalled);
        Some(stalled)
    }

    pub fn call(&self) -> &str {
        self.site.call.as_deref().unwrap_or("an MPI call")
    }

    pub fn communicator(&self, context: u32) -> Option<&Group> {
        self.note.as_ref()?.communicators.iter().find(|it| it.id[0] == context)
    }
}
