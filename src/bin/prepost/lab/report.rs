//! What the lab found: a table, a recommendation, CSV files and plots.

use std::{fmt::Write, fs, path::Path};

use anyhow::{Context, Result};
use prepost::internals::show_size;

use super::trial::{Outcome, PLACES};
use crate::plot::{self, Line, Panel, Scale};

/// The share of the ceiling that a window must reach to be enough.
const ENOUGH: f64 = 0.95;
const WINDOW_AXIS: (&str, Scale) = ("window limit (vbufs)", Scale::Doubling);

pub struct Report {
    /// Sorted by size, then window, then threshold.
    pub outcomes: Vec<Outcome>,
    /// The threshold that endpoints use.
    pub threshold: usize,
}

fn megabytes(bytes: f64) -> f64 {
    bytes / 1e6
}

fn by_window(outcomes: &[Outcome]) -> impl Iterator<Item = &[Outcome]> {
    outcomes.chunk_by(|a, b| a.trial.window == b.trial.window)
}

impl Report {
    fn by_size(&self) -> impl Iterator<Item = &[Outcome]> {
        self.outcomes.chunk_by(|a, b| a.trial.size == b.trial.size)
    }

    /// Those of `outcomes` that have the threshold that endpoints use.
    fn usual<'a>(&self, outcomes: &'a [Outcome]) -> impl Iterator<Item = &'a Outcome> + Clone {
        outcomes.iter().filter(|outcome| outcome.trial.threshold == self.threshold)
    }

    /// The smallest window that is nearly as fast as any, for one size.
    fn choice<'a>(&self, outcomes: &'a [Outcome]) -> &'a Outcome {
        let best = self.usual(outcomes).map(|it| it.throughput).fold(0.0, f64::max);
        self.usual(outcomes).find(|it| it.throughput >= ENOUGH * best).unwrap_or(&outcomes[0])
    }

    pub fn print(&self) {
        let trial = self.outcomes[0].trial;
        println!(
            "Simulated link: {:?} one way, {} Gbit/s. Senders: {}. Receiver: {:?} a message.",
            trial.link.latency,
            trial.link.bandwidth as f64 / 125e6,
            trial.senders,
            trial.receiver_time
        );
        for outcomes in self.by_size() {
            println!("\nMB/s for {}, at each return threshold", messages(outcomes[0].trial.size));
            for (number, row) in by_window(outcomes).enumerate() {
                if number == 0 {
                    print!("{:>6}", "window");
                    row.iter().for_each(|it| print!("{:>10}%", it.trial.threshold));
                    println!("{:>13}{:>10}", "closed form", "memory");
                }
                print!("{:>6}", row[0].trial.window);
                row.iter().for_each(|it| print!("{:>11.2}", megabytes(it.throughput)));
                let memory = self.usual(row).map(|it| it.memory).max().unwrap_or(0);
                let closed_form = megabytes(row[0].trial.closed_form());
                println!("{closed_form:>13.2}{:>10}", show_size(memory as u64));
            }
        }
        self.recommend();
    }

    fn recommend(&self) {
        let choices: Vec<_> = self.by_size().map(|outcomes| self.choice(outcomes)).collect();
        let window = choices.iter().map(|choice| choice.trial.window).max().unwrap_or(0);
        println!("\nRecommendation: PREPOST_WINDOW_LIMIT={window}");
        for Outcome { trial, throughput, .. } in choices {
            let share = throughput / trial.ceiling();
            println!(
                "  For {}, a window of {} reaches {:.0}% of what the link and the receiver allow.{}",
                messages(trial.size),
                trial.window,
                100.0 * share.min(1.0),
                if share < ENOUGH * ENOUGH {
                    " No window that was tried fills the link."
                } else {
                    ""
                }
            );
        }
    }

    pub fn write(&self, out: &Path) -> Result<()> {
        let windows: Vec<_> =
            self.by_size().flat_map(|it| [throughput(it), self.memory(it)]).collect();
        let choices = || self.by_size().map(|outcomes| self.choice(outcomes));
        let traces: Vec<_> = choices().map(credits).collect();

        let mut table = String::from(
            "size_bytes,window_vbufs,threshold_percent,bytes_per_second,closed_form_bytes_per_second,memory_bytes\n",
        );
        for Outcome { trial, throughput, memory, .. } in &self.outcomes {
            let (size, window, threshold) = (trial.size, trial.window, trial.threshold);
            let closed_form = trial.closed_form();
            writeln!(
                table,
                "{size},{window},{threshold},{throughput:.0},{closed_form:.0},{memory}"
            )?;
        }
        let mut trace =
            String::from("size_bytes,window_vbufs,time_ns,preposts,spent,local_credit,granted\n");
        for Outcome { trial, credits, .. } in choices() {
            for (time, [preposts, spent, local, granted]) in credits {
                writeln!(
                    trace,
                    "{},{},{},{preposts},{spent},{local},{granted}",
                    trial.size,
                    trial.window,
                    time.as_nanos()
                )?;
            }
        }
        println!();
        for (name, text) in [
            ("lab.csv", table),
            ("credits.csv", trace),
            ("window.svg", plot::svg(&windows)?),
            ("credits.svg", plot::svg(&traces)?),
        ] {
            let path = out.join(name);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            println!("Wrote {}", path.display());
        }
        Ok(())
    }

    fn memory(&self, outcomes: &[Outcome]) -> Panel {
        let point = |it: &Outcome| (it.trial.window as f64, it.memory as f64 / 1024.0);
        let points = self.usual(outcomes).map(point).collect();
        Panel {
            title: format!("The receiver's memory, {}", messages(outcomes[0].trial.size)),
            x: WINDOW_AXIS,
            y: ("posted vbufs (KiB)", Scale::Linear),
            lines: vec![Line { name: String::new(), points, reference: false }],
        }
    }
}

fn throughput(outcomes: &[Outcome]) -> Panel {
    let line = |name, reference, column: usize, value: fn(&Outcome) -> f64| {
        let point = |row: &[Outcome]| (row[0].trial.window as f64, megabytes(value(&row[column])));
        Line { name, points: by_window(outcomes).map(point).collect(), reference }
    };
    let columns = by_window(outcomes).take(1).flatten().enumerate();
    let measured = columns.map(|(column, it)| {
        line(format!("threshold {}%", it.trial.threshold), false, column, |it| it.throughput)
    });
    let closed_form = line("closed form".into(), true, 0, |it| it.trial.closed_form());
    Panel {
        title: format!("Throughput, {}", messages(outcomes[0].trial.size)),
        x: WINDOW_AXIS,
        y: ("throughput (MB/s)", Scale::Linear),
        lines: measured.chain([closed_form]).collect(),
    }
}

fn credits(Outcome { trial, credits, .. }: &Outcome) -> Panel {
    let line = |(place, name): (usize, &&str)| {
        let steps = credits.windows(2).flat_map(|pair| [pair[0], (pair[1].0, pair[0].1)]);
        let points = steps.map(|(time, places)| (time.as_secs_f64() * 1e6, places[place] as f64));
        Line { name: name.to_string(), points: points.collect(), reference: place == 0 }
    };
    Panel {
        title: format!("One sender's credits, {}, window {}", messages(trial.size), trial.window),
        x: ("time (µs)", Scale::Linear),
        y: ("credits (vbufs)", Scale::Linear),
        lines: PLACES.iter().enumerate().map(line).collect(),
    }
}

fn messages(size: usize) -> String {
    if size.is_multiple_of(1024) {
        format!("messages of {}", show_size(size as u64))
    } else {
        format!("messages of {size} bytes")
    }
}
