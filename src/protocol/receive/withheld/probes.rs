//! Probes and claims for withheld messages.
//!
//! A probe that finds nothing here leaves a *watch*, whose filter goes with the next round. What that
//! finds stays with its sender, and is a *sighting* for later probes until it is taken or retracted.

use super::{Found, Question, Search, Shown};
use crate::{
    PeerId,
    matching::{Pattern, Waiter},
    protocol::{
        Connection, Envelope, Filter, Peers, Prospect, Shared,
        bulk::Source,
        receive::{
            Matcher, fetch,
            matcher::{Body, Pace, Place},
        },
    },
    rail::RailSet,
    wire::Control,
};

/// The most watches for one peer. A new one replaces the oldest sighting.
const WATCHES: usize = 256;

#[derive(Debug)]
pub struct Watch {
    /// It names the peer.
    pattern: Pattern,
    untagged: bool,
    state: State,
    /// A claim has met a revocable message, which has to be fetched first.
    fetches: bool,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Wanted,
    Asked,
    Sighted(Found, Envelope),
}

impl Found {
    fn number(self) -> u64 {
        match self {
            Self::Withheld(Shown { number, .. }) | Self::Parked(number) => number,
        }
    }
}

impl Search {
    fn watch(&self, pattern: Pattern, untagged: bool) -> Option<usize> {
        self.watches.iter().position(|it| it.pattern == pattern && it.untagged == untagged)
    }

    pub(super) fn forget_sightings(&mut self, number: u64) {
        self.watches.retain(|it| !matches!(it.state, State::Sighted(f, _) if f.number() == number));
    }

    pub(super) fn forget_all_sightings(&mut self) {
        self.watches.retain(|it| !matches!(it.state, State::Sighted(..)));
    }

    pub(super) fn ask_for_probes(&mut self, most: usize) {
        for watch in
            self.watches.iter_mut().filter(|it| matches!(it.state, State::Wanted)).take(most)
        {
            watch.state = State::Asked;
            let Watch { pattern, untagged, .. } = *watch;
            self.round.push_back(Question { pattern, untagged, order: None });
        }
    }

    /// The peer's first message for `pattern`, if that has been sighted and is for no posted receive,
    /// and whether it is sure to stay.
    fn sighting(
        &mut self,
        matcher: &mut Matcher,
        pattern: Pattern,
        untagged: bool,
    ) -> Option<(Found, Envelope, bool)> {
        let (at, queue) = (self.watch(pattern, untagged)?, usize::from(untagged));
        let State::Sighted(found, envelope) = self.watches[at].state else { return None };
        let is_sure = match found {
            Found::Withheld(shown) => !shown.label.is_revocable(),
            Found::Parked(number) => {
                let Some((_, body)) = self.parked.get(&number).and_then(|&it| matcher.get(it))
                else {
                    self.watches.remove(at);
                    return None;
                };
                !matches!(body, Body::Fetching { pace: Pace::Revocable, .. })
            }
        };
        let is_free = matcher.unexpected[queue].find(pattern).is_none()
            && matcher.posted[queue].peek(envelope.key()).is_none();
        is_free.then_some((found, envelope, is_sure))
    }

    /// Has the next round ask for `pattern`, and says whether that is news.
    fn want(&mut self, pattern: Pattern, untagged: bool) -> bool {
        if self.watch(pattern, untagged).is_some() {
            return false;
        }
        if self.watches.len() == WATCHES {
            let oldest = self.watches.iter().position(|it| matches!(it.state, State::Sighted(..)));
            let Some(oldest) = oldest else { return false };
            self.watches.remove(oldest);
        }
        self.watches.push(Watch { pattern, untagged, state: State::Wanted, fetches: false });
        true
    }
}

/// Notes what the watch of `question` has found.
pub(super) fn answered<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    search: &mut Search,
    Question { pattern, untagged, .. }: Question,
    found: Option<(Found, Envelope)>,
) {
    let Some(at) = search.watch(pattern, untagged) else { return };
    let Some((found, envelope)) = found else {
        search.watches.remove(at);
        return;
    };
    search.watches[at].state = State::Sighted(found, envelope);
    if let Found::Withheld(Shown { label, len, send, number }) = found
        && label.is_revocable()
        && search.watches[at].fetches
        && shared.matcher.posted[usize::from(untagged)].peek(envelope.key()).is_none()
        && let lent @ Ok(_) = shared.matcher.lend_within_limit(len as usize)
    {
        let place = shared.matcher.keep(untagged, envelope, Body::Proposed);
        search.note_taken(number);
        search.park(&mut shared.matcher, number, place);
        connection.inbound.propose(label, (send, len), place);
        fetch::begin(shared, connection, place, lent.into());
    }
}

