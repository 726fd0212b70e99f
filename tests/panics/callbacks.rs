//! Once a call has left by a panic, nothing touches its buffer, and the endpoint still works.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    rc::Rc,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use prepost::{
    Buffer, Bytes, Cause, Descriptor, Endpoint, Error, Filter, Handle, Operation, Packing, Rights,
    Segment,
    internals::rail::{
        Abilities,
        sim::{Host, Network},
    },
};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber, span, subscriber::DefaultGuard};

use crate::scene::{PATIENCE, Scene, abilities};

const LEN: usize = 70_000;

/// A panic that prints nothing.
fn inject() -> ! {
    resume_unwind(Box::new("injected"))
}

#[track_caller]
fn assert_injected<T>(call: impl FnOnce() -> T) -> bool {
    let panic = catch_unwind(AssertUnwindSafe(call)).err();
    panic.inspect(|panic| assert_eq!(panic.downcast_ref(), Some(&"injected"))).is_some()
}

/// Panics at every warning.
struct Touchy;

impl Subscriber for Touchy {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }
    fn event(&self, _: &Event<'_>) {
        inject();
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// While `tracing` knows of only one subscriber, a thread that has none can turn a warning off for
/// all by reaching it first. So it is told of a second.
fn log_touchily() -> DefaultGuard {
    static SECOND: OnceLock<Dispatch> = OnceLock::new();
    SECOND.get_or_init(|| Dispatch::new(Touchy));
    tracing::subscriber::set_default(Touchy)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Callback {
    Subscriber,
    FailureHandler,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Recv,
    Send,
    Get,
    Put,
    Fetch,
}

/// A third host dies at the `moment`-th sleep of a call, which runs the callback. Says whether the
/// call lasted that long.
fn interrupt(
    (abilities, callback): (Abilities, Callback),
    (call, timeout): (Call, Option<Duration>),
    moment: u32,
) -> bool {
    let doomed: Rc<Cell<Option<(Network, Host)>>> = Rc::default();
    let (fuse, mut sleeps) = (doomed.clone(), 0);
    let mut scene = Scene::new(abilities, move || {
        sleeps += 1;
        if let Some((network, host)) = (sleeps > moment).then(|| fuse.take()).flatten() {
            network.kill(host);
        }
    });
    let (_third, host) = scene.bystander();
    doomed.set(Some((scene.network.clone(), host)));
    let Scene { near, far, there, here, .. } = &mut scene;
    let region = far.borrow().regions().register(vec![1; LEN], Rights::ReadWrite, None).unwrap();
    let (place, there) = ((*there, region.key(), 0), *there);
    far.borrow_mut().start_send((*here, 1), vec![1; LEN].into()).unwrap();
    let taken = far.borrow_mut().start_recv_lent((*here, 1)).unwrap();
    let logging = (callback == Callback::Subscriber).then(log_touchily);
    if callback == Callback::FailureHandler {
        near.on_peer_failure(|_| inject());
    }

    let mut buffer = vec![1; LEN];
    let panicked = assert_injected(|| match call {
        Call::Recv => near.recv((there, 1), &mut buffer, timeout).map(drop).unwrap(),
        Call::Send => near.send((there, 1), &buffer, timeout).unwrap(),
        Call::Get => near.get(place, &mut buffer, timeout).unwrap(),
        Call::Put => near.put(place, &buffer, timeout).unwrap(),
        Call::Fetch => near.fetch(place, Operation::Sum, 0u64, timeout).map(drop).unwrap(),
    });
    doomed.take();
    drop(logging);
    near.on_peer_failure(|_| {});

    assert!(!scene.network.can_touch(Host(0), Segment::from(&buffer[..])));
    buffer.fill(2);
    if moment.is_multiple_of(2) {
        // A checker of addresses then sees any access, and not only its effects.
        buffer = Vec::new();
    }
    scene.settle();
    assert!(buffer.iter().all(|&byte| byte == 2), "the buffer was written after the call");
    if let Some(done) = scene.far.borrow_mut().take(taken).unwrap()
        && let (Ok(()), Buffer::Lent(bytes)) = (done.result, done.buffer)
    {
        assert!(bytes.iter().all(|&byte| byte == 1), "the buffer was read after the call");
    }
    let mut written = vec![0; LEN];
    region.read(0, &mut written).unwrap();
    assert!(written.iter().all(|&byte| byte == 1), "the buffer was read after the call");
    let myself = scene.near.insert(&scene.near.address()).unwrap();
    scene.near.send((myself, 2), b"alive", PATIENCE).unwrap();
    scene.near.recv((myself, 2), &mut [0; 5], PATIENCE).unwrap();
    if panicked && call == Call::Recv && timeout.is_some() {
        assert!(scene.far.borrow().stats().peers_connected == 1, "the peer was dropped needlessly");
    }
    panicked
}

#[test]
fn a_panic_at_any_moment_of_a_blocking_call_ends_all_use_of_its_buffer() {
    for callback in [Callback::Subscriber, Callback::FailureHandler] {
        for call in [Call::Recv, Call::Send, Call::Get, Call::Put, Call::Fetch] {
            for (abilities, timeout) in
                abilities().into_iter().flat_map(|it| [(it, None), (it, PATIENCE)])
            {
                let moments = (0..4).chain((2..).map(|power| 1 << power));
                let lasts =
                    |&moment: &u32| interrupt((abilities, callback), (call, timeout), moment);
                let panics = moments.take_while(lasts).count();
                assert!(panics > 0, "{callback:?} never ran in {call:?} on {abilities:?}");
            }
        }
    }
}

#[test]
fn a_panic_while_closing_comes_after_the_close() {
    let mut scene = Scene::new(abilities()[1], || {});
    let (_third, host) = scene.bystander();
    scene.network.while_sleeping(|| {});
    scene.near.start_send((scene.there, 1), vec![1; 8].into()).unwrap();
    scene.network.kill(host);
    let logging = log_touchily();
    assert!(assert_injected(|| scene.near.close(PATIENCE)));
    drop(logging);
    let far = &mut *scene.far.borrow_mut();
    far.recv((scene.here, 1), &mut [0; 8], PATIENCE).unwrap();
    let end = far.recv((scene.here, 1), &mut [], PATIENCE);
    assert!(matches!(end, Err(Error::Peer(failure)) if failure.cause == Cause::Closed));
}

#[test]
fn a_payload_that_panics_when_it_is_dropped_does_so_outside_the_engine() {
    struct Brittle(Vec<u8>);
    impl AsRef<[u8]> for Brittle {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Brittle {
        fn drop(&mut self) {
            inject();
        }
    }
    for abilities in abilities() {
        let mut scene = Scene::new(abilities, || {});
        let payload = |_| Bytes::from_owner(Brittle(vec![1; LEN]));
        let sends = [0, 1].map(|tag| scene.near.start_send((scene.there, tag + 1), payload(tag)));
        let [received, _unreceived] = sends.map(Result::unwrap);
        scene.far.borrow_mut().start_recv_lent((scene.here, 1)).unwrap();
        scene.settle();
        assert!(assert_injected(|| drop(scene.near.take(received))));
        assert!(assert_injected(|| drop(scene.near)));
        assert!(scene.network.links(Host(0)).is_empty());
    }
}

/// Panics in the method that it names.
struct Fumbling(&'static str);

impl Fumbling {
    fn enter(&self, method: &str) {
        if self.0 == method {
            inject();
        }
    }
}

#[allow(unsafe_code)]
impl Packing for Fumbling {
    fn prepare(&mut self, _: std::ops::Range<usize>) -> bool {
        self.enter("prepare");
        true
    }
    unsafe fn pack(&mut self, _: usize, _: Segment) {
        self.enter("pack");
    }
    unsafe fn unpack(&mut self, _: usize, _: Segment) {
        self.enter("unpack");
    }
    fn finish(&mut self) -> std::task::Poll<prepost::Result<()>> {
        self.enter("finish");
        Ok(()).into()
    }
}

#[test]
fn a_panic_in_a_buffers_callback_fails_its_request_and_delivers_no_wrong_bytes() {
    let cases = [("prepare", true), ("pack", true), ("unpack", false), ("finish", false)];
    for ((method, sends), len) in
        cases.into_iter().flat_map(|it| [8, 7000, LEN].map(|len| (it, len)))
    {
        let mut scene = Scene::new(abilities()[1], || {});
        let (buffer, mut far) = (Descriptor::packed(len, Fumbling(method)), scene.far.borrow_mut());
        let (ours, theirs) = if sends {
            let theirs = far.start_recv_lent((scene.here, 1));
            (scene.near.send_described((scene.there, 1), buffer).map(Option::unwrap), theirs)
        } else {
            let theirs = far.start_send((scene.here, 1), vec![1; len].into());
            (scene.near.recv_described((scene.there, 1), buffer), theirs)
        };
        drop(far);
        assert!(assert_injected(|| scene.settle()), "{method}");
        scene.settle();
        assert!(scene.near.take(ours.unwrap()).unwrap().unwrap().result.is_err(), "{method}");
        let theirs = scene.far.borrow_mut().take(theirs.unwrap()).unwrap().unwrap();
        assert_eq!(theirs.result.is_err(), sends, "{method}");
    }
}

#[test]
fn a_waker_that_panics_loses_no_later_message() {
    struct Startled(AtomicBool);
    impl std::task::Wake for Startled {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.store(true, Relaxed);
            inject();
        }
    }
    let mut endpoint = Endpoint::builder().rails("shm").open().unwrap();
    let myself = endpoint.insert(&endpoint.address()).unwrap();
    for text in ["one", "two"] {
        endpoint.send((myself, 1), text.as_bytes(), None).unwrap();
    }
    let (handle, mut driver) = Handle::with_driver(endpoint).unwrap();
    for text in ["one", "two"] {
        let startled = std::sync::Arc::new(Startled(false.into()));
        let waker = startled.clone().into();
        let mut context = std::task::Context::from_waker(&waker);
        let mut receive = Box::pin(handle.recv(Filter::any()));
        assert!(receive.as_mut().poll(&mut context).is_pending());
        assert!(assert_injected(|| while !startled.0.load(Relaxed) {
            driver.progress();
        }));
        let message = receive.as_mut().poll(&mut context).map(|it| it.unwrap().payload.to_vec());
        assert_eq!(message, std::task::Poll::Ready(text.into()));
    }
}
