//! Keeping a channel's window of vbufs posted, and changing its size.

use super::{Channel, Transport};
use crate::{
    Cause,
    credit::{Credits, FLOOR},
    error::Fault,
    rail::Rail,
    vbuf::Vbuf,
    wire::{self, Notice},
};

impl Channel {
    /// Posts the floor, and lets the peer begin.
    pub fn open<R: Rail>(&mut self, transport: &mut Transport<R>) -> Result<(), Fault> {
        while self.ledger.wants_prepost() {
            if !self.prepost_vbuf_recv(transport)? {
                return Err(Fault::new(Cause::Exhausted, "there is no memory for its first vbufs"));
            }
        }
        // The start stands for the grant of the floor.
        self.ledger.grant();
        transport.rails.start(self.link);
        Ok(())
    }

    /// Posts one more vbuf from the pool. Returns false if there is none.
    #[allow(unsafe_code)]
    fn prepost_vbuf_recv<R: Rail>(&mut self, transport: &mut Transport<R>) -> Result<bool, Fault> {
        // SAFETY: it stays with this channel, which releases each vbuf before its link is closed.
        match unsafe { transport.pool.take_for_rail(transport.rails.arena(self.link)) } {
            Some(vbuf) => self.post_recv(transport, vbuf).map(|()| true),
            None => Ok(false),
        }
    }

    /// Hands `vbuf` to the rail, which raises `preposts` and `local_credit`.
    #[inline]
    fn post_recv<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        vbuf: Vbuf,
    ) -> Result<(), Fault> {
        if let Err((vbuf, fault)) = transport.rails.post_recv(self.link, vbuf) {
            transport.pool.give_from_rail(vbuf, transport.rails.arena(self.link));
            return Err(fault);
        }
        self.ledger.posted();
        Ok(())
    }

    /// Gives back a vbuf whose frame has been read: to the window, or to the pool if the window
    /// has shrunk.
    #[inline]
    pub fn release_vbuf<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        vbuf: Vbuf,
    ) -> Result<(), Fault> {
        let backed = self.ledger.consumed();
        if self.ledger.wants_prepost() && backed {
            return self.post_recv(transport, vbuf);
        }
        transport.pool.give_from_rail(vbuf, transport.rails.arena(self.link));
        self.trim_reservation(transport);
        if backed { Ok(()) } else { Err(Fault::protocol("a frame that it had no credit for")) }
    }

    /// Widens the window of a peer that ran out of credit, as far as the pool allows. Wide windows
    /// share half of the pool equally, so one that grew before the others came is narrowed.
    #[cold]
    pub(super) fn grow<R: Rail>(&mut self, transport: &mut Transport<R>) -> Result<(), Fault> {
        let sharers = transport.wide_windows + usize::from(self.reserved == 0);
        let share = usize::from(FLOOR) + transport.settings.pool_limit / 2 / sharers / wire::FRAME;
        let window = self.ledger.grown(transport.settings.window_limit.min(share) as Credits);
        if window < self.ledger.window() {
            // The peer is spending its credits, so it need not be asked to.
            self.ledger.resize(window);
        }
        let more = window.saturating_sub(FLOOR + self.reserved);
        if window <= self.ledger.window()
            || !transport.pool.reserve(usize::from(more) * wire::FRAME)
        {
            return Ok(());
        }
        self.set_reserved(transport, self.reserved + more);
        self.ledger.resize(window);
        while self.ledger.wants_prepost() {
            if !self.prepost_vbuf_recv(transport)? {
                self.ledger.resize(self.ledger.preposts());
            }
        }
        self.trim_reservation(transport);
        Ok(())
    }

    /// Where each flush is costly, widens the window until the credits for a message of `len` bytes
    /// can wait for an answer to ride on.
    pub fn expect<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        len: usize,
    ) -> Result<(), Fault> {
        let needs_own_frame = 2 * len / wire::FRAME >= usize::from(self.ledger.threshold());
        if self.abilities.batches && needs_own_frame { self.grow(transport) } else { Ok(()) }
    }

    /// Asks the peer to spend its credits above the floor. Their vbufs are not posted again.
    pub(super) fn shrink<R: Rail>(&mut self, transport: &mut Transport<R>) {
        // Credits that were on their way last time were not spent. A peer that has spent none is not
        // polling, and is not asked again.
        let preposts = self.ledger.preposts();
        let again = preposts > FLOOR && preposts != self.shrunk_at && !self.has_notices();
        if self.ledger.window() > FLOOR || again {
            self.shrunk_at = preposts;
            self.ledger.resize(FLOOR);
            self.notify(Notice::Shrink);
            self.trim_reservation(transport);
        }
    }

    /// Gives up a window that is wider than the `window_limit` setting. It grows again on demand.
    pub fn keep_to_limit<R: Rail>(&mut self, transport: &mut Transport<R>) {
        if usize::from(self.ledger.window()) > transport.settings.window_limit {
            self.shrink(transport);
        }
    }

    /// The peer's side of [`shrink`](Self::shrink).
    pub fn shrink_asked(&mut self) {
        self.surplus = self.ledger.remote_credit().saturating_sub(FLOOR);
    }

    fn trim_reservation<R: Rail>(&mut self, transport: &mut Transport<R>) {
        let needed = self.ledger.window().max(self.ledger.preposts()) - FLOOR;
        let spare = self.reserved.saturating_sub(needed);
        self.set_reserved(transport, self.reserved - spare);
        transport.pool.unreserve(usize::from(spare) * wire::FRAME);
    }

    pub(super) fn set_reserved<R>(&mut self, transport: &mut Transport<R>, reserved: Credits) {
        transport.wide_windows += usize::from(reserved > 0);
        transport.wide_windows -= usize::from(self.reserved > 0);
        self.reserved = reserved;
    }
}
