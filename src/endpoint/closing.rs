//! Closing an endpoint within a deadline.

use std::time::Duration;

use super::{Endpoint, waiting::Watch};
use crate::{Error, Result, callbacks, rail::RailSet};

/// How long a goodbye may take. A peer that gets none takes the close for a death.
const FAREWELL: Duration = Duration::from_millis(500);

impl<R: RailSet> Endpoint<R> {
    /// Waits until all that was sent has been delivered, tells the peers, and writes the counters if
    /// the `stats` setting asks for that. Open receives are dropped.
    ///
    /// The endpoint is closed whatever the result. Success means that every send and put whose
    /// completion had not been taken went well, and that nothing is left on its way. Otherwise the
    /// error is that of the first that failed, or [`Error::TimedOut`]. A send fails here if it
    /// waits for a match at a peer that is closing too. A peer that was lost earlier is not
    /// reported again.
    ///
    /// The memory of `unsafe` requests is free once this returns, unless it returns
    /// [`Error::System`]: then a peer has been stopped in mid-copy for the whole `timeout` setting.
    /// So a program with such requests open calls this, and does not just drop the endpoint.
    ///
    /// Dropping an endpoint closes it too. That waits, for as long as the `timeout` setting, only
    /// for what can be sent without a match, and logs what `close` would return.
    pub fn close(mut self, timeout: Option<Duration>) -> Result<()> {
        self.shut_down(timeout, true)
    }

    fn shut_down(&mut self, timeout: Option<Duration>, await_matches: bool) -> Result<()> {
        if self.owner.take() != Some(std::process::id()) {
            return Ok(());
        }
        let (watch, mut closing) =
            (&mut Watch::new(timeout), self.engine.begin_close(await_matches));
        let in_time = self.recheck_until(watch, |engine| engine.has_delivered(&mut closing));
        let delivered = self.engine.verdict(&mut closing, in_time);
        let left = watch.left(self.engine.rails().precise_now()).min(FAREWELL);
        self.recheck_until(&mut Watch::new(Some(left)), |engine| engine.say_goodbye(&mut closing));
        let written = self.engine.end_reports();
        let released = self.release_buffers(watch);
        callbacks::resume();
        released.and(delivered).and(written)
    }

    /// Closes every link, and waits until no peer can reach a buffer of ours. At the deadline the
    /// buffers that requests own are left to the peer. The caller's own are waited for longer.
    fn release_buffers(&mut self, watch: &mut Watch) -> Result<()> {
        self.engine.hang_up();
        let patience = &mut Watch::new(Some(self.engine.settings().timeout));
        while let Some(callers) = self.engine.pinned_memory() {
            let now = self.engine.rails().precise_now();
            if patience.left(now).is_zero() || !callers && watch.left(now).is_zero() {
                self.engine.requests().abandon_pinned();
                let text = "a peer has stopped in the middle of using a request's buffer, which \
                            must not be used again";
                return if callers { Err(Error::System(text.into())) } else { Ok(()) };
            }
            self.linger();
        }
        Ok(())
    }
}

impl<R: RailSet> Drop for Endpoint<R> {
    fn drop(&mut self) {
        let timeout = self.engine.settings().timeout;
        if let Err(error) = self.shut_down(Some(timeout), false) {
            crate::log!(warn, "closing the endpoint: {error}");
        }
    }
}
