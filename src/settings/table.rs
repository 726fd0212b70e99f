//! Every setting that a user can name: its purpose, what it accepts, and how it is read and shown.

use super::{
    MIN_WINDOW, Settings, SingleCopy,
    value::{self, auto_or, count, show_size, size},
};
use crate::wire;

/// What the names of our environment variables begin with.
pub const PREFIX: &str = "PREPOST_";

const TEBIBYTE: usize = 1 << 40;
const A_SIZE: &str = "a size up to 1TiB, such as 65536, 64K or 32MiB";
const A_TIME: &str = "a time from 1ms to 24h, such as 500ms, 30s or 2min";
const SINGLE_COPY: [(&str, SingleCopy); 4] = [
    ("auto", SingleCopy::Auto),
    ("read", SingleCopy::Read),
    ("write", SingleCopy::Write),
    ("off", SingleCopy::Off),
];

/// One setting.
pub struct Setting {
    /// Its name in the builder.
    pub name: &'static str,
    /// What it is for, as a sentence.
    pub purpose: &'static str,
    /// The values that it takes, to follow "accepts".
    pub accepts: &'static str,
    /// Its value, as a user would type it.
    pub show: fn(&Settings) -> String,
    pub(super) read: fn(&mut Settings, &str) -> Option<()>,
}

impl Setting {
    /// Its name in the environment.
    pub fn variable(&self) -> String {
        format!("{PREFIX}{}", self.name.to_ascii_uppercase())
    }
}

fn show_auto(value: Option<impl ToString>) -> String {
    value.map_or("auto".into(), |value| value.to_string())
}

