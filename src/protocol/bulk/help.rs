//! Finishing a message alone when its sender stops polling.
//!
//! A receiver that can read the sender's memory still has the sender move some parts, because two
//! cores are faster than one. If the sender goes off to compute, the receiver reads those too.

use std::time::Duration;

use super::{Part, Way};
use crate::{
    protocol::{Agenda, Connection, Peers, Shared},
    rail::RailSet,
};

/// A sender that moves nothing for this long is taken to be away.
pub const PATIENCE: Duration = Duration::from_micros(200);

/// The help that one peer owes us.
#[derive(Debug, Default)]
pub(super) struct Help {
    parts: u32,
    /// It has been asked for more, or has moved some, since the last look.
    recent: bool,
    /// It is among the [helpers](Agenda::helpers).
    listed: bool,
}

impl Help {
    pub fn moved(&mut self) {
        self.recent = true;
    }

    pub fn ended(&mut self, part: &Part) {
        self.parts -= u32::from(part.readable.is_some());
    }
}

/// Notes that the sender has been asked to move `part`.
pub(super) fn asked(agenda: &mut Agenda, connection: &mut Connection, part: &Part) {
    if part.readable.is_some() {
        let help = &mut connection.bulk.help;
        (help.parts, help.recent) = (help.parts + 1, true);
        if !std::mem::replace(&mut help.listed, true) {
            agenda.helpers.push(connection.peer);
        }
    }
}

/// Has the next poll read the parts of the senders that are away.
#[inline(never)]
pub fn take_over<R: RailSet>(shared: &mut Shared<R>, peers: &mut Peers) {
    let now = shared.transport.rails.precise_now();
    if now < shared.agenda.last_look + PATIENCE {
        return;
    }
    shared.agenda.last_look = now;
    let mut helpers = std::mem::take(&mut shared.agenda.helpers);
    helpers.retain(|&peer| {
        let Some(connection) = peers.connection_mut(peer) else { return false };
        if connection.bulk.help.parts > 0 && !std::mem::take(&mut connection.bulk.help.recent) {
            read_parts(shared, connection);
        }
        let help = &mut connection.bulk.help;
        help.listed = help.parts > 0;
        help.listed
    });
    shared.agenda.helpers = helpers;
}

fn read_parts<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) {
    let Connection { bulk, channels, .. } = connection;
    let (mut ours, mut recalled) = (Vec::new(), None);
    for (_, part) in &mut bulk.parts {
        let via =
            part.readable.and_then(|source| channels.iter().find(|it| it.serial == source.via));
        let Some(link) = via.map(|channel| channel.link) else { continue };
        let mut recall =
            || *recalled.get_or_insert_with(|| shared.transport.rails.recall_writes(link));
        if part.way == Way::Frames || recall() {
            bulk.help.ended(part);
            let taken = part.readable.take().zip(part.pin.take());
            ours.extend(
                taken.map(|(source, pin)| source.read(pin, part.range.clone(), link, false)),
            );
        }
    }
    ours.into_iter().for_each(|part| bulk.queue_copy(part));
    connection.schedule(&mut shared.agenda);
}
