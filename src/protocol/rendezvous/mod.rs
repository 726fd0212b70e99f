//! Messages whose envelope goes first, and whose bytes move once they have somewhere to go.
//!
//! The receiver is in charge. It cuts the message into parts, and for each either reads it, asks
//! the sender to write it, or asks for it in frames. A part that fails to move directly, or whose
//! link breaks, is asked for again in frames. `Done` then completes the send.

#![allow(unsafe_code)]

mod plan;
mod receiver;
mod sender;

pub use receiver::Source;
pub(super) use receiver::{announced, begin, data, withdrawn, written};
pub use sender::{Announced, Stream};
pub(super) use sender::{announce, asked, asked_to_write, done, send_data};

use super::{Core, connection::Connection};
use crate::{
    PeerId, Segment,
    channel::Stopwatch,
    ids::LinkId,
    rail::{Access, RailSet, Transfer},
    wire::Remote,
};

/// A range of a message that is on the move. Its key in [`Core::parts`] names it to the peer and
/// to the rail.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    request: u32,
    peer: PeerId,
    offset: usize,
    len: usize,
    way: Way,
    /// The link that it needs, unless it comes in frames.
    link: Option<LinkId>,
    stopwatch: Option<Stopwatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    /// We are reading it.
    Reading,
    /// The sender is writing it to this memory of ours.
    Exposed(Remote),
    /// It is arriving in frames. `offset` and `len` are what is left.
    Frames,
    /// We are the sender, and are writing what the receiver knows by this key.
    Writing(u32),
}

/// Starts the transfer of `part`, which is `local` here and `remote` there. If it `may_wait`, it may
/// end after this call even where the CPU copies. Returns false if it has not ended.
///
/// # Safety
/// `local` must allow the transfer until it ends or its link is closed.
unsafe fn transfer<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    (link, part): (LinkId, Part),
    (local, remote): (&[Segment], Remote),
    may_wait: bool,
) -> bool {
    let access = if part.way == Way::Reading { Access::Read } else { Access::Write };
    let (token, rails) = (core.parts.insert(part) as u32, &mut core.fabric.rails);
    // SAFETY: the caller's promise.
    let began = unsafe {
        match *local {
            [only] if may_wait => rails.transfer_soon(link, access, only, remote, token),
            _ => rails.transfer(link, access, local, remote, token),
        }
    };
    if began != Transfer::Pending {
        transferred(core, connection, token, began == Transfer::Done);
    }
    began != Transfer::Pending
}

/// A transfer that we started for the part `token` has ended.
pub(super) fn transferred<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    token: u32,
    moved: bool,
) {
    match core.parts.try_remove(token as usize) {
        Some(part @ Part { way: Way::Writing(theirs), .. }) => {
            sender::wrote(core, connection, part, theirs, moved);
        }
        Some(part) => receiver::part_ended(core, connection, part, moved),
        None => {}
    }
}

/// Ends the peer's parts that needed `link`, which is closed, or with `None` those in frames.
pub(super) fn break_off<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    link: Option<LinkId>,
) {
    let affected = core.parts.iter().filter(|(_, p)| p.peer == connection.peer && p.link == link);
    for token in affected.map(|(token, _)| token as u32).collect::<Vec<_>>() {
        transferred(core, connection, token, false);
    }
}
