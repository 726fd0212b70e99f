//! What must hold at every step, and what must hold once all is over. Each check sets the
//! engine's own accounts against what the network or the other end sees.

use std::time::Duration;

use prepost::internals::{
    Audit, ChannelAudit, FLOOR, LinkId,
    matching::EAGER_CREDIT_FLOOR,
    rail::sim::{Host, LinkState},
    wire::FRAME,
};

use super::{cluster::Cluster, scenario::Scenario};

/// The most that `host` may hold of unexpected messages, once the run has lasted for `elapsed`.
pub fn budget_bound(scenario: &Scenario, host: usize, elapsed: Duration) -> u64 {
    let settings = &scenario.settings[host];
    let overdraft = (settings.overdraft as f64 * elapsed.as_secs_f64()) as u64;
    settings.budget + EAGER_CREDIT_FLOOR * scenario.settings.len() as u64 + overdraft
}

fn audits(cluster: &Cluster) -> Vec<Option<Audit>> {
    cluster.nodes.iter().map(|node| node.endpoint.borrow().as_ref().map(|it| it.audit())).collect()
}

fn channel(audit: &Audit, link: LinkId) -> Option<&ChannelAudit> {
    audit.channels.iter().find(|channel| channel.link == link)
}

pub fn at_every_step(cluster: &Cluster) {
    let audits = audits(cluster);
    for (host, audit) in audits.iter().enumerate() {
        let Some(audit) = audit else { continue };
        let settings = &cluster.scenario.settings[host];
        let (mut beyond_floors, mut rings) = (0, 0);
        for ours in &audit.channels {
            let link = cluster.network.link(Host(host), ours.link);
            let vbufs = link.posted + link.landed;
            assert_eq!(
                vbufs,
                usize::from(ours.ledger.preposts()),
                "host {host} miscounts its preposts"
            );
            assert!(link.carved.is_none_or(|carved| carved == vbufs), "host {host} leaked a vbuf");
            assert!(vbufs <= settings.window_limit, "host {host} is over its window limit");
            beyond_floors += vbufs.saturating_sub(FLOOR.into()) * FRAME;
            if link.ring {
                let rail = usize::from(ours.link.rail.0);
                beyond_floors += cluster.scenario.fabrics[rail].abilities.ring_bytes;
                rings += 1;
            }
            if let Some((far, far_link)) = link.far
                && !cluster.network.is_tainted(Host(host), far)
                && let Some(theirs) = audits[far.0].as_ref().and_then(|it| channel(it, far_link))
            {
                assert_conserved(host, ours, theirs, link);
            }
        }
        assert!(beyond_floors <= audit.reserved, "host {host} has posted more than it reserved");
        assert!(audit.reserved <= settings.pool_limit, "host {host} is over its pool limit");
        assert!(rings <= settings.rings, "host {host} has too many rings");

        let bound = budget_bound(&cluster.scenario, host, cluster.network.now());
        let promised = audit.held + audit.peers.iter().map(|peer| peer.allowed).sum::<u64>();
        assert!(promised <= bound, "host {host} holds or has allowed {promised} bytes of {bound}");
    }
}

/// Every vbuf that `ours` has posted is a credit that is in exactly one place.
fn assert_conserved(host: usize, ours: &ChannelAudit, theirs: &ChannelAudit, link: LinkState) {
    // The floor is granted by the start of the link, which may still be on its way.
    let credit = if theirs.up { theirs.ledger.remote_credit() } else { FLOOR };
    let grants_in_flight = ours.ledger.grants().0.wrapping_sub(theirs.ledger.grants().1);
    let credits = [credit, grants_in_flight, ours.ledger.local_credit()].map(usize::from);
    assert_eq!(
        credits.iter().sum::<usize>() + link.coming,
        link.posted,
        "credits are not conserved at host {host}: {ours:?} {theirs:?} {link:?}"
    );
}

/// The rails on which two hosts have a link that both can use.
pub fn working_rails(cluster: &Cluster, a: usize, b: usize) -> Vec<usize> {
    let audits = audits(cluster);
    let (Some(ours), Some(theirs)) = (&audits[a], &audits[b]) else { return Vec::new() };
    let works = |ours: &&ChannelAudit| {
        let far = cluster.network.link(Host(a), ours.link).far.filter(|far| far.0 == Host(b));
        ours.up && far.and_then(|far| channel(theirs, far.1)).is_some_and(|theirs| theirs.up)
    };
    ours.channels.iter().filter(works).map(|it| it.link.rail.0.into()).collect()
}

/// Nothing is left over, and all that idle peers were given has come back.
pub fn at_rest(cluster: &Cluster) {
    let audits = audits(cluster);
    for (host, audit) in audits.iter().enumerate() {
        let Some(audit) = audit else { continue };
        let node = &cluster.nodes[host];
        let Audit { held, overdrawn, lent, reserved, rings, requests, unexpected, parts, .. } =
            *audit;
        let left = [held, overdrawn, lent].map(|bytes| bytes as usize);
        let left =
            left.iter().chain(&[reserved, rings, requests, unexpected, parts]).sum::<usize>();
        assert!(left == 0, "host {host} has something left over: {audit:?}");
        for link in cluster.network.links(Host(host)) {
            let state = cluster.network.link(Host(host), link);
            let idle = state.posted == usize::from(FLOOR) && !state.ring && state.exposed == 0;
            let used = state.far.is_some() && channel(audit, link).is_some();
            assert!(idle && used, "host {host} has left a link like this: {state:?}");
        }
        for ours in &audit.peers {
            let other = node.host_of(ours.peer);
            assert!(
                ours.envelopes == 0 && !ours.withholds && ours.allowed <= EAGER_CREDIT_FLOOR,
                "host {host}: {ours:?}"
            );
            let us = audits[other].as_ref().and_then(|audit| {
                audit.peers.iter().find(|it| cluster.nodes[other].host_of(it.peer) == host)
            });
            let us = us.unwrap_or_else(|| panic!("host {host} is connected to {other} in vain"));
            assert_eq!(
                ours.allowed, us.eager_credit,
                "hosts {host} and {other} differ on eager credit"
            );
            assert!(
                ours.allowed >= EAGER_CREDIT_FLOOR / 2,
                "host {other} has not got its floor back"
            );
            let mended =
                working_rails(cluster, host, other).len() == cluster.scenario.fabrics.len();
            let owed = cluster.fully_linked.contains(&(host, other));
            assert!(mended || !owed, "hosts {host} and {other} have not mended a link");
        }
        assert!(node.memory.regions(host).all(|it| it.is_released()), "a region is never released");
        assert!(node.retired.iter().all(|it| it.is_blank()), "host {host} wrote where it must not");
    }
}
