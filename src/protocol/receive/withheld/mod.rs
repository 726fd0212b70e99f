//! Matching with the messages that a peer withholds, as if they were in the unexpected queue.
//!
//! The peer shows each such message once, and we send it each new receive's filter once, in `seek`.
//! A receive is *cleared* when no message that has been shown is for it. So it can take the next one
//! that is. `probes` has what a probe has learnt, and `strays` the messages that a receive took out
//! of turn and then gave back.

mod probes;
mod seek;
mod strays;

use std::collections::{BTreeMap, VecDeque};

use hashbrown::HashSet;

pub use self::seek::seek;
pub(super) use self::{
    probes::{look, pull_to_claim},
    seek::posting,
    strays::restore,
};
use super::{Arrival, Envelope, Matcher, assembly, matcher::Place};
use crate::{
    PeerId,
    error::Fault,
    limits,
    matching::{Pattern, Waiter},
    protocol::{
        Connection, Request, Shared,
        bulk::{self, Source},
    },
    rail::RailSet,
    wire::{Control, MatchHeader},
};

/// What all searches have in common. Each pair is for tagged and for untagged receives.
#[derive(Debug, Default)]
pub struct Seekers {
    /// New receives and probes have to come here.
    on: bool,
    /// The peers that withhold.
    peers: Vec<PeerId>,
    /// The receives that some peer may have yet to clear, oldest first, among some that have ended.
    log: [VecDeque<(Waiter, Request)>; 2],
    /// The order of a receive that has missed a message, which the searches have yet to go back to.
    reopened: [Option<u64>; 2],
    /// The last probe from any source that found a withheld message, and whose that was. The same
    /// filter has to find the same message again.
    favourite: Option<(Pattern, bool, PeerId)>,
    strays: strays::Strays,
}

impl Seekers {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.on
    }

    #[inline(always)]
    pub fn has_favourite(&self) -> bool {
        self.favourite.is_some()
    }

    /// Has the receives from `order` on cleared again.
    pub fn reopen(&mut self, untagged: bool, order: u64) {
        let reopened = &mut self.reopened[usize::from(untagged)];
        if !self.peers.is_empty() {
            *reopened = Some(reopened.map_or(order, |older| older.min(order)));
        }
    }

    fn set_favourite(&mut self, favourite: Option<(Pattern, bool, PeerId)>) {
        (self.favourite, self.on) = (favourite, favourite.is_some() || !self.peers.is_empty());
    }
}

/// A receiver's state for one peer, from `Withhold` to `CaughtUp`.
#[derive(Debug, Default)]
pub struct Search {
    /// The receives up to this order are cleared.
    cleared: [u64; 2],
    /// The filters that have not been answered.
    round: VecDeque<Question>,
    /// A receive has not taken its answer, on which the later answers of this round had counted.
    spoilt: bool,
    /// The messages that we have taken since this round left, which it may still offer.
    taken: HashSet<u64>,
    mentions: u64,
    acknowledged: u64,
    watches: Vec<probes::Watch>,
    /// The messages that are here, though older ones are still withheld. They are in no queue.
    parked: BTreeMap<u64, Place>,
    /// The messages taken out of turn that may come to that.
    unpassed: BTreeMap<u64, Arrival>,
}

#[derive(Clone, Copy, Debug)]
struct Question {
    pattern: Pattern,
    untagged: bool,
    /// That of the receive, or `None` for a probe.
    order: Option<u64>,
}

/// What the peer says of a withheld message.
#[derive(Clone, Copy, Debug)]
pub struct Shown {
    pub label: MatchHeader,
    pub len: u64,
    /// Its name for the send.
    pub send: u64,
    /// Its place among all that have been shown.
    pub number: u64,
}

impl Shown {
    fn envelope(self, peer: PeerId) -> Envelope {
        Envelope::of(peer, self.label, self.len)
    }
}

impl Search {
    fn go_back(&mut self, reopened: [Option<u64>; 2]) {
        for (cleared, order) in self.cleared.iter_mut().zip(reopened) {
            *cleared = order.map_or(*cleared, |order| (order - 1).min(*cleared));
            self.spoilt |= order.is_some();
        }
    }

    /// The message `number` is no longer to be had.
    fn note_taken(&mut self, number: u64) {
        self.taken.extend((!self.round.is_empty()).then_some(number));
        self.forget_sightings(number);
    }
}

/// Tells a peer that cannot pay for an envelope to withhold its messages, unless it does already.
pub(super) fn begin<R>(shared: &mut Shared<R>, connection: &mut Connection) {
    let Matcher { posted, seekers, .. } = &mut shared.matcher;
    if connection.inbound.withheld.is_none() {
        let cleared = [posted[0].newest(), posted[1].newest()];
        connection.inbound.withheld = Some(Box::new(Search { cleared, ..Search::default() }));
        seekers.peers.push(connection.peer);
        seekers.on = true;
        connection.post(&mut shared.agenda, Control::Withhold);
    }
}

/// Ends the search of a peer that withholds nothing more, or is lost.
pub(super) fn end<R>(shared: &mut Shared<R>, connection: &mut Connection) {
    let Some(mut search) = connection.inbound.withheld.take() else { return };
    search.pass(shared, None);
    let seekers = &mut shared.matcher.seekers;
    seekers.peers.retain(|&peer| peer != connection.peer);
    if seekers.peers.is_empty() {
        (seekers.log, seekers.reopened) = Default::default();
        seekers.on = seekers.has_favourite();
    }
}

