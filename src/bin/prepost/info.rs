//! `prepost info`: the rails that an endpoint gets on this host, why it gets no others, the GPUs and the MPIs.

use std::{env, process::ExitCode};

use anyhow::Result;
use prepost::{
    Builder, SingleCopy, cuda,
    internals::{
        Settings,
        rail::{
            Rails,
            network::interfaces::{Interface, interfaces},
            rdma,
        },
    },
};
use serde::Serialize;

use crate::mpi;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  prepost info
  PREPOST_RAILS=shm,tcp:10.0.0.0/8 prepost info --json")]
pub struct Args {
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
}

const NOT_SELECTED: &str = "PREPOST_RAILS does not select it";

#[derive(Default, Serialize)]
struct Report {
    rails: Vec<Used>,
    left_out: Vec<LeftOut>,
    gpus: Vec<Used>,
    mpis: Vec<mpi::survey::Found>,
    /// Why no endpoint can be opened with these settings.
    error: Option<String>,
}

#[derive(Serialize)]
struct Used {
    name: String,
    description: String,
}

#[derive(Serialize)]
struct LeftOut {
    name: String,
    reason: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = Builder::default().settings()?;
    let mut report = Report { mpis: mpi::survey::survey(), ..survey(&settings) };
    survey_gpus(&settings, &mut report);
    if args.json {
        println!("{}", serde_json::to_string(&report)?);
    } else {
        print("Rails", report.rails.iter().map(|rail| (&rail.name, &rail.description)));
        print("GPUs", report.gpus.iter().map(|gpu| (&gpu.name, &gpu.description)));
        print("Left out", report.left_out.iter().map(|rail| (&rail.name, &rail.reason)));
        let describe = |mpi: &mpi::survey::Found| {
            let port = mpi.port.map_or("no port fits".into(), |port| format!("port {port}"));
            let reason = mpi.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            format!("{}, {port}{reason}", mpi.launcher.escape_debug())
        };
        let texts: Vec<_> = report.mpis.iter().map(describe).collect();
        print("MPIs on the PATH", report.mpis.iter().map(|mpi| &mpi.name).zip(&texts));
    }
    report.error.map_or(Ok(ExitCode::SUCCESS), |error| Err(anyhow::Error::msg(error)))
}

fn survey(settings: &Settings) -> Report {
    let (mut report, ports) = (Report::default(), rdma::survey(settings));
    let rails = Rails::open(settings).map_err(|error| report.error = Some(error.to_string())).ok();
    let mut listening = Vec::new();
    for (rails, name) in rails.iter().flat_map(|rails| rails.names().map(move |it| (rails, it))) {
        let port = ports.iter().find(|(port, _)| name.split('#').next() == Some(port));
        let description = match port {
            Some((_, Ok(text) | Err(text))) => text.clone(),
            None if name == "shm" => "peers on this host, in this network namespace".into(),
            None => {
                let hosts = rails.hosts(name).iter();
                listening.extend(hosts.clone().map(|host| host.addr()));
                hosts.map(ToString::to_string).collect::<Vec<_>>().join(", ")
            }
        };
        report.rails.push(Used { name: name.into(), description });
    }

    let unused = if rails.is_some() { NOT_SELECTED } else { "usable" };
    let others = [("shm".to_owned(), Ok(String::new()))].into_iter().chain(ports);
    for (name, outcome) in others.filter(|(name, _)| report.rails.iter().all(|it| it.name != *name))
    {
        let is_spare = unused == NOT_SELECTED && settings.rails.is_empty() && name != "shm";
        let unused =
            if is_spare { "other ports are faster or nearer, or come first" } else { unused };
        report.left_out.push(LeftOut { name, reason: outcome.err().unwrap_or(unused.into()) });
    }
    let has_tcp = rails.as_ref().map(|rails| rails.names().any(|name| name.starts_with("tcp")));
    let is_banned = settings.rails.is_empty() && has_tcp == Some(false);
    let every = rails.is_some_and(|rails| rails.names().any(|name| name == "tcp"));
    let interfaces = interfaces().unwrap_or_else(|error| {
        let reason = format!("cannot list the network interfaces: {error}");
        report.left_out.push(LeftOut { name: "tcp".into(), reason });
        Vec::new()
    });
    for Interface { name, host, running, inner_bridge } in interfaces {
        let reason = match (every, host.addr().is_loopback()) {
            _ if listening.contains(&host.addr()) => continue,
            _ if !running => "the interface is down",
            (true, true) => "loopback reaches no other host",
            (true, false) if inner_bridge => "a bridge with no hardware reaches no other host",
            (true, false) => "the address is not ready or is forbidden, or the rail is full",
            (false, _) if is_banned => "this process may not listen there",
            (false, _) => unused,
        };
        report
            .left_out
            .push(LeftOut { name: format!("tcp:{name}"), reason: format!("{host}: {reason}") });
    }
    report
}

fn survey_gpus(settings: &Settings, report: &mut Report) {
    let mut leave_out =
        |name: &str, reason| report.left_out.push(LeftOut { name: name.into(), reason });
    let gpus = cuda::gpus().map_err(|error| leave_out("cuda", error.to_string()));
    if gpus.is_ok() && env::var_os("CUDA_VISIBLE_DEVICES").is_some() {
        let reason = "CUDA_VISIBLE_DEVICES may hide some, and messages from those are staged";
        leave_out("other GPUs", reason.into());
    }
    let way = match settings.single_copy {
        _ if report.rails.iter().all(|rail| rail.name != "shm") => "all is staged, without shm",
        SingleCopy::Auto | SingleCopy::Read => {
            "one copy by CUDA IPC within this host; staged between hosts, and for managed, pool \
             and virtual memory"
        }
        _ => "all is staged, because of PREPOST_SINGLE_COPY",
    };
    let describe = |(number, gpu): (usize, cuda::Gpu)| Used {
        name: format!("cuda:{number}"),
        description: format!("{}, GPU-{}: {way}", gpu.name, hex::encode(gpu.uuid)),
    };
    report.gpus = gpus.into_iter().flatten().enumerate().map(describe).collect();
}

fn print<'a>(heading: &str, rows: impl Iterator<Item = (&'a String, &'a String)>) {
    for (index, (name, text)) in rows.enumerate() {
        if index == 0 {
            println!("{heading}:");
        }
        println!("  {:<16} {text}", name.escape_debug().to_string());
    }
}
