//! The target's side of long puts and gets on a link that can write but not read, as TCP can.
//!
//! The bytes go straight between the socket and the two buffers, like those of a long message. For a
//! get we write them. For a put we open the range, and the initiator writes. Either way the region is
//! leased meanwhile, and let go of at the next tick if it is withdrawn.
#![allow(unsafe_code)]

use std::{collections::BTreeMap, sync::atomic::Ordering};

use super::{SERVING, TOKEN, WINDOW, direct};
use crate::{
    channel::Channel,
    error::Fault,
    ids::LinkId,
    protocol::Shared,
    rail::{Abilities, Access, Rail, Transfer},
    region::Lease,
    wire::{Direct, Extent, Remote},
};

/// An operation that we are serving.
pub struct Service {
    op: u32,
    /// `None` once the rail has let go of the region, after which the operation cannot succeed.
    lease: Option<Lease>,
    /// Where a put goes.
    room: Option<Remote>,
}

/// By their links, and the tokens of their operations.
pub type Services = BTreeMap<LinkId, BTreeMap<u32, Service>>;

pub(super) fn is_stream(abilities: Abilities) -> bool {
    abilities.write && !abilities.read && !direct::target_copies(abilities)
}

fn token(op: u32) -> u32 {
    op | TOKEN | SERVING
}

/// Acts on [`Direct::Copy`], and gives the answer unless that has to wait.
pub(super) fn begin<R: Rail>(
    shared: &mut Shared<R>,
    channel: &mut Channel,
    (op, extent, put): (u32, Extent, bool),
    buffer: Remote,
) -> Result<Option<Direct>, Fault> {
    let (link, refusal) = (channel.link, Ok(Some(Direct::Copied { op, moved: false })));
    let is_allowed = direct::is_allowed(shared, Access::Write) && extent.len > 0;
    let services = shared.one_sided.services.entry(link).or_default();
    if services.len() == WINDOW || services.contains_key(&token(op)) {
        return Err(Fault::protocol("more one-sided operations than it may have open"));
    }
    let lease = shared.one_sided.regions.lease(extent.key, direct::on_region(put).0).ok();
    let part = lease.as_ref().and_then(|lease| lease.part(extent).ok());
    let (Some(part), rails) = (part.filter(|_| is_allowed), &mut shared.transport.rails) else {
        return refusal;
    };
    if put {
        // SAFETY: the region allows writes, and is leased until the rail has let go of it.
        let Some(buffer) = (unsafe { rails.expose(link, part, Access::Write) }) else {
            return refusal;
        };
        services.insert(token(op), Service { op, lease, room: Some(buffer) });
        return Ok(Some(Direct::Room { op, buffer }));
    }
    // SAFETY: as above, for reads.
    let began = unsafe { rails.transfer(link, Access::Write, &[part], buffer, token(op)) };
    services.insert(token(op), Service { op, lease, room: None });
    channel.bytes_sent += if began == Transfer::Refused { 0 } else { extent.len };
    Ok(match began {
        Transfer::Pending => None,
        over => end(shared, link, token(op), over == Transfer::Done),
    })
}

/// Acts on [`Direct::Filled`].
pub(super) fn filled<R: Rail>(
    shared: &mut Shared<R>,
    link: LinkId,
    op: u32,
    moved: bool,
) -> Result<Direct, Fault> {
    let service = shared.one_sided.services.get(&link).and_then(|all| all.get(&token(op)));
    let room = service.and_then(|service| service.room);
    room.and_then(|_| end(shared, link, token(op), moved))
        .ok_or_else(|| Fault::protocol("the end of a put that it had no room for"))
}

/// Ends the operation that is being served under `token`, and gives its answer.
pub(super) fn end<R: Rail>(
    shared: &mut Shared<R>,
    link: LinkId,
    token: u32,
    moved: bool,
) -> Option<Direct> {
    let Service { op, lease, room } = shared.one_sided.services.get_mut(&link)?.remove(&token)?;
    room.into_iter().for_each(|room| shared.transport.rails.unexpose(link, room));
    let moved = moved && lease.is_some();
    shared.counters.one_sided.served += u64::from(moved);
    Some(Direct::Copied { op, moved })
}

/// Has the rails let go of the regions that have been withdrawn.
pub(super) fn release_withdrawn<R: Rail>(Shared { one_sided, transport, .. }: &mut Shared<R>) {
    one_sided.services.retain(|_, services| !services.is_empty());
    for (&link, services) in &mut one_sided.services {
        for (&token, Service { lease, room, .. }) in services {
            lease.take_if(|lease| {
                lease.withdrawn().load(Ordering::Acquire)
                    && match *room {
                        Some(room) => transport.rails.drop_writes(link, room),
                        None => transport.rails.cut_short(link, token),
                    }
            });
        }
    }
}
