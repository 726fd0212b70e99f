//! The verbs rail: reliable connections over InfiniBand and RoCE, one rail for each port.

mod adapter;
mod arena;
mod closing;
mod commons;
mod control;
mod fast_path;
mod ffi;
mod link;
mod opening;
mod port;
mod rail;
mod receives;
mod ring;
mod sends;
mod transfers;

use self::{adapter::Adapter, commons::pinning, ffi::Device, port::Station};
use super::fabric::Fabric;
use crate::{Error, Result, error::Fault, ids::RailId, settings::Settings};

/// A port, as `verbs:DEVICE`, or `verbs:DEVICE:PORT` on a device that has several.
struct Port {
    name: String,
    device: String,
    number: u8,
}

impl Port {
    /// Every port of every device. A device that cannot be opened counts as having one.
    fn all() -> Result<Vec<Self>, Fault> {
        let mut ports = Vec::new();
        for device in Device::names().map_err(|error| Fault::system("list RDMA devices", error))? {
            let count = Device::open(&device).map_or(1, |device| device.limits.phys_port_cnt);
            ports.extend((1..=count).map(|number| {
                let port = if count == 1 { String::new() } else { format!(":{number}") };
                Self { name: format!("verbs:{device}{port}"), device: device.clone(), number }
            }));
        }
        Ok(ports)
    }

    fn is_named(&self, text: &str) -> bool {
        [self.device.clone(), format!("{}:{}", self.device, self.number)]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(text))
    }

    /// The rail and its description, or the reason why there is none. Each port opens the device
    /// anew, so that it gets every asynchronous event.
    fn open(&self, id: RailId, settings: &Settings) -> Result<(Adapter, String), String> {
        let device =
            Device::open(&self.device).map_err(|e| pinning("open the device", e).to_string())?;
        let state = device.port(self.number).map_err(|e| format!("cannot query the port: {e}"))?;
        let station = Station::choose(&state, settings)?;
        let adapter = Adapter::new(&device, self.number, (id, self.name.clone()), settings)
            .map_err(|fault| fault.to_string())?;
        let shared = adapter.commons.shared.is_some();
        let queues = if shared { "one shared receive queue" } else { "a receive queue a peer" };
        Ok((adapter, format!("{station}, {queues}")))
    }
}

/// The usable ports of `device`, or of every device, with ids from `first` up.
pub fn open(
    device: Option<&str>,
    first: RailId,
    settings: &Settings,
) -> Result<Vec<Box<dyn Fabric>>> {
    let all = Port::all();
    let (mut rails, mut reasons) = (Vec::<Box<dyn Fabric>>::new(), Vec::new());
    for port in all.iter().flatten().filter(|port| device.is_none_or(|name| port.is_named(name))) {
        let Some(id) = u8::try_from(usize::from(first.0) + rails.len()).ok() else { break };
        match port.open(RailId(id), settings) {
            Ok((adapter, _)) => rails.push(Box::new(adapter)),
            Err(reason) => {
                tracing::warn!(rail = port.name, reason, "left out");
                reasons.push(reason);
            }
        }
    }
    let Some(device) = device.filter(|_| rails.is_empty()) else { return Ok(rails) };
    let reason = match all {
        Err(fault) => fault.to_string(),
        Ok(_) if !reasons.is_empty() => reasons.join("; "),
        Ok(all) if all.is_empty() => NO_DEVICE.into(),
        Ok(all) => {
            let names: Vec<_> = all.into_iter().map(|port| port.name).collect();
            format!("no such device or port; this machine has {}", names.join(", "))
        }
    };
    Err(Error::Setting(format!("rail verbs:{device}: {reason}").into()))
}

/// Each port's rail name, with a description or the reason why it cannot be used.
pub fn survey(settings: &Settings) -> Vec<(String, Result<String, String>)> {
    let describe = |port: Port| {
        let description = port.open(RailId(0), settings).map(|(_, description)| description);
        (port.name, description)
    };
    match Port::all() {
        Ok(ports) if !ports.is_empty() => ports.into_iter().map(describe).collect(),
        Ok(_) => vec![("verbs".into(), Err(NO_DEVICE.into()))],
        Err(fault) => vec![("verbs".into(), Err(fault.to_string()))],
    }
}

const NO_DEVICE: &str = "this machine has no InfiniBand or RoCE device";
