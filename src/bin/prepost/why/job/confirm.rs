//! Reports are of different moments, so they can show a circle that never was, or a wait for a rank
//! that has left when its last message is already there. This finds a moment at which all held.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

use super::members::{Members, Presence};

/// The longest that the ranks get to show that they are still in the same wait.
const PATIENCE: Duration = Duration::from_secs(30);

/// Reads again, and leaves a rank stalled only if it is in the same wait as in `first` two reports
/// after the last rank was seen to close. The second of those was begun after that reading.
pub fn confirm(first: &Members, mut read: impl FnMut() -> Members) -> Members {
    let stalled = first.iter().filter_map(|(&rank, it)| Some((rank, (it.mark()?, it.beat(), 0))));
    let (mut seen, start): (BTreeMap<_, _>, _) = (stalled.collect(), Instant::now());
    let mut gone = closed(first);
    loop {
        let before = Instant::now();
        let mut members = read();
        let one_has_left = std::mem::replace(&mut gone, closed(&members)) != gone;
        seen.retain(|rank, (mark, beat, beats)| {
            let Some(member) = members.get(rank) else { return false };
            let is_new = std::mem::replace(beat, member.beat()) != *beat;
            *beats = if one_has_left { 0 } else { *beats + u32::from(is_new) };
            member.mark().as_ref() == Some(mark)
        });
        if seen.values().all(|it| it.2 >= 2) || start.elapsed() > PATIENCE {
            for (rank, member) in &mut members {
                if member.mark().is_some() && seen.get(rank).is_none_or(|it| it.2 < 2) {
                    member.presence = Presence::Active;
                }
            }
            return members;
        }
        thread::sleep(Duration::from_millis(100).max(before.elapsed() * 2));
    }
}

fn closed(members: &Members) -> BTreeSet<u32> {
    let closed = members.iter().filter(|(_, it)| matches!(it.presence, Presence::Closed));
    closed.map(|(&rank, _)| rank).collect()
}

#[cfg(test)]
mod tests {
    use prepost::{Origin, internals::status::Report};
    use serde_json::json;

    use super::{super::members::Member, *};

    /// Whether rank 0 is left stalled. Each reading has its count of polls, the messages that have
    /// reached it, and whether rank 1 has closed.
    fn stays_stalled(readings: &[(u64, u64, bool)]) -> bool {
        let mut readings = readings.iter().map(|&(polls, arrived, closed)| {
            let stall = json!({
                "polls": polls, "quiet_ms": 0, "sent": 0, "arrived": arrived,
                "is_receiving": false, "stack": [],
            });
            let report =
                Report { stall: serde_json::from_value(stall).unwrap(), ..Report::default() };
            let other = if closed { Presence::Closed } else { Presence::Active };
            let origin = || Origin::on_this_host(1, |_| None::<&str>);
            let member = |presence| Member {
                origin: origin(),
                is_local: true,
                identities: vec![],
                presence,
            };
            (0..).zip([Presence::Stalled(vec![report]), other].map(member)).collect()
        });
        confirm(&readings.next().unwrap(), || readings.next().unwrap())[&0].mark().is_some()
    }

    #[test]
    fn a_wait_counts_once_two_more_reports_show_it() {
        assert!(stays_stalled(&[(1, 0, true), (2, 0, true), (3, 0, true)]));
        assert!(!stays_stalled(&[(1, 0, true), (2, 0, true), (2, 0, true), (3, 1, true)]));
    }

    #[test]
    fn a_rank_that_closes_meanwhile_may_have_sent_what_was_awaited() {
        let until_it_closes = [(1, 0, false), (2, 0, false), (3, 0, true), (4, 0, true)];
        assert!(!stays_stalled(&[&until_it_closes[..], &[(5, 1, true)]].concat()));
        assert!(stays_stalled(&[&until_it_closes[..], &[(5, 0, true)]].concat()));
    }
}
