//! The sending side of a peer.
//!
//! A message that can go at once does, in `eager`. Any other gets a request and waits in the
//! `backlog`, from which it leaves in one frame, in `pieces`, or as the envelope of a rendezvous.
//! While the peer can pay for none of those, the messages are in `withhold`.

mod backlog;
mod eager;
mod pieces;
mod progress;
mod withhold;

use std::{collections::VecDeque, time::Duration};

pub(super) use self::{
    backlog::{abort_all, cancel, delivered, withdraw},
    pieces::{accepted, piece},
    progress::progress_sends,
    withhold::{asked_to_withhold, seen, sought, taken},
};
use super::{To, diagnosis::Counters, request::Request};
use crate::{
    PeerId,
    channel::Cadence,
    matching::{EAGER_CREDIT_FLOOR, ENVELOPE, charge},
    memory::{Payload, SpanMut},
    status::{Obstacle, Sent},
    wire::{Cache, Control, CreditHeader, MatchHeader},
};

/// When a send completes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// When its buffer can be used again. The message then arrives even if we never poll again.
    #[default]
    Reusable,
    /// When the peer's endpoint has it.
    Delivered,
    /// When it has matched a receive.
    Matched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// In the backlog, with nothing sent.
    Queued,
    /// Among the withheld at `index`. The peer may take it until it has seen that `mention`.
    Withheld { index: u32, mention: u64 },
    /// At its head, with so many bytes sent.
    Packetizing(usize),
    /// At its head, until the peer accepts it.
    Proposed,
    /// At its head, until the peer has been told that it is withdrawn.
    Withdrawn,
    /// At its head, until the envelope of its rendezvous has gone.
    Announcing,
    /// That envelope is with the peer.
    Announced,
    /// All of it has gone.
    Sent,
}

/// What a request keeps of a send.
#[derive(Debug)]
pub struct Send {
    peer: PeerId,
    label: MatchHeader,
    level: Level,
    /// The caller may [withdraw] it at any moment, so its bytes leave in frames alone.
    revocable: bool,
    /// It waits for the peer even if it is short enough not to.
    asks_first: bool,
    /// It was withheld, and is back in the backlog with its eager credit certain.
    released: bool,
    stage: Stage,
}

impl Send {
    #[inline(always)]
    fn new(To { peer, label, level }: To, revocable: bool, stage: Stage) -> Self {
        let label = label.with_ack(level == Level::Delivered);
        // One that has to be acknowledged could not be withdrawn once it had gone.
        let asks_first = revocable && level == Level::Delivered;
        Self { peer, label, level, revocable, asks_first, released: false, stage }
    }

    pub fn peer(&self) -> PeerId {
        self.peer
    }

    pub fn tag(&self) -> Option<u64> {
        (!self.label.untagged()).then_some(self.label.tag)
    }

    /// Whether it moves only if the peer asks for it, or makes room for it.
    pub fn awaits_receiver(&self) -> bool {
        matches!(self.stage, Stage::Announced | Stage::Withheld { .. })
    }

    /// What it waits for, unless the peer has asked for its bytes.
    pub fn obstacle(&self, len: usize, outbound: &Outbound) -> Obstacle {
        match (self.stage, self.level) {
            (Stage::Sent, _) => Obstacle::Delivery,
            (Stage::Withheld { .. }, _) => Obstacle::Budget,
            (Stage::Queued, _) if outbound.eager_credit < ENVELOPE => Obstacle::Budget,
            (Stage::Announced | Stage::Proposed, Level::Matched) => Obstacle::SynchronousMatch,
            (Stage::Announced | Stage::Proposed, _) if len > outbound.eager_limit => {
                Obstacle::Match
            }
            (Stage::Announced | Stage::Proposed, _) => Obstacle::Budget,
            _ => Obstacle::Credit,
        }
    }

    /// Whether it can complete before its message has matched.
    fn needs_no_match(&self, len: usize, outbound: &Outbound) -> bool {
        self.level != Level::Matched && len <= outbound.eager_limit
    }

    /// Whether only the peer's budget can be the reason for its rendezvous.
    fn is_parked(&self, len: usize, outbound: &Outbound) -> bool {
        self.needs_no_match(len, outbound) && !self.asks_first
    }
}

