//! Gathers settings from the program and from the environment, and checks them.

use std::{
    env,
    io::{self, Write},
    ops::RangeInclusive,
    path::PathBuf,
    sync::Once,
    time::Duration,
};

use super::{
    SETTINGS, Settings, SingleCopy,
    table::{PREFIX, Setting},
};
use crate::{Error, Result};

/// Read by the command line tool, and so no misspelling.
const LOG: &str = "PREPOST_LOG";

/// Settings for a new endpoint.
///
/// A setting takes its value from the first of these that gives one: a method of the builder, its
/// `PREPOST_*` variable, [`set_default`](Self::set_default), the built-in default. Values are
/// checked when the endpoint is opened. `prepost settings` lists them all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    defaults: Vec<(String, String)>,
    chosen: Vec<(String, String)>,
    stats: Option<PathBuf>,
    port: Option<&'static str>,
}

impl Builder {
    /// For a port of the engine to another interface: its name in the file of counters.
    pub fn port(mut self, name: &'static str) -> Self {
        self.port = Some(name);
        self
    }

    pub(crate) fn port_name(&self) -> &'static str {
        self.port.unwrap_or("rust")
    }

    /// Sets a setting by name, from the text that its variable would hold: `set("budget", "8M")`.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.chosen.push((name.into(), value.to_string()));
        self
    }

    /// Like [`set`](Self::set), but the environment overrides it.
    pub fn set_default(mut self, name: &str, value: impl ToString) -> Self {
        self.defaults.push((name.into(), value.to_string()));
        self
    }

    /// The ways to reach peers, such as `"shm,tcp:eth0"`. By default each peer gets the best.
    pub fn rails(self, list: &str) -> Self {
        self.set("rails", list)
    }

    /// Bytes for messages that arrive before their receive is posted.
    pub fn budget(self, bytes: u64) -> Self {
        self.set("budget", bytes)
    }

    /// How fast the budget grows while a peer is stuck on it. Zero, the default, keeps it fixed.
    pub fn overdraft(self, bytes_per_second: u64) -> Self {
        self.set("overdraft", bytes_per_second)
    }

    /// Bytes for windows and rings, beyond each channel's floor.
    pub fn pool_limit(self, bytes: usize) -> Self {
        self.set("pool_limit", bytes)
    }

    /// The most buffers posted for one peer on one rail: from 4 to 256.
    pub fn window_limit(self, buffers: usize) -> Self {
        self.set("window_limit", buffers)
    }

    /// How many peers may have a fast-path ring at once. Zero turns the fast path off.
    pub fn rings(self, peers: usize) -> Self {
        self.set("rings", peers)
    }

    /// The longest message that is sent without a rendezvous: at most 64 KiB.
    pub fn eager_limit(self, bytes: usize) -> Self {
        self.set("eager_limit", bytes)
    }

    /// Which ends of a rendezvous may copy straight between the two buffers.
    pub fn single_copy(self, ends: SingleCopy) -> Self {
        self.set("single_copy", format!("{ends:?}"))
    }

    /// Bytes left free before each lent payload: at most 4096.
    pub fn headroom(self, bytes: usize) -> Self {
        self.set("headroom", bytes)
    }

    /// The longest message that a receive with no buffer of its own takes.
    pub fn lend_limit(self, bytes: u64) -> Self {
        self.set("lend_limit", bytes)
    }

    /// How long a peer must be quiet before its window and ring are taken back.
    pub fn idle(self, time: Duration) -> Self {
        self.set("idle", humantime::format_duration(time))
    }

    /// The longest outage of the network that a connection is to survive.
    pub fn timeout(self, time: Duration) -> Self {
        self.set("timeout", humantime::format_duration(time))
    }

    /// Where the endpoint keeps its counters, as one JSON file.
    pub fn stats(mut self, directory: impl Into<PathBuf>) -> Self {
        self.stats = Some(directory.into());
        self
    }

    /// Whether that file also has the traffic to each peer, and the time waited for each.
    pub fn profile(self, keep: bool) -> Self {
        self.set("profile", if keep { "on" } else { "off" })
    }

    /// The TCP ports to listen on.
    pub fn tcp_ports(self, ports: RangeInclusive<u16>) -> Self {
        self.set("tcp_ports", format!("{}-{}", ports.start(), ports.end()))
    }

    /// Whether any peer may write [registers](crate::Register). By default only the same user on
    /// the same host may.
    pub fn open_registers(self, open: bool) -> Self {
        self.set("open_registers", open)
    }

    /// How many of the fastest and nearest RDMA ports the default rails have: from 1 to 16.
    pub fn verbs_ports(self, ports: usize) -> Self {
        self.set("verbs_ports", ports)
    }

    /// The InfiniBand partition key. By default it is the port's first as a full member.
    pub fn verbs_partition(self, key: u16) -> Self {
        self.set("verbs_partition", format!("{key:#x}"))
    }

    /// The RDMA service level: from 0 to 15.
    pub fn verbs_service_level(self, level: u8) -> Self {
        self.set("verbs_service_level", level)
    }

    /// The RDMA traffic class. By default it is 106 on RoCE v2, and otherwise 0.
    pub fn verbs_traffic_class(self, class: u8) -> Self {
        self.set("verbs_traffic_class", class)
    }

    /// The index of the RDMA port's GID. By default it is chosen by its type.
    pub fn verbs_gid(self, index: u8) -> Self {
        self.set("verbs_gid", index)
    }

    /// The RDMA path MTU: a power of two from 256 to 4096. By default it is the port's.
    pub fn verbs_mtu(self, bytes: u32) -> Self {
        self.set("verbs_mtu", bytes)
    }

    /// Whether all peers on an RDMA port share one receive queue. By default they do if they can.
    pub fn verbs_shared_queue(self, shared: bool) -> Self {
        self.set("verbs_shared_queue", shared)
    }

    /// The checked settings, for the project's own tests and tools.
    #[doc(hidden)]
    pub fn settings(&self) -> Result<Settings> {
        static WARNED: Once = Once::new();
        // Not through `tracing`: most programs have no subscriber, and nobody would see it.
        WARNED.call_once(|| {
            for (name, _) in env::vars_os() {
                if let Some(warning) = misspelling(&name.to_string_lossy()) {
                    let _ = io::stderr().write_all(warning.as_bytes());
                }
            }
        });
        self.settings_in(|variable| env::var_os(variable).map(|value| value.into_string().ok()))
    }

    /// `environment` gives a variable if it is set, with its value if that is text.
    pub(super) fn settings_in(
        &self,
        environment: impl Fn(&str) -> Option<Option<String>>,
    ) -> Result<Settings> {
        let mut settings = Settings::default();
        for (name, value) in &self.defaults {
            settings.set(name, value)?;
        }
        for setting in SETTINGS {
            let variable = setting.variable();
            match environment(&variable) {
                Some(Some(value)) if value.trim().is_empty() => {}
                Some(Some(value)) => settings.read(setting, &variable, &value)?,
                Some(None) => {
                    return Err(Error::Setting(format!("{variable} is not UTF-8").into()));
                }
                None => {}
            }
        }
        for (name, value) in &self.chosen {
            settings.set(name, value)?;
        }
        settings.stats = self.stats.clone().or(settings.stats);
        Ok(settings)
    }
}

