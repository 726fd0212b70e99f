//! Our state for one peer that is in use, and the one ordered stream of frames to it.

use std::collections::VecDeque;

use super::{
    agenda::Agenda,
    bulk::Bulk,
    one_sided,
    peer::failover::{Numbering, Replay},
    receive::Inbound,
    send::Outbound,
};
use crate::{
    Descriptor, PeerId,
    channel::{Channel, Transport},
    credit::Priority,
    ids::LinkId,
    memory::SpanMut,
    rail::Rail,
    wire::{Control, CreditHeader},
};

/// Every frame but a notice goes on the first channel, so frames arrive in the order of sending.
#[derive(Debug)]
pub struct Connection {
    pub peer: PeerId,
    pub channels: Vec<Channel>,
    pub outbound: Outbound,
    pub inbound: Inbound,
    pub bulk: Bulk,
    pub one_sided: Option<Box<one_sided::State>>,
    /// Frames kept for sending again, if the peer may have several links.
    pub replay: Option<Box<Replay>>,
    pub numbering: Numbering,
    pub life: Life,
    /// Packets that wait for credit, and go ahead of all messages.
    pub control: VecDeque<Control>,
    /// Something waits to be sent.
    pub pending: bool,
    /// It is in [`Agenda::scheduled`].
    pub scheduled: bool,
}

/// What has become of a peer and its links.
#[derive(Debug, Default)]
pub struct Life {
    /// One of its links has been ready for frames.
    pub started: bool,
    /// It has said that it matches nothing more.
    pub closing: bool,
    pub panicked: bool,
    /// Our goodbye has left.
    pub said_bye: bool,
    /// Links that broke and have not been made again.
    pub links_lost: u8,
    /// Links that are dead, but over which the peer may still be reaching our memory.
    pub lingering: Vec<LinkId>,
}

impl Connection {
    pub fn new(peer: PeerId) -> Self {
        Self {
            peer,
            channels: Vec::with_capacity(1),
            outbound: Outbound::new(),
            inbound: Inbound::default(),
            bulk: Bulk::default(),
            one_sided: None,
            replay: None,
            numbering: Numbering::default(),
            life: Life::default(),
            control: VecDeque::new(),
            pending: false,
            scheduled: false,
        }
    }

    /// Frees the room that its queues grew to.
    pub fn trim(&mut self) {
        if !self.pending {
            self.control.shrink_to_fit();
            self.outbound.trim();
            self.inbound.trim();
            self.bulk.trim();
            self.one_sided.iter_mut().for_each(|state| state.trim());
        }
    }

    /// Whether nothing but control packets waits to be sent.
    #[inline]
    pub fn has_sent_all(&self) -> bool {
        self.outbound.backlog() == 0
            && !self.bulk.has_streams()
            && self.one_sided.as_ref().is_none_or(|state| state.is_drained())
            && self.inbound.owed().is_none()
    }

    /// Where the channel of `link` is in `channels`.
    #[inline(always)]
    pub fn position(&self, link: LinkId) -> Option<usize> {
        self.channels.iter().position(|channel| channel.link == link)
    }

    /// The longest frame that [`emit`](Self::emit) takes now.
    #[inline(always)]
    pub fn frame_limit(&self) -> usize {
        self.channels.first().map_or(0, Channel::frame_limit)
    }

    /// Sends the peer's next frame, of `len` bytes that `write` fills, if it can go now.
    #[inline(always)]
    pub fn emit<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        priority: Priority,
        len: usize,
        write: impl FnOnce(&mut Outbound, CreditHeader, SpanMut<'_>),
    ) -> bool {
        let Some(channel) = self.channels.first_mut() else { return false };
        let Some(replay) = &mut self.replay else {
            let write = |stamp, out: SpanMut<'_>| write(&mut self.outbound, stamp, out);
            return channel.send(transport, priority, len, write);
        };
        let Some(mut copy) = replay.room(&mut transport.pool, priority, len) else { return false };
        let sent = channel.send(transport, priority, len, |stamp, mut out| {
            write(&mut self.outbound, stamp, copy.span_mut().first(len));
            out.copy_from(copy.span());
        });
        replay.keep(&mut transport.pool, copy, sent.then_some(len));
        sent
    }

    /// Sends a control packet ahead of those that are queued.
    pub fn emit_control<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        control: Control,
    ) -> bool {
        let last = matches!(control, Control::Bye { .. });
        let priority = if last { Priority::Last } else { Priority::Control };
        self.emit(transport, priority, control.size(), |_, stamp, mut out| {
            control.emit(stamp, &mut out)
        })
    }

    /// Whether the `len` bytes of `memory` at `offset` can be sent now. If not, each poll asks again.
    #[inline]
    pub fn is_ready(
        &mut self,
        agenda: &mut Agenda,
        memory: &Descriptor,
        offset: usize,
        len: usize,
    ) -> bool {
        let ready = memory.is_ready(offset, len);
        if !ready {
            agenda.hurried = true;
            self.schedule(agenda);
        }
        ready
    }

    /// Queues a control packet.
    pub fn post(&mut self, agenda: &mut Agenda, control: Control) {
        self.control.push_back(control);
        self.schedule(agenda);
    }

    /// Has what waits sent at the end of this poll, or of the next.
    #[inline]
    pub fn schedule(&mut self, agenda: &mut Agenda) {
        self.pending = true;
        if !std::mem::replace(&mut self.scheduled, true) {
            agenda.scheduled.push(self.peer);
        }
    }
}
