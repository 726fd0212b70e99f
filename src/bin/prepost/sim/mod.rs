//! `prepost sim`: the shipped engine under random traffic and faults, one seed at a time.
//!
//! A seed picks a [`scenario`], which a [`cluster`] plays out. The [`invariants`] are checked at
//! every step, and at the end the history is replayed against the [`model`]. A check that fails
//! panics, as the simulated rails do and as a bug in the engine might, so all are caught alike.

/// Prints a line of the story, if it was asked for.
macro_rules! note {
    ($history:expr, $($text:tt)*) => {
        if $history.verbose {
            println!("{:>6}  {}", $history.step, format_args!($($text)*));
        }
    };
}

mod buffer;
mod calm;
mod cluster;
mod completion;
mod history;
mod invariants;
mod model;
mod node;
mod receives;
mod regions;
mod scenario;
mod workload;

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    process::ExitCode,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use cluster::Cluster;
use indicatif::ProgressBar;
use scenario::Scenario;
use tracing::subscriber::NoSubscriber;

/// The real time after which a seed is taken to be looping inside the engine.
const PATIENCE: Duration = Duration::from_secs(120);
/// The run ends after so many failures.
const FAILURES: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost sim --seeds 0..1000
  prepost sim --seeds 417 --verbose     replay one seed, step by step")]
pub struct Args {
    /// The seeds to run: A..B, which leaves out B, or a single one.
    #[arg(long, value_name = "A..B", default_value = "0..1000", value_parser = seeds)]
    seeds: Range<u64>,
    /// Print each scenario, and every call, fault and completion.
    #[arg(long, short)]
    verbose: bool,
}

fn seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let number = |text: &str| text.trim().replace(['_', ','], "").parse::<u64>().ok();
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first).zip(number(end)),
        None => number(text).and_then(|seed| Some((seed, seed.checked_add(1)?))),
    };
    let seeds = seeds.map(|(first, end)| first..end).filter(|seeds| !seeds.is_empty());
    seeds.ok_or("give one seed, such as 417, or A..B with A less than B, such as 0..1000")
}

pub fn run(args: Args) -> Result<ExitCode> {
    // The engine warns of every peer that it loses, and here that is no news.
    let _silence = (!args.verbose).then(|| tracing::subscriber::set_default(NoSubscriber::new()));
    let started = Instant::now();
    let progress = ProgressBar::new(args.seeds.end - args.seeds.start);
    let watchdog = watch();
    let (mut passed, mut failed, mut messages, mut steps) = (0u64, 0, 0, 0);
    let mut withheld = 0;
    for seed in args.seeds {
        watchdog.send(seed)?;
        let mut cluster = Cluster::new(Scenario::new(seed), args.verbose);
        if catch_unwind(AssertUnwindSafe(|| cluster.play())).is_ok() {
            passed += 1;
            withheld += u64::from(!cluster.history.withholders.is_empty());
            messages += cluster.history.messages.len();
            steps += cluster.history.step;
        } else {
            failed += 1;
            progress.suspend(|| report(seed, &format!("failed at step {}", cluster.history.step)));
            // Dropping it would call an engine that is in no state for that.
            std::mem::forget(cluster);
        }
        if failed == FAILURES {
            break;
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    let seconds = started.elapsed().as_secs_f64();
    println!(
        "{passed} passed, {failed} failed: {messages} messages, {steps} steps, \
         {withheld} seeds with withheld messages, {seconds:.1} s"
    );
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn report(seed: u64, what: &str) {
    eprintln!("seed {seed} {what}; replay it with: prepost sim --seeds {seed} --verbose");
}

/// Ends the process if a seed that is sent here is not followed by another in good time.
fn watch() -> mpsc::Sender<u64> {
    let (watchdog, seeds) = mpsc::channel();
    thread::spawn(move || {
        let mut seed = 0;
        loop {
            match seeds.recv_timeout(PATIENCE) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    report(seed, "does not end");
                    std::process::exit(1);
                }
            }
        }
    });
    watchdog
}
