//! Having the engine watch the ranks that a long wait is for.
//!
//! A wait for a word of memory is unknown to the engine. So it posts a receive from the rank that
//! should change the word, with no tag, which no message matches. That fails if the rank dies, and
//! it shows `prepost why` who waits for whom.

use std::{
    ptr,
    sync::{Arc, OnceLock},
};

use prepost::{Completion, Error, Filter, Request};

use super::window::Window;
use crate::{
    code::Result,
    runtime::{Runtime, with},
};

type Loss = OnceLock<Error>;

struct Watch {
    rank: usize,
    receive: Request,
    loss: Arc<Loss>,
}

#[derive(Default)]
pub struct Watches(Vec<Watch>);

impl Watches {
    /// Watches these ranks, and no others.
    #[cold]
    pub fn keep_on(
        &mut self,
        window: &Window,
        ranks: impl Iterator<Item = usize> + Clone,
    ) -> Result<()> {
        self.0.retain(|watch| ranks.clone().any(|rank| rank == watch.rank));
        for rank in ranks.filter(|&rank| rank != window.rank) {
            if !self.0.iter().any(|watch| watch.rank == rank) {
                self.0.push(Watch::new(window, rank)?);
            }
        }
        Ok(())
    }

    /// Why one of the ranks is gone. It may have done its part first, so ask this before the last
    /// look at the word, and [`report`] it after.
    #[inline]
    pub fn loss(&self) -> Option<Error> {
        self.0.iter().find_map(|watch| watch.loss.get().cloned())
    }
}

pub fn report(loss: Option<Error>) -> Result<()> {
    loss.map_or(Ok(()), |error| Err(with(|runtime| runtime.peers.report(&error))))
}

impl Watch {
    fn new(window: &Window, rank: usize) -> Result<Self> {
        let (peer, loss) = (window.peer(&window.targets[rank])?, Arc::new(Loss::new()));
        let receive = with(|runtime| {
            // SAFETY: there is no memory.
            let posted = unsafe { runtime.engine.recv_raw(Filter::untagged().source(peer), &[]) };
            let receive = posted.map_err(|error| runtime.peers.report(&error))?;
            runtime.track(receive, ended, [Arc::into_raw(loss.clone()).expose_provenance(), 0]);
            Ok(receive)
        })?;
        Ok(Self { rank, receive, loss })
    }
}

fn ended(_: &mut Runtime, done: Completion) {
    // SAFETY: the receive was given this reference.
    let loss = unsafe { Arc::from_raw(ptr::with_exposed_provenance::<Loss>(done.context[1])) };
    done.result.err().into_iter().for_each(|error| _ = loss.set(error));
}

impl Drop for Watch {
    fn drop(&mut self) {
        // It may have failed already.
        let _ = with(|runtime| runtime.engine.cancel(self.receive));
    }
}
