//! The public API.

mod atomics;
mod borrowing;
mod closing;
mod completion;
mod device;
mod one_sided;
mod peers;
mod receiving;
mod registers;
mod sending;
mod waiting;

use std::fmt;

use crate::{
    Address, Builder, Result, SingleCopy, Stats, Witness,
    protocol::Engine,
    rail::{RailSet, Rails},
    settings::Settings,
};

/// One end of any number of conversations.
///
/// An endpoint has one owner and runs no thread: messages move during its calls. Its levels of
/// API mix freely:
///
/// | Calls | Buffers |
/// | --- | --- |
/// | [`try_send`](Self::try_send) | copied at once |
/// | [`send`](Self::send), [`recv`](Self::recv) | borrowed while the call blocks |
/// | [`start_send`](Self::start_send), [`start_recv`](Self::start_recv), [`start_recv_lent`](Self::start_recv_lent) | owned until the [`Completion`](crate::Completion) |
/// | [`send_raw`](Self::send_raw), [`recv_raw`](Self::recv_raw) | the caller's promise |
/// | [`send_described`](Self::send_described), [`recv_described`](Self::recv_described) | pieces of memory, or callbacks |
///
/// ```
/// # fn main() -> prepost::Result<()> {
/// let mut endpoint = prepost::Endpoint::builder().set("rails", "shm").open()?;
/// let myself = endpoint.insert(&endpoint.address())?;
/// endpoint.send((myself, 7), b"hello", None)?;
/// let mut buffer = [0; 16];
/// let envelope = endpoint.recv((myself, 7), &mut buffer, None)?;
/// assert_eq!(&buffer[..envelope.len as usize], b"hello");
/// # Ok(()) }
/// ```
pub struct Endpoint<R: RailSet = Rails> {
    engine: Engine<R>,
    waiter: waiting::Waiter,
    /// The process that opened it, until it is closed. A forked child must not speak for it.
    owner: Option<u32>,
}

impl Endpoint {
    /// Opens an endpoint with the default settings, as changed by `PREPOST_*` variables.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// Begins the settings of a new endpoint.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The names of the rails that it has opened, such as `shm` and `tcp:eth0`.
    pub fn rail_names(&self) -> impl Iterator<Item = &str> {
        self.engine.rails().names()
    }

    /// Its [`single_copy`](Builder::single_copy) setting, for a port that makes copies of its own.
    pub fn single_copy(&self) -> SingleCopy {
        self.engine.settings().single_copy
    }
}

impl Builder {
    /// Checks the settings, and opens the endpoint.
    pub fn open(self) -> Result<Endpoint> {
        let settings = self.settings()?;
        let mut endpoint = Endpoint::with_rails(Rails::open(&settings)?, settings);
        endpoint.engine.begin_reports(self.port_name()).map(|()| endpoint)
    }
}

impl<R: RailSet> Endpoint<R> {
    #[doc(hidden)]
    pub fn with_rails(rails: R, settings: Settings) -> Self {
        let (waiter, owner) = (Default::default(), Some(std::process::id()));
        Self { engine: Engine::new(rails, settings), waiter, owner }
    }

    /// What a peer needs in order to reach this endpoint.
    pub fn address(&self) -> Address {
        *self.engine.rails().address()
    }

    /// The counters as they stand.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// For an MPI: has the endpoint tell `prepost why` where the program is during a stall.
    pub fn set_witness(&mut self, witness: &'static dyn Witness) {
        self.engine.set_witness(witness);
    }
}

/// For the simulation, the fuzzer and the lab.
#[cfg(feature = "internals")]
#[doc(hidden)]
impl<R: RailSet> Endpoint<R> {
    pub fn rails(&self) -> &R {
        self.engine.rails()
    }

    pub fn audit(&self) -> crate::protocol::Audit {
        self.engine.audit()
    }
}

#[cfg(feature = "internals")]
#[doc(hidden)]
impl Endpoint<crate::rail::sim::SimRails> {
    /// Ends the endpoint without a word, as if its process had died. On a real rail a peer could
    /// go on writing the buffers that a later drop frees.
    pub fn abort(&mut self) {
        self.rails().die();
        self.owner = None;
    }
}

impl<R: RailSet> fmt::Debug for Endpoint<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.address()).finish()
    }
}
