//! This host's IP addresses, and which of them a TCP rail stands for.

use std::{io, net::IpAddr, path::Path};

use if_addrs::IfAddr;
use ipnet::IpNet;

use crate::{Error, Result, rail::contact::message::MAX_HOSTS};

/// One address of one network interface.
#[derive(Clone, Debug)]
pub struct Interface {
    /// The interface's name, such as `eth0`.
    pub name: String,
    /// The address, and the length of its subnet's prefix.
    pub host: IpNet,
    /// Whether the interface is up and has a carrier.
    pub running: bool,
    /// Whether it is a bridge with no hardware under it, such as `docker0`.
    pub inner_bridge: bool,
}

/// Whether `error` is how a sandbox, or a kernel without it, refuses a kind of socket.
pub fn is_forbidden(error: &io::Error) -> bool {
    use libc::{EACCES, EAFNOSUPPORT, ENOSYS, EOPNOTSUPP, EPERM, EPROTONOSUPPORT};
    let bans = [EACCES, EAFNOSUPPORT, ENOSYS, EOPNOTSUPP, EPERM, EPROTONOSUPPORT];
    error.raw_os_error().is_some_and(|code| bans.contains(&code))
}

/// Whether the interface with that directory in sysfs is a device, or is stacked on one.
fn has_hardware(interface: &Path) -> bool {
    let entries = interface.read_dir().into_iter().flatten().flatten();
    let mut lower = entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"lower_"));
    interface.join("device").exists() || lower.any(|it| has_hardware(&it.path()))
}

fn is_inner_bridge(interface: &Path) -> bool {
    interface.join("bridge").exists() && !has_hardware(interface)
}

/// Every address that a peer could call, the likeliest first.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let usable = if_addrs::get_if_addrs()?.into_iter().filter_map(|interface| {
        let prefix = match &interface.addr {
            IfAddr::V4(host) => host.prefixlen,
            // It would need a scope, which means nothing on another host.
            IfAddr::V6(host) if host.ip.is_unicast_link_local() => return None,
            IfAddr::V6(host) => host.prefixlen,
        };
        let host = IpNet::new(interface.ip(), prefix).ok()?;
        let inner_bridge = is_inner_bridge(&Path::new("/sys/class/net").join(&interface.name));
        Some(Interface {
            host,
            inner_bridge,
            running: interface.is_oper_up(),
            name: interface.name,
        })
    });
    let mut usable: Vec<_> = usable.collect();
    usable.sort_by_key(|interface| (!interface.running, interface.host.addr().is_ipv6()));
    Ok(usable)
}

/// The addresses of plain `tcp`. Inner bridges and loopback lead to no other host, so they count
/// only where there is nothing better.
pub fn default_hosts(interfaces: &[Interface]) -> Vec<IpNet> {
    let rank = |it: &Interface| (it.host.addr().is_loopback(), it.inner_bridge);
    let best = interfaces.iter().map(rank).min();
    let chosen = interfaces.iter().filter(|it| Some(rank(it)) == best);
    chosen.map(|interface| interface.host).take(MAX_HOSTS).collect()
}

/// The addresses of `tcp:NAME`, where the name is an interface, a subnet or an address.
pub fn named_hosts(interfaces: &[Interface], name: &str) -> Result<Vec<IpNet>> {
    let bare: String = name.chars().filter(|c| !"[]".contains(*c)).collect();
    let address = bare.parse::<IpAddr>().ok();
    let subnet = bare.parse::<IpNet>().ok().or(address.map(IpNet::from));
    let chosen = |interface: &Interface| match (address, interface.host) {
        // Loopback answers to every address in its subnet.
        (Some(address), host) if address.is_loopback() && host.contains(&address) => {
            IpNet::new(address, host.prefix_len()).ok()
        }
        (_, host) if subnet.is_some_and(|subnet| subnet.contains(&host.addr())) => Some(host),
        (_, host) => interface.name.eq_ignore_ascii_case(name).then_some(host),
    };
    let hosts: Vec<_> = interfaces.iter().filter_map(chosen).take(MAX_HOSTS).collect();
    if !hosts.is_empty() {
        return Ok(hosts);
    }
    let problem = match subnet {
        Some(_) => "no interface has such an address",
        None if name.contains('/') => "that is not a subnet such as 10.0.0.0/8",
        None => "no interface of that name has an IP address",
    };
    let found: Vec<_> = interfaces.iter().map(|it| format!("{} {}", it.name, it.host)).collect();
    let found = if found.is_empty() { "none".into() } else { found.join(", ") };
    let name = name.escape_debug();
    Err(Error::Setting(format!("rail tcp:{name}: {problem}; this host has {found}").into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> Vec<Interface> {
        let all = [
            ("lo", "127.0.0.1/8"),
            ("eth0", "10.1.0.5/16"),
            ("docker0", "172.17.0.1/16"),
            ("ib0", "10.2.0.5/16"),
            ("eth0", "fd00::5/64"),
        ];
        let interface = |(name, host): (&str, &str)| Interface {
            name: name.into(),
            host: host.parse().unwrap(),
            running: true,
            inner_bridge: name == "docker0",
        };
        all.map(interface).to_vec()
    }

    fn named(name: &str) -> String {
        named_hosts(&host(), name)
            .map_or_else(|error| error.to_string(), |hosts| format!("{hosts:?}"))
    }

    #[test]
    fn a_rail_is_named_by_interface_subnet_or_address() {
        assert_eq!(named("ETH0"), "[10.1.0.5/16, fd00::5/64]");
        assert_eq!(named("10.0.0.0/8"), "[10.1.0.5/16, 10.2.0.5/16]");
        assert_eq!(named("10.2.0.5"), "[10.2.0.5/16]");
        assert_eq!(named("[FD00::]/8"), "[fd00::5/64]");
        assert_eq!(named("127.0.0.2"), "[127.0.0.2/8]");
    }

    #[test]
    fn a_name_that_fits_nothing_is_answered_with_what_there_is() {
        for (name, problem) in [
            ("eth9", "of that name"),
            ("10.3.0.0/16", "such an address"),
            ("10.0.0.0/99", "not a subnet"),
        ] {
            let error = named(name);
            assert!(
                [name, problem, "ib0 10.2.0.5/16"].iter().all(|part| error.contains(part)),
                "{error}"
            );
        }
    }

    #[test]
    fn a_bridge_is_inner_unless_a_device_lies_somewhere_under_it() {
        let root = std::env::temp_dir().join(format!("prepost-sysfs-{}", std::process::id()));
        let tree =
            ["a/bridge", "a/lower_veth0", "b/bridge", "b/lower_bond0/lower_eth0/device", "c"];
        tree.iter().for_each(|path| std::fs::create_dir_all(root.join(path)).unwrap());
        let inner = ["a", "b", "c"].map(|name| is_inner_bridge(&root.join(name)));
        std::fs::remove_dir_all(root).unwrap();
        assert_eq!(inner, [true, false, false]);
    }

    #[test]
    fn the_default_has_bridges_and_loopback_only_where_there_is_nothing_else() {
        assert_eq!(
            format!("{:?}", default_hosts(&host())),
            "[10.1.0.5/16, 10.2.0.5/16, fd00::5/64]"
        );
        assert_eq!(named("docker0"), "[172.17.0.1/16]");
        assert_eq!(format!("{:?}", default_hosts(&host()[..1])), "[127.0.0.1/8]");
    }
}
