//! `prepost why`: what a stalled job is waiting for, read from its endpoints' status pages.

mod findings;
mod scene;
mod tags;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use prepost::internals::status::{Listing, Reading, Report};
use serde_json::{Value, json};

use self::{
    findings::Finding,
    scene::{Actor, Scene, absence},
};
use crate::local::{self, STALL, show_time};

/// The most lines of one kind that are printed for a process. `--json` has the rest.
const LINES: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost why                   every endpoint of yours on this host
  prepost why 4211 4212         two processes
  prepost why $(pidof mpiexec)  the ranks that a launcher has started")]
pub struct Args {
    /// The processes to examine. One without an endpoint stands for its descendants.
    #[arg(value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// Print one JSON object, with the causes and each endpoint's report.
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let all = local::all()?;
    let chosen = local::select(&all, &args.pids)?;
    ensure!(!chosen.is_empty(), "no process of yours on this host has a prepost endpoint open");
    let scene = Scene::new(&all, &chosen);
    let causes = findings::find(&scene);
    if args.json {
        let processes: Vec<_> = scene.actors.iter().map(to_json).collect();
        println!("{}", json!({ "causes": causes, "processes": processes }));
    } else {
        scene.actors.iter().for_each(|actor| describe(&scene, actor));
        conclude(&scene, &causes);
    }
    Ok(ExitCode::SUCCESS)
}

fn to_json(Actor { process, .. }: &Actor) -> Value {
    let endpoint = |endpoint: &Reading| {
        json!({
            "identity": endpoint.identity(),
            "polls": endpoint.polls,
            "since_poll_ms": endpoint.since_poll.as_millis(),
            "quiet_ms": endpoint.quiet.as_millis(),
            "report_age_ms": endpoint.age.as_millis(),
            "report": endpoint.report,
        })
    };
    json!({
        "pid": process.pid,
        "program": process.program,
        "rank": process.rank,
        "mpi": process.mpi,
        "polling": absence(process).is_none(),
        "endpoints": process.endpoints.iter().map(endpoint).collect::<Vec<_>>(),
    })
}

fn describe(scene: &Scene, actor: &Actor) {
    let process = actor.process;
    let state = match absence(process) {
        Some(time) => format!("has not polled for {}; this is its last report", show_time(time)),
        None if actor.quiet < STALL => "is passing messages".into(),
        None => format!("is polling, and has had no traffic for {}", show_time(actor.quiet)),
    };
    println!("{process}, {}, {state}", process.program);
    let unlisted = |count: fn(&Report) -> usize| -> usize {
        process.endpoints.iter().map(|endpoint| count(&endpoint.report)).sum()
    };
    let receives = actor.receives.iter().map(|receive| scene.wanted(actor, receive));
    let receives = receives.map(|wanted| format!("a receive waits for {wanted}"));
    list(receives, unlisted(|report| left_out(&report.receives)), "receives");
    let sends = actor.sends.iter().map(|send| scene.send(actor, send));
    list(sends, unlisted(|report| left_out(&report.sends)), "sends");
    let held = actor.held.iter().map(|held| format!("it holds {}", scene.held(actor, held)));
    list(held, unlisted(|report| left_out(&report.held)), "unexpected messages");
    println!();
}

fn left_out<T>(listing: &Listing<T>) -> usize {
    listing.total.saturating_sub(listing.listed.len())
}

/// Prints the first few distinct lines, each with how often it occurs.
fn list(lines: impl Iterator<Item = String>, mut more: usize, kind: &str) {
    let mut distinct: Vec<(String, usize)> = Vec::new();
    for line in lines {
        match distinct.iter().position(|(seen, _)| *seen == line) {
            Some(index) => distinct[index].1 += 1,
            None if distinct.len() < LINES => distinct.push((line, 1)),
            None => more += 1,
        }
    }
    for (line, count) in distinct {
        println!("  {line}{}", if count > 1 { format!(" ({count} times)") } else { String::new() });
    }
    if more > 0 {
        println!("  and there are {more} more {kind}");
    }
}

fn conclude(scene: &Scene, causes: &[Finding]) {
    for cause in causes {
        println!("Cause: {}", cause.text);
    }
    if causes.is_empty() {
        let stuck = |actor: &Actor| {
            actor.is_waiting() && !(actor.receives.is_empty() && actor.sends.is_empty())
        };
        println!(
            "{}",
            match scene.actors.iter().any(stuck) {
                true =>
                    "No cause was found among these processes. Look at those that they wait for.",
                false => "Nothing is stalled.",
            }
        );
    }
}
