//! Why processes that are no MPI job are stalled. We know their requests, and not which they wait for.

mod findings;
mod scene;

use prepost::internals::status::{Listing, Report};

use self::scene::Actor;
pub(super) use self::{findings::find, scene::Scene};
use super::Finding;
use crate::local::{STALL, absence, show_time};

/// The most lines of one kind that are printed for a process. `--json` has the rest.
const LINES: usize = 8;

pub(super) fn explain(scene: &Scene, causes: &[Finding]) -> String {
    let mut lines: Vec<_> = causes.iter().map(|cause| format!("Cause: {}", cause.text)).collect();
    let stuck = |actor: &Actor| {
        actor.is_waiting() && !(actor.receives.is_empty() && actor.sends.is_empty())
    };
    if causes.is_empty() {
        lines.push(match scene.actors.iter().any(stuck) {
            true => {
                "No cause was found among these processes. Look at those that they wait for.".into()
            }
            false => "Nothing is stalled.".into(),
        });
    }
    lines.extend(scene.actors.iter().flat_map(|actor| describe(scene, actor)));
    lines.join("\n")
}

fn describe(scene: &Scene, actor: &Actor) -> Vec<String> {
    let process = actor.process;
    let state = match absence(process) {
        Some(time) => format!("has not polled for {}; this is its last report", show_time(time)),
        None if actor.quiet < STALL => "is passing messages".into(),
        None => format!("is polling, and has had no traffic for {}", show_time(actor.quiet)),
    };
    let unlisted = |count: fn(&Report) -> usize| -> usize {
        process.endpoints.iter().map(|endpoint| count(&endpoint.report)).sum()
    };
    let receives =
        actor.receives.iter().map(|it| format!("a receive waits for {}", scene.wanted(it)));
    let sends = actor.sends.iter().map(|send| scene.send(send));
    let held = actor.held.iter().map(|held| format!("it holds {}", scene.held(held)));
    [
        vec![format!("\n{process}, {}, {state}", process.program)],
        list(receives, unlisted(|report| left_out(&report.receives)), "receives"),
        list(sends, unlisted(|report| left_out(&report.sends)), "sends"),
        list(held, unlisted(|report| left_out(&report.held)), "unexpected messages"),
    ]
    .concat()
}

fn left_out<T>(listing: &Listing<T>) -> usize {
    listing.total.saturating_sub(listing.listed.len())
}

/// The first few distinct lines, each with how often it occurs.
fn list(lines: impl Iterator<Item = String>, mut more: usize, kind: &str) -> Vec<String> {
    let mut distinct: Vec<(String, usize)> = Vec::new();
    for line in lines {
        match distinct.iter().position(|(seen, _)| *seen == line) {
            Some(index) => distinct[index].1 += 1,
            None if distinct.len() < LINES => distinct.push((line, 1)),
            None => more += 1,
        }
    }
    let counted = distinct.into_iter().map(|(line, count)| match count {
        1 => format!("  {line}"),
        _ => format!("  {line} ({count} times)"),
    });
    counted.chain((more > 0).then(|| format!("  and there are {more} more {kind}"))).collect()
}
