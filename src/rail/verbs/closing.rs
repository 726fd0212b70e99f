//! The end of a link, which outlasts `close`: its vbufs must come back.

use std::time::{Duration, Instant};

use super::{adapter::Adapter, link::Stage};
use crate::{
    error::{Cause, Fault},
    rail::Events,
};

/// How long a halted queue pair gets to hand back a receive that it had begun, on a device that
/// does not say when it has.
const DRAIN: Duration = Duration::from_millis(500);

/// A link that the engine has closed.
pub struct Closing {
    index: usize,
    since: Instant,
}

impl Adapter {
    pub(super) fn begin_closing(&mut self, index: usize) {
        let link = &mut self.links[index];
        self.resources.unstarted -= usize::from(link.stage == Stage::Opening);
        link.stage = Stage::Over;
        self.fail(index, Fault::new(Cause::Closed, "we closed the link"));
        self.links[index].transfers.abandon();
        self.ringed.retain(|&other| other != index);
        self.closing.push(Closing { index, since: Instant::now() });
    }

    pub(super) fn continue_closing(&mut self, events: &mut Events) {
        if self.closing.is_empty() {
            return;
        }
        let (links, shared) = (&self.links, self.resources.shared.is_some());
        let done = self.closing.extract_if(.., |closed| {
            !shared || links[closed.index].drained || closed.since.elapsed() > DRAIN
        });
        let done: Vec<_> = done.map(|closed| closed.index).collect();
        // Destroying a queue pair may drop its completions, and with them vbufs of the shared queue.
        self.harvest(events);
        for index in done {
            let link = self.links.remove(index);
            self.numbered.remove(&link.card.number);
            link.dissolve(&mut self.resources);
        }
        // Or it may leave them, to be taken for those of the next pair that gets its number.
        self.harvest(events);
    }
}
