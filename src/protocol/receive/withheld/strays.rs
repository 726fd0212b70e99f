//! Messages that were taken ahead of older withheld ones, by a receive that may give them back.
//!
//! Such a message must not go back ahead of those. It is *parked* until the sender has passed its
//! number, and that moment is its place in the order of arrival.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::{Found, Question, Search};
use crate::{
    PeerId,
    protocol::{
        Arrival, Envelope, Peers, Shared,
        receive::{
            Matcher,
            fetch::Fetch,
            matcher::{Body, Place},
        },
    },
};

/// How many are remembered beyond one for each open request, for futures that have finished and
/// have not been polled.
const REMEMBERED: usize = 1024;

#[derive(Clone, Copy, Debug)]
struct Stray {
    peer: PeerId,
    number: u64,
    /// Its place, once the sender has passed it.
    passed: Option<Arrival>,
}

/// By the arrivals that their receives know them by.
#[derive(Debug, Default)]
pub struct Strays {
    all: HashMap<Arrival, Stray>,
    oldest_first: VecDeque<Arrival>,
}

impl Search {
    /// Notes that the receive `id` has the message `number`, under `arrival` or else its own.
    pub(super) fn note_stray<R>(
        &mut self,
        Shared { matcher, requests, .. }: &mut Shared<R>,
        id: u32,
        peer: PeerId,
        number: u64,
        arrival: Option<Arrival>,
    ) {
        let (most, lends) = (REMEMBERED + requests.len(), requests[id].lends());
        let Some(recv) = requests[id].as_recv().filter(|it| lends || it.borrowed) else { return };
        let (arrival, strays) = (arrival.unwrap_or(recv.arrival), &mut matcher.seekers.strays);
        if strays.all.insert(arrival, Stray { peer, number, passed: None }).is_none() {
            strays.oldest_first.push_back(arrival);
        }
        self.unpassed.insert(number, arrival);
        let forgotten = strays.oldest_first.len().saturating_sub(most);
        strays.oldest_first.drain(..forgotten).for_each(|it| _ = strays.all.remove(&it));
        if self.unpassed.len() > 2 * most {
            self.unpassed.retain(|_, arrival| strays.all.contains_key(arrival));
        }
    }

    /// Takes the message at `place` out of the unexpected queue until `number` is passed.
    pub(super) fn park(&mut self, matcher: &mut Matcher, number: u64, place: Place) {
        matcher.queue(place.arrival).unlink(place.index);
        self.parked.retain(|_, place| matcher.get(*place).is_some());
        self.parked.insert(number, place);
        self.forget_all_sightings();
    }

    /// The first parked message that answers `question`, if its number is `below` that.
    pub(super) fn first_parked(
        &self,
        matcher: &mut Matcher,
        Question { pattern, untagged, .. }: Question,
        below: Option<u64>,
    ) -> Option<(Found, Envelope)> {
        self.parked.range(..below.unwrap_or(u64::MAX)).find_map(|(&number, &place)| {
            let (envelope, _) = matcher.get(place)?;
            let fits = place.arrival.untagged() == untagged && pattern.accepts(envelope.key());
            fits.then_some((Found::Parked(number), envelope))
        })
    }

    /// Gives a parked message to the oldest receive that accepts it.
    pub(super) fn take_parked<R>(&mut self, shared: &mut Shared<R>, peer: PeerId, number: u64) {
        self.forget_sightings(number);
        if let Some(id) = self.parked.remove(&number).and_then(|place| arrive(shared, place)) {
            self.note_stray(shared, id, peer, number, None);
        }
    }

    /// Gives their places to the messages below `end`, or to all.
    pub(super) fn pass<R>(&mut self, shared: &mut Shared<R>, end: Option<u64>) {
        while let Some(&number) = (self.parked.keys().take(1).chain(self.unpassed.keys().take(1)))
            .min()
            .filter(|&&number| end.is_none_or(|end| number < end))
        {
            let (matcher, stray) = (&mut shared.matcher, self.unpassed.remove(&number));
            if let Some(arrival) = stray {
                let passed = Some(matcher.arrive(arrival.untagged()));
                matcher.seekers.strays.all.entry(arrival).and_modify(|it| it.passed = passed);
            }
            if let Some(place) = self.parked.remove(&number) {
                self.forget_sightings(number);
                arrive(shared, place);
            }
        }
    }
}

/// Treats a parked message as one that arrives now. Gives the receive that it matches.
fn arrive<R>(Shared { matcher, requests, .. }: &mut Shared<R>, place: Place) -> Option<u32> {
    let ((envelope, _), untagged) = (matcher.get(place)?, place.arrival.untagged());
    let body = matcher.queue(place.arrival).remove(place.index)?.1.body;
    if let Some(waiter) = matcher.posted[usize::from(untagged)].take(envelope.key()) {
        let id = matcher.bind_arriving(requests, waiter, untagged, envelope);
        // The bytes of a parked message are here, or on their way.
        matcher.give(requests, id, envelope, body);
        return Some(id);
    }
    let fetch = if let Body::Fetching { fetch, .. } = body { Some(fetch) } else { None };
    let place = matcher.keep(untagged, envelope, body);
    Fetch::of(requests, fetch?)?.place = place;
    None
}

/// Keeps a message again that a receive had, and says whether it is in the unexpected queue.
pub fn restore<R>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    envelope: Envelope,
    arrival: Arrival,
    body: Body,
) -> (Place, bool) {
    let (matcher, untagged) = (&mut shared.matcher, arrival.untagged());
    let stray = matcher.seekers.strays.all.get(&arrival).copied();
    let stray =
        stray.filter(|it| it.peer == envelope.peer && !matcher.claims.contains_key(&arrival));
    let search = peers.connection_mut(envelope.peer).and_then(|it| it.inbound.withheld.as_mut());
    let (Some(Stray { number, passed: None, .. }), Some(search)) = (stray, search) else {
        let arrival = stray.and_then(|it| it.passed).unwrap_or(arrival);
        return (matcher.restore(envelope, arrival, body), true);
    };
    let place = matcher.keep(untagged, envelope, body);
    search.park(matcher, number, place);
    if let Some(order) = matcher.posted[usize::from(untagged)].peek(envelope.key()) {
        matcher.seekers.reopen(untagged, order);
        shared.agenda.stirred = true;
    }
    (place, false)
}
