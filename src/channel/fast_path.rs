//! Offering a ring to a busy peer, and taking it back from a quiet one.
//!
//! Order holds across both switches because each has a last frame: `RecvAddrReply` is the last
//! on the queue, and `RingEnd` the last in the ring. The reader follows those.

use super::{Channel, Transport, Way};
use crate::{
    error::Fault,
    rail::{Abilities, Rail},
    wire::{self, Notice, Remote},
};

/// How many frames between two reviews make a peer busy enough for a ring.
const BUSY: u32 = 16;

/// How many make it one of a crowd, if it has none.
const PRESSING: u32 = 16 * BUSY;

/// The state of the ring that we read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ring {
    None,
    Offered,
    Refused,
    Open,
    Recalled,
    /// `RingEnd` is being read.
    Ended,
}

impl<R> Transport<R> {
    /// Whether most busy peers have to do without a ring. Nobody then gets one, since a peer with
    /// a ring takes several times the share of one without.
    pub fn is_crowded(&self) -> bool {
        self.ringless[0].max(self.ringless[1]) > self.settings.rings
    }
}

impl Channel {
    /// Whether the next frame is in our ring, and not on the queue.
    #[inline(always)]
    pub fn reads_ring(&self) -> bool {
        matches!(self.ring, Ring::Open | Ring::Recalled)
    }

    /// Whether our ring takes the memory of several. It gives way when the pool runs short.
    pub fn has_wide_ring(&self) -> bool {
        self.reads_ring() && self.ring_bytes > self.abilities.ring_bytes
    }

    /// Whether the rail has rings, and the peer has given us none.
    pub fn goes_without_ring(&self) -> bool {
        self.abilities.ring_frame > 0 && !self.writes_ring()
    }

    /// Notes that a frame has been taken from our ring.
    #[inline(always)]
    pub fn heard_in_ring(&mut self) {
        self.heard = 1;
    }

    /// Notes a control frame from the queue. These earn no ring, or a flooded receiver would have
    /// one mapped for each sender just to grant eager credit.
    pub fn heard_control(&mut self) {
        self.heard = self.heard.max(1);
    }

    /// Counts a frame from the queue, and offers a ring once enough have come.
    #[inline(always)]
    pub fn heard_on_queue<R: Rail>(&mut self, transport: &mut Transport<R>) {
        self.heard = self.heard.wrapping_add(1);
        if self.heard.is_multiple_of(BUSY) && self.ring == Ring::None {
            self.offer_ring(transport);
        }
    }

    fn offer_ring<R: Rail>(&mut self, transport: &mut Transport<R>) {
        if self.abilities.ring_frame == 0 {
            return;
        }
        if transport.rings >= transport.settings.rings || transport.is_crowded() {
            transport.ringless[0] += usize::from(self.heard == PRESSING);
            return;
        }
        let Abilities { ring_bytes, wide_ring_bytes, .. } = self.abilities;
        if self.has_notices() {
            return;
        }
        let wide = wide_ring_bytes > 0
            && !transport.shares_core
            && transport.pool.has_plenty_for(wide_ring_bytes);
        let bytes = if wide { wide_ring_bytes } else { ring_bytes };
        if !transport.pool.reserve(bytes) {
            return;
        }
        match transport.rails.ring_open(self.link, wide) {
            Some(ring) => {
                transport.rings += 1;
                (self.ring, self.ring_bytes) = (Ring::Offered, bytes);
                self.notify(Notice::RecvAddr { ring });
            }
            None => transport.pool.unreserve(bytes),
        }
    }

    /// The peer offers us a ring to write.
    pub fn recv_addr<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        ring: Remote,
    ) -> Result<(), Fault> {
        let answering = |notice: &Notice| matches!(notice, Notice::RecvAddrReply { .. });
        if self.way == Way::Ring || self.notices.iter().any(answering) {
            return Err(Fault::protocol("a second ring"));
        }
        let accepted = transport.settings.rings > 0
            && self.abilities.ring_frame >= wire::FRAME
            && transport.rails.ring_attach(self.link, ring);
        self.notify(Notice::RecvAddrReply { accepted });
        Ok(())
    }

    /// The peer answers our offer.
    pub fn recv_addr_reply<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        accepted: bool,
    ) -> Result<(), Fault> {
        if self.ring != Ring::Offered {
            return Err(Fault::protocol("an answer to no offer of a ring"));
        }
        if accepted {
            self.ring = Ring::Open;
        } else {
            self.close_ring(transport);
            self.ring = Ring::Refused;
        }
        Ok(())
    }

    /// Asks for the ring back. Returns false if the peer has none, nor an offer of one.
    pub fn recall_ring(&mut self) -> bool {
        if self.ring == Ring::Open {
            self.ring = Ring::Recalled;
            self.notify(Notice::RingRecall);
        }
        !matches!(self.ring, Ring::None | Ring::Refused)
    }

    /// The peer wants back the ring that we write.
    pub fn ring_recalled(&mut self) -> Result<(), Fault> {
        if self.way == Way::Queue || self.notices.contains(&Notice::RingEnd) {
            return Err(Fault::protocol("the recall of a ring that we do not have"));
        }
        self.notify(Notice::RingEnd);
        Ok(())
    }

    /// The peer has written its last frame in our ring. The reader then calls `close_ring`.
    pub fn ring_ended(&mut self) -> Result<(), Fault> {
        if self.ring != Ring::Recalled {
            return Err(Fault::protocol("the end of a ring that was not recalled"));
        }
        self.ring = Ring::Ended;
        Ok(())
    }

    pub fn close_ring<R: Rail>(&mut self, transport: &mut Transport<R>) {
        transport.rails.ring_close(self.link);
        self.forget_ring(transport);
    }

    pub(super) fn forget_ring<R>(&mut self, transport: &mut Transport<R>) {
        if !matches!(self.ring, Ring::None | Ring::Refused) {
            transport.rings -= 1;
            transport.pool.unreserve(self.ring_bytes);
        }
        self.ring = Ring::None;
    }

    /// Changes the way that frames go, if `sent` was the last on the old one.
    pub(super) fn switch_after<R: Rail>(&mut self, transport: &mut Transport<R>, sent: Notice) {
        match sent {
            Notice::RecvAddrReply { accepted: true } => {
                self.flush(transport);
                self.way = Way::Ring;
                // A frame that may be sent again on another link must fit a vbuf.
                if !self.abilities.siblings {
                    self.frame_limit = self.abilities.ring_frame;
                }
                self.ring_limit = if transport.settings.profile { 0 } else { self.frame_limit };
            }
            Notice::RingEnd => {
                self.flush(transport);
                transport.rails.ring_detach(self.link);
                self.way = Way::Queue;
                (self.frame_limit, self.ring_limit) = (wire::FRAME, 0);
            }
            _ => {}
        }
    }
}
