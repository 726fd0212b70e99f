//! Sends, at each level of completion.

use prepost::{Level, PeerId, Segment, To};

use super::{Endpoint, State, completion::SILENT, operation::Operation};
use crate::{
    c::array,
    errno::{Errno, Result},
    info::{INJECT_SIZE, TX_FLAGS},
    object::Object,
    queue::Entry,
    sys::*,
};

/// Up to here, sends wait for the handshake or for the credits that follow the first few frames.
const FIRST_BYTES: u64 = 4 << 10;

/// Who a message is for, and what travels beside its payload.
#[derive(Clone, Copy)]
pub struct Label {
    pub to: fi_addr_t,
    pub tag: Option<u64>,
    pub data: Option<u64>,
}

impl Label {
    #[inline]
    fn flags(self) -> u64 {
        FI_SEND | if self.tag.is_some() { FI_TAGGED } else { FI_MSG }
    }
}

impl Object<Endpoint> {
    /// Sends with `flags`, or with the endpoint's own.
    ///
    /// # Safety
    /// The payload stays valid and unchanged until the send completes, and the application's call
    /// does nothing after this.
    #[inline(always)]
    pub(super) unsafe fn send(
        &self,
        label: Label,
        payload: &[Segment],
        context: Opaque,
        flags: Option<u64>,
    ) -> Result<()> {
        // SAFETY: the caller's promises.
        unsafe {
            let unreached = self.state().send(label, payload, context, flags)?;
            if let Some(peer) = unreached {
                self.escort(peer);
            }
        }
        Ok(())
    }
}

impl State {
    #[inline(always)]
    fn destination(&self, label: Label) -> Result<To> {
        let peer = self.peer(label.to)?;
        let to = label.tag.map_or(To::untagged(peer), |tag| To::new(peer, tag));
        Ok(label.data.map_or(to, |data| to.data(data)))
    }

    /// Copies a small message to the peer, or refuses it for now.
    ///
    /// # Safety
    /// The payload is valid.
    #[inline(always)]
    pub(super) unsafe fn inject(&mut self, label: Label, [payload]: [Segment; 1]) -> Result<()> {
        Errno::TOO_LONG.unless(payload.len <= INJECT_SIZE)?;
        // SAFETY: the caller's promise.
        unsafe {
            if self.hmem != 0 {
                return self.inject_any(label, payload);
            }
            self.inject_bytes(label, array(payload.ptr, payload.len))
        }
    }

    /// # Safety
    /// The payload is valid.
    #[cold]
    unsafe fn inject_any(&mut self, label: Label, payload: Segment) -> Result<()> {
        // SAFETY: the caller's promise.
        self.inject_bytes(label, &unsafe { self.gather(&[payload]) }?)
    }

    #[inline(always)]
    fn inject_bytes(&mut self, label: Label, payload: &[u8]) -> Result<()> {
        let to = self.destination(label)?;
        if self.engine.peer_status(self.peer(label.to)?).is_some_and(|status| status.in_burst) {
            // Open MPI answers a refusal with a plain send, and over TCP those share one write.
            // A caller that just tries again is not refused twice.
            self.put_off = !self.put_off;
            Errno::AGAIN.unless(!self.put_off)?;
        }
        match self.engine.try_send(to, payload) {
            Ok(()) => {
                self.reports.count(FI_SEND, true);
                Ok(())
            }
            Err(error) => self.refuse(error, Operation::new(std::ptr::null_mut(), SILENT)),
        }
    }

    /// Gives the peer if the send is still open, and waits for a connection to get going.
    ///
    /// # Safety
    /// The payload stays valid and unchanged until the send completes.
    #[inline(always)]
    unsafe fn send(
        &mut self,
        label: Label,
        payload: &[Segment],
        context: Opaque,
        flags: Option<u64>,
    ) -> Result<Option<PeerId>> {
        self.put_off = false;
        let flags = flags.unwrap_or(self.tx_flags);
        let to = self.destination(label)?.until(level(flags));
        let operation = Operation::new(context, label.flags() | (flags & FI_COMPLETION));
        if (flags | self.hmem) & !((TX_FLAGS & !FI_INJECT) | FI_REMOTE_CQ_DATA | FI_MORE) != 0 {
            // SAFETY: the caller's promise.
            unsafe { self.send_any(to, payload, operation, flags) }?;
        } else {
            // SAFETY: the caller's promise.
            let Some(started) = unsafe { self.engine.send_raw(to, payload) }.transpose() else {
                self.reports.succeed(Entry::new(context, operation.flags));
                return Ok(None);
            };
            self.track(started, operation)?;
        }
        let peer = self.peer(label.to)?;
        let status = self.engine.peer_status(peer);
        Ok(status.filter(|it| it.backlog > 0 && it.bytes_sent < FIRST_BYTES).map(|_| peer))
    }

    /// With `FI_HMEM`, or with `FI_INJECT` as a flag: the buffer is then free at once, but the send
    /// completes as any other.
    ///
    /// # Safety
    /// As for [`send`](Self::send).
    #[cold]
    unsafe fn send_any(
        &mut self,
        to: To,
        payload: &[Segment],
        operation: Operation,
        flags: u64,
    ) -> Result<()> {
        Errno::BAD_FLAGS.unless(flags & !(TX_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE) == 0)?;
        // SAFETY: the caller's promise.
        let started = unsafe {
            if flags & FI_INJECT != 0 {
                Errno::TOO_LONG.unless(length(payload) <= INJECT_SIZE)?;
                self.engine.start_send(to, self.gather(payload)?.into()).map(Some)
            } else {
                self.describe(payload).and_then(|it| self.engine.send_described(to, it))
            }
        };
        let Some(started) = started.transpose() else {
            self.reports.succeed(Entry::new(operation.context, operation.flags));
            return Ok(());
        };
        self.track(started, operation)
    }
}

pub fn length(segments: &[Segment]) -> usize {
    segments.iter().fold(0, |sum, segment| sum.saturating_add(segment.len))
}

/// On a reliable endpoint, "transmitted" means that the peer's endpoint has the message.
#[inline]
fn level(flags: u64) -> Level {
    if flags & FI_MATCH_COMPLETE != 0 {
        Level::Matched
    } else if flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) != 0 {
        Level::Delivered
    } else {
        Level::Reusable
    }
}