/// Runs the handler of a packet that can come only from a peer that withholds, between messages.
fn with_search<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    handle: impl FnOnce(&mut Shared<R>, &mut Connection, &mut Search) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let is_between = connection.inbound.assembly.is_none();
    let search = connection.inbound.withheld.take_if(|_| is_between);
    let mut search = search.ok_or_else(out_of_turn)?;
    search.go_back(shared.matcher.seekers.reopened);
    let handled = handle(shared, connection, &mut search);
    connection.inbound.withheld = Some(search);
    connection.schedule(&mut shared.agenda);
    handled
}

fn out_of_turn() -> Fault {
    Fault::protocol("word of a withheld message out of turn")
}

/// The peer shows a message that is new, or that `answers` the oldest filter.
pub(super) fn shown<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    shown: Shown,
    answers: bool,
) -> Result<(), Fault> {
    if shown.len > limits::MESSAGE {
        return Err(Fault::protocol("an envelope beyond the longest message"));
    }
    with_search(shared, connection, |shared, connection, search| {
        search.mentions += 1;
        if answers {
            return answered(shared, connection, search, Some(shown));
        }
        // A receive that is not cleared has its answer still to come, which counts this message.
        let queue = usize::from(shown.label.untagged());
        let oldest = shared.matcher.posted[queue].peek(shown.envelope(connection.peer).key());
        if oldest.is_some_and(|order| order <= search.cleared[queue]) {
            take(shared, connection, search, shown);
        }
        Ok(())
    })
}

/// The peer has nothing for the oldest filter.
pub(super) fn absent<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
) -> Result<(), Fault> {
    with_search(shared, connection, |shared, connection, search| {
        answered(shared, connection, search, None)
    })
}

/// Where the first message for a filter is.
#[derive(Clone, Copy, Debug)]
enum Found {
    Withheld(Shown),
    Parked(u64),
}

fn answered<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    search: &mut Search,
    shown: Option<Shown>,
) -> Result<(), Fault> {
    let question = search.round.pop_front().ok_or_else(out_of_turn)?;
    let Question { pattern, untagged, order } = question;
    let theirs = shown.map(|shown| (Found::Withheld(shown), shown.envelope(connection.peer)));
    if shown.is_some_and(|it| it.label.untagged() != untagged)
        || theirs.is_some_and(|(_, envelope)| !pattern.accepts(envelope.key()))
    {
        return Err(Fault::protocol("an answer that its filter does not accept"));
    }
    let parked = search.first_parked(&mut shared.matcher, question, shown.map(|it| it.number));
    let is_stale = parked.is_none() && shown.is_some_and(|it| search.taken.contains(&it.number));
    let found = parked.or(theirs);
    let Some(order) = order else {
        probes::answered(shared, connection, search, question, found.filter(|_| !is_stale));
        return Ok(());
    };
    let queue = usize::from(untagged);
    let is_next = |shared: &mut Shared<R>, envelope: Envelope| {
        shared.matcher.posted[queue].peek(envelope.key()) == Some(order)
    };
    match found {
        _ if search.spoilt => {}
        Some((_, envelope)) if is_stale || !is_next(shared, envelope) => search.spoilt = true,
        Some((Found::Withheld(shown), _)) => take(shared, connection, search, shown),
        Some((Found::Parked(number), _)) => search.take_parked(shared, connection.peer, number),
        None => {}
    }
    // A receive for many messages asks again.
    search.spoilt |= found.is_some_and(|(_, envelope)| is_next(shared, envelope));
    if !search.spoilt {
        search.cleared[queue] = order;
    }
    search.spoilt |= parked.is_some() && shown.is_some();
    Ok(())
}

/// Gives a withheld message to the oldest receive that accepts it.
fn take<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    search: &mut Search,
    shown: Shown,
) {
    let (Shown { label, len, send, number }, peer) = (shown, connection.peer);
    let Shared { matcher, requests, .. } = shared;
    let Some(id) = matcher.match_arriving(requests, label.untagged(), shown.envelope(peer)) else {
        return;
    };
    search.note_taken(number);
    search.note_stray(shared, id, peer, number, None);
    if label.is_revocable() {
        connection.inbound.propose(label, (send, len), Place::default());
        assembly::accept(shared, connection, id);
    } else {
        connection.post(&mut shared.agenda, Control::Take { send });
        bulk::begin(shared, connection, id, Source::withheld(send));
    }
}

/// The message `number` is cancelled, withdrawn, or about to be sent in the usual way.
pub(super) fn retracted<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    number: u64,
) -> Result<(), Fault> {
    // Nothing follows the mention of a revocable message but its bytes, or this.
    if connection.inbound.assembly.as_ref().is_some_and(|it| it.label.is_revocable()) {
        assembly::discard(shared, connection);
    }
    with_search(shared, connection, |_, _, search| {
        search.mentions += 1;
        search.forget_sightings(number);
        Ok(())
    })
}

/// Whatever the peer sends from now on is younger than the messages below `number`.
pub(super) fn passed<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    number: u64,
) -> Result<(), Fault> {
    with_search(shared, connection, |shared, _, search| {
        search.pass(shared, Some(number));
        Ok(())
    })
}

/// The peer withholds nothing more.
pub(super) fn caught_up<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
) -> Result<(), Fault> {
    with_search(shared, connection, |_, _, _| Ok(())).map(|()| end(shared, connection))
}
