//! What a port of the engine to another interface needs: contexts, names as numbers, callbacks for
//! buffers, and cancelling in any order.
#![allow(unsafe_code)]

use std::{
    ops::Range,
    ptr,
    sync::{Arc, Mutex},
    task::Poll,
};

use prepost::{Buffer, Descriptor, Endpoint, Error, Filter, Level, Packing, Segment, To};

use crate::{common::*, *};

on_each_rail!(
    every_kind_of_request_carries_its_context_to_its_completion,
    the_cheap_way_to_a_completion_leaves_all_but_plain_receives_in_their_order,
    names_come_back_from_numbers_and_made_up_numbers_are_refused,
    callbacks_fill_and_drain_frames_at_every_length,
    a_copy_that_finishes_later_holds_its_request_and_no_later_message,
    a_send_waits_until_its_bytes_are_ready_and_a_failed_copy_fails_its_request,
    many_requests_with_one_tag_are_cancelled_in_any_order,
);

fn every_kind_of_request_carries_its_context_to_its_completion(rails: String) {
    let mut endpoint = open(&rails);
    let me = endpoint.insert(&endpoint.address()).unwrap();
    let mut packed = [0; 8];
    // SAFETY: the buffer outlives the request.
    let many = unsafe { endpoint.recv_many_raw((me, 2), packed[..].as_mut().into(), 8) }.unwrap();
    let requests = [
        many,
        post(&mut endpoint, (me, 1), MIB),
        start(&mut endpoint, (me, 1), 1, MIB),
        start(&mut endpoint, (me, 2), 2, 8),
        endpoint.start_flush(me).unwrap(),
    ];
    for (n, request) in requests.into_iter().enumerate() {
        endpoint.set_context(request, [n, 7, !n]).unwrap();
    }
    assert_eq!(endpoint.find_request(|context| context[0] == 2), Some(requests[2]));
    assert_eq!(endpoint.find_request(|context| context[0] == 9), None);
    for _ in 0..=requests.len() {
        let done = endpoint.wait_any(PATIENCE).unwrap();
        let named = done.part_of.map_or(done.request, |(whole, _)| whole);
        let n = requests.iter().position(|&request| request == named).unwrap();
        assert_eq!(done.context, [n, 7, !n]);
    }
    let plain = endpoint.start_flush(me).unwrap();
    assert_eq!(endpoint.wait(plain, PATIENCE).unwrap().context, [0; 3]);
    assert!(matches!(endpoint.set_context(plain, [1; 3]), Err(Error::Invalid(_))));
}

#[test]
fn a_direct_receive_takes_only_the_next_message_and_only_if_it_fits() {
    let [mut a, mut b] = [(); 2].map(|()| open("rails=shm"));
    let (to_b, to_a) = (a.insert(&b.address()).unwrap(), b.insert(&a.address()).unwrap());
    b.assume_shared_core();
    let mut direct = 0;
    // The first of them earn the ring.
    for tag in 0..300 {
        let (payload, mut buffer) = (pattern(tag, 8), [0; 8]);
        while a.try_send(To::new(to_b, tag).data(!tag), &payload).is_err() {
            a.progress();
            b.progress();
        }
        assert_eq!(b.try_recv_direct((to_a, tag + 1), &mut buffer), None);
        assert_eq!(b.try_recv_direct((to_a, tag), &mut buffer[..7]), None);
        let envelope = b.try_recv_direct((to_a, tag), &mut buffer).inspect(|_| direct += 1);
        let envelope =
            envelope.unwrap_or_else(|| b.recv((to_a, tag), &mut buffer, PATIENCE).unwrap());
        assert_eq!((envelope.data, &buffer[..]), (Some(!tag), &payload[..]));
        a.progress();
    }
    assert!(direct > 100, "only {direct} came directly");
}

