//! `prepost perf`: measures two real processes, through the public API.
//!
//! The leader orders each test and reports it. The follower is a second `prepost perf --listen`,
//! which the leader starts unless it was given the address of one.

mod cores;
mod device;
mod one_sided;
mod pair;
mod report;
mod tagged;
mod test;
mod traffic;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use prepost::internals::parse_size;

use self::{
    cores::Cores,
    pair::{Memory, Order, Pair},
    report::Report,
    test::Test,
};
use crate::addresses;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost perf                            latency, rate and bandwidth over a range of sizes
  prepost perf latency --size 8 --json    one figure
  prepost perf --plot sweep.svg           the table, and a picture of it
  PREPOST_RAILS=tcp:lo prepost perf       the same over TCP

Between two hosts:
  a$ prepost perf --listen
  b$ prepost perf --connect -           and paste the address that the first has printed")]
pub struct Args {
    /// The test to run [default: a table of latency, rate and bandwidth]
    #[arg(ignore_case = true)]
    test: Option<Test>,
    /// Message sizes, such as 8,64K,4MiB; for `match`, the number of receives
    #[arg(short, long, value_delimiter = ',', value_parser = size)]
    size: Vec<usize>,
    /// Send from a buffer that the engine has allocated, which a local peer reads directly
    #[arg(long)]
    shared: bool,
    /// Where both sides have their buffers
    #[arg(long, ignore_case = true, default_value = "host", conflicts_with = "shared")]
    memory: Memory,
    /// Print one JSON object a line, for each figure
    #[arg(long)]
    json: bool,
    /// Draw the figures against size, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// The least time for one round; a figure is the median of nine
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = round)]
    round: Duration,
    /// The CPUs for the two sides, such as 0,2 [default: the first two cores allowed]
    #[arg(long, value_name = "A,B")]
    cpus: Option<Cores>,
    /// Print an address, and serve the one `prepost perf --connect` that is given it
    #[arg(long, conflicts_with_all = ["test", "size", "shared", "memory", "json", "plot", "round", "connect"])]
    listen: bool,
    /// Measure against a `prepost perf --listen`, whose address is in FILE; - is standard input
    #[arg(long, value_name = "FILE")]
    connect: Option<String>,
}

fn size(text: &str) -> Result<usize> {
    Ok(parse_size(text).context("expected a size such as 8, 64K or 4MiB")?.try_into()?)
}

fn round(text: &str) -> Result<Duration> {
    let round = humantime::parse_duration(&text.to_ascii_lowercase())?;
    ensure!(round <= Duration::from_secs(60), "a round takes at most a minute");
    Ok(round)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let cores = args.cpus.map_or_else(Cores::choose, Ok)?;
    if args.listen {
        cores.pin_follower()?;
        Pair::follow()?;
        return Ok(ExitCode::SUCCESS);
    }

    let tests = args.test.map_or(vec![Test::Latency, Test::Rate, Test::Bandwidth], |t| vec![t]);
    let sizes = if args.size.is_empty() { tests[0].usual_sizes() } else { args.size };
    for test in &tests {
        sizes.iter().try_for_each(|&size| test.check_size(size))?;
    }
    if args.memory == Memory::Cuda {
        tests.iter().try_for_each(|&test| device::check(test))?;
    }
    let first =
        |file: String| addresses::read(&file)?.next().context("--connect got no address")?;
    let listener = args.connect.map(first).transpose()?;
    let mut report = Report::new(&tests, sizes.len(), args.json, args.plot)?;

    cores.pin_leader()?;
    let mut pair = Pair::lead(listener, cores)?;
    for size in sizes {
        let figures = tests.iter().map(|&test| {
            report.begin(test, size);
            pair.order(Order {
                test,
                size,
                round: args.round,
                shared: args.shared,
                memory: args.memory,
            })
        });
        let figures = figures.collect::<Result<_>>()?;
        report.row(figures)?;
    }
    pair.finish()?;
    report.finish()?;
    Ok(ExitCode::SUCCESS)
}
