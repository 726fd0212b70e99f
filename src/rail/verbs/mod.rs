//! The verbs rail: reliable connections over InfiniBand and RoCE, one rail for each port.

mod adapter;
mod arena;
mod cache;
mod choice;
mod closing;
mod control;
mod fast_path;
mod ffi;
mod link;
mod opening;
mod port;
mod rail;
mod receives;
mod resources;
mod ring;
mod sends;
mod transfers;

use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

use self::{adapter::Adapter, choice::Port, ffi::Device, port::Station, resources::pinning};
use super::rdma::{RdmaRail, Wanted};
use crate::{Error, Result, ids::RailId, settings::Settings};

fn ports() -> Vec<Port> {
    let cpus = sched_getaffinity(None).ok();
    let is_ours = |cpu| cpus.as_ref().is_none_or(|it| cpu < CpuSet::MAX_CPU && it.is_set(cpu));
    Port::all(Path::new("/sys"), is_ours)
}

/// The rail and its description, or the reason why there is none. Each port opens the device anew,
/// so that it gets every asynchronous event.
fn open_port(port: &Port, settings: &Settings) -> Result<(Adapter, String), String> {
    let device =
        Device::open(&port.device).map_err(|e| pinning("open the device", e).to_string())?;
    let state = device.port(port.number).map_err(|e| format!("cannot query the port: {e}"))?;
    let station = Station::choose(&state, settings)?;
    let adapter = Adapter::new(&device, port.number, port.name.clone(), settings)
        .map_err(|fault| fault.to_string())?;
    let shared = adapter.resources.shared.is_some();
    let queues = if shared { "one shared receive queue" } else { "a receive queue a peer" };
    Ok((adapter, format!("{station}, {queues}")))
}

/// The usable ports among those that are `wanted`, with ids from `first` up.
pub fn open(
    wanted: Wanted<'_>,
    first: RailId,
    settings: &Settings,
) -> Result<Vec<Box<dyn RdmaRail>>> {
    let (all, mut reasons) = (ports(), Vec::new());
    let open = |port: &Port| {
        let opened = open_port(port, settings).map_err(|reason| {
            crate::log!(debug, rail = port.name, reason, "left out");
            reasons.push(reason);
        });
        opened.ok().map(|(adapter, _)| adapter)
    };
    let adapters = match wanted {
        Wanted::Best => choice::best(all.clone(), settings.verbs_ports, open),
        Wanted::All => all.iter().filter_map(open).collect(),
        Wanted::Named(name) => all.iter().filter(|it| it.is_named(name)).filter_map(open).collect(),
    };
    if let (Wanted::Named(device), true) = (wanted, adapters.is_empty()) {
        let names: Vec<_> = all.into_iter().map(|port| port.name).collect();
        let reason = match (reasons.is_empty(), names.is_empty()) {
            (false, _) => reasons.join("; "),
            (_, true) => NO_DEVICE.into(),
            _ => format!("no such device or port; this machine has {}", names.join(", ")),
        };
        return Err(Error::Setting(format!("rail verbs:{device}: {reason}").into()));
    }
    let number = |(id, mut adapter): (u8, Adapter)| -> Box<dyn RdmaRail> {
        adapter.id = RailId(id);
        Box::new(adapter)
    };
    Ok((first.0..=u8::MAX).zip(adapters).map(number).collect())
}

/// Each port's rail name, with a description or the reason why it cannot be used.
pub fn survey(settings: &Settings) -> Vec<(String, Result<String, String>)> {
    let describe = |port: Port| {
        let description = open_port(&port, settings).map(|(_, description)| description);
        (port.name, description)
    };
    let all: Vec<_> = ports().into_iter().map(describe).collect();
    if all.is_empty() { vec![("verbs".into(), Err(NO_DEVICE.into()))] } else { all }
}

const NO_DEVICE: &str = "this machine has no InfiniBand or RoCE device";
