//! The process's one endpoint, which all our components share.
//!
//! It is reached through [`with`]. Open MPI calls us back from much of what we call: its progress,
//! a request's callback, the release of an object. So none of that may happen inside `with`, and
//! what a completion needs of it waits in [`Runtime::later`].

mod escort;
mod lock;
mod peers;
mod progress;

use std::{collections::VecDeque, ffi::CString, ptr::NonNull};

use prepost::{Completion, Endpoint, Job};

pub use self::{
    escort::escort,
    lock::with,
    peers::{has_left, peer_of},
    progress::{idle_turn, progress, wait_until},
};
use crate::{
    code::{Code, Result},
    log,
    mpi::{hooks::Hooks, mpi},
    pml,
    witness::Witness,
};

/// Many programs count on small sends never blocking, so the budget gives way to a stuck sender.
const OVERDRAFT: &str = "4MiB";

pub struct Runtime {
    pub engine: Endpoint,
    pub pml: pml::State,
    pub peers: peers::Peers,
    escort: escort::Escort,
    deferred: VecDeque<(Deferred, NonNull<()>)>,
    _hooks: Option<Hooks>,
}

/// Takes the completion of a request that was [tracked](Runtime::track). The two words that it was
/// given are the last of the completion's context.
pub type Handler = fn(&mut Runtime, Completion);

pub type Deferred = unsafe fn(NonNull<()>);

/// In place of a handler, the mark of a point-to-point request, whose handler is called directly.
pub const POINT_TO_POINT: usize = 1;

impl Runtime {
    /// Has the completion of `request` go to `handler`. That of an untracked request is dropped.
    #[inline]
    pub fn track(&mut self, request: prepost::Request, handler: Handler, [a, b]: [usize; 2]) {
        // The request has just been opened.
        let _ = self.engine.set_context(request, [handler as usize, a, b]);
    }

    /// Has progress call `work(argument)` once the runtime is not in use.
    ///
    /// # Safety
    /// That call will be sound.
    pub unsafe fn later(&mut self, work: Deferred, argument: NonNull<()>) {
        self.deferred.push_back((work, argument));
    }
}

/// Opens the endpoint, and publishes its address.
pub fn open() -> Result<()> {
    let builder = Job::mpi_builder().port("open-mpi").set_default("overdraft", OVERDRAFT);
    let opened = builder.settings().and_then(|settings| Ok((settings.timeout, builder.open()?)));
    let (patience, mut engine) = opened.map_err(|error| {
        tracing::error!("{error}");
        Code::FAILED
    })?;
    engine.set_witness(&Witness);
    let address = CString::new(engine.address().to_string()).map_err(|_| Code::FAILED)?;
    mpi().modex.put(peers::KEY, &address).inspect_err(|code| {
        tracing::error!("the launcher does not take our address (error {})", code.get());
    })?;
    let (pml, escort, deferred) = Default::default();
    let has_verbs = engine.rail_names().any(|rail| rail.starts_with("verbs"));
    let (peers, _hooks) = (peers::Peers::new(patience), has_verbs.then(Hooks::install).flatten());
    lock::install(Runtime { engine, pml, peers, escort, deferred, _hooks });
    Ok(())
}

/// Delivers what has been sent, and closes the endpoint if it is open.
pub fn close() {
    if !is_open() {
        return;
    }
    escort::dismiss();
    // Not what is deferred: that would release objects to an MPI that has been taken apart.
    with(Runtime::dispatch);
    let Some(Runtime { engine, .. }) = lock::remove() else { return };
    if let Err(error) = engine.close(None) {
        tracing::warn!("a message was not delivered: {error}");
    }
    log::forget_names();
}

/// Whether Open MPI has started our point-to-point component, and not yet finalized it.
pub fn is_open() -> bool {
    lock::is_installed()
}
