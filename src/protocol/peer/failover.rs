//! Carrying a peer's frames on when their link breaks.
//!
//! If a peer may have several links, a copy of each frame is kept until the peer acknowledges it.
//! To change links, the sender says `Resume` with the number of its oldest copy and sends them all
//! again. The receiver counts the frames on each link from there, and drops those that it has had.
//! So frames carry no numbers, and a peer with one link pays nothing.

use std::collections::VecDeque;

use crate::{
    channel::Transport,
    credit::Priority,
    error::Fault,
    protocol::Connection,
    rail::Rail,
    vbuf::{Class, Pool, Vbuf},
    wire::{self, Notice},
};

/// How many frames arrive between two acknowledgements.
const ACK_EVERY: u64 = 64;
/// The most copies that are kept before data waits. Control frames may take as many again.
const KEPT: usize = 512;

/// The sender's copies.
#[derive(Debug, Default)]
pub struct Replay {
    frames: VecDeque<(Vbuf, usize)>,
    /// The number of the first.
    first: u64,
    /// The number of the next frame on the first channel, once `Resume` has been said there.
    next: Option<u64>,
}

impl Replay {
    fn end(&self) -> u64 {
        self.first + self.frames.len() as u64
    }

    fn caught_up(&self) -> bool {
        self.next == Some(self.end())
    }

    /// A vbuf for the copy of a new frame, if one may be sent now.
    pub fn room(&self, pool: &mut Pool, priority: Priority, len: usize) -> Option<Vbuf> {
        let most = if priority == Priority::Data { KEPT } else { 2 * KEPT };
        let class = Class::holding(len).filter(|_| self.caught_up() && self.frames.len() < most);
        pool.take(class?)
    }

    /// Takes back the vbuf from [`room`](Self::room), with the frame's length if it was sent.
    pub fn keep(&mut self, pool: &mut Pool, copy: Vbuf, sent: Option<usize>) {
        match sent {
            Some(len) => {
                self.frames.push_back((copy, len));
                self.next = Some(self.end());
            }
            None => pool.give(copy),
        }
    }

    /// Starts again from the oldest copy, because another channel has become the first.
    pub fn rewind(&mut self) {
        self.next = None;
    }
}

/// The receiver's count.
#[derive(Debug, Default)]
pub struct Numbering {
    /// The number of the first frame that has not arrived.
    next: u64,
    acknowledged: u64,
    /// The serial number of the channel on which an acknowledgement is owed.
    owed_on: Option<u32>,
}

/// Counts a frame that came on the numbered channel `at`, and says whether it is new.
pub fn is_new(connection: &mut Connection, at: usize) -> bool {
    let (channel, numbering) = (&mut connection.channels[at], &mut connection.numbering);
    let Some(number) = &mut channel.next_number else { return true };
    let new = *number == numbering.next;
    *number += 1;
    numbering.next += u64::from(new);
    if numbering.next - numbering.acknowledged >= ACK_EVERY {
        numbering.owed_on = Some(channel.serial);
    }
    new
}

/// The peer's frames go on from number `first`, on the channel `at`.
pub fn resume(connection: &mut Connection, at: usize, first: u64) -> Result<(), Fault> {
    if first > connection.numbering.next {
        return Err(Fault::protocol("a gap in its frames"));
    }
    connection.channels[at].next_number = Some(first);
    // The last acknowledgement may have been lost with a link.
    if first < connection.numbering.next {
        connection.numbering.owed_on = Some(connection.channels[at].serial);
    }
    Ok(())
}

/// The peer has all our frames below number `next`.
pub fn acknowledged(pool: &mut Pool, connection: &mut Connection, next: u64) -> Result<(), Fault> {
    let Some(replay) = connection.replay.as_mut().filter(|replay| next <= replay.end()) else {
        return Err(Fault::protocol("an acknowledgement of frames that were never sent"));
    };
    let count = next.saturating_sub(replay.first);
    replay.frames.drain(..count as usize).for_each(|(copy, _)| pool.give(copy));
    replay.first += count;
    replay.next.take_if(|resending| *resending < next);
    Ok(())
}

/// Owes the peer an acknowledgement on every link that it may be sending on, if any frame lacks
/// one or the last may have been lost.
pub fn remind(connection: &mut Connection, lost_link: bool) {
    let next = connection.numbering.next;
    if next != connection.numbering.acknowledged || lost_link {
        connection.numbering.acknowledged = next;
        for channel in &mut connection.channels {
            if channel.next_number.is_some() && (lost_link || !channel.has_notices()) {
                channel.notify(Notice::Ack { next });
            }
        }
    }
}

/// Whether every frame has been given to the link that now comes first.
pub(super) fn has_resent(connection: &Connection) -> bool {
    connection.replay.as_ref().is_none_or(|replay| replay.frames.is_empty() || replay.caught_up())
}

/// Whether there is nothing for [`progress`] to send.
#[inline]
pub fn is_settled(connection: &Connection) -> bool {
    connection.numbering.owed_on.is_none()
        && connection.replay.as_ref().is_none_or(|replay| replay.caught_up())
}

/// Sends the acknowledgement that is owed, and the copies that the first channel has not carried.
#[inline]
pub fn progress<R: Rail>(transport: &mut Transport<R>, connection: &mut Connection) -> bool {
    !is_settled(connection) && acknowledge(transport, connection) | resend(transport, connection)
}

fn acknowledge<R: Rail>(transport: &mut Transport<R>, connection: &mut Connection) -> bool {
    let Numbering { next, owed_on, .. } = connection.numbering;
    let Some(channel) = connection.channels.iter_mut().find(|it| Some(it.serial) == owed_on) else {
        connection.numbering.owed_on = None;
        return false;
    };
    let sent = channel.send_notice(transport, Priority::Control, Notice::Ack { next });
    if sent {
        connection.numbering = Numbering { next, acknowledged: next, owed_on: None };
    }
    sent
}

fn resend<R: Rail>(transport: &mut Transport<R>, connection: &mut Connection) -> bool {
    let (Some(replay), Some(channel)) = (&mut connection.replay, connection.channels.first_mut())
    else {
        return false;
    };
    let before = replay.next;
    let resume = Notice::Resume { first: replay.first };
    if replay.next.is_none() && channel.send_notice(transport, Priority::Control, resume) {
        replay.next = Some(replay.first);
    }
    while let Some(next) = &mut replay.next
        && let Some((copy, len)) = replay.frames.get((*next - replay.first) as usize)
        && channel.send(transport, Priority::Data, *len, |stamp, mut out| {
            wire::restamp(&copy.span(), stamp, &mut out);
            out.copy_from(copy.span().skip(wire::SHORT_HEADER));
        })
    {
        *next += 1;
    }
    replay.next != before
}
