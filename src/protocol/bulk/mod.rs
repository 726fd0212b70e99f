//! Rendezvous: messages whose envelope goes first, and whose bytes move once they have somewhere
//! to go.
//!
//! The receiver is in charge. It cuts the message into parts, and for each either reads it, asks
//! the sender to write it, or asks for it in frames. A part that fails to move directly, or whose
//! link breaks, is asked for again in frames. `Done` then ends the send. Each part has a pin on its
//! request.
#![allow(unsafe_code)]

mod device;
mod help;
mod plan;
mod receiver;
mod sender;

use std::{collections::VecDeque, ops::Range};

use hashbrown::HashMap;
use slab::Slab;
use smallvec::SmallVec;

pub use self::device::DeviceStats;
pub(super) use self::{
    device::{handle_arrived, is_near, poll_imports},
    help::{PATIENCE, take_over},
    receiver::{Progress, Source, ask_for_rest, begin, data, written},
    sender::{asked, asked_to_write, close, done, offer, send_data},
};
use super::{Connection, Pin, Request, Requests, Shared};
use crate::{
    Error, Segment,
    channel::Stopwatch,
    cuda::Imports,
    ids::LinkId,
    rail::{Access, RailSet, Transfer},
    wire::Remote,
};

/// One peer's rendezvous, in both directions.
#[derive(Debug, Default)]
pub struct Bulk {
    /// By the ids of their requests.
    sends: HashMap<u32, Announced>,
    /// A part's key here is its token, by which the peer and the rail know it.
    parts: Slab<Part>,
    /// The parts that we have yet to begin reading or writing.
    copies: VecDeque<u32>,
    /// Ranges of our messages that the peer has asked for in frames.
    streams: VecDeque<Stream>,
    help: help::Help,
    imports: Imports,
}

/// A send of ours.
#[derive(Debug)]
struct Announced {
    request: Request,
    /// The part that stands for its buffer while the peer can read that.
    exposure: Option<u32>,
    /// The peer has the envelope.
    known: bool,
    asks: u8,
    /// The peer has been asked to drop it.
    cancelling: bool,
}

#[derive(Debug)]
struct Stream {
    send: u64,
    part: u32,
    range: Range<usize>,
    /// The receiver's process, while a handle for that would do in place of the frames.
    handle_for: Option<u64>,
}

/// A range of a message that is on the move.
#[derive(Debug)]
struct Part {
    /// `None` if we have read the range ourselves, and only wait for the sender to drop the token.
    pin: Option<Pin>,
    range: Range<usize>,
    way: Way,
    /// The link that it needs, unless it comes in frames.
    link: Option<LinkId>,
    stopwatch: Option<Stopwatch>,
    /// Where we can read the message ourselves, if the sender is slow to move this part.
    readable: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    /// We read it. If it need only be `soon`, that may wait to share a system call.
    Reading { from: Remote, soon: bool },
    /// The sender is writing it to this memory of ours.
    Exposed(Remote),
    /// It is arriving in frames, and the range is what is left.
    Frames,
    /// A GPU copies it from the sender's.
    Importing,
    /// We are the sender, and write what the receiver knows as `theirs`.
    Writing { to: Remote, soon: bool, theirs: u32 },
    /// We are the sender, and the receiver can read the buffer of this send.
    Readable { at: Remote, send: u32 },
}

impl Part {
    fn new(pin: Pin, range: Range<usize>, way: Way, link: Option<LinkId>) -> Self {
        Self { pin: Some(pin), range, way, link, stopwatch: None, readable: None }
    }
}

impl Bulk {
    #[inline]
    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// At least so many of the parts are of the peer's messages.
    pub fn incoming(&self) -> usize {
        self.parts.len().saturating_sub(self.sends.len())
    }

    pub fn trim(&mut self) {
        self.sends.shrink_to_fit();
        self.parts.shrink_to_fit();
        self.copies.shrink_to_fit();
        self.streams.shrink_to_fit();
        if self.parts.is_empty() {
            self.imports = Imports::default();
        }
    }

    fn queue_copy(&mut self, part: Part) {
        self.copies.push_back(self.parts.insert(part) as u32);
    }

    /// Fails every request that has a rendezvous. Their pins go as the links close.
    pub fn abort_all(&mut self, requests: &mut Requests, error: &Error) {
        let mut sends: Vec<_> = self.sends.drain().map(|(_, send)| send.request).collect();
        sends.sort_unstable_by_key(|request| request.id());
        for request in sends {
            if requests.working(request).is_some() {
                requests.abort(request.id(), error);
            }
        }
        let pins = self.parts.iter().filter_map(|(_, part)| part.pin.as_ref());
        pins.for_each(|pin| requests.abort(pin.id(), error));
    }
}

/// Begins the oldest copy that waits, and says whether there was one.
#[inline(always)]
pub(super) fn copy_next<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    connection.bulk.copies.pop_front().map(|token| copy(shared, connection, token)).is_some()
}

#[inline(never)]
fn copy<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection, token: u32) {
    let part = &mut connection.bulk.parts[token as usize];
    let (access, remote, soon) = match part.way {
        Way::Reading { from, soon } => (Access::Read, from, soon),
        Way::Writing { to, soon, .. } => (Access::Write, to, soon),
        _ => return,
    };
    let (Some(pin), Some(link)) = (&part.pin, part.link) else { return };
    let rails = &mut shared.transport.rails;
    part.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.started = rails.precise_now());
    let memory = shared.requests[pin.id()].memory();
    let local: SmallVec<[Segment; 4]> = memory.range(part.range.start, part.range.len()).collect();
    // SAFETY: the part's pin keeps the memory until the transfer ends or its link is closed. A
    // borrowed buffer, which may go at any poll, is read into only where that ends within this call.
    let began = unsafe {
        match *local {
            _ if !connection.channels.iter().any(|channel| channel.link == link) => {
                Transfer::Refused
            }
            [only] if soon => rails.transfer_soon(link, access, only, remote, token),
            _ => rails.transfer(link, access, &local, remote, token),
        }
    };
    if began != Transfer::Pending {
        ended(shared, connection, token, began == Transfer::Done);
    }
}

/// The part `token` is over, and has either moved its bytes or left them to another way.
pub(super) fn ended<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    token: u32,
    moved: bool,
) {
    let Some(mut part) = connection.bulk.parts.try_remove(token as usize) else { return };
    let Some(pin) = part.pin.take() else { return };
    match part.way {
        Way::Writing { theirs, .. } => sender::wrote(shared, connection, &part, theirs, moved),
        Way::Readable { send, .. } => {
            let send = connection.bulk.sends.get_mut(&send);
            send.into_iter().for_each(|send| _ = send.exposure.take_if(|it| *it == token));
        }
        _ => receiver::part_ended(shared, connection, pin.id(), &part, moved),
    }
    shared.requests.unpin(pin);
}

/// Ends the parts that needed `link`, which is closed, or with `None` those in frames.
pub(super) fn break_off<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    link: Option<LinkId>,
) {
    let Bulk { parts, copies, .. } = &mut connection.bulk;
    copies.retain(|&token| parts[token as usize].link != link);
    let affected = parts.iter().filter(|(_, part)| part.link == link);
    for token in affected.map(|(token, _)| token as u32).collect::<Vec<_>>() {
        ended(shared, connection, token, false);
    }
}
