//! Ranks, calls and messages, in the words of one who wrote the program.

use std::collections::{BTreeMap, BTreeSet};

use prepost::internals::status::Obstacle;

use super::{
    needs::Need,
    note::{Group, Purpose},
    rank::{Job, Letter, Peer, Stalled, State},
    tags::{Label, Tag},
};

/// The most runs of ranks that are spelt out.
const RUNS: usize = 6;

/// The program's own text, with nothing that a terminal would act on.
pub fn quoted(text: &str) -> String {
    text.chars()
        .map(|it| if it.is_control() { it.escape_debug().to_string() } else { it.into() })
        .collect()
}

/// "rank 3", or "ranks 0-2, 5".
pub fn ranks(ranks: &BTreeSet<u32>) -> String {
    let all: Vec<_> = ranks.iter().copied().collect();
    let runs: Vec<_> = all.chunk_by(|a, b| a + 1 == *b).collect();
    let run = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let list = runs.iter().take(RUNS).map(run).collect::<Vec<_>>().join(", ");
    match (all.len(), runs.iter().skip(RUNS).map(|it| it.len()).sum()) {
        (1, _) => format!("rank {list}"),
        (_, 0usize) => format!("ranks {list}"),
        (_, more) => format!("ranks {list} and {more} more"),
    }
}

/// The ranks, and the one of two words that agrees with them.
pub fn subject(who: &BTreeSet<u32>, [one, many]: [&str; 2]) -> String {
    format!("{} {}", ranks(who), if who.len() == 1 { one } else { many })
}

pub const IS: [&str; 2] = ["is", "are"];
pub const HAS: [&str; 2] = ["has", "have"];

pub fn peer(peer: Peer) -> String {
    match peer {
        Peer::Rank(rank) => format!("rank {rank}"),
        Peer::Anyone => "anyone".into(),
        Peer::Stranger => "a process that is out of sight".into(),
    }
}

pub fn window(window: &Group) -> String {
    match &window.name {
        Some(name) => format!("window \"{}\"", quoted(name)),
        None => format!("unnamed window {}", window.id[1]),
    }
}

impl Stalled {
    pub fn communicator_name(&self, context: u32) -> String {
        match self.communicator(context).and_then(|it| it.name.as_deref()) {
            Some(name) if name.starts_with("MPI_COMM_") => quoted(name),
            Some(name) => format!("communicator \"{}\"", quoted(name)),
            None if context == 0 => "MPI_COMM_WORLD".into(),
            None => format!("communicator {context}"),
        }
    }

    /// "with tag 7 on MPI_COMM_WORLD".
    pub fn label(&self, Label { context, tag }: Label) -> String {
        let communicator = self.communicator_name(context);
        match tag {
            Tag::Any => format!("with any tag on {communicator}"),
            Tag::Program(tag) => format!("with tag {tag} on {communicator}"),
            Tag::Blocking(_) | Tag::Nonblocking => "in a collective".into(),
        }
    }

    /// What follows "waits for", with `who` for the peer.
    pub fn letter(&self, letter: &Letter, who: &str) -> String {
        let label = self.label(letter.label);
        match letter.obstacle {
            None => format!("a message from {who} {label}"),
            Some(Obstacle::SynchronousMatch) => {
                format!("{who} to receive a synchronous send {label}")
            }
            Some(Obstacle::Match) => format!("{who} to receive a long send {label}"),
            Some(Obstacle::Budget) => {
                format!("{who}, whose budget is spent, to receive a send {label}")
            }
            Some(_) => format!("{who} to poll, and take a send {label}"),
        }
    }

    pub fn held(&self, letter: &Letter, who: &str) -> String {
        format!("a message of {} bytes from {who} {}", letter.len, self.label(letter.label))
    }

    pub fn need(&self, need: &Need, who: &str) -> String {
        let (window, purpose) = match need {
            Need::Message(letter) => return self.letter(letter, who),
            Need::Window(group, purpose, _) => (window(group), purpose),
        };
        match purpose {
            Purpose::SharedLock | Purpose::ExclusiveLock => {
                format!("the lock of {who} in {window}")
            }
            Purpose::Fence => format!("the other ranks of {window}"),
            Purpose::Post => format!("{who} to call MPI_Win_post on {window}"),
            Purpose::Complete => format!("{who} to call MPI_Win_complete on {window}"),
        }
    }

    /// "in MPI_Recv, called from solve (heat.c:42)".
    pub fn place(&self) -> String {
        match &self.site.caller {
            Some(caller) => format!("in {}, called from {caller}", self.call()),
            None => format!("in {}", self.call()),
        }
    }
}

impl Need {
    pub fn peer(&self) -> Peer {
        match self {
            Self::Message(letter) => letter.peer,
            Self::Window(.., rank) => Peer::Rank(*rank),
        }
    }
}

impl Job {
    /// What follows "is".
    pub fn place(&self, rank: u32) -> String {
        match self.state(rank) {
            State::Unseen => "out of sight".into(),
            State::Closed => "finished with MPI".into(),
            State::Away(_) => "not polling".into(),
            State::Stopped => "stopped by a signal or a debugger".into(),
            State::Active => "passing messages".into(),
            State::Stalled(stalled) => stalled.place(),
        }
    }

    pub fn by_place(&self, who: impl IntoIterator<Item = u32>) -> Vec<(BTreeSet<u32>, String)> {
        let mut places = BTreeMap::<_, BTreeSet<_>>::new();
        who.into_iter()
            .for_each(|rank| _ = places.entry(self.place(rank)).or_default().insert(rank));
        let mut places: Vec<_> = places.into_iter().map(|(place, who)| (who, place)).collect();
        places.sort();
        places
    }

    /// "Rank 3 is in MPI_Recv, called from ..., and waits for ...".
    pub fn whereabouts(&self, who: &BTreeSet<u32>) -> String {
        let sentence = |(who, place): &(BTreeSet<u32>, String)| {
            let alone = who.first().filter(|_| who.len() == 1).and_then(|&it| self.stalled(it));
            let need = alone.filter(|it| it.block.shape.is_none()).and_then(|stalled| {
                let need = stalled.block.needs().next()?;
                Some(format!(", and waits for {}", stalled.need(need, &peer(need.peer()))))
            });
            format!("R{} {place}{}.", &subject(who, IS)[1..], need.unwrap_or_default())
        };
        let places = self.by_place(who.iter().copied());
        places.iter().take(3).map(sentence).collect::<Vec<_>>().join(" ")
    }
}
