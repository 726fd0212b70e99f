//! The queue of our operations on one peer, and what the peer's answers do to it.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::{SERVING, SHORT, TOKEN, WINDOW, direct::Step};
use crate::{
    Error, PeerId, Refusal,
    error::Fault,
    ids::LinkId,
    memory::Span,
    protocol::{Pin, Request, Requests},
    region::Atomic,
    wire::{Extent, Remote},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Put,
    Get,
    Atomic(Atomic),
    /// Does nothing, and completes in its turn.
    Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Not yet let into the window, or waiting for its first packet to go.
    Queued,
    /// Some of its packets have gone.
    Sending,
    /// All have.
    Sent,
    /// Waiting for the adapter's key on this link.
    Keyless(LinkId),
    /// The adapter is moving it.
    Moving(LinkId, Step),
    /// The target has been asked to copy it, and its buffer is open for that.
    Exposed(LinkId, Remote),
    /// A put on a stream.
    Streaming(LinkId, Leg),
    /// Over, but it completes only after those before it.
    Done(Option<Refusal>),
}

impl Stage {
    /// The link whose end decides its fate.
    fn link(self) -> Option<LinkId> {
        match self {
            Self::Keyless(link) | Self::Moving(link, _) | Self::Exposed(link, _) => Some(link),
            Self::Streaming(link, _) => Some(link),
            _ => None,
        }
    }
}

/// What a put on a stream waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leg {
    Room,
    Write,
    Answer,
}

#[derive(Debug)]
pub struct Op {
    pub kind: Kind,
    pub extent: Extent,
    /// Has the bytes to put, or the room for those that come back. `None` for a `try_put`.
    pub request: Option<Request>,
    /// Our own copy of what is sent: an atomic's operands and comparands, or a short put's bytes.
    pub staged: SmallVec<[u8; 16]>,
    /// The caller may take its buffer back at any moment, so nothing else may be using it.
    pub borrowed: bool,
    pub(super) stage: Stage,
    /// Held while the peer or the adapter can reach the buffer.
    pub(super) pin: Option<Pin>,
    /// Bytes of the extent that have been sent or asked for.
    pub(super) sent: usize,
    /// Those that have come back.
    received: usize,
}

impl Op {
    pub fn new(kind: Kind, extent: Extent, borrowed: bool) -> Self {
        let stage = if kind == Kind::Flush { Stage::Done(None) } else { Stage::Queued };
        let (request, staged, pin, sent, received) = Default::default();
        Self { kind, extent, request, staged, borrowed, stage, pin, sent, received }
    }

    pub(super) fn len(&self) -> usize {
        self.extent.len as usize
    }

    /// Whether the target answers it with bytes.
    fn fetches(&self) -> bool {
        self.kind == Kind::Get || matches!(self.kind, Kind::Atomic(atomic) if atomic.fetches)
    }

    /// Whether the target keeps a copy of those bytes until it can send them.
    pub(super) fn is_held(&self) -> bool {
        self.fetches() && (self.kind != Kind::Get || self.len() <= SHORT)
    }
}

#[derive(Debug, Default)]
pub struct Operations {
    queue: VecDeque<Op>,
    /// The number of the first.
    first: u32,
    /// How many have been let into the window.
    admitted: usize,
    /// The numbers of those that have packets to send, among some that are over.
    pub(super) sending: VecDeque<u32>,
    /// The bytes that the target may be holding for us.
    pub(super) held: usize,
    /// The first refusal of a `try_put` since the last flush.
    unreported: Option<Refusal>,
}

impl Operations {
    pub(super) fn push(&mut self, op: Op) {
        self.queue.push_back(op);
    }

    /// The number that the next operation gets.
    pub(super) fn next_number(&self) -> u32 {
        self.first.wrapping_add(self.queue.len() as u32)
    }

    /// The oldest operation that has not completed.
    pub fn oldest(&self) -> Option<&Op> {
        self.queue.front()
    }

    pub(super) fn newest(&mut self) -> Option<&mut Op> {
        self.queue.back_mut()
    }

    pub(super) fn get(&mut self, number: u32) -> Option<&mut Op> {
        self.queue.get_mut(number.wrapping_sub(self.first) as usize)
    }

    /// The number of the operation that a transfer's `token` stands for.
    pub(super) fn number_of(&self, token: u32) -> u32 {
        self.first.wrapping_add(token.wrapping_sub(self.first) & !(TOKEN | SERVING))
    }

