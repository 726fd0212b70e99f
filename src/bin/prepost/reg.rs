//! `prepost reg`: reads and writes the registers of running endpoints.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use prepost::{
    Address, Endpoint, Error, PeerId, Refusal, Register,
    internals::{identity_of, parse_size},
    limits::REGISTER_TARGETS,
};
use serde_json::json;

use crate::{addresses, local};

/// The most channels that `list` shows, so that it ends whatever a target claims.
const CHANNELS_LISTED: u64 = 4096;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost reg list 4211
  prepost reg read messages_sent 4211 4212
  prepost reg write budget 64M 4211
  prepost reg read peers addresses.txt

A target is the id of a process of yours, PID/N for the Nth endpoint of a process, counting from 0,
or a file with an address on each line; - is standard input. Results come in the order of the
targets, and name an address by its identity. A target answers when it polls.")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// How long to wait for silent targets.
    #[arg(long, global = true, default_value = "2s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print one JSON object a line.
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show all the registers of each target or, with no target, what each register means.
    #[command(after_help = "Example:\n  prepost reg list 4211")]
    List {
        /// Process ids, or files of addresses: up to 64 endpoints.
        #[arg(value_name = "TARGET", value_delimiter = ',')]
        targets: Vec<String>,
    },
    /// Read one register of each target.
    #[command(after_help = "Example:\n  prepost reg read channel.0.credits 4211 4212")]
    Read {
        /// Its name or number.
        register: Register,
        /// Process ids, or files of addresses: up to 64 endpoints.
        #[arg(value_name = "TARGET", required = true, value_delimiter = ',')]
        targets: Vec<String>,
    },
    /// Write one register of each target, and show what it then holds.
    #[command(after_help = "Example:\n  prepost reg write log_level 4 4211")]
    Write {
        /// Its name or number.
        register: Register,
        /// A number, such as 128, 0xff or 64M.
        #[arg(value_parser = number)]
        value: u64,
        /// Process ids, or files of addresses: up to 64 endpoints.
        #[arg(value_name = "TARGET", required = true, value_delimiter = ',')]
        targets: Vec<String>,
    },
}

fn number(text: &str) -> Result<u64> {
    let text = text.trim().to_ascii_lowercase();
    let value = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok().or_else(|| parse_size(&text)),
    };
    value.context("expected a number of at most 64 bits, such as 128, 0xff or 64M")
}

/// One target, and its values up to its first error.
struct Target {
    name: String,
    peer: Result<PeerId>,
    values: Vec<(Register, u64)>,
}

