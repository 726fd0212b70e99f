//! Where each rank is, and what it waits for and holds. Ranks in the same state share their lines.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    rank::{Job, Letter, Peer, Stalled, State},
    words::{self, IS, ranks, subject},
};
use crate::local::show_time;

const PLACES: usize = 12;
const DETAILS: usize = 5;
/// Stands for the peer in a detail. No name has it, as those are quoted.
const PEER: &str = "\0";

pub fn lines(job: &Job) -> Vec<String> {
    let (places, mut lines) = (job.by_place(0..job.size()), Vec::new());
    for (who, place) in places.iter().take(PLACES) {
        let time = |&rank: &u32| match job.state(rank) {
            State::Away(time) => Some(*time),
            State::Stalled(stalled) => Some(stalled.quiet),
            _ => None,
        };
        let time = who.iter().filter_map(time).min().map(|it| format!(", for {}", show_time(it)));
        lines.push(format!("{} {place}{}", subject(who, IS), time.unwrap_or_default()));
        lines.extend(details(job, who));
    }
    let rest: BTreeSet<_> = places.iter().skip(PLACES).flat_map(|it| &it.0).copied().collect();
    lines.extend((!rest.is_empty()).then(|| format!("{} elsewhere", subject(&rest, IS))));
    lines
}

/// Each has its order among the others, its words and its peer.
fn details_of(rank: &Stalled) -> Vec<(u8, String, Peer)> {
    let needs =
        rank.block.needs().map(|it| (0, format!("waits for {}", rank.need(it, PEER)), it.peer()));
    let mut details: Vec<_> = needs.collect();
    let is_shown = |it: &&Letter| {
        it.label.is_programs()
            && !rank.block.letters().any(|need| (need.peer, need.label) == (it.peer, it.label))
    };
    let probe = rank.probe.iter().filter(|_| rank.call().ends_with("probe"));
    let open = rank.receives.iter().chain(&rank.sends).chain(probe).filter(is_shown);
    details.extend(open.map(|it| (2, format!("expects {}", rank.letter(it, PEER)), it.peer)));
    let held = rank.held.iter().filter(|it| it.label.is_programs());
    details.extend(held.map(|it| (1, format!("holds {}", rank.held(it, PEER)), it.peer)));
    details
}

fn details(job: &Job, who: &BTreeSet<u32>) -> Vec<String> {
    let mut all = BTreeMap::<_, BTreeSet<(u32, Peer)>>::new();
    for &rank in who {
        for (order, text, peer) in job.stalled(rank).map(details_of).unwrap_or_default() {
            let kind = Some(peer).filter(|it| !matches!(it, Peer::Rank(_)));
            all.entry((order, text, kind)).or_default().insert((rank, peer));
        }
    }
    let line = |((_, text, kind), pairs): (&(u8, String, Option<Peer>), &BTreeSet<_>)| {
        let these: BTreeSet<_> = pairs.iter().map(|&(rank, _)| rank).collect();
        let peers = kind.map_or_else(|| peers(job, pairs), words::peer);
        match these.len() {
            1 if who.len() == 1 => format!("  it {}", text.replace(PEER, &peers)),
            1 => format!("  {} {}", ranks(&these), text.replace(PEER, &peers)),
            _ if these == *who => format!("  each {}", text.replace(PEER, &peers)),
            _ => format!("  each of {} {}", ranks(&these), text.replace(PEER, &peers)),
        }
    };
    let mut lines: Vec<_> = all.iter().take(DETAILS).map(line).collect();
    lines.extend((all.len() > DETAILS).then(|| format!("  and {} more", all.len() - DETAILS)));
    lines
}

/// The peers of some ranks, as a distance if that is the same for all.
fn peers(job: &Job, pairs: &BTreeSet<(u32, Peer)>) -> String {
    let known = || {
        pairs
            .iter()
            .filter_map(|it| if let Peer::Rank(peer) = it.1 { Some((it.0, peer)) } else { None })
    };
    let (size, peers): (_, BTreeSet<_>) = (job.size(), known().map(|it| it.1).collect());
    let distances: BTreeSet<_> = known().map(|(rank, peer)| (peer + size - rank) % size).collect();
    match distances.first() {
        _ if peers.len() == 1 || known().all(|it| Some(it.0) == pairs.first().map(|it| it.0)) => {
            ranks(&peers)
        }
        _ if distances.len() > 1 => format!("some of {}", ranks(&peers)),
        Some(0) => "itself".into(),
        Some(&ahead) if ahead <= size / 2 => format!("the rank {ahead} after it"),
        _ => format!("the rank {} before it", size - distances.first().unwrap_or(&0)),
    }
}