#[test]
fn a_direct_receive_takes_a_message_that_has_arrived_whole_and_gives_back_its_memory() {
    let mut endpoint = open("rails=shm budget=1MiB");
    let me = endpoint.insert(&endpoint.address()).unwrap();
    // Together far more than the budget.
    for (tag, len) in (0..400).zip([0, 24, 25, 3000, 40_000].into_iter().cycle()) {
        assert!(endpoint.is_idle());
        send(&mut endpoint, (me, tag), tag, len);
        poll_until(&mut endpoint, |it| it.probe((me, tag)).unwrap().is_some());
        assert!(!endpoint.is_idle());
        endpoint.progress();
        let mut buffer = vec![0; len];
        assert_eq!(endpoint.try_recv_direct((me, tag + 1), &mut buffer), None);
        if let [_, short @ ..] = &mut buffer[..] {
            assert_eq!(endpoint.try_recv_direct((me, tag), short), None);
        }
        let envelope = endpoint.try_recv_direct((me, tag), &mut buffer).unwrap();
        assert_eq!((envelope.len, buffer), (len as u64, pattern(tag, len)));
    }
}

#[test]
fn on_a_shared_core_only_the_longest_messages_are_read_and_none_waits_for_its_sender() {
    let [mut a, mut b] = [(); 2].map(|()| open("rails=shm"));
    let (to_b, to_a) = (a.insert(&b.address()).unwrap(), b.insert(&a.address()).unwrap());
    [&mut a, &mut b].into_iter().for_each(Endpoint::assume_shared_core);
    let mut pass = |tag, len, sender_polls: bool| {
        let before = a.stats().protocols;
        let receive = b.start_recv_lent((to_a, tag)).unwrap();
        let send = a.start_send((to_b, tag), pattern(tag, len).into()).unwrap();
        let early = (!sender_polls).then(|| b.wait(receive, PATIENCE));
        poll_until(&mut a, |a| (b.progress(), a.take(send).unwrap()).1.is_some());
        let done = early.unwrap_or_else(|| b.wait(receive, PATIENCE)).unwrap();
        let Buffer::Lent(got) = done.buffer else { panic!() };
        assert_eq!(got[..], pattern(tag, len));
        let after = a.stats().protocols;
        assert_eq!(after.rendezvous_write, 0);
        if len > MIB {
            assert_eq!(after.rendezvous_read, before.rendezvous_read + 1);
        }
        (after.rendezvous - before.rendezvous, after.rendezvous_packets - before.rendezvous_packets)
    };
    // These earn the ring.
    (0..100).for_each(|tag| _ = pass(tag, 8, true));
    for tag in 100..110 {
        assert_eq!(pass(tag, 40_000, true), (0, 0));
        assert_eq!(pass(tag, 400_000, true), (1, 1));
        assert_eq!(pass(tag, 2 << 20, true), (1, 0));
    }
    pass(110, 400_000, false);

    // One that can go eagerly needs no receive.
    let send = a.start_send((to_b, 111), pattern(111, 40_000).into()).unwrap();
    poll_until(&mut a, |a| (b.progress(), a.take(send).unwrap()).1.is_some());
    expect(&mut b, (to_a, 111), 111, 40_000);
}

fn the_cheap_way_to_a_completion_leaves_all_but_plain_receives_in_their_order(rails: String) {
    let mut endpoint = open(&rails);
    let me = endpoint.insert(&endpoint.address()).unwrap();
    let mut buffers = [[0; 8]; 5];
    // Each with the length of its message. The second is cut, and the third is taken out of turn.
    let lengths = [8, 9, 8, 8, 3];
    let requests = (0..).zip(&mut buffers).map(|(tag, buffer)| {
        // SAFETY: the buffers outlive the requests.
        let request =
            unsafe { endpoint.recv_raw((me, tag), &[buffer[..].as_mut().into()]) }.unwrap();
        endpoint.set_context(request, [tag as usize, 0, 0]).unwrap();
        request
    });
    let requests: Vec<_> = requests.collect();
    assert!(!endpoint.has_completion());
    (0..).zip(lengths).for_each(|(tag, len)| send(&mut endpoint, (me, tag), tag, len));
    send(&mut endpoint, (me, 9), 9, 0);
    expect(&mut endpoint, (me, 9), 9, 0);
    endpoint.take(requests[2]).unwrap().unwrap();

    assert_eq!(endpoint.next_received(|context| context[0] != 0), None);
    let mut taken = Vec::new();
    while endpoint.has_completion() {
        taken.push(match endpoint.next_received(|_| true) {
            Some((context, envelope)) => (context[0], Some(envelope.len)),
            None => (endpoint.next_completion().unwrap().context[0], None),
        });
    }
    assert_eq!(taken, [(0, Some(8)), (1, None), (3, None), (4, Some(3))]);
    assert!(matches!(endpoint.take(requests[4]), Err(Error::Invalid(_))));
}