fn search_of(peers: &mut Peers, peer: PeerId) -> Option<&mut Search> {
    peers.connection_mut(peer)?.inbound.withheld.as_deref_mut()
}

/// What a probe finds while a peer withholds. If that is nothing, the peers are asked.
#[cold]
#[inline(never)]
pub fn look<R>(shared: &mut Shared<R>, peers: &mut Peers, filter: Filter) -> Prospect {
    let (matcher, pattern, untagged) = (&mut shared.matcher, filter.pattern(), filter.untagged);
    let sighting = |matcher: &mut Matcher, peers: &mut Peers, peer: PeerId| {
        search_of(peers, peer)?.sighting(matcher, pattern.only_from(peer.0), untagged)
    };
    if let Some((.., peer)) =
        matcher.seekers.favourite.filter(|it| (it.0, it.1) == (pattern, untagged))
    {
        let held = matcher.prospect([].into_iter(), untagged, pattern.only_from(peer.0));
        match (held, sighting(matcher, peers, peer)) {
            (Prospect::Message(..), _) => return held,
            (_, Some((_, envelope, true))) => return Prospect::Withheld(envelope),
            _ => matcher.seekers.set_favourite(None),
        }
    }
    let held = matcher.prospect(peers.iter().map(|(peer, _)| peer), untagged, pattern);
    if let Prospect::Message(..) = held {
        return held;
    }
    let mut unsure = None;
    for at in 0..filter.source.map_or(matcher.seekers.peers.len(), |_| 1) {
        let peer = filter.source.unwrap_or_else(|| matcher.seekers.peers[at]);
        match sighting(matcher, peers, peer) {
            Some((_, envelope, true)) => {
                if filter.source.is_none() {
                    matcher.seekers.set_favourite(Some((pattern, untagged, peer)));
                }
                return Prospect::Withheld(envelope);
            }
            Some((_, envelope, false)) => unsure = unsure.or(Some(envelope)),
            None => {
                let search = search_of(peers, peer);
                shared.agenda.stirred |=
                    search.is_some_and(|it| it.want(pattern.only_from(peer.0), untagged));
            }
        }
    }
    unsure.map_or(held, Prospect::Withheld)
}

/// Takes the message that has been sighted for `pattern`, for a receive or a claim that uses it at
/// once. Gives its place, which is in no queue, and its number.
fn pull<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    pattern: Pattern,
    untagged: bool,
) -> Option<(Place, u64)> {
    let (search, matcher) = (connection.inbound.withheld.as_mut()?, &mut shared.matcher);
    let (found, envelope, _) = search.sighting(matcher, pattern, untagged).filter(|it| it.2)?;
    search.note_taken(found.number());
    let Found::Withheld(Shown { send, number, .. }) = found else {
        return search.parked.remove(&found.number()).map(|place| (place, found.number()));
    };
    let place = matcher.keep(untagged, envelope, Body::Announced(Source::withheld(send)));
    matcher.queue(place.arrival).unlink(place.index);
    connection.post(&mut shared.agenda, Control::Take { send });
    Some((place, number))
}

/// The place of the message that [`look`] has just found, unless it has to be fetched first.
pub fn pull_to_claim<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    filter: &Filter,
) -> Option<Place> {
    let pattern = filter.pattern().only_from(connection.peer.0);
    if let Some((place, _)) = pull(shared, connection, pattern, filter.untagged) {
        return Some(place);
    }
    let search = connection.inbound.withheld.as_mut()?;
    let at = search.watch(pattern, filter.untagged)?;
    let watch = &mut search.watches[at];
    if let State::Sighted(Found::Withheld(_), _) = watch.state {
        (watch.state, watch.fetches, shared.agenda.stirred) = (State::Wanted, true, true);
    }
    None
}

/// The message that the last probe has promised to a new receive with the same filter.
pub(super) fn take_favourite<R>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    waiter: Waiter,
    untagged: bool,
) -> Option<u32> {
    let seekers = &mut shared.matcher.seekers;
    let favourite = seekers.favourite.filter(|it| (it.0, it.1) == (waiter.pattern, untagged));
    // One that is never used must not keep receives off the common path.
    if favourite.is_some() || seekers.peers.is_empty() {
        seekers.set_favourite(None);
    }
    let peer = favourite?.2;
    let pattern = waiter.pattern.only_from(peer.0);
    shared.matcher.unexpected[usize::from(untagged)].find(pattern).or_else(|| {
        let connection = peers.connection_mut(peer)?;
        let (place, number) = pull(shared, connection, pattern, untagged)?;
        let search = connection.inbound.withheld.as_mut()?;
        search.note_stray(shared, waiter.id, peer, number, Some(place.arrival));
        Some(place.index)
    })
}
