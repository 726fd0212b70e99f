//! One of the two parts of a scenario.
//!
//! A scenario is an `async fn` that both parts run. Awaiting gives the rig a turn, so the same text
//! serves two processes, two simulated endpoints in one thread, and one endpoint with itself.

use std::{
    cell::{Cell, RefCell, RefMut},
    future::poll_fn,
    mem,
    task::Poll,
};

use prepost::{
    Buffer, Completion, Endpoint, Envelope, Filter, Lent, PeerId, Request, To,
    internals::{Settings, rail::RailSet},
};

use crate::{
    common::{assert_pattern, pattern},
    rig::Rig,
};

pub struct Side<'a, R: RailSet> {
    endpoint: &'a RefCell<Endpoint<R>>,
    pub peer: PeerId,
    /// Whether this is the part that sends, in scenarios where only one does.
    pub sends: bool,
    pub rig: Rig,
    pub settings: &'a Settings,
    /// How often this part has come to `meet`.
    pub arrivals: Cell<u32>,
    /// How often the other part has, as far as the rig has passed it on.
    pub other_arrivals: Cell<u32>,
    /// Asks the rig to end this part without a close.
    pub dies: Cell<bool>,
}

impl<'a, R: RailSet> Side<'a, R> {
    pub fn new(
        endpoint: &'a RefCell<Endpoint<R>>,
        peer: PeerId,
        sends: bool,
        rig: Rig,
        settings: &'a Settings,
    ) -> Self {
        let (arrivals, other_arrivals, dies) = Default::default();
        Self { endpoint, peer, sends, rig, settings, arrivals, other_arrivals, dies }
    }

    pub fn endpoint(&self) -> RefMut<'a, Endpoint<R>> {
        self.endpoint.borrow_mut()
    }

    pub fn to(&self, tag: u64) -> To {
        To::new(self.peer, tag)
    }

    /// Waits until `ready` gives something.
    pub async fn until<T>(&self, mut ready: impl FnMut(&mut Endpoint<R>) -> Option<T>) -> T {
        poll_fn(|_| ready(&mut self.endpoint()).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Waits until the other part has come to its `meet` of the same number.
    pub async fn meet(&self) {
        self.arrivals.update(|arrivals| arrivals + 1);
        // The rig gets a turn in any case, to pass that on before this part can block.
        let mut passed_on = false;
        let both_here = || self.other_arrivals.get() >= self.arrivals.get();
        self.until(|_| (mem::replace(&mut passed_on, true) && both_here()).then_some(())).await;
    }

    pub async fn completion(&self, request: Request) -> Completion {
        let completion = self.until(|endpoint| endpoint.take(request).unwrap()).await;
        assert_eq!(completion.request, request);
        completion
    }

    pub async fn succeed(&self, requests: impl IntoIterator<Item = Request>) {
        for request in requests {
            self.completion(request).await.result.unwrap();
        }
    }

    #[track_caller]
    pub fn assert_open(&self, request: Request) {
        let completion = self.endpoint().take(request).unwrap();
        assert!(completion.is_none(), "completed too early: {completion:?}");
    }

    /// Waits until a message that `filter` selects is held, and leaves it there.
    pub async fn arrival(&self, filter: Filter) -> Envelope {
        self.until(|endpoint| endpoint.probe(filter).unwrap()).await
    }

    /// Starts a send of `len` bytes of the pattern `seed`, which also goes as the immediate data.
    pub fn start(&self, to: To, seed: u64, len: usize) -> Request {
        self.endpoint().start_send(to.data(seed), pattern(seed, len).into()).unwrap()
    }

    pub fn post(&self, filter: impl Into<Filter>) -> Request {
        self.endpoint().start_recv_lent(filter).unwrap()
    }

    /// Waits for a receive from `post`, which must get what `start` sent with these arguments.
    pub async fn expect(&self, request: Request, seed: u64, len: usize) -> (Envelope, Lent) {
        let completion = self.completion(request).await;
        completion.result.unwrap();
        let envelope = completion.envelope.unwrap();
        assert_eq!((envelope.peer, envelope.data), (self.peer, Some(seed)));
        let Buffer::Lent(payload) = completion.buffer else { panic!("nothing was lent") };
        assert_eq!((envelope.len, payload.len()), (len as u64, len));
        assert_pattern(seed, &payload);
        (envelope, payload)
    }

    /// One length for each protocol. The fourth takes several frames even in a ring.
    pub fn typical_lengths(&self) -> [usize; 5] {
        [0, 8, 1500, 20_000, if self.rig == Rig::SlowProcesses { 70_001 } else { 600_001 }]
    }
}