fn names_come_back_from_numbers_and_made_up_numbers_are_refused(rails: String) {
    let mut endpoint = open(&rails);
    let me = endpoint.insert(&endpoint.address()).unwrap();
    let sent = start(&mut endpoint, (PeerId::from_bits(me.to_bits()), 1), 1, 8).to_bits();
    succeed(&mut endpoint, [Request::from_bits(sent)]);
    poll_until(&mut endpoint, |endpoint| endpoint.probe((me, 1)).unwrap().is_some());
    let claimed = endpoint.claim((me, 1)).unwrap().unwrap().to_bits();
    let claim = endpoint.claim_from_bits(claimed).unwrap();
    assert_eq!((claim.envelope().peer, claim.envelope().len), (me, 8));
    expect(&mut endpoint, claim, 1, 8);
    for bits in [sent, claimed, sent ^ 0xffff_ffff << 32, 0, 1, u64::MAX] {
        assert!(matches!(endpoint.cancel(Request::from_bits(bits)), Err(Error::Invalid(_))));
        assert!(matches!(endpoint.take(Request::from_bits(bits)), Err(Error::Invalid(_))));
        assert!(matches!(endpoint.claim_from_bits(bits), Err(Error::Invalid(_))));
        let peer = PeerId::from_bits(me.to_bits() ^ (bits | 1));
        assert!(matches!(endpoint.try_send((peer, 0), &[]), Err(Error::Invalid(_))));
    }
}

#[derive(Default)]
struct Device {
    bytes: Vec<u8>,
    /// Bytes that have passed through a callback.
    copied: usize,
    busy: bool,
    broken: bool,
}

/// Callbacks for a buffer that the test looks at too.
#[derive(Clone, Default)]
struct Copier(Arc<Mutex<Device>>);

impl Copier {
    fn new(bytes: Vec<u8>, busy: bool) -> (Self, Descriptor) {
        let (len, device) = (bytes.len(), Device { bytes, busy, ..Device::default() });
        let copier = Self(Arc::new(device.into()));
        (copier.clone(), Descriptor::packed(len, copier))
    }

    fn device(&self) -> std::sync::MutexGuard<'_, Device> {
        self.0.lock().unwrap()
    }
}

impl Packing for Copier {
    fn prepare(&mut self, _: Range<usize>) -> bool {
        !self.device().busy
    }

    unsafe fn pack(&mut self, offset: usize, frame: Segment) {
        let device = &mut *self.device();
        device.copied += frame.len;
        // SAFETY: the frame is writable.
        unsafe { ptr::copy(device.bytes[offset..][..frame.len].as_ptr(), frame.ptr, frame.len) };
    }

    unsafe fn unpack(&mut self, offset: usize, frame: Segment) {
        let device = &mut *self.device();
        device.copied += frame.len;
        // SAFETY: the frame is readable.
        unsafe {
            ptr::copy(frame.ptr, device.bytes[offset..][..frame.len].as_mut_ptr(), frame.len)
        };
    }

    fn finish(&mut self) -> Poll<prepost::Result<()>> {
        match *self.device() {
            Device { busy: true, .. } => Poll::Pending,
            Device { broken: true, .. } => Poll::Ready(Err(Error::Invalid("the device failed"))),
            _ => Poll::Ready(Ok(())),
        }
    }
}

