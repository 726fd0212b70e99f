//! Closing an endpoint: finishing what was sent, saying goodbye, and letting go of every buffer.

use std::time::Duration;

use super::Endpoint;
use crate::{
    Cause, Error, Result,
    credit::Priority,
    error::Fault,
    protocol::{
        Engine,
        connection::Connection,
        links,
        request::{Fate, Requests, Work},
    },
    rail::RailSet,
    wire::Control,
};

/// How long a goodbye may wait for a credit. Without one, the peer takes the close for a death.
const FAREWELL: Duration = Duration::from_millis(500);
/// How often to look whether a peer has stopped writing our memory.
const RECHECK: Duration = Duration::from_millis(1);

/// Whether nothing that the peer could be waiting for is still to be sent.
fn is_drained(connection: &Connection) -> bool {
    let idle = |control: &Control| {
        use Control::*;
        matches!(control, Allow { .. } | Reclaim | GiveBack { .. } | Cancel { .. } | Closing)
    };
    connection.backlog.len() == connection.cancelled
        && connection.streams.is_empty()
        && connection.one_sided.as_ref().is_none_or(|state| state.is_drained())
        && connection.arrived == connection.acknowledged
        && connection.control.iter().all(idle)
}

impl<R: RailSet> Endpoint<R> {
    /// Waits for every open send to complete, tells the peers, and writes the counters if the
    /// `stats` setting asks for that. Open receives are dropped.
    ///
    /// The endpoint is closed whatever the result. [`Error::TimedOut`] means that some sends had
    /// not completed. A send to a peer that is closing too is not waited for.
    ///
    /// Dropping an endpoint closes it too. That waits, for as long as the `timeout` setting, only
    /// for what can be sent without a match.
    pub fn close(mut self, timeout: Option<Duration>) -> Result<()> {
        self.shut_down(timeout, true)
    }

    /// Makes a later drop leave without a word, as if the process had died.
    #[doc(hidden)]
    pub fn abort(&mut self) {
        self.owner = None;
    }

    fn shut_down(&mut self, timeout: Option<Duration>, await_matches: bool) -> Result<()> {
        if self.owner.take() != Some(std::process::id()) {
            return Ok(());
        }
        self.engine.core.on_failure = None;
        let delivered = self.finish_sends(timeout, await_matches);
        self.say_goodbye();
        let written = self.write_stats();
        self.release_buffers()?;
        written?;
        if delivered { Ok(()) } else { Err(Error::TimedOut) }
    }

    fn finish_sends(&mut self, timeout: Option<Duration>, await_matches: bool) -> bool {
        let Engine { core, peers, .. } = &mut self.engine;
        let open = core.requests.iter().filter(|(_, entry)| {
            let awaited = await_matches && entry.fate != Fate::Forget;
            awaited && !matches!(entry.work, Work::Recv(_))
        });
        let mut sends: Vec<_> = open.map(|(request, _)| request).collect();
        let mut undrained: Vec<_> = peers.connections().map(|connection| connection.peer).collect();
        for &peer in undrained.iter().filter(|_| !sends.is_empty()) {
            if let Some(connection) = peers.connection_mut(peer) {
                connection.post(core, Control::Closing);
            }
        }
        self.block_until(timeout, |Engine { core, peers, .. }| {
            while let Some(&send) = sends.last() {
                let peer = core.requests.unfinished(send).and_then(|entry| entry.peer);
                if peer.and_then(|peer| peers.connection(peer)).is_some_and(|c| !c.closing) {
                    return false;
                }
                sends.pop();
            }
            while undrained.pop_if(|peer| peers.connection(*peer).is_none_or(is_drained)).is_some()
            {
            }
            undrained.is_empty()
        })
    }

    fn say_goodbye(&mut self) {
        let started = self.engine.peers.connections().filter(|connection| connection.has_started);
        let mut untold: Vec<_> = started.map(|connection| connection.peer).collect();
        let mut tell_all = |Engine { core, peers, .. }: &mut Engine<R>| {
            untold.retain(|&peer| {
                let Some(connection) = peers.connection_mut(peer) else { return false };
                let told = connection.emit_control(&mut core.fabric, Priority::Last, Control::Bye);
                connection.channels[0].flush(&mut core.fabric);
                !told
            });
            untold.is_empty()
        };
        // Room in a ring comes with no event, so look again at intervals.
        let tries = FAREWELL.as_millis() / RECHECK.as_millis();
        (0..tries).any(|_| self.block_until(Some(RECHECK), &mut tell_all));
    }

    /// Closes every link, and waits until no peer is writing a buffer of ours.
    fn release_buffers(&mut self) -> Result<()> {
        let Engine { core, peers, .. } = &mut self.engine;
        let closed = Fault::new(Cause::Closed, "this endpoint has closed");
        for peer in peers.ids() {
            links::fail(core, peers, peer, None, &closed);
        }
        let deadline = core.fabric.rails.now().saturating_add(core.fabric.settings.timeout);
        while self.engine.is_lingering() {
            let rails = self.rails_mut();
            let now = rails.now();
            if now >= deadline {
                std::mem::forget(std::mem::replace(
                    &mut self.engine.core.requests,
                    Requests::new(0),
                ));
                let text = "a peer has stopped in the middle of writing a receive's buffer, \
                            which must not be used again";
                return Err(Error::System(text.into()));
            }
            rails.sleep(RECHECK);
            self.engine.tick(now);
        }
        Ok(())
    }
}

impl<R: RailSet> Drop for Endpoint<R> {
    fn drop(&mut self) {
        let timeout = self.engine.core.fabric.settings.timeout;
        if let Err(error) = self.shut_down(Some(timeout), false) {
            tracing::warn!("closing the endpoint: {error}");
        }
    }
}
