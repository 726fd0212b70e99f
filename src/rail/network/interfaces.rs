//! This host's IP addresses, and which of them a TCP rail stands for.

use std::net::IpAddr;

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
}

/// Every address that a peer could call, the likeliest first.
pub fn interfaces() -> Result<Vec<Interface>> {
    let all = if_addrs::get_if_addrs()
        .map_err(|error| Error::system("list the network interfaces", error))?;
    let usable = all.into_iter().filter_map(|interface| {
        let prefix = match &interface.addr {
            IfAddr::V4(host) => host.prefixlen,
            // It would need a scope, which means nothing on another host.
            IfAddr::V6(host) if host.ip.is_unicast_link_local() => return None,
            IfAddr::V6(host) => host.prefixlen,
        };
        let host = IpNet::new(interface.ip(), prefix).ok()?;
        Some(Interface { host, running: interface.is_oper_up(), name: interface.name })
    });
    let mut usable: Vec<_> = usable.collect();
    usable.sort_by_key(|interface| (!interface.running, interface.host.addr().is_ipv6()));
    Ok(usable)
}

/// The addresses of plain `tcp`: loopback only where there is nothing else.
pub fn default_hosts(interfaces: &[Interface]) -> Vec<IpNet> {
    let hosts = interfaces.iter().map(|interface| interface.host);
    let alone = hosts.clone().all(|host| host.addr().is_loopback());
    hosts.filter(|host| alone || !host.addr().is_loopback()).take(MAX_HOSTS).collect()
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
            ("ib0", "10.2.0.5/16"),
            ("eth0", "fd00::5/64"),
        ];
        let interface = |(name, host): (&str, &str)| Interface {
            name: name.into(),
            host: host.parse().unwrap(),
            running: true,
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
    fn the_default_has_loopback_only_where_there_is_nothing_else() {
        assert_eq!(
            format!("{:?}", default_hosts(&host())),
            "[10.1.0.5/16, 10.2.0.5/16, fd00::5/64]"
        );
        assert_eq!(format!("{:?}", default_hosts(&host()[..1])), "[127.0.0.1/8]");
    }
}
