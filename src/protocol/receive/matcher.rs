//! Where receives and messages wait for each other.

use hashbrown::HashMap;

use super::{Envelope, fetch::Store, withheld::Seekers};
use crate::{
    PeerId, Tag,
    hints::{cold_path, spill, unspill},
    matching::{Budget, INLINE, Key, Pattern, Posted, Unexpected, Waiter, charge, slack},
    memory::{Span, SpanMut},
    protocol::{Requests, bulk::Source},
    settings::Settings,
    vbuf::{Loans, Pool},
};

/// A message's place in the order of arrival. The low bit says whether it is untagged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Arrival(u32);

impl Arrival {
    #[inline(always)]
    pub fn untagged(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn to_bits(self) -> u64 {
        self.0.into()
    }

    pub fn from_bits(bits: u64) -> Option<Self> {
        bits.try_into().ok().map(Self)
    }

    fn since(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }
}

/// Names an unexpected message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub(super) index: u32,
    pub(super) arrival: Arrival,
}

/// An unexpected message.
#[derive(Debug)]
pub(super) struct Message {
    data: u64,
    has_data: bool,
    len: u64,
    pub arrival: Arrival,
    pub body: Body,
}

#[derive(Debug)]
pub(super) enum Body {
    Inline([u8; INLINE]),
    Stored(Store),
    /// The bytes are with the sender.
    Announced(Source),
    /// Likewise, and the sender may withdraw the message.
    Proposed,
    /// They are on their way, to the request `fetch`.
    Fetching {
        fetch: u32,
        pace: Pace,
    },
}

impl Body {
    #[inline(always)]
    pub fn inline(payload: Span<'_>) -> Self {
        let mut bytes = [0; INLINE];
        SpanMut::from(&mut bytes[..]).copy_from(payload);
        Self::Inline(bytes)
    }
}

/// What is known of a message that is being fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    Usual,
    /// A receive has given up on it, so its sender may have stopped polling.
    Slow,
    /// Its sender may still withdraw it.
    Revocable,
}

impl Message {
    #[inline(always)]
    fn new(envelope: Envelope, arrival: Arrival, body: Body) -> Self {
        let (data, has_data) = (envelope.data.unwrap_or(0), envelope.data.is_some());
        Self { data, has_data, len: envelope.len, arrival, body }
    }

    #[inline(always)]
    pub fn envelope(&self, key: Key) -> Envelope {
        let data = self.has_data.then_some(self.data);
        Envelope { peer: PeerId(key.source), tag: Tag(key.tag), data, len: self.len }
    }
}

/// What a new receive finds among the unexpected messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    Nothing,
    Message(Place, Envelope),
    /// A message that its sender withholds. Only a probe finds one.
    Withheld(Envelope),
    /// Only messages that are slow or in doubt, on which a receive from any source is not spent.
    Later,
}

/// The two queues, each for tagged and for untagged messages, and the memory that they may take.
#[derive(Debug)]
pub struct Matcher {
    pub(super) posted: [Posted; 2],
    pub(super) unexpected: [Unexpected<Message>; 2],
    /// Where each claimed message is, or `None` while a receive has it that may give it back.
    pub(super) claims: HashMap<Arrival, Option<u32>>,
    /// Receives whose messages were withdrawn, and that look for another at the end of this poll.
    pub(super) restored: Vec<Waiter>,
    /// What a probe has not found. A ring is read no further than that, as for a last receive.
    pub(super) sought: Option<Pattern>,
    pub(super) seekers: Seekers,
    arrivals: u32,
    pub(super) budget: Budget,
    pub(super) pool: Pool,
    pub(super) loans: Loans,
    pub(super) lend_limit: u64,
    /// How many messages receives have taken, and how many came before theirs.
    pub(super) received: u64,
    early: u64,
}

impl Matcher {
    /// Each endpoint counts from its own `mark`, so one's claim means nothing to another.
    pub fn new(settings: &Settings, mark: u32) -> Self {
        let (posted, unexpected, claims, restored, received, early) = Default::default();
        let (budget, loans) = (Budget::new(settings.budget), Loans::new(settings.headroom));
        let (arrivals, pool, lend_limit) = (mark & !1, Pool::new(0), settings.lend_limit);
        Self {
            posted,
            unexpected,
            claims,
            restored,
            sought: None,
            seekers: Seekers::default(),
            arrivals,
            budget,
            pool,
            loans,
            lend_limit,
            received,
            early,
        }
    }

