//! What an endpoint under an MPI adds to its reports once no message has moved for a while.

use std::time::Duration;

use crate::{
    callbacks,
    protocol::{Engine, Request, Work},
    rail::RailSet,
    status::{self, Report, Stall},
};

const QUIET: Duration = Duration::from_millis(250);

/// Tells `prepost why` what a library above an endpoint knows of a stall, and the endpoint does not.
///
/// It is asked only once no message has moved for a while, on the thread that polls and from inside
/// that poll. So it cannot use the endpoint.
pub trait Witness: Sync {
    /// The requests that the current thread is blocked on.
    fn awaited(&self) -> Vec<Request> {
        Vec::new()
    }

    /// A JSON object for the report, which mentions messages with these `tags`.
    fn note(&self, tags: &[u64]) -> Option<String> {
        let _ = tags;
        None
    }
}

/// A witness, and since when the count of messages has been the same.
pub struct Vigil {
    witness: &'static dyn Witness,
    messages: u64,
    since: Duration,
}

impl<R: RailSet> Engine<R> {
    pub fn set_witness(&mut self, witness: &'static dyn Witness) {
        self.vigil = Some(Vigil { witness, messages: 0, since: self.shared.agenda.last_tick });
    }

    /// Notes the count of messages, and says whether it has ended a stall.
    pub(super) fn ends_stall(&mut self, messages: u64) -> bool {
        let (was_stalled, now) = (self.witness().is_some(), self.shared.agenda.last_tick);
        let Some(vigil) = self.vigil.as_mut().filter(|it| it.messages != messages) else {
            return false;
        };
        (vigil.messages, vigil.since) = (messages, now);
        was_stalled
    }

    /// The witness, if there is a stall to ask about.
    pub(super) fn witness(&self) -> Option<&Vigil> {
        self.vigil.as_ref().filter(|it| self.shared.agenda.last_tick >= it.since + QUIET)
    }

    pub(super) fn awaited(&self) -> Vec<Request> {
        let mut awaited = Vec::new();
        self.witness().inspect(|it| callbacks::shield(|| awaited = it.witness.awaited()));
        awaited
    }

    /// What goes with `report`.
    pub(super) fn stall(&self, report: &Report) -> Option<Stall> {
        let (Vigil { witness, since, .. }, shared) = (self.witness()?, &self.shared);
        let probe = shared.matcher.sought().map(|pattern| self.receive(pattern, false));
        let tags = report.receives.listed.iter().chain(&probe).map(|it| it.tag);
        let tags = tags.chain(report.sends.listed.iter().map(|it| it.tag));
        let tags: Vec<_> =
            tags.chain(report.held.listed.iter().map(|it| it.tag)).flatten().collect();
        let mut note = None;
        callbacks::shield(|| note = witness.note(&tags));
        let receives = shared.requests.iter().filter(|&(request, entry)| {
            matches!(entry.work(), Work::Recv(_)) && shared.requests.is_incomplete(request)
        });
        Some(Stall {
            polls: shared.counters.polls,
            quiet_ms: shared.agenda.last_tick.saturating_sub(*since).as_millis() as u64,
            sent: shared.counters.messages_sent(),
            arrived: shared.matcher.counts().0 + shared.matcher.waiting() as u64,
            is_receiving: receives.count() > report.receives.total,
            probe,
            stack: status::frames(),
            note: note.and_then(|text| serde_json::from_str(&text).ok()),
        })
    }
}
