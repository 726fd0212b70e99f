//! An adapter's keys to regions: fetched on first use, kept, and recalled with the region.
#![allow(unsafe_code)]

use std::{collections::BTreeMap, time::Duration};

use super::{direct, outbox::Outbox};
use crate::{
    channel::Channel,
    error::Fault,
    ids::LinkId,
    protocol::{Core, connection::Peers},
    rail::Rail,
    region::Lease,
    wire::{Direct, Extent, Remote},
};

/// The most keys that an initiator has of one peer.
const KEYS: usize = 64;
/// How long a recalled key lasts if the peer does not poll.
const GRACE: Duration = Duration::from_secs(1);

/// What an adapter's key is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub link: LinkId,
    pub key: u64,
    pub put: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Asked,
    Open {
        size: u64,
        region: Remote,
    },
    /// The target would not open it.
    Closed,
    /// It goes back when its transfers have ended.
    Recalled,
}

#[derive(Debug)]
struct Kept {
    name: Name,
    standing: Standing,
    transfers: usize,
}

/// How an operation can use the adapter.
pub enum Lookup {
    /// At this address.
    Open(Remote),
    /// Once the key has come.
    Asked,
}

/// The initiator's keys, oldest first.
#[derive(Debug, Default)]
pub struct Keys(Vec<Kept>);

impl Keys {
    fn find(&mut self, name: Name) -> Option<&mut Kept> {
        self.0.iter_mut().find(|kept| kept.name == name)
    }

    /// `None` if the adapter cannot reach `extent`. Asks for a key that is not known.
    pub fn look_up(&mut self, name: Name, extent: Extent, outbox: &mut Outbox) -> Option<Lookup> {
        match self.find(name).map(|kept| kept.standing) {
            Some(Standing::Asked) => Some(Lookup::Asked),
            Some(Standing::Open { size, region }) if extent.fits(size) => {
                let address = region.address.checked_add(extent.offset)?;
                Some(Lookup::Open(Remote { address, ..region }))
            }
            Some(_) => None,
            None => {
                if self.0.len() == KEYS {
                    let unused =
                        |kept: &&Kept| kept.transfers == 0 && kept.standing != Standing::Asked;
                    self.give_up(self.0.iter().find(unused)?.name, outbox);
                }
                self.0.push(Kept { name, standing: Standing::Asked, transfers: 0 });
                outbox.notify(name.link, Direct::WantKey { key: name.key, put: name.put });
                Some(Lookup::Asked)
            }
        }
    }

    pub fn arrived(&mut self, name: Name, size: u64, region: Remote) -> Result<(), Fault> {
        let kept = self.find(name).filter(|kept| kept.standing == Standing::Asked);
        kept.ok_or_else(|| Fault::protocol("a key that was not asked for"))?.standing =
            if size == 0 { Standing::Closed } else { Standing::Open { size, region } };
        Ok(())
    }

    /// A transfer has begun with the key.
    pub fn use_key(&mut self, name: Name) {
        self.find(name).into_iter().for_each(|kept| kept.transfers += 1);
    }

    /// It has ended.
    pub fn release(&mut self, name: Name, outbox: &mut Outbox) {
        let Some(kept) = self.find(name) else { return };
        kept.transfers -= 1;
        if kept.transfers == 0 && kept.standing == Standing::Recalled {
            self.give_up(name, outbox);
        }
    }

    /// A recall that finds no open key has crossed its return.
    pub fn recalled(&mut self, name: Name, outbox: &mut Outbox) {
        if let Some(kept @ Kept { standing: Standing::Open { .. }, .. }) = self.find(name) {
            kept.standing = Standing::Recalled;
            if kept.transfers == 0 {
                self.give_up(name, outbox);
            }
        }
    }

    fn give_up(&mut self, name: Name, outbox: &mut Outbox) {
        if self.0.extract_if(.., |kept| kept.name == name).any(|k| k.standing != Standing::Closed) {
            outbox.notify(name.link, Direct::ReturnKey { key: name.key, put: name.put });
        }
    }

    /// An operation on `key` was refused. A region may yet come under it, which is worth asking for.
    pub fn forget_closed(&mut self, key: u64) {
        self.0.retain(|kept| kept.name.key != key || kept.standing != Standing::Closed);
    }

    pub fn forget_link(&mut self, link: LinkId) {
        self.0.retain(|kept| kept.name.link != link);
    }
}

/// A region that is open to one link.
pub struct Grant {
    name: Name,
    lease: Lease,
    region: Remote,
    recalled: Option<Duration>,
}

/// The target's keys that peers have.
pub type Grants = BTreeMap<LinkId, Vec<Grant>>;

/// Opens a region to the peer's adapter if that is possible, and gives the answer to send.
pub fn grant<R: Rail>(core: &mut Core<R>, channel: &Channel, name: Name) -> Result<Direct, Fault> {
    let Name { link, key, put } = name;
    let granted = core.one_sided.grants.get(&link).map_or(&[][..], |grants| grants);
    if granted.len() == KEYS || granted.iter().any(|grant| grant.name == name) {
        return Err(Fault::protocol("a request for more keys than it may have"));
    }
    let (rights, access) = direct::on_region(put);
    let allowed = direct::is_adapter(channel.abilities) && direct::is_allowed(core, access);
    if let Ok(lease) = core.one_sided.regions.lease(key, rights)
        && let whole = lease.segment()
        && allowed
        && !whole.ptr.is_null()
        && whole.len > 0
        // SAFETY: the region allows the access, and the lease outlasts the exposure.
        && let Some(region) = unsafe { core.fabric.rails.expose(link, whole, access) }
    {
        let grant = Grant { name, lease, region, recalled: None };
        core.one_sided.grants.entry(link).or_default().push(grant);
        return Ok(Direct::Key { key, put, size: whole.len as u64, region });
    }
    Ok(Direct::Key { key, put, size: 0, region: Remote::default() })
}

/// A key that is unknown here has outlived its grace.
pub fn returned<R: Rail>(core: &mut Core<R>, name: Name) {
    let Some(grants) = core.one_sided.grants.get_mut(&name.link) else { return };
    for grant in grants.extract_if(.., |grant| grant.name == name) {
        core.fabric.rails.conceal(name.link, grant.region);
    }
}

/// Recalls the keys to regions that have been withdrawn, and ends those that stay out too long.
pub fn recall_withdrawn<R: Rail>(core: &mut Core<R>, peers: &mut Peers, now: Duration) {
    let mut grants = std::mem::take(&mut core.one_sided.grants);
    for (&link, grants) in &mut grants {
        grants.retain_mut(|grant| {
            if !grant.lease.is_withdrawn() {
                return true;
            }
            let owner = core.owners.get(&link).and_then(|&peer| peers.connection_mut(peer));
            let Some(connection) = owner else { return true };
            if grant.recalled.is_none() {
                let recall = Direct::RecallKey { key: grant.name.key, put: grant.name.put };
                connection.one_sided.get_or_insert_default().outbox.notify(link, recall);
                connection.schedule(core);
            }
            let in_grace = now < *grant.recalled.get_or_insert(now) + GRACE;
            if !in_grace {
                core.fabric.rails.conceal(link, grant.region);
            }
            in_grace
        });
    }
    core.one_sided.grants = grants;
}
