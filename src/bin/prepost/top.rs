//! `prepost top`: a live table of the endpoints on this host, read from their status pages.

use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use prepost::internals::status::Reading;
use serde::Serialize;
use serde_json::Value;

use crate::local::{self, Process, STALL, show_time};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost top                       every endpoint of yours on this host, until Ctrl-C
  prepost top --json --count 10 4211

CREDITS is the least on any channel, and HELD the memory of unexpected messages over the budget.")]
pub struct Args {
    /// The processes to watch. One without an endpoint stands for its descendants.
    #[arg(value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// The time between views, over which rates are measured.
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Stop after this many views. The default is no end on a terminal, and one view elsewhere.
    #[arg(long, short = 'n')]
    count: Option<u64>,
    /// Print each view as one line of JSON.
    #[arg(long)]
    json: bool,
}

/// One endpoint over one interval.
#[derive(Serialize)]
struct Row {
    pid: u32,
    program: String,
    rank: Option<u32>,
    identity: String,
    state: &'static str,
    sent_per_second: f64,
    received_per_second: f64,
    bytes_sent_per_second: f64,
    channels: usize,
    least_credits: Option<u64>,
    backlog: u64,
    stall_ms: u64,
    budget_used: u64,
    budget: u64,
    /// Those that carried anything in the interval or, if none did, ever. The busiest is first.
    rails: Vec<String>,
    protocols: Vec<String>,
}

