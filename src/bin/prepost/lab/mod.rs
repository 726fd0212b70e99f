//! `prepost lab`: which window a link needs, found by running the engine on the simulated rail.

mod link;
mod report;
mod trial;

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::value_parser;
use indicatif::ProgressBar;
use link::{Link, Preset};
use prepost::{
    Builder,
    internals::{FLOOR, parse_size, wire::MAX_WINDOW},
};
use trial::Trial;

/// Longer messages ask no more of a window than this one does.
const LONGEST: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost lab --link ethernet
  prepost lab --latency 5us --bandwidth 25Gbit --sizes 64,4K --senders 8 --out plots")]
pub struct Args {
    /// The kind of link, for its latency and bandwidth.
    #[arg(long, value_enum, ignore_case = true, default_value = "infiniband")]
    link: Preset,
    /// The one-way latency, such as 1.5us, in place of the link's.
    #[arg(long, value_name = "TIME", value_parser = link::time)]
    latency: Option<Duration>,
    /// The bandwidth, such as 100Gbit or 12.5GB/s, in place of the link's.
    #[arg(long, value_name = "RATE", value_parser = link::bandwidth)]
    bandwidth: Option<u64>,
    /// Message sizes, up to 1MiB.
    #[arg(long, alias = "size", value_delimiter = ',', default_value = "2000", value_parser = size)]
    sizes: Vec<usize>,
    /// How many senders share the receiver, up to 256.
    #[arg(long, default_value = "1", value_parser = value_parser!(u16).range(1..=256))]
    senders: u16,
    /// How long the receiver works on each message, without polling.
    #[arg(long, value_name = "TIME", default_value = "0ns", value_parser = link::time)]
    receiver_time: Duration,
    /// The windows to try, in vbufs.
    #[arg(long, value_delimiter = ',', default_value = "4,8,16,32,64,128,256", value_parser = window)]
    windows: Vec<usize>,
    /// The return thresholds to try, in percent of the window.
    #[arg(long, value_delimiter = ',', default_value = "25,50,75", value_parser = threshold)]
    thresholds: Vec<usize>,
    /// A directory to write lab.csv, credits.csv and the SVG plots in.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn size(text: &str) -> Result<usize, &'static str> {
    let size = parse_size(text).filter(|size| (1..=LONGEST).contains(size));
    size.map(|size| size as usize).ok_or("a size is from 1 to 1MiB, such as 64 or 4K")
}

fn window(text: &str) -> Result<usize, String> {
    let allowed = usize::from(FLOOR)..=MAX_WINDOW;
    let window = text.trim().parse().ok().filter(|window| allowed.contains(window));
    window.ok_or(format!("a window is a number from {FLOOR} to {MAX_WINDOW}"))
}

fn threshold(text: &str) -> Result<usize, &'static str> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    percent.filter(|percent| (1..=100).contains(percent)).ok_or("a threshold is from 1 to 100")
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let defaults = Builder::default().settings()?;
    if let Some(out) = &args.out {
        fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    }
    // The recommendation is for the threshold that endpoints really use.
    args.thresholds.push(defaults.return_percent.into());
    for list in [&mut args.sizes, &mut args.windows, &mut args.thresholds] {
        list.sort_unstable();
        list.dedup();
    }
    let preset = args.link.link();
    let link = Link {
        latency: args.latency.unwrap_or(preset.latency),
        bandwidth: args.bandwidth.unwrap_or(preset.bandwidth),
    };
    let count = args.sizes.len() * args.windows.len() * args.thresholds.len();
    let progress = ProgressBar::new(count as u64);
    let mut outcomes = Vec::new();
    for &size in &args.sizes {
        for &window in &args.windows {
            for &threshold in &args.thresholds {
                let (senders, receiver_time) = (args.senders.into(), args.receiver_time);
                let trial = Trial { link, senders, receiver_time, size, window, threshold };
                outcomes.push(trial.run(&defaults)?);
                progress.inc(1);
            }
        }
    }
    progress.finish_and_clear();
    let report = report::Report { outcomes, threshold: defaults.return_percent.into() };
    report.print();
    if let Some(out) = &args.out {
        report.write(out)?;
    }
    Ok(ExitCode::SUCCESS)
}
