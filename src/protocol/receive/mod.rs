//! The receiving side of a peer, and the matching of its messages with receives.
//!
//! `frames` reads what has arrived. A whole message goes through [`Inbound::on_eager`] to the
//! `matcher`, which has a receive `fill`ed or keeps the message as unexpected. A longer one goes
//! through `assembly`, or to the rendezvous in `bulk`. `posting` is the caller's way in.
//! `withheld` finds the messages that are still with their senders for want of budget.

mod assembly;
mod fetch;
mod fill;
mod frames;
mod grants;
mod matcher;
mod posting;
mod undo;
mod withheld;

use std::collections::VecDeque;

use hashbrown::HashMap;

pub use self::{
    fill::Role,
    matcher::{Arrival, Prospect},
};
pub(super) use self::{
    fill::{Recv, Rest},
    frames::{drain_all, drain_queue, drain_ring},
    grants::{overdraw, reclaim, serve_due, serve_hungry},
    matcher::Matcher,
    undo::{abort_all, repost, take_back},
    withheld::seek,
};
use crate::{
    PeerId, Tag,
    error::Fault,
    matching::{Budget, Key, charge},
    memory::Span,
    wire::{self, Cache, Control, MatchHeader},
};

/// What a receiver learns of a message besides its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// Who sent it.
    pub peer: PeerId,
    /// Its tag, or zero if it is untagged.
    pub tag: Tag,
    /// Its immediate data.
    pub data: Option<u64>,
    /// Its length as sent, whatever the buffer held.
    pub len: u64,
}

impl Envelope {
    #[inline(always)]
    fn of(peer: PeerId, label: MatchHeader, len: u64) -> Self {
        Self { peer, tag: Tag(label.tag), data: label.data(), len }
    }

    #[inline(always)]
    fn key(&self) -> Key {
        Key { tag: self.tag.0, source: self.peer.0 }
    }
}

/// The receiving side of one peer.
#[derive(Debug, Default)]
pub struct Inbound {
    labels: Cache,
    /// The message that is arriving in pieces, or that has been proposed.
    assembly: Option<assembly::Assembly>,
    /// Messages that asked for an acknowledgement, and how many of them have had one.
    arrived: u32,
    acknowledged: u32,
    /// The unexpected messages that are only envelopes, by the low half of the sender's name.
    envelopes: HashMap<u32, matcher::Place>,
    /// Those that may be fetched before they match, oldest first, among some that are gone.
    deferred: VecDeque<matcher::Place>,
    /// The peer has been asked for its eager credit, and has not answered.
    reclaiming: bool,
    /// The peer has been told to withhold its envelopes.
    withheld: Option<Box<withheld::Search>>,
}

impl Inbound {
    /// Frees what a flood of envelopes has left of their tables, since the budget no longer pays for it.
    fn shrink(&mut self) {
        const KEPT: usize = 128;
        if self.envelopes.capacity() / 4 > self.envelopes.len().max(KEPT) {
            self.envelopes.shrink_to(KEPT);
        }
        if self.deferred.capacity() / 4 > self.deferred.len().max(KEPT) {
            self.deferred.shrink_to(KEPT);
        }
    }

    /// The header and payload of a frame that is a whole message, and says nothing else.
    #[inline(always)]
    fn parse_plain<'a>(&mut self, frame: Span<'a>, seen: u16) -> Option<(MatchHeader, Span<'a>)> {
        let (label, size) = wire::parse_plain(&frame, seen, &mut self.labels)?;
        (size <= frame.len()).then(|| (label, frame.skip(size)))
    }

    /// Every message that the peer has paid for comes this way, on every rail. Checks that it may
    /// begin now, charges for it, and gives its envelope.
    #[inline(always)]
    fn on_eager(
        &mut self,
        budget: &mut Budget,
        peer: PeerId,
        label: MatchHeader,
        len: usize,
    ) -> Option<Envelope> {
        let admitted = self.assembly.is_none() && budget.spend(peer, charge(len));
        admitted.then(|| Envelope::of(peer, label, len as u64))
    }

    /// Counts a message that has arrived whole, and says whether its sender wants to hear of that.
    #[inline(always)]
    fn count(&mut self, label: MatchHeader) -> bool {
        self.arrived = self.arrived.wrapping_add(label.wants_ack().into());
        label.wants_ack()
    }

    /// The acknowledgement that is to be sent.
    #[inline]
    pub fn owed(&self) -> Option<Control> {
        (self.arrived != self.acknowledged).then_some(Control::Delivered { count: self.arrived })
    }

    pub fn acknowledge(&mut self) {
        self.acknowledged = self.arrived;
    }

    pub fn envelopes(&self) -> usize {
        self.envelopes.len()
    }

    pub fn is_withheld(&self) -> bool {
        self.withheld.is_some()
    }

    pub fn trim(&mut self) {
        self.envelopes.shrink_to_fit();
        self.deferred.shrink_to_fit();
    }
}

/// For a message that [`Inbound::on_eager`] refuses.
#[cold]
fn unpaid() -> Fault {
    Fault::protocol("a message out of turn or beyond its eager credit")
}