pub fn run(Args { action, timeout, json }: Args) -> Result<ExitCode> {
    let (Action::List { targets } | Action::Read { targets, .. } | Action::Write { targets, .. }) =
        &action;
    if targets.is_empty() {
        Register::all(1).for_each(|register| explain(register, json));
        return Ok(ExitCode::SUCCESS);
    }
    targets.iter().try_for_each(|name| addresses::refuse_in(name))?;
    let targets = targets.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
    let targets: Vec<_> = targets.flat_map(resolve).collect();
    ensure!(!targets.is_empty(), "no target is named");
    ensure!(targets.len() <= REGISTER_TARGETS, "past the limit of {REGISTER_TARGETS} targets");
    let mut endpoint = Endpoint::new()?;
    let targets = targets.into_iter().map(|(name, address)| Target {
        name,
        peer: address.and_then(|address| Ok(endpoint.insert(&address)?)),
        values: Vec::new(),
    });
    let mut session = Session { targets: targets.collect(), endpoint, timeout };
    match action {
        Action::List { .. } => session.list()?,
        Action::Read { register, .. } => session.ask(register, None, false)?,
        Action::Write { register, value, .. } => session.ask(register, Some(value), false)?,
    }
    session.targets.iter().for_each(|target| target.print(json));
    let answered = session.targets.iter().all(|target| target.peer.is_ok());
    Ok(if answered { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn explain(register: Register, json: bool) {
    let (number, meaning) = (register.0, register.meaning().unwrap_or_default());
    if json {
        let name = register.to_string();
        println!("{}", json!({ "register": name, "number": number, "meaning": meaning }));
    } else {
        println!("{number:>3}  {register:<20} {meaning}");
    }
}

/// The endpoints that the argument `name` stands for, each with the name to print.
fn resolve(name: &str) -> Vec<(String, Result<Address>)> {
    let alone = |address| (name.escape_debug().to_string(), address);
    let (pid, index) = name.split_once('/').unwrap_or((name, "0"));
    if let Some((pid, index)) = pid.parse().ok().zip(index.parse().ok()) {
        return vec![alone(of_process(pid, index))];
    }
    let named = |address| match address {
        Ok(address) => (identity_of(&address).to_string(), Ok(address)),
        error => alone(error),
    };
    match addresses::read(name)
        .map(|all| all.take(REGISTER_TARGETS + 1).map(named).collect::<Vec<_>>())
    {
        Ok(all) if all.is_empty() => vec![alone(Err(anyhow!("it holds no address")))],
        Ok(all) => all,
        Err(error) => vec![alone(Err(error))],
    }
}

fn of_process(pid: u32, index: usize) -> Result<Address> {
    let process = local::process(pid)?;
    let endpoints =
        process.with_context(|| format!("process {pid} has no endpoint open"))?.endpoints;
    let endpoint = endpoints.get(index);
    let last = endpoints.len() - 1;
    Ok(endpoint
        .with_context(|| format!("the last endpoint of process {pid} is {pid}/{last}"))?
        .address)
}

struct Session {
    endpoint: Endpoint,
    targets: Vec<Target>,
    timeout: Duration,
}

impl Session {
    fn list(&mut self) -> Result<()> {
        Register::all(0).try_for_each(|register| self.ask(register, None, true))?;
        let values = self.targets.iter().flat_map(|target| &target.values);
        let counts = values.filter(|value| value.0 == Register::CHANNELS).map(|value| value.1);
        let channels = counts.max().unwrap_or(0).min(CHANNELS_LISTED) as u32;
        let mut registers = Register::all(channels).skip(Register::all(0).count());
        registers.try_for_each(|register| self.ask(register, None, true))
    }

    /// Asks the targets that have not failed, so that a silent one costs only one deadline.
    fn ask(&mut self, register: Register, write: Option<u64>, may_lack: bool) -> Result<()> {
        let live = |target: &Target| target.peer.as_ref().ok().copied();
        let peers: Vec<_> = self.targets.iter().filter_map(live).collect();
        let results = match write {
            Some(value) => {
                self.endpoint.write_register(&peers, register, value, Some(self.timeout))
            }
            None => self.endpoint.read_register(&peers, register, Some(self.timeout)),
        }?;
        let asked = self.targets.iter_mut().filter(|target| target.peer.is_ok());
        for (target, result) in asked.zip(results) {
            match result {
                Ok(value) => target.values.push((register, value)),
                Err(Error::Refused { reason: Refusal::UnknownRegister, .. }) if may_lack => {}
                Err(Error::Refused { reason, .. }) => {
                    target.peer = Err(anyhow!("{register}: {reason}"))
                }
                Err(Error::TimedOut) => {
                    let waited = humantime::format_duration(self.timeout);
                    target.peer = Err(anyhow!(
                        "no answer within {waited}; `prepost why` tells whether it polls"
                    ));
                }
                Err(error) => target.peer = Err(error.into()),
            }
        }
        Ok(())
    }
}

impl Target {
    fn print(&self, json: bool) {
        let name = &self.name;
        for &(register, value) in &self.values {
            let is_identity = register == Register::IDENTITY
                || register.of_channel(0) == Some(Register::CHANNEL_PEER);
            match (json, register.to_string()) {
                (true, register) => {
                    println!("{}", json!({ "target": name, "register": register, "value": value }));
                }
                (false, register) if is_identity => {
                    println!("{name}  {register:<20} {value:#018x}")
                }
                (false, register) => println!("{name}  {register:<20} {value}"),
            }
        }
        match &self.peer {
            Err(error) if json => {
                println!("{}", json!({ "target": name, "error": format!("{error:#}") }))
            }
            Err(error) => println!("{name}  error: {error:#}"),
            Ok(_) => {}
        }
    }
}
