//! From the `rails` setting to the network rails of this host.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    FIRST_RAIL,
    interfaces::{default_hosts, interfaces, is_forbidden, named_hosts},
};
use crate::{
    Error, Result,
    ids::RailId,
    rail::{
        contact::message::MAX_RAILS,
        rdma::{self, RdmaRail, Wanted},
    },
    settings::Settings,
};

/// One network rail.
pub struct Carrier {
    /// Unique within the endpoint.
    pub name: String,
    /// Where it listens. For a verbs rail, where its side channels may arrive.
    pub hosts: Vec<IpNet>,
    pub kind: Kind,
}

pub enum Kind {
    /// TCP that the user did not ask for, which stands by while verbs works.
    DefaultTcp,
    /// TCP on every interface.
    AnyTcp,
    /// TCP that calls only from its own addresses.
    NamedTcp,
    RdmaRail(Box<dyn RdmaRail>),
}

/// The network rails that `settings` select, in the order of their ids.
pub fn select(settings: &Settings) -> Result<Vec<Carrier>> {
    let auto = settings.rails.is_empty();
    let mut wanted: Vec<_> = if auto {
        vec!["verbs", "tcp"]
    } else {
        settings.rails.iter().map(String::as_str).filter(|&rail| rail != "shm").collect()
    };
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    // Small messages go on the rail with the lowest id.
    wanted.sort_by_key(|rail| !rail.starts_with("verbs"));
    let failed = |error| Error::system("list the network interfaces", error);
    let interfaces = match interfaces() {
        Err(ban) if is_forbidden(&ban) => {
            return do_without(failed(ban), settings).map(|()| vec![]);
        }
        listed => listed.map_err(failed)?,
    };
    let mut carriers = Vec::new();
    for rail in wanted {
        let (kind, device) =
            rail.split_once(':').map_or((rail, None), |(kind, device)| (kind, Some(device)));
        let before = carriers.len();
        if kind == "verbs" {
            let first = FIRST_RAIL + before as u8;
            let wanted =
                device.map_or(if auto { Wanted::Best } else { Wanted::All }, Wanted::Named);
            for (id, fabric) in (first..=u8::MAX).zip(rdma::open(wanted, RailId(first), settings)?)
            {
                let name = fabric.name(RailId(id)).to_owned();
                carriers.push(Carrier { name, hosts: Vec::new(), kind: Kind::RdmaRail(fabric) });
            }
        } else {
            let (hosts, kind) = match device {
                Some(name) => (named_hosts(&interfaces, name)?, Kind::NamedTcp),
                None => {
                    (default_hosts(&interfaces), if auto { Kind::DefaultTcp } else { Kind::AnyTcp })
                }
            };
            carriers.extend((!hosts.is_empty()).then(|| Carrier {
                name: rail.into(),
                hosts,
                kind,
            }));
        }
        if carriers.len() == before && !auto {
            let advice = "`prepost info` says why";
            return Err(Error::Setting(
                format!("rail {rail}: this host has none; {advice}").into(),
            ));
        }
        if carriers.len() > MAX_RAILS {
            return Err(Error::Limit { what: "network rails", limit: MAX_RAILS as u64 });
        }
    }
    // Side channels use the TCP rails' addresses, if there are any.
    if carriers.iter().all(|carrier| carrier.hosts.is_empty()) {
        carriers.iter_mut().for_each(|carrier| carrier.hosts = default_hosts(&interfaces));
    }
    number_repeats(&mut carriers);
    Ok(carriers)
}

/// A sandbox's `ban` on the network is an error only if the user has asked for a network rail.
pub fn do_without(ban: Error, settings: &Settings) -> Result<()> {
    if !settings.rails.is_empty() {
        return Err(ban);
    }
    crate::log!(info, "{ban}; only peers on this host can be reached");
    Ok(())
}

/// Every address once, with each rail's first before any rail's second: an address holds only a few.
pub fn contact_hosts(carriers: &[Carrier]) -> Vec<IpAddr> {
    let mut ranked: Vec<_> = carriers.iter().flat_map(|it| it.hosts.iter().enumerate()).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    let mut hosts = Vec::new();
    for (_, host) in ranked {
        if !hosts.contains(&host.addr()) {
            hosts.push(host.addr());
        }
    }
    hosts
}

fn number_repeats(carriers: &mut [Carrier]) {
    for index in (0..carriers.len()).rev() {
        let earlier = carriers[..index].iter().filter(|it| it.name == carriers[index].name).count();
        if earlier > 0 {
            carriers[index].name += &format!("#{}", earlier + 1);
        }
    }
}