/// The sending side of one peer.
#[derive(Debug, Default)]
pub struct Outbound {
    pub sent: Sent,
    /// What is left of our share of the peer's budget.
    eager_credit: u64,
    /// The longest message that may go without a rendezvous.
    eager_limit: usize,
    /// Only a shorter message may go with no request. None may pass those that are withheld.
    inline_below: usize,
    withholding: Option<Box<withhold::Withholding>>,
    labels: Cache,
    /// Sends that wait for credit, in order, among `cancelled` ones.
    backlog: VecDeque<Request>,
    cancelled: usize,
    /// When the backlog last moved, unless it is empty.
    stalled_since: Option<Duration>,
    /// Sends that wait to hear of their delivery, and how many have heard.
    undelivered: VecDeque<Request>,
    delivered: u32,
    /// Flushing is costly, so sends with a request wait for company.
    batches: bool,
    /// The poll count when a send last went by itself.
    sent_alone: Option<u64>,
    /// The last long send followed another with no poll between them.
    streaming: bool,
    cadence: Option<Box<Cadence>>,
}

impl Outbound {
    pub fn new() -> Self {
        Self { eager_credit: EAGER_CREDIT_FLOOR, ..Self::default() }
    }

    /// Frames go on another link from now on.
    pub fn adopt(&mut self, eager_limit: usize, batches: bool) {
        (self.eager_limit, self.batches) = (eager_limit, batches);
        self.set_inline_limit();
    }

    fn set_inline_limit(&mut self) {
        self.inline_below = if self.withholding.is_some() { 0 } else { self.eager_limit + 1 };
    }

    /// The number of sends that have yet to leave, withheld ones included.
    pub fn unsent(&self) -> usize {
        self.backlog() + self.withholding.as_ref().map_or(0, |it| it.len())
    }

    pub fn eager_limit(&self) -> usize {
        self.eager_limit
    }

    pub fn eager_credit(&self) -> u64 {
        self.eager_credit
    }

    pub fn allow(&mut self, bytes: u64) {
        self.eager_credit = self.eager_credit.saturating_add(bytes);
    }

    /// Gives up the eager credit above the floor, and returns how much that was.
    pub fn give_back(&mut self) -> u64 {
        let bytes = self.eager_credit.saturating_sub(EAGER_CREDIT_FLOOR);
        self.eager_credit -= bytes;
        bytes
    }

    /// The number of sends in the backlog.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.backlog.len() - self.cancelled
    }

    pub fn stalled_since(&self) -> Option<Duration> {
        self.stalled_since
    }

    /// Whether a request that starts now should wait for the poll after number `polls`.
    #[inline(always)]
    pub fn waits_for_company(&self, polls: u64) -> bool {
        self.batches && self.sent_alone == Some(polls)
    }

    /// The opposite, for one that then goes.
    pub fn goes_alone(&mut self, polls: u64) -> bool {
        let alone = !self.waits_for_company(polls);
        self.sent_alone = Some(polls);
        alone
    }

    pub fn trim(&mut self) {
        self.backlog.shrink_to_fit();
        self.undelivered.shrink_to_fit();
        self.cadence = None;
    }

    #[inline(always)]
    fn can_pay(&self, len: usize) -> bool {
        self.eager_credit >= charge(len)
    }

    /// The one place where a message is paid for.
    #[inline(always)]
    fn pay(&mut self, len: usize) {
        self.eager_credit -= charge(len);
    }

    /// Counts messages that have left, for the endpoint and for the profile of this peer.
    #[inline(always)]
    fn count(&mut self, counters: &mut Counters, sent: Sent) {
        let all = &mut counters.protocols;
        all.eager += sent.eager;
        all.packetized += sent.packetized;
        all.rendezvous += sent.rendezvous;
        all.parked += sent.parked;
        self.sent.add(sent);
    }

    /// The one place where an eager frame is written. It fills `out`.
    #[inline(always)]
    fn write_eager(
        &mut self,
        label: MatchHeader,
        payload: impl Payload,
        stamp: CreditHeader,
        out: SpanMut<'_>,
    ) {
        self.pay(payload.size());
        let header = out.len() - payload.size();
        write_frame(
            out,
            stamp,
            (header, 0),
            payload,
            #[inline(always)]
            |out| self.labels.emit_eager(label, stamp, out),
        );
    }
}

/// Fills a frame with a header of `size` bytes, and then with `payload` from `offset` on.
#[inline(always)]
pub(super) fn write_frame(
    mut out: SpanMut<'_>,
    stamp: CreditHeader,
    (size, offset): (usize, usize),
    payload: impl Payload,
    header: impl FnOnce(&mut SpanMut<'_>),
) {
    // The header goes last: a ring's reader is watching its line, and would take it back.
    if payload.copy_out(offset, out.reborrow().skip(size)) {
        header(&mut out);
    } else {
        Control::Bye { panicked: true }.emit(stamp, &mut out);
        while out.copy_from([0; 64][..].into()) > 0 {}
    }
}
