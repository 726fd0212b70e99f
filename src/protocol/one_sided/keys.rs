//! An adapter's keys to regions: fetched on first use, kept, and recalled with the region.
//!
//! A recall needs both ends to poll. So each key comes with a *sign*, a byte that says whether its
//! region has been withdrawn, and that the initiator reads before each use.
#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use super::{direct, outbox::Outbox};
use crate::{
    Segment,
    channel::Channel,
    error::Fault,
    ids::LinkId,
    protocol::{Peers, Shared},
    rail::{Access, Rail},
    region::Lease,
    wire::{Direct, Extent, Remote},
};

/// The most keys that an initiator has of one peer.
const KEYS: usize = 64;
/// How long a withdrawn region stays open to the adapter if the peer does not poll.
const GRACE: Duration = Duration::from_secs(1);

/// What an adapter's key is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub link: LinkId,
    pub key: u64,
    pub put: bool,
}

/// Where the adapter finds a region of `size` bytes, and its sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub size: u64,
    pub region: Remote,
    pub sign: Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Asked,
    Open(Opening),
    /// The target would not open it.
    Closed,
    /// It goes back when its transfers have ended.
    Recalled(Opening),
}

#[derive(Debug)]
struct Kept {
    name: Name,
    standing: Standing,
    transfers: usize,
}

/// How an operation can use the adapter.
pub enum Lookup {
    /// Now.
    Open,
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
            Some(Standing::Open(opening)) if extent.fits(opening.size) => Some(Lookup::Open),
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

    pub fn arrived(&mut self, name: Name, opening: Opening) -> Result<(), Fault> {
        let kept = self.find(name).filter(|kept| kept.standing == Standing::Asked);
        kept.ok_or_else(|| Fault::protocol("a key that was not asked for"))?.standing =
            if opening.size == 0 { Standing::Closed } else { Standing::Open(opening) };
        Ok(())
    }

    /// Where a key that is in use leads, and whether it has been recalled.
    pub fn opening(&mut self, name: Name) -> Option<(Opening, bool)> {
        match self.find(name)?.standing {
            Standing::Open(opening) => Some((opening, false)),
            Standing::Recalled(opening) => Some((opening, true)),
            Standing::Asked | Standing::Closed => None,
        }
    }

    /// An operation has begun with the key.
    pub fn use_key(&mut self, name: Name) {
        self.find(name).into_iter().for_each(|kept| kept.transfers += 1);
    }

    /// It has ended.
    pub fn release(&mut self, name: Name, outbox: &mut Outbox) {
        let Some(kept) = self.find(name) else { return };
        kept.transfers -= 1;
        if kept.transfers == 0 && matches!(kept.standing, Standing::Recalled(_)) {
            self.give_up(name, outbox);
        }
    }

    /// A recall that finds no open key has crossed its return.
    pub fn recalled(&mut self, name: Name, outbox: &mut Outbox) {
        if let Some(kept) = self.find(name)
            && let Standing::Open(opening) = kept.standing
        {
            kept.standing = Standing::Recalled(opening);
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
    /// Until the grace has passed.
    region: Option<(Remote, Lease)>,
    /// Until the key is back: to read memory that is not exposed would break the link.
    sign: (Remote, Arc<AtomicBool>),
    recalled: Option<Duration>,
}

/// The target's keys that peers have.
pub type Grants = BTreeMap<LinkId, Vec<Grant>>;

/// Opens a region to the peer's adapter if that is possible, and gives the answer to send.
pub fn grant<R: Rail>(
    shared: &mut Shared<R>,
    channel: &Channel,
    name: Name,
) -> Result<Direct, Fault> {
    let Name { link, key, put } = name;
    let granted = shared.one_sided.grants.get(&link).map_or(&[][..], |grants| grants);
    if granted.len() == KEYS || granted.iter().any(|grant| grant.name == name) {
        return Err(Fault::protocol("a request for more keys than it may have"));
    }
    let (rights, access) = direct::on_region(put);
    let allowed = direct::is_adapter(channel.abilities) && direct::is_allowed(shared, access);
    if let Ok(lease) = shared.one_sided.regions.lease(key, rights)
        && let whole = lease.segment()
        && allowed
        && !whole.ptr.is_null()
        && whole.len > 0
        // SAFETY: the region allows the access, and the lease outlasts the exposure.
        && let Some(region) = unsafe { shared.transport.rails.expose_alone(link, whole, access) }
    {
        let withdrawn = lease.withdrawn();
        let byte = Segment { ptr: withdrawn.as_ptr().cast(), len: 1 };
        // SAFETY: the grant keeps the byte for as long as it is exposed.
        if let Some(sign) = unsafe { shared.transport.rails.expose_alone(link, byte, Access::Read) }
        {
            let (open, recalled) = (Some((region, lease)), None);
            let grant = Grant { name, region: open, sign: (sign, withdrawn), recalled };
            shared.one_sided.grants.entry(link).or_default().push(grant);
            return Ok(Direct::Key { key, put, size: whole.len as u64, region, sign });
        }
        shared.transport.rails.unexpose(link, region);
    }
    Ok(Direct::Key { key, put, size: 0, region: Remote::default(), sign: Remote::default() })
}

pub fn returned<R: Rail>(shared: &mut Shared<R>, name: Name) {
    let Some(grants) = shared.one_sided.grants.get_mut(&name.link) else { return };
    for grant in grants.extract_if(.., |grant| grant.name == name) {
        shared.transport.rails.unexpose(name.link, grant.sign.0);
        if let Some((region, _)) = grant.region {
            shared.transport.rails.unexpose(name.link, region);
        }
    }
}

/// Recalls the keys to regions that have been withdrawn, and ends those that stay out too long.
pub fn recall_withdrawn<R: Rail>(shared: &mut Shared<R>, peers: &mut Peers, now: Duration) {
    let mut grants = std::mem::take(&mut shared.one_sided.grants);
    for (&link, grants) in &mut grants {
        for grant in grants.iter_mut().filter(|grant| grant.sign.1.load(Ordering::Acquire)) {
            let owner = peers.on_link(link).map(|(connection, _)| connection);
            let Some(connection) = owner else { continue };
            if grant.recalled.is_none() {
                let recall = Direct::RecallKey { key: grant.name.key, put: grant.name.put };
                connection.one_sided.get_or_insert_default().outbox.notify(link, recall);
                connection.schedule(&mut shared.agenda);
            }
            if now >= *grant.recalled.get_or_insert(now) + GRACE
                && let Some((region, _lease)) = grant.region.take()
            {
                shared.transport.rails.unexpose(link, region);
            }
        }
    }
    shared.one_sided.grants = grants;
}