    /// The numbers of the operations in the window.
    pub(super) fn window(&self) -> impl Iterator<Item = u32> + use<> {
        let first = self.first;
        (0..self.admitted as u32).map(move |index| first.wrapping_add(index))
    }

    /// Lets one more operation into the window, if there is one and it has room.
    pub(super) fn admit(&mut self) -> Option<u32> {
        (self.admitted < self.queue.len().min(WINDOW)).then(|| {
            self.admitted += 1;
            self.first.wrapping_add(self.admitted as u32 - 1)
        })
    }

    pub(super) fn is_drained(&self) -> bool {
        self.sending.is_empty() && self.admitted == self.queue.len()
    }

    /// Whether a new operation would be the next to be sent.
    pub(super) fn has_room(&self) -> bool {
        self.is_drained() && self.admitted < WINDOW
    }

    pub(super) fn trim(&mut self) {
        self.queue.shrink_to_fit();
        self.sending.shrink_to_fit();
    }

    /// Has an operation of the window sent in packets.
    pub(super) fn send_in_packets(&mut self, number: u32) {
        if let Some(op) = self.get(number) {
            op.stage = Stage::Queued;
            self.sending.push_back(number);
        }
    }

    /// Has the operations that needed `link`, which is closed, sent in packets.
    pub(super) fn resend_from(&mut self, requests: &mut Requests, link: LinkId) {
        for number in self.window() {
            if let Some(op) = self.get(number).filter(|op| op.stage.link() == Some(link)) {
                op.pin.take().into_iter().for_each(|pin| requests.unpin(pin));
                self.send_in_packets(number);
            }
        }
    }

    /// The operation that an answer names, which the peer must have had packets of.
    fn answered(&mut self, number: u32) -> Result<&mut Op, Fault> {
        let op = self.get(number).filter(|op| matches!(op.stage, Stage::Sending | Stage::Sent));
        op.ok_or_else(|| Fault::protocol("an answer to an operation that it was not sent"))
    }

    pub(super) fn fetched(
        &mut self,
        requests: &mut Requests,
        number: u32,
        payload: Span<'_>,
    ) -> Result<(), Fault> {
        let op = self.answered(number)?;
        if !op.fetches() || payload.len() > op.sent - op.received {
            return Err(Fault::protocol("bytes that were not asked for"));
        }
        if let Some(request) = op.request {
            requests[request.id()].fill_request(op.received, payload);
        }
        op.received += payload.len();
        if op.received == op.len() {
            op.stage = Stage::Done(None);
        }
        self.held -= if op.is_held() { payload.len() } else { 0 };
        Ok(())
    }

    pub(super) fn applied(&mut self, first: u32, count: u32) -> Result<(), Fault> {
        (0..count).try_for_each(|index| {
            let op = self.answered(first.wrapping_add(index))?;
            if op.fetches() || op.stage != Stage::Sent {
                return Err(Fault::protocol("the end of an operation that is not over"));
            }
            op.stage = Stage::Done(None);
            Ok(())
        })
    }

    /// Returns the key that the operation named.
    pub(super) fn refused(&mut self, number: u32, reason: Refusal) -> Result<u64, Fault> {
        let op = self.answered(number)?;
        op.stage = Stage::Done(Some(reason));
        let (key, unanswered) = (op.extent.key, op.sent - op.received);
        self.held -= if op.is_held() { unanswered } else { 0 };
        Ok(key)
    }

    /// Completes the operations at the front that are over.
    pub(super) fn complete(&mut self, requests: &mut Requests, peer: PeerId) {
        while let Some(&Op { stage: Stage::Done(refusal), request, kind, .. }) = self.queue.front()
        {
            self.queue.pop_front();
            self.first = self.first.wrapping_add(1);
            self.admitted = self.admitted.saturating_sub(1);
            let Some(request) = request else {
                self.unreported = self.unreported.or(refusal);
                continue;
            };
            let refusal = match kind {
                Kind::Flush => self.unreported.take(),
                _ => refusal,
            };
            if let Some(reason) = refusal {
                requests[request.id()].fail(Error::Refused { peer, reason });
            }
            requests.end(request.id());
        }
    }

    /// Parts the operations from their requests.
    pub(super) fn take_requests(&mut self) -> impl Iterator<Item = Request> {
        self.queue.iter_mut().filter_map(|op| op.request.take())
    }
}