    /// Makes ready for a peer's messages.
    pub fn open(&mut self, peer: PeerId) {
        self.budget.open(peer);
        self.posted.iter_mut().for_each(|posted| posted.open(peer.0));
    }

    #[inline(always)]
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Whether a tagged receive is posted that might take a message from `peer`.
    pub fn waits_for(&self, peer: PeerId) -> bool {
        self.posted[0].waits_for(peer.0)
    }

    /// Whether any peer withholds messages, so that receives have to look for them.
    #[inline(always)]
    pub fn seeks(&self) -> bool {
        self.seekers.is_on()
    }

    pub fn set_budget(&mut self, limit: u64) {
        self.budget.limit = limit;
    }

    pub fn bytes_lent(&self) -> u64 {
        self.loans.bytes_out()
    }

    /// Tells the budget of the memory that its accounts do not show.
    pub(super) fn take_stock(&mut self) {
        self.budget.elsewhere = self.loans.bytes_out();
        for queue in self.unexpected.iter_mut().filter(|it| slack(it.entries(), it.len()) > 0) {
            queue.trim();
            self.budget.elsewhere += slack(queue.entries(), queue.len());
        }
    }

    /// How many messages have been received, and how many were unexpected.
    pub fn counts(&self) -> (u64, u64) {
        (self.received, self.early)
    }

    pub fn reset_counts(&mut self) {
        (self.received, self.early) = (0, 0);
    }

    /// The posted receives, each with whether it is untagged.
    pub fn receives(&self) -> impl Iterator<Item = (Waiter, bool)> {
        [false, true]
            .into_iter()
            .flat_map(|u| self.posted[usize::from(u)].iter().map(move |it| (it, u)))
    }

    /// What the last probe was after, if it found nothing.
    pub fn sought(&self) -> Option<Pattern> {
        self.sought
    }

    /// The number of unexpected messages, claimed ones included.
    pub fn waiting(&self) -> usize {
        self.unexpected.iter().map(Unexpected::len).sum()
    }

    /// Those that are not claimed, each with whether it is untagged.
    pub fn messages(&self) -> impl Iterator<Item = (Envelope, bool)> {
        let all = self.unexpected.iter().flat_map(Unexpected::iter);
        all.map(|(key, message)| (message.envelope(*key), message.arrival.untagged()))
    }

    /// Frees what is kept for reuse.
    pub fn trim(&mut self) {
        self.loans.collect(&mut self.pool);
        self.pool.trim();
        self.posted.iter_mut().for_each(|posted| posted.trim(None));
        self.unexpected.iter_mut().for_each(Unexpected::trim);
    }

    /// Numbers a message that arrives now.
    #[inline(always)]
    pub(super) fn arrive(&mut self, untagged: bool) -> Arrival {
        self.arrivals = self.arrivals.wrapping_add(2);
        Arrival(self.arrivals | u32::from(untagged))
    }

