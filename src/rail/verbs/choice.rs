//! The ports that this host has, and which of them are worth using, as sysfs tells.

use std::{cmp::Reverse, fs, path::Path};

/// A port, as `verbs:DEVICE`, or `verbs:DEVICE:PORT` on a device that has several.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub device: String,
    pub number: u8,
    /// In Mb/s.
    rate: u64,
    is_infiniband: bool,
    /// How far it is from this process, in the kernel's measure of NUMA distance.
    distance: u64,
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// For each NUMA node, its number and how far it is from the nearest that has one of our CPUs.
fn distances(sysfs: &Path, is_ours: impl Fn(usize) -> bool) -> Vec<(u64, u64)> {
    let folder = sysfs.join("devices/system/node");
    let numbered = |names: Vec<String>, prefix| {
        names
            .iter()
            .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
            .collect::<Vec<u64>>()
    };
    let mut nodes = numbered(names_in(&folder), "node");
    nodes.sort_unstable();
    let mut distances: Vec<_> = nodes.iter().map(|&node| (node, u64::MAX)).collect();
    for node in nodes.iter().map(|node| folder.join(format!("node{node}"))) {
        if numbered(names_in(&node), "cpu").into_iter().any(|cpu| is_ours(cpu as usize)) {
            let row = read(node.join("distance"));
            for ((_, least), far) in distances.iter_mut().zip(row.split(' ').flat_map(str::parse)) {
                *least = u64::min(*least, far);
            }
        }
    }
    distances
}

impl Port {
    /// Every port of every InfiniBand or RoCE device, by name. `is_ours` says where we may run.
    pub fn all(sysfs: &Path, is_ours: impl Fn(usize) -> bool) -> Vec<Self> {
        let class = sysfs.join("class/infiniband");
        let mut devices = names_in(&class);
        // Other kinds, such as iWARP and EFA, have no reliable connections of InfiniBand's sort.
        devices.retain(|device| read(class.join(device).join("node_type")).ends_with(": CA"));
        let distances = if devices.is_empty() { Vec::new() } else { distances(sysfs, is_ours) };
        let mut ports = Vec::new();
        for device in devices {
            let folder = class.join(&device);
            let node = read(folder.join("device/numa_node")).parse().ok();
            let distance =
                distances.iter().find(|it| Some(it.0) == node).map_or(u64::MAX, |it| it.1);
            let numbers = names_in(folder.join("ports"));
            for number in numbers.iter().filter_map(|number| number.parse::<u8>().ok()) {
                let value = |name| read(folder.join(format!("ports/{number}/{name}")));
                let rate = value("rate").split(' ').next().and_then(|it| it.parse::<f64>().ok());
                let suffix = if numbers.len() == 1 { String::new() } else { format!(":{number}") };
                ports.push(Self {
                    name: format!("verbs:{device}{suffix}"),
                    device: device.clone(),
                    number,
                    rate: (rate.unwrap_or(0.0) * 1000.0) as u64,
                    is_infiniband: value("link_layer") == "InfiniBand",
                    distance,
                });
            }
        }
        ports.sort_by(|a, b| a.place().cmp(&b.place()));
        ports
    }

    fn place(&self) -> (&str, u8) {
        (&self.device, self.number)
    }

    pub fn is_named(&self, text: &str) -> bool {
        [self.device.clone(), format!("{}:{}", self.device, self.number)]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(text))
    }
}

