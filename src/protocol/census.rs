//! Finding the open requests of a peer that is gone.
//!
//! Requests are not listed by peer, which would cost every message something. One failure scans
//! them all. When peers go one after another, as at the end of a job, they are sorted once.

use super::request::{Request, Requests};
use crate::PeerId;

#[derive(Debug, Default)]
pub struct Census {
    /// [`Requests::last_opened`] at the last failure.
    taken_at: Option<u32>,
    /// The unfinished requests by peer. Those of no peer come first, and may have matched since.
    sorted: Option<Vec<(Option<PeerId>, Request)>>,
}

impl Census {
    /// The unfinished requests of `peer`.
    pub fn requests_of(&mut self, requests: &Requests, peer: PeerId) -> Vec<Request> {
        let is_theirs = |&request: &Request| {
            requests.get(request).is_some_and(|entry| entry.peer == Some(peer) && !entry.finished)
        };
        if self.taken_at.replace(requests.last_opened()) != self.taken_at {
            self.sorted = None;
            return requests.iter().map(|(request, _)| request).filter(is_theirs).collect();
        }
        let sorted = self.sorted.get_or_insert_with(|| {
            let open = requests.iter();
            let mut open: Vec<_> = open.map(|(request, entry)| (entry.peer, request)).collect();
            open.sort_by_key(|&(peer, _)| peer);
            open
        });
        let listed = |peer| {
            let from = &sorted[sorted.partition_point(|&(other, _)| other < peer)..];
            from.iter().take_while(move |&&(other, _)| other == peer).map(|&(_, request)| request)
        };
        listed(None).chain(listed(Some(peer))).filter(is_theirs).collect()
    }
}
