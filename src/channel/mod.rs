//! A channel: our state for one peer on one rail. It keeps vbufs posted, and sends frames by the
//! ring if there is one and against credits if not.

mod autotune;
mod fast_path;
mod prepost;
mod speed;

use std::collections::VecDeque;

pub use autotune::{Cadence, Turn};
use fast_path::Ring;
pub use speed::{Speed, Stopwatch};

use crate::{
    credit::{Credits, FLOOR, Ledger, Priority},
    error::Fault,
    ids::LinkId,
    memory::{Span, SpanMut},
    rail::{Abilities, Event, Events, Rail, RailSet, Reading},
    settings::Settings,
    vbuf::Pool,
    wire::{self, CreditHeader, Notice},
};

/// What all the channels of an endpoint share.
#[derive(Debug)]
pub struct Transport<R> {
    pub rails: R,
    pub events: Events,
    pub pool: Pool,
    pub settings: Settings,
    /// The rings that are offered or open.
    pub rings: usize,
    /// Busy peers that found no ring free: since the last review, and in the period before.
    pub ringless: [usize; 2],
    /// The channels whose windows are wider than the floor.
    pub wide_windows: usize,
    /// Processes take turns on our core, so no peer copies alongside us, and the cache is not ours.
    pub shares_core: bool,
}

impl<R> Transport<R> {
    pub fn new(rails: R, settings: Settings) -> Self {
        let (events, pool) = (Events::new(), Pool::new(settings.pool_limit));
        let (rings, ringless, wide_windows, shares_core) = Default::default();
        Self { rails, events, pool, settings, rings, ringless, wide_windows, shares_core }
    }
}

/// Where the next frame goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Ring,
    Queue,
    /// The peer has not posted its vbufs yet.
    NotStarted,
    Broken,
}

#[derive(Debug)]
pub struct Channel {
    pub link: LinkId,
    /// Tells this channel from a later one whose link has the same id.
    pub serial: u32,
    pub abilities: Abilities,
    pub ledger: Ledger,
    way: Way,
    /// The longest frame that `way` takes.
    frame_limit: usize,
    /// That for [`send_in_ring`](Self::send_in_ring). It is zero without a ring, and for a profile,
    /// whose counts the longer way keeps.
    ring_limit: usize,
    /// The ring that we read.
    ring: Ring,
    /// What it takes of the pool.
    pub ring_bytes: usize,
    notices: VecDeque<Notice>,
    /// Credits to spend on nothing, because the peer wants its vbufs back.
    surplus: Credits,
    /// `preposts` when we last asked for that.
    shrunk_at: Credits,
    /// vbufs beyond the floor that the pool has set aside.
    reserved: Credits,
    /// Frames other than notices that arrived since the last [`review`](Self::review).
    heard: u32,
    unflushed: bool,
    /// A frame was refused for want of room, which no frame from the peer will announce.
    busy: bool,
    pub bytes_sent: u64,
    pub speed: Speed,
    /// The number of the next frame to arrive, once the peer numbers its frames.
    pub next_number: Option<u64>,
}

impl Channel {
    pub fn new(link: LinkId, serial: u32, abilities: Abilities, settings: &Settings) -> Self {
        Self {
            link,
            serial,
            abilities,
            ledger: Ledger::new(settings.return_percent),
            way: Way::NotStarted,
            frame_limit: wire::FRAME,
            ring_limit: 0,
            ring: Ring::None,
            ring_bytes: 0,
            notices: VecDeque::new(),
            surplus: 0,
            shrunk_at: 0,
            reserved: 0,
            heard: 0,
            unflushed: false,
            busy: false,
            bytes_sent: 0,
            speed: Speed::default(),
            next_number: None,
        }
    }

    /// The peer has posted its first vbufs.
    pub fn started(&mut self) {
        if self.way == Way::NotStarted {
            self.way = Way::Queue;
            self.ledger.start();
        }
    }

    /// Whether the peer has ever been ready for frames.
    pub fn has_started(&self) -> bool {
        self.way != Way::NotStarted
    }

    /// Whether frames can go, given credit or room.
    pub fn is_up(&self) -> bool {
        matches!(self.way, Way::Ring | Way::Queue)
    }

    /// Whether frames go into the peer's ring.
    pub fn writes_ring(&self) -> bool {
        self.way == Way::Ring
    }

    #[inline]
    pub fn frame_limit(&self) -> usize {
        self.frame_limit
    }

    /// Sends a frame of `len` bytes that `write` fills, if there is credit and room for it.
    #[inline(always)]
    pub fn send<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        priority: Priority,
        len: usize,
        write: impl FnOnce(CreditHeader, SpanMut<'_>),
    ) -> bool {
        let in_ring = self.way == Way::Ring;
        let room = if in_ring {
            transport.rails.ring_reserve(self.link, len, priority != Priority::Data)
        } else {
            self.reserve(transport, priority, len)
        };
        let Some(room) = room else {
            self.busy |= in_ring;
            return false;
        };
        let starved = !in_ring && priority != Priority::Last && !self.ledger.may_send(priority);
        write(CreditHeader { grant: self.ledger.grant(), starved }, room);
        if in_ring {
            transport.rails.ring_commit(self.link, len);
        } else {
            transport.rails.commit(self.link, len);
        }
        self.bytes_sent += len as u64;
        self.unflushed = true;
        true
    }

