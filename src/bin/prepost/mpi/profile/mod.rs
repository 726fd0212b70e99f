//! Who sent how much to whom, and who waited for whom, from the files that a job has left.

mod page;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use indicatif::HumanBytes;
use prepost::internals::status::Traffic;

use crate::{
    counters::{Counters, Directory},
    why::ranks,
};

const COLUMNS: [&str; 8] =
    ["FROM", "TO", "BYTES", "EAGER", "PACKETIZED", "RENDEZVOUS", "PARKED", "WAITED FOR IT"];
/// The pairs that a terminal gets.
const ROWS: usize = 10;

pub struct Profile {
    size: u32,
    /// By a rank and its peer.
    pairs: BTreeMap<(u32, u32), Traffic>,
    /// Sentences.
    remarks: Vec<String>,
}

impl Profile {
    /// `None` if no rank has left one. The jobs of a script are added up by rank.
    pub fn read(directory: &Directory) -> Option<Self> {
        let files = directory.read().filter(|it| it.profile.is_some());
        let files: Vec<_> = files.filter_map(|it| Some((it.heading.origin.rank?, it))).collect();
        let owners: HashMap<_, _> =
            files.iter().map(|(rank, it)| (&it.heading.identity, *rank)).collect();
        let mut pairs = BTreeMap::<_, Traffic>::new();
        for (rank, file) in &files {
            for (peer, traffic) in file.profile.iter().flat_map(|it| &it.peers) {
                let Some(&peer) = owners.get(peer) else { continue };
                let sum = pairs.entry((*rank, peer)).or_default();
                sum.messages.add(traffic.messages);
                (sum.bytes, sum.waited) = (sum.bytes + traffic.bytes, sum.waited + traffic.waited);
            }
        }
        let mut profile = Self { size: owners.values().max()? + 1, pairs, remarks: Vec::new() };
        profile.remarks = [profile.waiting(&files), profile.advice(&files)].concat();
        Some(profile)
    }

    fn waiting(&self, files: &[(u32, Counters)]) -> Vec<String> {
        let mut by_peer = BTreeMap::<_, Duration>::new();
        self.pairs.iter().for_each(|(pair, it)| *by_peer.entry(pair.1).or_default() += it.waited);
        let anyone =
            files.iter().filter_map(|it| Some(it.1.profile.as_ref()?.waited_for_anyone)).sum();
        let total = seconds(by_peer.values().sum::<Duration>() + anyone);
        let most = by_peer.into_iter().max_by_key(|it| it.1).map(|(rank, time)| {
            let (time, anyone) = (seconds(time), seconds(anyone));
            format!("The ranks waited {total} in all: {anyone} for anyone, and longest, {time}, for rank {rank}.")
        });
        Vec::from_iter(most)
    }

    fn advice(&self, files: &[(u32, Counters)]) -> Vec<String> {
        let those = |wanted: &dyn Fn(&Counters) -> bool| -> BTreeSet<u32> {
            files.iter().filter(|it| wanted(&it.1)).map(|it| it.0).collect()
        };
        let full = those(&|it| it.profile.as_ref().is_some_and(|it| it.lacked_budget));
        let hosts: HashMap<_, _> =
            files.iter().map(|(rank, it)| (*rank, &it.heading.origin.host)).collect();
        let mut unshared = those(&|it| it.rails.get("shm").is_none_or(|rail| rail.bytes_sent == 0));
        let near =
            self.pairs.iter().filter(|((a, b), it)| a != b && it.bytes > 0 && hosts[a] == hosts[b]);
        unshared = &unshared & &near.map(|it| it.0.0).collect();
        let findings = [
            (full, "A larger PREPOST_BUDGET would have helped: senders waited for room at"),
            (
                those(&|it| it.profile.as_ref().is_some_and(|it| it.lacked_rings)),
                "More PREPOST_RINGS would have helped: busy peers went without a ring at",
            ),
            (
                unshared,
                "PREPOST_RAILS with shm would have helped: neighbours were reached over a network from",
            ),
        ];
        let found = findings.into_iter().filter(|it| !it.0.is_empty());
        let advice: Vec<_> =
            found.map(|(who, words)| format!("{words} {}.", ranks(&who))).collect();
        if advice.is_empty() {
            vec!["No rank ran short of what a setting provides.".into()]
        } else {
            advice
        }
    }

    /// The cells of the pairs with the most bytes.
    fn rows(&self, most: usize) -> Vec<[String; 8]> {
        let mut pairs: Vec<_> = self.pairs.iter().collect();
        pairs.sort_by_key(|it| std::cmp::Reverse(it.1.bytes));
        let row = |(&(from, to), it): (&(u32, u32), &Traffic)| {
            let sent = it.messages;
            let counts =
                [from.into(), to.into(), sent.eager, sent.packetized, sent.rendezvous, sent.parked];
            let [from, to, eager, packetized, rendezvous, parked] =
                counts.map(|it: u64| it.to_string());
            [
                from,
                to,
                HumanBytes(it.bytes).to_string(),
                eager,
                packetized,
                rendezvous,
                parked,
                seconds(it.waited),
            ]
        };
        pairs.into_iter().take(most).map(row).collect()
    }

    pub fn table(&self) -> String {
        let rows = [vec![COLUMNS.map(String::from)], self.rows(ROWS)].concat();
        let width = |at: usize| rows.iter().map(|row| row[at].len()).max().unwrap_or(0);
        let cell = |(at, cell): (usize, &String)| format!("{cell:>0$}", width(at));
        let line =
            |row: &[String; 8]| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ");
        let more = self.pairs.len().checked_sub(ROWS).filter(|&it| it > 0);
        let lines = rows.iter().map(line).chain(more.map(|more| format!("and {more} more pairs")));
        lines.chain(self.remarks.iter().cloned()).collect::<Vec<_>>().join("\n")
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}
