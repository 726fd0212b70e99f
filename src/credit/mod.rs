//! The credit ledger of one channel. Credits change here and nowhere else.
//!
//! A credit is a posted vbuf: at every moment, the peer's `remote_credit`, the frames and grants
//! in flight, the frames landed and unread, and our `local_credit` add up to our `preposts`.
//! `docs/protocol.md` shows why the rules below cannot deadlock.

/// A number of vbufs, or of the frames that they stand for.
pub type Credits = u16;

/// The window that both ends assume when a link starts, and that is never taken back.
pub const FLOOR: Credits = 4;
/// The window that a channel gets when its floor first proves too small.
const FIRST_GROWTH: Credits = 16;
/// Close to wrapping, so that every busy channel soon shows that wrapping works.
const FIRST_GRANT: u16 = u16::MAX - 40;

/// How deep into the reserve a frame may reach. The value is the credits that it must leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Messages and their bytes.
    Data = 2,
    /// Replies and requests that data waits for.
    Control = 1,
    /// A frame that returns a threshold of credits, or the last one of all.
    Last = 0,
}

/// The peer granted more than any window holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overgrant;

/// Both directions of one channel.
#[derive(Clone, Debug)]
pub struct Ledger {
    /// vbufs posted for the peer to send into, counting those whose frames are still unread.
    preposts: Credits,
    /// Those of them that the peer has not been told of.
    local_credit: Credits,
    /// Frames that we may still send.
    remote_credit: Credits,
    /// What `preposts` should be.
    window: Credits,
    /// The `local_credit` that is worth a frame of its own.
    threshold: Credits,
    return_percent: u8,
    /// The grant in our last header.
    granted: u16,
    /// The latest grant in the peer's headers.
    seen: u16,
}

impl Ledger {
    /// A ledger with nothing posted. Credits return once `return_percent` of the window is owed.
    pub fn new(return_percent: u8) -> Self {
        let mut ledger = Self {
            preposts: 0,
            local_credit: 0,
            remote_credit: 0,
            window: 0,
            threshold: 0,
            return_percent,
            granted: FIRST_GRANT.wrapping_sub(FLOOR),
            seen: FIRST_GRANT,
        };
        ledger.resize(FLOOR);
        ledger
    }

    /// The peer has posted its floor, which needs no grant.
    pub fn start(&mut self) {
        self.remote_credit = FLOOR;
    }

    /// vbufs that are posted or hold unread frames.
    pub fn preposts(&self) -> Credits {
        self.preposts
    }

    /// Posted vbufs that the peer has not been told of.
    pub fn local_credit(&self) -> Credits {
        self.local_credit
    }

    /// Frames that we may still send.
    pub fn remote_credit(&self) -> Credits {
        self.remote_credit
    }

    /// The number of vbufs that should be posted.
    pub fn window(&self) -> Credits {
        self.window
    }

    /// The `local_credit` that is worth a frame of its own.
    pub fn threshold(&self) -> Credits {
        self.threshold
    }

    /// The cumulative grants: the last that we sent, and the latest that we saw.
    pub fn grants(&self) -> (u16, u16) {
        (self.granted, self.seen)
    }

    /// The next larger window, up to `limit`.
    pub fn grown(&self, limit: Credits) -> Credits {
        (2 * self.window).max(FIRST_GROWTH).min(limit)
    }

    /// Sets the window. A smaller one takes effect as the peer spends its credits.
    pub fn resize(&mut self, window: Credits) {
        self.window = window.max(FLOOR);
        // At least two, so that credit-only frames die out. At most what leaves the peer a credit
        // for data while we stay silent.
        let share = u32::from(self.window) * u32::from(self.return_percent) / 100;
        self.threshold = (share as Credits).clamp(2, self.window - Priority::Data as Credits);
    }

    /// Whether the window has room for another vbuf.
    #[inline]
    pub fn wants_prepost(&self) -> bool {
        self.preposts < self.window
    }

    /// A vbuf has been posted.
    #[inline]
    pub fn posted(&mut self) {
        self.preposts += 1;
        self.local_credit += 1;
    }

    /// A frame has been read. Returns false if the peer had no credit for it.
    #[inline]
    pub fn consumed(&mut self) -> bool {
        let backed = self.preposts > self.local_credit;
        self.preposts -= Credits::from(backed);
        backed
    }

    /// Whether enough is owed for a credit-only frame.
    #[inline]
    pub fn owes(&self) -> bool {
        self.local_credit >= self.threshold
    }

    /// Hands `local_credit` to the peer, and returns the grant for the header that says so.
    #[inline(always)]
    pub fn grant(&mut self) -> u16 {
        if self.local_credit != 0 {
            self.granted = self.granted.wrapping_add(self.local_credit);
            self.local_credit = 0;
        }
        self.granted
    }

    /// Takes in the grant of a header. One that is repeated or late changes nothing.
    #[inline(always)]
    pub fn accept(&mut self, grant: u16, most: Credits) -> Result<(), Overgrant> {
        let new = grant.wrapping_sub(self.seen);
        if new.cast_signed() > 0 {
            if self.remote_credit + new > most {
                return Err(Overgrant);
            }
            self.remote_credit += new;
            self.seen = grant;
        }
        Ok(())
    }

    /// Whether a frame of this priority may be sent.
    #[inline]
    pub fn may_send(&self, priority: Priority) -> bool {
        self.remote_credit > priority as Credits
    }

    /// Pays for a frame that [`may_send`](Self::may_send) allowed.
    #[inline]
    pub fn spend(&mut self) {
        self.remote_credit -= 1;
    }
}

#[cfg(test)]
mod tests;