/// Up to `most` of the ports that `open` takes: the fastest kind, and of that the nearest. They come
/// by name, since a process's Nth pairs with its peer's Nth.
pub fn best<T>(
    mut ports: Vec<Port>,
    most: usize,
    mut open: impl FnMut(&Port) -> Option<T>,
) -> Vec<T> {
    let kind = |port: &Port| Reverse((port.rate, port.is_infiniband));
    ports.sort_by_key(|port| (kind(port), port.distance));
    let mut chosen: Vec<(Port, T)> = Vec::new();
    for port in ports {
        if chosen.len() < most && chosen.first().is_none_or(|first| kind(&first.0) == kind(&port)) {
            chosen.extend(open(&port).map(|opened| (port, opened)));
        }
    }
    chosen.sort_by(|a, b| a.0.place().cmp(&b.0.place()));
    chosen.into_iter().map(|(_, opened)| opened).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const IB: &str = "InfiniBand";
    const ETHERNET: &str = "Ethernet";

    /// A made-up host with four NUMA nodes on two sockets, and CPU N on node N. Each port is its
    /// device, its number, its rate, its link layer and its node.
    fn host(ports: &[(&str, u8, &str, &str, i32)]) -> tempfile::TempDir {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: String, text: String| {
            let path = sysfs.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text + "\n").unwrap();
        };
        let rows = ["10 12 32 32", "12 10 32 32", "32 32 10 12", "32 32 12 10"];
        for (node, row) in rows.into_iter().enumerate() {
            write(format!("devices/system/node/node{node}/distance"), row.into());
            write(format!("devices/system/node/node{node}/cpulist"), node.to_string());
            write(format!("devices/system/node/node{node}/cpu{node}/online"), "1".into());
        }
        for &(device, number, rate, layer, node) in ports {
            let folder = format!("class/infiniband/{device}");
            let kind = if device.starts_with("iwarp") { "4: RNIC" } else { "1: CA" };
            write(format!("{folder}/node_type"), kind.into());
            write(format!("{folder}/device/numa_node"), node.to_string());
            write(format!("{folder}/ports/{number}/rate"), format!("{rate} Gb/sec (4X)"));
            write(format!("{folder}/ports/{number}/link_layer"), layer.into());
        }
        sysfs
    }

    /// What a process on `cpus` gets, when the ports in `down` cannot be opened.
    fn chosen(host: &tempfile::TempDir, cpus: &[usize], down: &[&str]) -> String {
        let ports = Port::all(host.path(), |cpu| cpus.contains(&cpu));
        let name = |port: &Port| Some(port.name["verbs:".len()..].to_owned());
        best(ports, 2, |port| name(port).filter(|it| !down.contains(&it.as_str()))).join(" ")
    }

    #[test]
    fn a_slow_port_that_sorts_first_is_used_only_if_the_fast_one_is_down() {
        let host = host(&[("mlx5_an0", 1, "40", ETHERNET, 0), ("mlx5_ib0", 1, "200", IB, 3)]);
        assert_eq!(chosen(&host, &[0], &[]), "mlx5_ib0");
        assert_eq!(chosen(&host, &[0], &["mlx5_ib0"]), "mlx5_an0");
    }

    #[test]
    fn of_eight_ports_a_process_gets_the_two_nearest() {
        let names = [0, 1, 2, 3, 4, 5, 6, 7].map(|n| format!("mlx5_{n}"));
        let ports: Vec<_> =
            (0..).zip(&names).map(|(n, it)| (&it[..], 1, "400", IB, n / 2)).collect();
        let host = host(&ports);
        assert_eq!(chosen(&host, &[0], &[]), "mlx5_0 mlx5_1");
        assert_eq!(chosen(&host, &[3], &[]), "mlx5_6 mlx5_7");
        assert_eq!(chosen(&host, &[3], &["mlx5_6"]), "mlx5_4 mlx5_7");
        assert_eq!(chosen(&host, &[0, 1, 2, 3], &[]), "mlx5_0 mlx5_1");
    }

    #[test]
    fn ports_of_one_rate_are_not_mixed_across_link_layers_and_rates_compare_as_numbers() {
        let host = host(&[
            ("a", 1, "100", ETHERNET, 0),
            ("a", 2, "100", IB, 0),
            ("b", 1, "56", IB, -1),
            ("c", 1, "2.5", IB, 0),
            ("iwarp0", 1, "200", ETHERNET, 0),
        ]);
        assert_eq!(chosen(&host, &[0], &[]), "a:2");
        assert_eq!(chosen(&host, &[0], &["a:1", "a:2"]), "b");
    }

    #[test]
    fn a_host_with_no_devices_has_no_ports() {
        assert_eq!(chosen(&host(&[]), &[0], &[]), "");
    }
}