fn callbacks_fill_and_drain_frames_at_every_length(rails: String) {
    let mut receiver = open(&rails);
    let (mut sender, from, to) = neighbour(&mut receiver, &rails);
    for (n, len) in (0..30).zip(LENGTHS.into_iter().cycle()) {
        let (source, payload) = Copier::new(pattern(n, len), false);
        let room = if n % 3 == 0 { len / 2 } else { len };
        let (target, buffer) = Copier::new(vec![0; room], false);
        let send = sender.send_described((to, n), payload).unwrap().unwrap();
        if n % 2 == 0 {
            together(&mut [&mut receiver, &mut sender], |it| {
                it.probe((from, n)).unwrap().is_some()
            });
        }
        let receive = receiver.recv_described((from, n), buffer).unwrap();
        let received = await_with(&mut [&mut receiver, &mut sender], receive);
        assert_eq!(received.result.is_ok(), room == len);
        await_with(&mut [&mut sender, &mut receiver], send).result.unwrap();
        assert_pattern(n, &target.device().bytes);
        assert_eq!(target.device().copied, room);
        assert!((room..=len).contains(&source.device().copied), "bytes were packed twice");
        assert_eq!([source, target].map(|copier| Arc::strong_count(&copier.0)), [1, 1]);
    }
}

fn a_copy_that_finishes_later_holds_its_request_and_no_later_message(rails: String) {
    let mut receiver = open(&rails);
    let (mut sender, from, to) = neighbour(&mut receiver, &rails);
    for len in LENGTHS {
        let (target, buffer) = Copier::new(vec![0; len], true);
        let slow = receiver.recv_described((from, 1), buffer).unwrap();
        let send = start(&mut sender, To::new(to, 1).until(Level::Matched), 1, len);
        await_with(&mut [&mut sender, &mut receiver], send).result.unwrap();
        start(&mut sender, (to, 1), 2, 8);
        let later = post(&mut receiver, Filter::any(), 8);
        assert_filled(await_with(&mut [&mut receiver, &mut sender], later), 2, 8);
        assert!(receiver.take(slow).unwrap().is_none());
        target.device().busy = false;
        succeed(&mut receiver, [slow]);
        assert_pattern(1, &target.device().bytes);
    }
}

fn a_send_waits_until_its_bytes_are_ready_and_a_failed_copy_fails_its_request(rails: String) {
    let mut receiver = open(&rails);
    let (mut sender, from, to) = neighbour(&mut receiver, &rails);
    for len in [8, 7000, MIB] {
        let (source, payload) = Copier::new(pattern(1, len), true);
        let (target, buffer) = Copier::new(vec![0; len], false);
        target.device().broken = true;
        let receive = receiver.recv_described((from, 1), buffer).unwrap();
        let send = sender.send_described((to, 1), payload).unwrap().unwrap();
        let mut rounds = 0..5;
        together(&mut [&mut receiver, &mut sender], |_| rounds.next().is_none());
        assert_eq!(source.device().copied, 0);
        source.device().busy = false;
        let error = await_with(&mut [&mut receiver, &mut sender], receive).result.unwrap_err();
        assert_eq!(error.to_string(), "the device failed");
        await_with(&mut [&mut sender, &mut receiver], send).result.unwrap();
    }
}

/// A search for each would take 10<sup>10</sup> steps.
fn many_requests_with_one_tag_are_cancelled_in_any_order(rails: String) {
    const COUNT: u64 = 100_000;
    let mut endpoint = open(&rails);
    let (mut other, peer, _) = neighbour(&mut endpoint, &rails);
    let mut requests = Vec::new();
    for _ in 0..COUNT {
        requests.push(start(&mut endpoint, To::new(peer, 1).until(Level::Matched), 0, 0));
        requests.push(post(&mut endpoint, (peer, 1), 0));
    }
    while other.stats().messages_held < COUNT {
        while endpoint.progress() | other.progress() {}
    }
    fastrand::Rng::with_seed(1).shuffle(&mut requests);
    requests.iter().for_each(|&request| endpoint.cancel(request).unwrap());
    while endpoint.stats().open_requests > 0 {
        while endpoint.progress() | other.progress() {}
        while let Some(done) = endpoint.next_completion() {
            assert!(matches!(done.result, Err(Error::Cancelled)));
        }
    }
    assert_eq!(other.stats().messages_held, 0);
}
