//! Endpoints in test processes: opening them, introducing them, and waiting while they are polled.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use prepost::{Builder, Cause, Endpoint, Error, PeerId};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    LIMIT, Line, Process,
    process::{function, offset},
};

/// Opens an endpoint with settings such as `"rails=tcp:lo window_limit=4"`.
#[track_caller]
pub fn open(settings: &str) -> Endpoint {
    assert!(settings.contains("rails="), "a test names its rails, to stay off real networks");
    builder(settings).open().unwrap()
}

/// A builder with `settings`, written as for [`open`].
pub fn builder(settings: &str) -> Builder {
    let pairs = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
    pairs.fold(Endpoint::builder(), |builder, (name, value)| builder.set(name, value))
}

/// The RDMA device under test: Soft-RoCE's first, unless `RDMA_DEVICE` names another.
pub fn device() -> String {
    std::env::var("RDMA_DEVICE").unwrap_or("rxe0".into())
}

/// The setting that selects [`device`], followed by `more`.
pub fn on_device(more: &str) -> String {
    format!("rails=verbs:{} {more}", device())
}

/// Polls `endpoint` until `done` is true.
#[track_caller]
pub fn poll_until(endpoint: &mut Endpoint, mut done: impl FnMut(&mut Endpoint) -> bool) {
    let start = Instant::now();
    while !done(endpoint) {
        assert!(start.elapsed() < LIMIT, "still waiting after {LIMIT:?}");
        endpoint.park(Some(Duration::from_millis(1)));
    }
}

/// Polls `endpoint` for `time`, so that what must not happen has had its chance.
pub fn poll_for(endpoint: &mut Endpoint, time: Duration) {
    let start = Instant::now();
    poll_until(endpoint, |_| start.elapsed() >= time);
}

/// The bytes that `endpoint` has sent on the rail of that name.
pub fn bytes_sent(endpoint: &Endpoint, rail: &str) -> u64 {
    endpoint.stats().rails.get(rail).map_or(0, |rail| rail.bytes_sent)
}

/// Fails unless `error` names `peer`, and gives the cause.
#[track_caller]
pub fn lost(error: Error, peer: PeerId) -> Cause {
    assert!(error.to_string().contains(&peer.to_string()), "{error}");
    match error {
        Error::Peer(failure) if failure.peer == peer => failure.cause,
        other => panic!("expected the loss of {peer}, got: {other}"),
    }
}

impl Line {
    /// Swaps addresses with the other end, which calls this too. Makes no connection.
    #[track_caller]
    pub fn introduce(&mut self, endpoint: &mut Endpoint) -> PeerId {
        self.say(endpoint.address().to_string());
        endpoint.insert(&self.hear::<String>().parse().unwrap()).unwrap()
    }

    /// Waits for the next value while `endpoint` is polled.
    #[track_caller]
    pub fn hear_polling<T: DeserializeOwned>(&mut self, endpoint: &mut Endpoint) -> T {
        let start = Instant::now();
        while !self.ready_or_progress(endpoint) {
            assert!(start.elapsed() < LIMIT, "the other process said nothing for {LIMIT:?}");
        }
        self.hear()
    }

    /// Polls `endpoint` once, or sleeps until it or the line has news. True if the line has.
    pub fn ready_or_progress(&self, endpoint: &mut Endpoint) -> bool {
        let sleep = if endpoint.progress() { None } else { endpoint.arm() };
        self.ready_or(endpoint.descriptor(), sleep.unwrap_or_default().min(LIMIT))
    }

    /// Returns when the other end has called this too. Polls `endpoint` meanwhile.
    #[track_caller]
    pub fn barrier(&mut self, endpoint: &mut Endpoint) {
        self.say(());
        self.hear_polling(endpoint)
    }
}

/// What a peer process starts with.
pub struct Side {
    /// Its endpoint.
    pub endpoint: Endpoint,
    /// The endpoint of the process that started it, inserted and not yet connected.
    pub peer: PeerId,
    /// The line to that process.
    pub line: Line,
}

/// Starts a process that opens an endpoint with `settings`, swaps addresses with `endpoint`, and
/// runs `role`.
pub fn spawn_peer<A: Serialize + DeserializeOwned>(
    endpoint: &mut Endpoint,
    settings: &str,
    argument: A,
    role: fn(Side, A),
) -> (Process, PeerId) {
    let start = (settings.to_owned(), offset(role as *const ()), argument);
    let mut process = Process::spawn(start, |mut line, (settings, role, argument)| {
        let mut endpoint = open(&settings);
        let peer = line.introduce(&mut endpoint);
        // SAFETY: `role` is the offset of a `fn(Side, A)`, taken just above.
        unsafe { function::<fn(Side, A)>(role)(Side { endpoint, peer, line }, argument) }
    });
    let peer = process.line.introduce(endpoint);
    (process, peer)
}
