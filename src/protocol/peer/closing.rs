//! The steps of a close: finishing what was sent, saying goodbye, and letting go of every buffer.

use super::{failover, links};
use crate::{
    Cause, Error, PeerId, Result,
    channel::Transport,
    error::Fault,
    protocol::{Connection, Engine, Notify, Request, Work},
    rail::RailSet,
    wire::Control,
};

/// What a close still waits for.
#[derive(Debug, Default)]
pub struct Closing {
    /// The sends and one-sided operations whose completions had not been taken.
    sends: Vec<Request>,
    /// How many of those need no more waiting for.
    over: usize,
    /// The peers that had something on its way when the close began, and those that have now.
    owed: Vec<PeerId>,
    undelivered: Vec<PeerId>,
    lost: Option<Error>,
    /// The peers whose goodbyes have not arrived.
    untold: Option<Vec<PeerId>>,
}

/// Whether all that the peer could be waiting for has reached its host.
fn is_delivered<R: RailSet>(transport: &mut Transport<R>, connection: &Connection) -> bool {
    use Control::{Allow, Cancel, GiveBack, Reclaim, Seek, Seen, Withhold};
    let idle = |it: &Control| {
        matches!(it, Allow { .. } | Reclaim | GiveBack { .. } | Cancel { .. } | Control::Closing)
            || matches!(it, Withhold | Seek { .. } | Seen { .. })
    };
    connection.has_sent_all()
        && connection.control.iter().all(idle)
        && (!connection.life.started
            || failover::has_resent(connection) && connection.channels[0].has_delivered(transport))
}

impl<R: RailSet> Engine<R> {
    /// Without `await_matches`, it waits only for what can be sent without the peer's receive.
    pub fn begin_close(&mut self, await_matches: bool) -> Closing {
        let Self { shared, peers, .. } = self;
        peers.events.on_failure = None;
        let sends = shared.requests.iter().filter(|(_, entry)| {
            await_matches
                && entry.notifies() == Notify::Queue
                && !matches!(entry.work(), Work::Recv(_))
        });
        let sends: Vec<_> = sends.map(|(request, _)| request).collect();
        let (waits, mut owed) =
            (sends.iter().any(|&it| shared.requests.is_incomplete(it)), peers.in_use());
        owed.retain(|&peer| {
            let Some(connection) = peers.connection_mut(peer) else { return false };
            if waits {
                connection.post(&mut shared.agenda, Control::Closing);
            }
            !is_delivered(&mut shared.transport, connection)
        });
        Closing { sends, owed, ..Closing::default() }
    }

    /// Whether there is nothing more to wait for before the goodbyes.
    pub fn has_delivered(
        &mut self,
        Closing { sends, over, owed, undelivered, lost, .. }: &mut Closing,
    ) -> bool {
        *over += sends[*over..].iter().take_while(|&&send| self.is_over(send)).count();
        if *over < sends.len() {
            return false;
        }
        let Self { shared, peers, .. } = self;
        // Finishing a send, or answering a peer, may have put more on the way.
        if undelivered.is_empty() {
            *undelivered = peers.in_use();
            undelivered.extend(owed.iter().filter(|&&peer| peers.connection(peer).is_none()));
        }
        undelivered.retain(|&peer| {
            let failure = peers.failure(peer).filter(|failure| failure.cause != Cause::Closed);
            *lost = lost.take().or(failure.map(Error::Peer));
            peers.connection(peer).is_some_and(|it| !is_delivered(&mut shared.transport, it))
        });
        undelivered.is_empty()
    }

    /// A peer that is closing will not ask for a message that it has not asked for yet.
    fn is_over(&mut self, request: Request) -> bool {
        let Some(entry) = self.shared.requests.working(request) else { return true };
        let Some(connection) = entry.peer().and_then(|peer| self.peers.connection(peer)) else {
            return true;
        };
        connection.life.closing
            && entry.as_send().is_some_and(|(send, _)| send.awaits_receiver())
            && !connection.bulk.is_asked_for(request.id())
    }

    /// The result of a close that has waited for [`has_delivered`](Self::has_delivered).
    pub fn verdict(&mut self, closing: &mut Closing, in_time: bool) -> Result<()> {
        for &send in &closing.sends {
            let is_working = self.shared.requests.working(send).is_some();
            let entry = &self.shared.requests[send.id()];
            match (entry.error(), entry.peer()) {
                (Some(Error::Cancelled), _) => {}
                (Some(error), _) => return Err(error.clone()),
                (None, Some(peer)) if is_working && in_time => {
                    let detail = "it is closing, and has not received a message of ours";
                    return Err(Error::closed(peer, detail));
                }
                _ => {}
            }
        }
        closing.lost.take().or((!in_time).then_some(Error::TimedOut)).map_or(Ok(()), Err)
    }

    /// Tells the peers that it has not told yet, and says whether all have heard.
    pub fn say_goodbye(&mut self, closing: &mut Closing) -> bool {
        let Self { shared, peers, .. } = self;
        let bye = Control::Bye { panicked: std::thread::panicking() };
        let untold = closing.untold.get_or_insert_with(|| peers.in_use());
        untold.retain(|&peer| {
            let Some(it) = peers.connection_mut(peer).filter(|it| it.life.started) else {
                return false;
            };
            it.life.said_bye = it.life.said_bye || it.emit_control(&mut shared.transport, bye);
            it.channels[0].flush(&mut shared.transport);
            !(it.life.said_bye && it.channels[0].has_delivered(&mut shared.transport))
        });
        untold.is_empty()
    }

    /// Ends every connection, and with them all requests but the receives from any source.
    pub fn hang_up(&mut self) {
        let closed = Fault::new(Cause::Closed, "this endpoint has closed");
        for peer in self.peers.in_use() {
            links::fail(&mut self.shared, &mut self.peers, peer, None, &closed);
        }
    }

    /// Whether a peer or a callback may still be using a buffer, and if so, whether one of the caller's.
    pub fn pinned_memory(&self) -> Option<bool> {
        let requests = &self.shared.requests;
        let mut pinned =
            requests.iter().filter(|(_, entry)| entry.is_pinned()).map(|(_, entry)| entry);
        let lingers = !self.peers.gone.is_empty() || requests.is_restless();
        lingers.then(|| {
            pinned.any(|entry| entry.owns_nothing() && entry.notifies() != Notify::Matcher)
        })
    }
}
