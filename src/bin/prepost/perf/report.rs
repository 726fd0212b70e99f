//! Shows figures as they come: a table or JSON, progress on a terminal, and a plot at the end.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use prepost::internals::show_size;
use serde::Serialize;

use super::{test::Test, traffic::Traffic};
use crate::plot::{self, Line, Panel, Scale};

#[derive(Serialize)]
pub struct Figure {
    pub test: Test,
    pub size: usize,
    pub value: f64,
    pub unit: &'static str,
    #[serde(flatten)]
    pub traffic: Traffic,
}

pub struct Report {
    json: bool,
    plot: Option<PathBuf>,
    progress: ProgressBar,
    rows: Vec<Vec<Figure>>,
}

impl Report {
    pub fn new(tests: &[Test], sizes: usize, json: bool, plot: Option<PathBuf>) -> Result<Self> {
        // Tried now, so that a bad path does not cost the user a run.
        if let Some(path) = &plot {
            let file = File::options().create(true).append(true).open(path);
            file.with_context(|| format!("cannot write {path:?}"))?;
        }
        let progress = ProgressBar::new((tests.len() * sizes) as u64)
            .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?)
            .with_finish(ProgressFinish::AndClear);
        Ok(Self { json, plot, progress, rows: Vec::new() })
    }

    pub fn begin(&self, test: Test, size: usize) {
        self.progress.inc(1);
        self.progress.set_message(format!("{test} at {}", show_size(size as u64)));
    }

    /// Takes the figures for one size.
    pub fn row(&mut self, figures: Vec<Figure>) -> Result<()> {
        let lines = if self.json {
            figures.iter().map(serde_json::to_string).collect::<Result<_, _>>()?
        } else {
            let heading = self.rows.is_empty().then(|| heading(&figures));
            heading.into_iter().chain([line(&figures)]).collect::<Vec<_>>()
        };
        self.progress.suspend(|| println!("{}", lines.join("\n")));
        self.rows.push(figures);
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let Some(path) = self.plot else { return Ok(()) };
        let column = |test| self.rows.iter().map(|row| &row[test]).collect();
        let panels: Vec<_> = (0..self.rows[0].len()).map(|test| panel(column(test))).collect();
        fs::write(&path, plot::svg(&panels)?).with_context(|| format!("cannot write {path:?}"))
    }
}

fn panel(mut figures: Vec<&Figure>) -> Panel {
    figures.sort_by_key(|figure| figure.size);
    let last = figures[figures.len() - 1];
    let (y, divisor) = match last.unit {
        "ns" => (("microseconds", Scale::Log), 1000.0),
        "Mmsg/s" => (("million messages a second", Scale::Log), 1.0),
        unit => ((unit, Scale::Linear), 1.0),
    };
    let points = figures.iter().map(|f| (f.size as f64, f.value / divisor)).collect();
    Panel {
        title: format!("{} on {}", last.test, last.traffic.rails.join(", ")),
        x: match last.test {
            Test::Match => ("posted receives", Scale::Log),
            _ => ("message size (bytes)", Scale::Doubling),
        },
        y,
        lines: vec![Line { name: last.test.to_string(), points, reference: false }],
    }
}

fn title(figure: &Figure) -> String {
    format!("{} ({})", figure.test, figure.unit)
}

fn heading(figures: &[Figure]) -> String {
    let titles: String = figures.iter().map(|figure| format!("  {:>14}", title(figure))).collect();
    format!("{:>9}{titles}  {:8}  protocol", "size", "rail")
}

fn line(figures: &[Figure]) -> String {
    let cell = |figure: &Figure| {
        // At least three significant digits, down to 0.001.
        let decimals = (2.0 - figure.value.log10().floor()).clamp(0.0, 5.0) as usize;
        format!("  {:>1$.decimals$}", figure.value, title(figure).len().max(14))
    };
    let names = |pick: fn(&Traffic) -> &Vec<String>| {
        let names: BTreeSet<_> = figures.iter().flat_map(|f| pick(&f.traffic).clone()).collect();
        Vec::from_iter(names).join(", ")
    };
    let size = match figures[0].test {
        Test::Match => figures[0].size.to_string(),
        _ => show_size(figures[0].size as u64),
    };
    let cells: String = figures.iter().map(cell).collect();
    let protocols = names(|traffic| &traffic.protocols)
        .replace("rendezvous, rendezvous_", "rendezvous by ")
        .replace(", rendezvous_", " and ")
        .replace('_', " ");
    format!("{size:>9}{cells}  {:8}  {protocols}", names(|traffic| &traffic.rails))
}