    /// Gives a whole message to its receive, or keeps a copy. Returns false if it took the last
    /// receive that was waiting for its sender, or is what a probe seeks.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        requests: &mut Requests,
        untagged: bool,
        envelope: Envelope,
        payload: Span<'_>,
    ) -> bool {
        let posted = &mut self.posted[usize::from(untagged)];
        if let Some((mut room, more)) = posted.take_first(
            envelope.key(),
            #[inline(always)]
            |id| requests.end_bare(id, envelope),
        ) {
            self.received += 1;
            room.copy_from(payload);
            return more;
        }
        cold_path();
        if payload.len() > INLINE || posted.waits_for(envelope.peer.0) {
            return self.deliver_any(requests, untagged, spill(envelope), payload);
        }
        self.budget.keep(envelope.peer, charge(payload.len()));
        self.keep_and(
            untagged,
            envelope,
            Body::Inline([0; INLINE]),
            #[inline(always)]
            |message| {
                if let Body::Inline(bytes) = &mut message.body {
                    SpanMut::from(&mut bytes[..]).copy_from(payload);
                }
            },
        );
        !self.ends_search(envelope)
    }

    #[inline(never)]
    fn deliver_any(
        &mut self,
        requests: &mut Requests,
        untagged: bool,
        envelope: Envelope,
        payload: Span<'_>,
    ) -> bool {
        let Some(waiter) = self.posted[usize::from(untagged)].take(envelope.key()) else {
            let body = self.copy(envelope.peer, payload);
            self.keep(untagged, envelope, body);
            return !self.ends_search(envelope);
        };
        if let Some(mut room) = requests.end_bare(waiter.id, envelope) {
            room.copy_from(payload);
            self.received += 1;
        } else {
            let id = self.bind_arriving(requests, waiter, untagged, envelope);
            self.fill(requests, id, payload);
        }
        self.posted[usize::from(untagged)].waits_for(envelope.peer.0)
    }

    /// Whether the last probe that found nothing was after this message.
    #[inline(always)]
    fn ends_search(&mut self, envelope: Envelope) -> bool {
        self.sought.take_if(|sought| sought.accepts(envelope.key())).is_some()
    }

    /// Adds an unexpected message.
    #[inline(always)]
    pub(super) fn keep(&mut self, untagged: bool, envelope: Envelope, body: Body) -> Place {
        self.keep_and(untagged, envelope, body, |_| {})
    }

    /// See [`Unexpected::push_and`].
    #[inline(always)]
    fn keep_and(
        &mut self,
        untagged: bool,
        envelope: Envelope,
        body: Body,
        finish: impl FnOnce(&mut Message),
    ) -> Place {
        self.early += 1;
        let arrival = self.arrive(untagged);
        let message = Message::new(envelope, arrival, body);
        let index =
            self.unexpected[usize::from(untagged)].push_and(envelope.key(), message, finish);
        Place { index, arrival }
    }

    /// Keeps a message again, in the place that it had or would have had.
    pub(super) fn restore(&mut self, envelope: Envelope, arrival: Arrival, body: Body) -> Place {
        let is_later = |it: &Message| it.arrival.since(arrival) > 0;
        let message = Message::new(envelope, arrival, body);
        let index = self.queue(arrival).restore(envelope.key(), message, is_later);
        let place = Place { index, arrival };
        if self.claims.contains_key(&arrival) {
            self.claim(place);
        }
        place
    }

    #[inline(always)]
    pub(super) fn queue(&mut self, arrival: Arrival) -> &mut Unexpected<Message> {
        &mut self.unexpected[usize::from(arrival.untagged())]
    }

    pub(super) fn get(&mut self, Place { index, arrival }: Place) -> Option<(Envelope, &mut Body)> {
        let (key, message) =
            self.queue(arrival).get_mut(index).filter(|(_, it)| it.arrival == arrival)?;
        Some((message.envelope(key), &mut message.body))
    }

    /// Keeps an unexpected message for the receive that will name it.
    pub(super) fn claim(&mut self, Place { index, arrival }: Place) {
        self.queue(arrival).unlink(index);
        self.claims.insert(arrival, Some(index));
    }

    /// The oldest unexpected message that `pattern` accepts. With no source named, it passes over
    /// those of `peers` whose oldest such message is slow or may be withdrawn.
    #[inline(always)]
    pub(super) fn prospect(
        &mut self,
        peers: impl Iterator<Item = PeerId>,
        untagged: bool,
        pattern: Pattern,
    ) -> Prospect {
        match self.oldest(untagged, pattern) {
            None => Prospect::Nothing,
            Some((.., false)) if pattern.source().is_none() => {
                unspill(self.oldest_ready(peers, untagged, spill(pattern)))
            }
            Some((place, envelope, _)) => Prospect::Message(place, envelope),
        }
    }

    /// Also says whether the message is neither slow nor in doubt.
    #[inline(always)]
    fn oldest(&mut self, untagged: bool, pattern: Pattern) -> Option<(Place, Envelope, bool)> {
        let queue = &mut self.unexpected[usize::from(untagged)];
        let index = queue.find(pattern)?;
        let (key, message) = queue.get_mut(index)?;
        let ready =
            !matches!(message.body, Body::Fetching { pace: Pace::Slow | Pace::Revocable, .. });
        Some((Place { index, arrival: message.arrival }, message.envelope(key), ready))
    }

    #[cold]
    fn oldest_ready(
        &mut self,
        peers: impl Iterator<Item = PeerId>,
        untagged: bool,
        pattern: Pattern,
    ) -> Prospect {
        let all = peers.filter_map(|peer| self.oldest(untagged, pattern.only_from(peer.0)));
        let first = all.filter(|it| it.2).min_by(|a, b| a.0.arrival.since(b.0.arrival).cmp(&0));
        first.map_or(Prospect::Later, |(place, envelope, _)| Prospect::Message(place, envelope))
    }
}