impl Settings {
    /// Checks `value`, and gives it to the setting called `name`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let plain = plain_name(name);
        let Some(setting) = SETTINGS.iter().find(|setting| setting.name == plain) else {
            let advice = advice(&plain, |setting| setting.name.into());
            return Err(Error::Setting(format!("there is no setting {name:?}; {advice}").into()));
        };
        self.read(setting, &format!("the setting {}", setting.name), value)
    }

    fn read(&mut self, setting: &Setting, called: &str, value: &str) -> Result<()> {
        (setting.read)(self, value.trim()).ok_or_else(|| {
            Error::Setting(format!("{called} is {value:?}, but accepts {}", setting.accepts).into())
        })
    }
}

fn plain_name(name: &str) -> String {
    let name = name.trim().to_ascii_uppercase().replace('-', "_");
    name.strip_prefix(PREFIX).unwrap_or(&name).to_ascii_lowercase()
}

/// What to tell a user who wrote the unknown name `plain`.
fn advice(plain: &str, spell: fn(&Setting) -> String) -> String {
    let scored =
        SETTINGS.iter().map(|setting| (strsim::jaro_winkler(plain, setting.name), setting));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, setting)) if likeness > 0.8 => format!("did you mean {}?", spell(setting)),
        _ => "`prepost settings` lists them".into(),
    }
}

/// The line of warning for a variable that looks like ours and is not.
pub(super) fn misspelling(variable: &str) -> Option<String> {
    let known = || variable == LOG || SETTINGS.iter().any(|setting| setting.variable() == variable);
    (variable.to_ascii_uppercase().starts_with(PREFIX) && !known()).then(|| {
        let advice = advice(&plain_name(variable), Setting::variable);
        format!("prepost: warning: {} is not a setting; {advice}\n", variable.escape_debug())
    })
}