/// All the settings, in the order of the manual.
pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "rails",
        purpose: "The ways to reach peers.",
        accepts: "auto, or a comma-separated list of shm, tcp, tcp:INTERFACE, tcp:SUBNET, verbs \
                  and verbs:DEVICE",
        show: |s| show_auto(Some(s.rails.join(",")).filter(|rails| !rails.is_empty())),
        read: |s, text| auto_or(text, value::rails).map(|v| s.rails = v.unwrap_or_default()),
    },
    Setting {
        name: "budget",
        purpose: "Memory for messages that arrive before their receive is posted.",
        accepts: A_SIZE,
        show: |s| show_size(s.budget),
        read: |s, text| size(text, 0..=TEBIBYTE).map(|v| s.budget = v as u64),
    },
    Setting {
        name: "overdraft",
        purpose: "Bytes a second by which the budget grows while a peer is stuck on it.",
        accepts: "off, or a size up to 1TiB, such as 4MiB",
        show: |s| if s.overdraft == 0 { "off".into() } else { show_size(s.overdraft) },
        read: |s, text| {
            let off = (value::switch(text) == Some(false)).then_some(0);
            off.or(size(text, 0..=TEBIBYTE)).map(|v| s.overdraft = v as u64)
        },
    },
    Setting {
        name: "pool_limit",
        purpose: "Memory for windows and rings, beyond each channel's floor.",
        accepts: A_SIZE,
        show: |s| show_size(s.pool_limit as u64),
        read: |s, text| size(text, 0..=TEBIBYTE).map(|v| s.pool_limit = v),
    },
    Setting {
        name: "window_limit",
        purpose: "The most buffers posted for one peer on one rail.",
        accepts: "a number from 4 to 256",
        show: |s| s.window_limit.to_string(),
        read: |s, text| count(text, MIN_WINDOW..=wire::MAX_WINDOW).map(|v| s.window_limit = v),
    },
    Setting {
        name: "rings",
        purpose: "How many peers may have a fast-path ring at once.",
        accepts: "a number from 0 to 1024",
        show: |s| s.rings.to_string(),
        read: |s, text| count(text, 0..=1024).map(|v| s.rings = v),
    },
    Setting {
        name: "eager_limit",
        purpose: "The longest message that is sent without a rendezvous.",
        accepts: "auto, or a size up to 64KiB",
        show: |s| show_auto(s.eager_limit.map(|bytes| show_size(bytes as u64))),
        read: |s, text| auto_or(text, |t| size(t, 0..=wire::MAX_EAGER)).map(|v| s.eager_limit = v),
    },
    Setting {
        name: "single_copy",
        purpose: "Which ends of a rendezvous may copy straight between the two buffers.",
        accepts: "auto, read, write or off",
        show: |s| format!("{:?}", s.single_copy).to_ascii_lowercase(),
        read: |s, text| value::word(text, &SINGLE_COPY).map(|v| s.single_copy = v),
    },
    Setting {
        name: "headroom",
        purpose: "Bytes left free before each lent payload, for the caller's own header.",
        accepts: "a size up to 4KiB",
        show: |s| show_size(s.headroom as u64),
        read: |s, text| size(text, 0..=4096).map(|v| s.headroom = v),
    },
    Setting {
        name: "lend_limit",
        purpose: "The longest message that a receive with no buffer of its own takes.",
        accepts: A_SIZE,
        show: |s| show_size(s.lend_limit),
        read: |s, text| size(text, 0..=TEBIBYTE).map(|v| s.lend_limit = v as u64),
    },
    Setting {
        name: "idle",
        purpose: "How long a peer must be quiet before its window and ring are taken back.",
        accepts: A_TIME,
        show: |s| humantime::format_duration(s.idle).to_string(),
        read: |s, text| value::duration(text).map(|v| s.idle = v),
    },
    Setting {
        name: "timeout",
        purpose: "The longest outage of the network that a connection is to survive.",
        accepts: A_TIME,
        show: |s| humantime::format_duration(s.timeout).to_string(),
        read: |s, text| value::duration(text).map(|v| s.timeout = v),
    },
    Setting {
        name: "stats",
        purpose: "Where each endpoint keeps its counters, as one JSON file.",
        accepts: "the path of a directory",
        show: |s| s.stats.as_ref().map(|path| path.display().to_string()).unwrap_or_default(),
        read: |s, text| (!text.is_empty()).then(|| s.stats = Some(text.into())),
    },
    Setting {
        name: "profile",
        purpose: "Whether that file also has the traffic to each peer, and the time waited for each.",
        accepts: "on or off",
        show: |s| if s.profile { "on" } else { "off" }.into(),
        read: |s, text| value::switch(text).map(|v| s.profile = v),
    },
    Setting {
        name: "tcp_ports",
        purpose: "The TCP ports to listen on.",
        accepts: "auto, a port, or a range such as 50000-50100",
        show: |s| show_auto(s.tcp_ports.as_ref().map(|p| format!("{}-{}", p.start(), p.end()))),
        read: |s, text| auto_or(text, value::ports).map(|v| s.tcp_ports = v),
    },
    Setting {
        name: "open_registers",
        purpose: "Whether peers of other users and on other hosts may write registers.",
        accepts: "on or off",
        show: |s| if s.open_registers { "on" } else { "off" }.into(),
        read: |s, text| value::switch(text).map(|v| s.open_registers = v),
    },
    Setting {
        name: "verbs_ports",
        purpose: "How many of the fastest and nearest RDMA ports the default rails have.",
        accepts: "a number from 1 to 16",
        show: |s| s.verbs_ports.to_string(),
        read: |s, text| count(text, 1..=16).map(|v| s.verbs_ports = v),
    },
    Setting {
        name: "verbs_partition",
        purpose: "The InfiniBand partition key.",
        accepts: "auto, or a key such as 0x8001",
        show: |s| show_auto(s.verbs_partition.map(|key| format!("{key:#06x}"))),
        read: |s, text| auto_or(text, value::partition).map(|v| s.verbs_partition = v),
    },
    Setting {
        name: "verbs_service_level",
        purpose: "The RDMA service level.",
        accepts: "a number from 0 to 15",
        show: |s| s.verbs_service_level.to_string(),
        read: |s, text| count(text, 0..=15).map(|v| s.verbs_service_level = v as u8),
    },
    Setting {
        name: "verbs_traffic_class",
        purpose: "The RDMA traffic class: four times the DSCP, plus the ECN bits.",
        accepts: "auto, or a number from 0 to 255",
        show: |s| show_auto(s.verbs_traffic_class),
        read: |s, text| auto_or(text, |t| t.parse().ok()).map(|v| s.verbs_traffic_class = v),
    },
    Setting {
        name: "verbs_gid",
        purpose: "The index of the RDMA port's GID.",
        accepts: "auto, or a number from 0 to 255",
        show: |s| show_auto(s.verbs_gid),
        read: |s, text| auto_or(text, |t| t.parse().ok()).map(|v| s.verbs_gid = v),
    },
    Setting {
        name: "verbs_mtu",
        purpose: "The RDMA path MTU.",
        accepts: "auto, 256, 512, 1024, 2048 or 4096",
        show: |s| show_auto(s.verbs_mtu),
        read: |s, text| {
            let mtu = |t: &str| size(t, 256..=4096).filter(|mtu| mtu.is_power_of_two());
            auto_or(text, mtu).map(|v| s.verbs_mtu = v.map(|mtu| mtu as u32))
        },
    },
    Setting {
        name: "verbs_shared_queue",
        purpose: "Whether all peers on an RDMA port share one receive queue.",
        accepts: "auto, on or off",
        show: |s| show_auto(s.verbs_shared_queue.map(|on| if on { "on" } else { "off" })),
        read: |s, text| auto_or(text, value::switch).map(|v| s.verbs_shared_queue = v),
    },
];
