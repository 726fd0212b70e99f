//! The end of a link, which outlasts `close`: its frames must arrive, and its vbufs come back.

use std::{
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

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
    pub index: usize,
    /// Its end tells the peer that nothing more will land, so it must outlast our requests.
    pub side_channel: Option<Box<dyn AsFd + Send>>,
    /// How many requests the link had made.
    requests: u64,
    /// When it was closed, and later, when it was seen to have stopped.
    since: Instant,
    stopped: bool,
}

impl Closing {
    /// Whether the peer has stopped its end, so that our requests would only time out.
    fn peer_has_left(&self) -> bool {
        self.side_channel.as_ref().is_some_and(|socket| {
            let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
            poll(&mut watched, Some(&Timespec::default())) == Ok(1)
        })
    }
}

impl Adapter {
    pub(super) fn begin_closing(&mut self, index: usize) {
        let link = &mut self.links[index];
        let opened = link.stage != Stage::Opening;
        self.commons.unstarted -= usize::from(!opened);
        link.stage = Stage::Over;
        link.transfers.abandon();
        let requests = if opened { link.settle() } else { 0 };
        self.ringed.retain(|&other| other != index);
        let since = Instant::now();
        self.closing.push(Closing { index, side_channel: None, requests, since, stopped: false });
        self.push(index);
    }

    /// Stops the closed links that have sent everything. Returns whether any are still sending.
    fn stop_closed(&mut self) -> bool {
        let mut closing = std::mem::take(&mut self.closing);
        for closed in closing.iter_mut().filter(|closed| !closed.stopped) {
            let link = &self.links[closed.index];
            if link.sends.have_ended(closed.requests)
                || link.fault.is_some()
                || closed.peer_has_left()
                || closed.since.elapsed() > self.settings.timeout
            {
                self.fail(closed.index, Fault::new(Cause::Closed, "we closed the link"));
                (closed.side_channel, closed.since, closed.stopped) = (None, Instant::now(), true);
            }
        }
        self.closing = closing;
        self.closing.iter().any(|closed| !closed.stopped)
    }

    pub(super) fn continue_closing(&mut self, events: &mut Events) {
        if self.closing.is_empty() {
            return;
        }
        self.stop_closed();
        let (links, shared) = (&self.links, self.commons.shared.is_some());
        let done = self.closing.extract_if(.., |closed| {
            let drained = !shared || links[closed.index].drained || closed.since.elapsed() > DRAIN;
            closed.stopped && drained
        });
        let done: Vec<_> = done.map(|closed| closed.index).collect();
        // Destroying a queue pair may drop its completions, and with them vbufs of the shared queue.
        self.harvest(events);
        for index in done {
            let link = self.links.remove(index);
            self.numbered.remove(&link.card.number);
            link.dissolve(&mut self.commons);
        }
        // Or it may leave them, to be taken for those of the next pair that gets its number.
        self.harvest(events);
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        if self.commons.device.is_inherited() {
            return;
        }
        let closed = |index| self.closing.iter().any(|closed| closed.index == index);
        let open = self.links.iter().map(|(index, _)| index).filter(|&index| !closed(index));
        open.collect::<Vec<_>>().into_iter().for_each(|index| self.begin_closing(index));
        while self.stop_closed() {
            thread::sleep(Duration::from_micros(100));
            self.heed();
            self.harvest(&mut Events::new());
        }
    }
}