    /// As [`send`](Self::send) and [`flush`](Self::flush), for data that goes by ring or not at all.
    #[inline(always)]
    pub fn send_in_ring<R: RailSet>(
        &mut self,
        rails: &mut R,
        len: usize,
        write: impl FnOnce(CreditHeader, SpanMut<'_>),
    ) -> bool {
        len <= self.ring_limit
            && rails.ring_send(
                self.link,
                len,
                #[inline(always)]
                |room| {
                    self.bytes_sent += len as u64;
                    write(CreditHeader { grant: self.ledger.grant(), starved: false }, room);
                },
            )
    }

    /// Passes frame after frame from our ring to `read`, with the grant that it has if it brings no
    /// credit. Looks `peeks` times for the first. Says whether it took any, and whether none is left
    /// for another way.
    #[inline(always)]
    pub fn read_plain<R: RailSet>(
        &mut self,
        rails: &mut R,
        peeks: u32,
        mut read: impl FnMut(Span<'_>, u16) -> Reading,
    ) -> (bool, bool) {
        let (seen, mut any) = (self.ledger.grants().1, false);
        let finished = self.reads_ring()
            && self.next_number.is_none()
            && rails.ring_read(
                self.link,
                peeks,
                #[inline(always)]
                |frame| {
                    let reading = read(frame, seen);
                    any |= reading != Reading::Declined;
                    reading
                },
            );
        if any {
            self.heard_in_ring();
        }
        (any, finished)
    }

    #[inline(never)]
    fn reserve<'a, R: Rail>(
        &mut self,
        transport: &'a mut Transport<R>,
        priority: Priority,
        len: usize,
    ) -> Option<SpanMut<'a>> {
        if self.way != Way::Queue || !self.ledger.may_send(priority) {
            return None;
        }
        let room = transport.rails.reserve(self.link, len).unwrap_or_else(|fault| {
            self.way = Way::Broken;
            transport.events.push_back(Event::Broken(self.link, fault));
            None
        });
        match room {
            Some(_) => self.ledger.spend(),
            None => self.busy = true,
        }
        room
    }

    /// Makes sure that what was sent arrives with no further call.
    #[inline(always)]
    pub fn flush<R: Rail>(&mut self, transport: &mut Transport<R>) {
        if std::mem::take(&mut self.unflushed) {
            transport.rails.flush(self.link);
        }
    }

    /// Whether all that was sent has reached the peer's host.
    pub fn has_delivered<R: Rail>(&self, transport: &mut Transport<R>) -> bool {
        transport.rails.has_delivered(self.link)
    }

    /// Whether a frame has been refused for want of room since this was last asked.
    pub fn take_busy(&mut self) -> bool {
        std::mem::take(&mut self.busy)
    }

    /// Queues a notice for [`send_notices`](Self::send_notices).
    pub fn notify(&mut self, notice: Notice) {
        self.notices.push_back(notice);
    }

    /// Whether any notice waits to be sent.
    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    /// Sends one notice ahead of those that are queued.
    pub fn send_notice<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        priority: Priority,
        notice: Notice,
    ) -> bool {
        // Upkeep must not widen a window, or two idle peers would take turns to shrink theirs.
        let works = matches!(notice, Notice::AskWrite { .. } | Notice::Written { .. });
        self.send(transport, priority, notice.size(), |stamp, mut out| {
            notice.emit(CreditHeader { starved: stamp.starved && works, ..stamp }, &mut out);
        })
    }

    /// Sends the queued notices that can go, and says whether any did.
    pub fn send_notices<R: Rail>(&mut self, transport: &mut Transport<R>) -> bool {
        let mut sent = false;
        while let Some(&notice) = self.notices.front()
            && self.send_notice(transport, Priority::Control, notice)
        {
            self.notices.pop_front();
            self.switch_after(transport, notice);
            sent = true;
        }
        sent
    }

    /// Sends credit-only frames: one if a threshold is owed, and one for each surplus credit.
    pub fn return_credits<R: Rail>(&mut self, transport: &mut Transport<R>) -> bool {
        let mut sent =
            self.ledger.owes() && self.send_notice(transport, Priority::Last, Notice::Credit);
        while self.surplus > 0 {
            if self.way != Way::Queue || self.ledger.remote_credit() <= FLOOR {
                self.surplus = 0;
            } else if self.send_notice(transport, Priority::Control, Notice::Credit) {
                self.surplus -= 1;
                sent = true;
            } else {
                break;
            }
        }
        sent
    }

    /// Takes in the credits of an arriving frame.
    #[inline(always)]
    pub fn accept<R: Rail>(
        &mut self,
        transport: &mut Transport<R>,
        stamp: CreditHeader,
    ) -> Result<(), Fault> {
        self.ledger
            .accept(stamp.grant, wire::MAX_WINDOW as Credits)
            .map_err(|_| Fault::protocol("a grant beyond any window"))?;
        if stamp.starved { self.grow(transport) } else { Ok(()) }
    }

    /// Takes back the ring, or else the window, if nothing has arrived since the last review.
    pub fn review<R: Rail>(&mut self, transport: &mut Transport<R>) {
        if std::mem::take(&mut self.heard) == 0 && !self.recall_ring() {
            self.shrink(transport);
        }
    }

    /// Whether anything but notices has arrived since the last review.
    pub fn was_heard(&self) -> bool {
        self.heard > 0
    }

    /// Gives back what the channel took from the endpoint. The caller closes the link.
    pub fn dissolve<R: Rail>(mut self, transport: &mut Transport<R>) {
        transport.pool.unreserve(usize::from(self.reserved) * wire::FRAME);
        self.set_reserved(transport, 0);
        self.forget_ring(transport);
    }
}
