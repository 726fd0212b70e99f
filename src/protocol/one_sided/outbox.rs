//! The answers and notices that wait for credit, in order and within a bound.

use std::collections::VecDeque;

use super::{FETCH_WINDOW, Turn, WINDOW};
use crate::{
    Refusal,
    channel::Transport,
    credit::Priority,
    error::Fault,
    ids::LinkId,
    memory::{Payload, Span, SpanMut},
    protocol::Connection,
    rail::Rail,
    wire::{Direct, Extent, OneSided},
};

/// More than a correct peer can cause: a window of its operations and one of ours, a fetch window
/// of pieces, and a few notices for each key.
const MOST: usize = 5 * WINDOW;

#[derive(Clone, Copy, Debug)]
enum Item {
    Packet(OneSided),
    Notice(LinkId, Direct),
    /// The first `len` bytes that are held.
    Held {
        op: u32,
        len: usize,
    },
    /// A long get, of which `sent` bytes have gone.
    Stream {
        op: u32,
        extent: Extent,
        sent: u64,
    },
}

#[derive(Debug, Default)]
pub struct Outbox {
    items: VecDeque<Item>,
    held: VecDeque<u8>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn trim(&mut self) {
        self.items.shrink_to_fit();
        self.held.shrink_to_fit();
    }

    /// Fails if the peer has more outstanding than the windows allow.
    pub fn check(&self) -> Result<(), Fault> {
        if self.items.len() > MOST || self.held.len() > FETCH_WINDOW {
            return Err(Fault::protocol("more one-sided operations than it may have open"));
        }
        Ok(())
    }

    pub fn applied(&mut self, op: u32) {
        match self.items.back_mut() {
            Some(Item::Packet(OneSided::Applied { first, count }))
                if first.wrapping_add(*count) == op && (*count as usize) < WINDOW =>
            {
                *count += 1;
            }
            _ => self.items.push_back(Item::Packet(OneSided::Applied { first: op, count: 1 })),
        }
    }

    pub fn refuse(&mut self, op: u32, reason: Refusal) {
        self.items.push_back(Item::Packet(OneSided::Refused { op, reason }));
    }

    pub fn hold(&mut self, op: u32, bytes: &[u8]) {
        self.held.extend(bytes);
        self.items.push_back(Item::Held { op, len: bytes.len() });
    }

    pub fn stream(&mut self, op: u32, extent: Extent) {
        self.items.push_back(Item::Stream { op, extent, sent: 0 });
    }

    pub fn notify(&mut self, link: LinkId, notice: Direct) {
        self.items.push_back(Item::Notice(link, notice));
    }

    pub fn forget_link(&mut self, closed: LinkId) {
        self.items.retain(|item| !matches!(item, Item::Notice(link, _) if *link == closed));
    }
}

/// Sends `packet` and `len` bytes that `fill` writes, if they can go now.
#[inline]
pub(super) fn emit<R: Rail>(
    transport: &mut Transport<R>,
    connection: &mut Connection,
    priority: Priority,
    packet: OneSided,
    len: usize,
    fill: impl FnOnce(SpanMut<'_>),
) -> bool {
    connection.emit(transport, priority, packet.size() + len, |_, stamp, mut out| {
        packet.emit(stamp, &mut out);
        fill(out.first(len));
    })
}

/// Sends one frame of the oldest item, if it can go.
pub(super) fn send_next<R: Rail>(Turn { shared, connection, state }: &mut Turn<'_, R>) -> bool {
    let Outbox { items, held } = &mut state.outbox;
    let (Some(item), transport) = (items.front_mut(), &mut shared.transport) else { return false };
    let gone = match *item {
        Item::Packet(packet) => emit(transport, connection, Priority::Control, packet, 0, |_| {}),
        // A link without a channel is about to be closed, and its notices are lost with it.
        Item::Notice(link, notice) => connection.position(link).is_none_or(|at| {
            let write = |stamp, mut out: SpanMut<'_>| notice.emit(stamp, &mut out);
            connection.channels[at].send(transport, Priority::Control, notice.size(), write)
        }),
        Item::Held { op, len } => {
            emit(transport, connection, Priority::Data, OneSided::Fetched { op }, len, |mut out| {
                let (older, newer) = held.as_slices();
                out.copy_from(older.into());
                out.copy_from(newer.into());
                held.drain(..len);
            })
        }
        Item::Stream { op, extent, ref mut sent } => {
            let packet = OneSided::Fetched { op };
            let room = connection.frame_limit().saturating_sub(packet.size());
            let send = |rest: Span<'_>| {
                let len = rest.len();
                let fill = |out: SpanMut<'_>| _ = rest.copy_out(0, out);
                emit(transport, connection, Priority::Data, packet, len, fill).then_some(len)
            };
            match shared.one_sided.regions.look((extent, *sent), room, send) {
                Ok(None) => return false,
                Ok(Some(len)) => *sent += len as u64,
                Err(reason) => {
                    shared.counters.one_sided.refused += 1;
                    *item = Item::Packet(OneSided::Refused { op, reason });
                    return true;
                }
            }
            if *sent < extent.len {
                return true;
            }
            shared.counters.one_sided.served += 1;
            true
        }
    };
    if gone {
        items.pop_front();
    }
    gone
}
