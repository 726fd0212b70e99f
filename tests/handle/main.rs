//! The async handle, on tokio and on the plainest executor there is.

#[path = "../common/mod.rs"]
mod common;
mod dropping;
mod idle;
mod using;

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use prepost::{Driver, Handle, PeerId};

const RAILS: [&str; 2] = ["rails=shm", "rails=tcp:lo"];

/// Runs `test` on two worker threads, and fails if it hangs.
fn on_tokio(test: impl Future<Output = ()>) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.unwrap().block_on(async { tokio::time::timeout(common::LIMIT, test).await.unwrap() });
}

/// Two handles with progress threads, and the first one's name for the second.
async fn pair(settings: &str) -> (Handle, Handle, PeerId) {
    let [a, b] = [(); 2].map(|()| Handle::spawn(common::open(settings)).unwrap());
    let peer = a.insert(&b.address()).await.unwrap();
    (a, b, peer)
}

/// Drivers that the test polls itself, so that it chooses what has happened when a future drops.
struct Stepped([Driver; 2]);

impl Stepped {
    fn pair(settings: &str) -> (Self, Handle, Handle, PeerId) {
        let [(a, for_a), (b, for_b)] =
            [(); 2].map(|()| Handle::with_driver(common::open(settings)).unwrap());
        let mut drivers = Self([for_a, for_b]);
        let peer = drivers.finish(a.insert(&b.address())).unwrap();
        drivers.finish(a.send((peer, 0), "")).unwrap();
        drivers.finish(b.recv(prepost::Filter::tag(0))).unwrap();
        (drivers, a, b, peer)
    }

    /// Polls both drivers for long enough that all that can happen over shared memory has.
    fn settle(&mut self) {
        for _ in 0..100 {
            while self.0[0].progress() | self.0[1].progress() {}
        }
    }

    fn finish<T>(&mut self, future: impl Future<Output = T>) -> T {
        let (mut future, start) = (Box::pin(future), std::time::Instant::now());
        loop {
            if let Poll::Ready(output) = poll(&mut future) {
                return output;
            }
            assert!(start.elapsed() < common::LIMIT, "the future never finished");
            self.settle();
        }
    }
}

fn poll<F: Future>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
    future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

/// Polls `future` once, which posts its command.
fn begin<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(poll(&mut future).is_pending());
    future
}