/// Each endpoint's counters, and when it reported them.
type Earlier = HashMap<String, (Instant, Value)>;

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.interval >= Duration::from_millis(50), "--interval is at least 50ms");
    let terminal = io::stdout().is_terminal();
    let mut earlier = Earlier::new();
    view(&local::select(&local::all()?, &args.pids)?, &mut earlier);
    for _ in 0..args.count.unwrap_or(if terminal { u64::MAX } else { 1 }) {
        thread::sleep(args.interval);
        let all = local::all()?;
        let rows = view(&local::select_remaining(&all, &args.pids), &mut earlier);
        let text = match (args.json, terminal) {
            (true, _) => serde_json::json!({ "endpoints": rows }).to_string() + "\n",
            (false, true) => on_screen(&table(&rows))?,
            (false, false) => table(&rows).join("\n") + "\n",
        };
        io::stdout().write_all(text.as_bytes())?;
        if rows.is_empty() && !args.pids.is_empty() {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn view(processes: &[&Process], earlier: &mut Earlier) -> Vec<Row> {
    let (before, now) = (std::mem::take(earlier), Instant::now());
    let mut rows = Vec::new();
    for process in processes {
        for endpoint in &process.endpoints {
            let reported = process.read_at.checked_sub(endpoint.age).unwrap_or(now);
            let counters = &endpoint.report.counters;
            let since = before.get(&endpoint.identity());
            let since = since.map(|(then, counters)| (reported - *then, counters));
            rows.push(row(process, endpoint, since.unwrap_or((Duration::ZERO, counters))));
            earlier.insert(endpoint.identity(), (reported, counters.clone()));
        }
    }
    rows
}

fn row(process: &Process, endpoint: &Reading, (time, before): (Duration, &Value)) -> Row {
    let (report, channels) = (&endpoint.report, &endpoint.report.channels.listed);
    let count = |counters: &Value, path: &str| counters.pointer(path).and_then(Value::as_u64);
    let total = |path: &str| count(&report.counters, path).unwrap_or(0);
    let gain = |path: &str| total(path).saturating_sub(count(before, path).unwrap_or(0));
    let rate = |gain: u64| (gain as f64 / time.as_secs_f64().max(1e-3)).round();
    let members = |group: &str, field: &str| -> Vec<_> {
        let names = report.counters[group].as_object().into_iter().flat_map(|group| group.keys());
        // A rail's name can hold a subnet, whose slash must be escaped in a JSON pointer.
        let path = |name: &String| format!("/{group}/{}{field}", name.replace('/', "~1"));
        let mut members: Vec<_> =
            names.map(|name| (gain(&path(name)), total(&path(name)), name)).collect();
        members.sort_by(|a, b| b.cmp(a));
        let moving = members.first().is_some_and(|busiest| busiest.0 > 0);
        members.retain(|&(gain, total, _)| if moving { gain > 0 } else { total > 0 });
        members
    };
    let names = |members: &[(u64, u64, &String)]| {
        members.iter().map(|member| member.2.escape_debug().to_string()).collect()
    };
    let rails = members("rails", "/bytes_sent");
    let open = report.sends.total > 0 || report.receives.listed.iter().any(|r| !r.standing);
    Row {
        pid: process.pid,
        program: process.program.clone(),
        rank: process.origin.rank,
        identity: endpoint.identity(),
        state: match () {
            () if process.stopped => "stopped",
            () if endpoint.since_poll >= STALL => "away",
            () if endpoint.quiet < STALL => "active",
            () if open => "waiting",
            () => "idle",
        },
        sent_per_second: rate(gain("/messages_sent")),
        received_per_second: rate(gain("/messages_received")),
        bytes_sent_per_second: rate(rails.iter().map(|rail| rail.0).sum()),
        channels: report.channels.total,
        least_credits: channels.iter().map(|channel| channel.credits).min(),
        backlog: channels.iter().map(|channel| channel.backlog).sum(),
        stall_ms: channels.iter().map(|channel| channel.stall_ms).max().unwrap_or(0),
        budget_used: report.budget_used,
        budget: report.budget,
        rails: names(&rails),
        protocols: names(&members("protocols", "")),
    }
}

fn table(rows: &[Row]) -> Vec<String> {
    if rows.is_empty() {
        return vec!["No endpoint is open.".into()];
    }
    let heading =
        "PID RANK PROGRAM STATE SENT/s RECV/s BYTES/s CREDITS BACKLOG STALL HELD RAIL PROTOCOL";
    let mut cells: Vec<Vec<String>> = vec![heading.split(' ').map(String::from).collect()];
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    cells.extend(rows.iter().map(|row| {
        vec![
            row.pid.to_string(),
            or_dash(row.rank.map(|rank| rank.to_string())),
            row.program.clone(),
            row.state.into(),
            scaled(row.sent_per_second, 1000.0),
            scaled(row.received_per_second, 1000.0),
            scaled(row.bytes_sent_per_second, 1000.0),
            or_dash(row.least_credits.map(|credits| credits.to_string())),
            row.backlog.to_string(),
            or_dash((row.stall_ms > 0).then(|| show_time(Duration::from_millis(row.stall_ms)))),
            [row.budget_used, row.budget].map(|bytes| scaled(bytes as f64, 1024.0)).join("/"),
            or_dash((!row.rails.is_empty()).then(|| row.rails.join("+"))),
            or_dash(row.protocols.first().cloned()),
        ]
    }));
    let width = |column: usize| cells.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..cells[0].len()).filter_map(width).collect();
    let line = |cells: &Vec<String>| {
        let padded = cells.iter().zip(&widths).map(|(cell, &width)| format!("{cell:<width$}"));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    cells.iter().map(line).collect()
}

/// At most four digits, and a prefix.
fn scaled(value: f64, step: f64) -> String {
    let power = (value.max(1.0).log(step) as usize).min(4);
    let value = value / step.powi(power as i32);
    let decimals = usize::from(power > 0 && value < 10.0);
    format!("{value:.decimals$}{}", ["", "K", "M", "G", "T"][power])
}

/// Replaces what the terminal shows with as much of `lines` as fits.
fn on_screen(lines: &[String]) -> Result<String> {
    let size = rustix::termios::tcgetwinsize(io::stdout())?;
    let [rows, columns] =
        [size.ws_row, size.ws_col].map(|n| if n == 0 { usize::MAX } else { n.into() });
    let shown = if lines.len() < rows { lines.len() } else { rows.saturating_sub(2) };
    let mut screen = String::from("\x1b[H");
    for line in &lines[..shown] {
        screen += "\x1b[2K";
        screen.extend(line.chars().take(columns).chain(['\n']));
    }
    if shown < lines.len() {
        screen += &format!("\x1b[2Kand {} more\n", lines.len() - shown);
    }
    Ok(screen + "\x1b[J")
}
