//! One-sided operations between real processes that stop, die and share tables.
#![allow(unsafe_code)]

use std::{ptr, thread, time::Duration};

use prepost::{BytesMut, Element, Error, Key, Operation, Regions, Rights, Segment, limits};

use crate::common::{
    PATIENCE, Side, Usage, assert_pattern, bytes_sent, isolated, open, pattern, poll_until,
    spawn_peer,
};

const KEY: Key = Key(1);
const RAILS: [&str; 2] = ["rails=shm", "rails=tcp:lo"];

/// Serves a region of `size` bytes until told to stop, and then says how much it has grown.
fn serve(mut side: Side, size: usize) {
    let memory = vec![0; size];
    let _region = side.endpoint.regions().register(memory, Rights::ReadWrite, Some(KEY)).unwrap();
    let before = Usage::now().peak;
    side.line.barrier(&mut side.endpoint);
    side.line.barrier(&mut side.endpoint);
    side.line.say(Usage::now().peak - before);
}

#[test]
fn a_call_that_times_out_lets_go_of_its_buffer_and_later_ones_work() {
    const SIZE: usize = 8 << 20;
    for rails in RAILS {
        let mut endpoint = open(rails);
        let (mut target, peer) = spawn_peer(&mut endpoint, rails, SIZE, serve);
        let (place, brief) = ((peer, KEY, 0), Some(Duration::from_millis(20)));
        target.line.barrier(&mut endpoint);
        endpoint.put(place, &[0], PATIENCE).unwrap();
        target.stop();
        let (mut source, mut sink) = (vec![1; SIZE], vec![2; SIZE]);
        let results = [
            endpoint.get(place, &mut sink, brief),
            endpoint.put(place, &source, brief),
            endpoint.fetch(place, Operation::Write, 3u8, brief).map(drop),
            endpoint.flush(peer, brief),
        ];
        assert!(results.iter().all(|result| matches!(result, Err(Error::TimedOut))), "{results:?}");
        source.fill(4);
        target.resume();
        endpoint.flush(peer, PATIENCE).unwrap();
        assert!(sink == vec![2; SIZE]);
        endpoint.get(place, &mut sink, PATIENCE).unwrap();
        let written = sink.iter().take_while(|&&byte| byte == 1).count();
        assert!(sink[written..].iter().all(|&byte| byte == 0));
        assert_eq!(endpoint.stats().open_requests, 0);
    }
}

#[test]
fn on_tcp_a_region_comes_back_from_under_a_put_and_a_get_whose_initiator_has_stopped_polling() {
    const SIZE: usize = 64 << 20;
    for puts in [false, true] {
        let (mut initiator, mut target) = (open("rails=tcp:lo"), open("rails=tcp:lo"));
        let region =
            target.regions().register(vec![1; SIZE], Rights::ReadWrite, Some(KEY)).unwrap();
        let place = (initiator.insert(&target.address()).unwrap(), KEY, 0);
        let request = match puts {
            true => initiator.start_put(place, vec![2; SIZE].into()),
            false => initiator.start_get(place, SIZE, BytesMut::new()),
        };
        let mut first = [1];
        poll_until(&mut initiator, |_| {
            target.progress();
            region.read(0, &mut first).unwrap();
            first == [2] || bytes_sent(&target, "tcp:lo") >= SIZE as u64
        });
        let memory = target.deregister(region, PATIENCE).unwrap();
        let (request, mut completion) = (request.unwrap(), None);
        poll_until(&mut initiator, |initiator| {
            target.progress();
            completion = initiator.take(request).unwrap();
            completion.is_some()
        });
        let result = completion.unwrap().result;
        assert!(matches!(result, Err(Error::Refused { .. })), "{result:?}");
        assert_eq!((memory[SIZE - 1], initiator.stats().peers_failed), (1, 0));
    }
}

#[test]
fn a_flood_of_fetches_does_not_grow_the_target() {
    isolated((), |()| {
        for rails in RAILS {
            let mut endpoint = open(rails);
            let (mut target, peer) = spawn_peer(&mut endpoint, rails, 1024, serve);
            target.line.barrier(&mut endpoint);
            for _ in 0..100_000 {
                endpoint.start_get((peer, KEY, 0), 1024, BytesMut::new()).unwrap();
            }
            (0..100_000).for_each(|_| endpoint.wait_any(PATIENCE).unwrap().result.unwrap());
            target.line.barrier(&mut endpoint);
            let grown: u64 = target.line.hear();
            assert!(grown < 8 << 20, "{rails}: 100 MB of answers grew the target by {grown} bytes");
        }
    });
}

#[test]
fn endpoints_on_several_threads_serve_one_table_and_lose_no_update() {
    const EACH: u128 = 3000;
    let regions = Regions::new();
    let region = regions.register(vec![0; 17], Rights::ReadWrite, None).unwrap();
    let count = || {
        let mut endpoint = open("rails=shm");
        endpoint.set_regions(regions.clone());
        let place = (endpoint.insert(&endpoint.address()).unwrap(), region.key(), 1);
        (0..EACH).map(|_| endpoint.fetch(place, Operation::Sum, 1u128, PATIENCE).unwrap()).collect()
    };
    let mut seen = thread::scope(|threads| {
        let counters = [(); 3].map(|()| threads.spawn::<_, Vec<_>>(count));
        counters.map(|counter| counter.join().unwrap()).concat()
    });
    seen.sort();
    assert!(seen.into_iter().eq(0..3 * EACH));
}

#[test]
fn a_region_with_a_null_base_is_reached_by_address() {
    const SIZE: usize = 100_000;
    for rails in RAILS {
        let mut endpoint = open(rails);
        let (mut target, peer) = spawn_peer(&mut endpoint, rails, (), |mut side, ()| {
            let (mut memory, all) =
                (vec![0; SIZE], Segment { ptr: ptr::null_mut(), len: usize::MAX });
            // SAFETY: the peer names only `memory`, which is not used until it has finished.
            let region =
                unsafe { side.endpoint.regions().register_raw(all, Rights::Write, Some(KEY)) };
            side.line.say(memory.as_mut_ptr().expose_provenance());
            side.line.barrier(&mut side.endpoint);
            side.endpoint.deregister(region.unwrap(), PATIENCE).unwrap();
            assert_pattern(1, &memory);
        });
        let address = target.line.hear();
        endpoint.put((peer, KEY, address), &pattern(1, SIZE), None).unwrap();
        target.line.barrier(&mut endpoint);
        target.join();
    }
}

#[test]
fn a_put_with_no_request_arrives_though_its_sender_never_polls_again() {
    for rails in RAILS {
        let mut endpoint = open(rails);
        let region = endpoint.regions().register(vec![0], Rights::Write, Some(KEY)).unwrap();
        let (_initiator, _) = spawn_peer(&mut endpoint, rails, (), |mut side, ()| {
            poll_until(&mut side.endpoint, |endpoint| {
                endpoint.try_put((side.peer, KEY, 0), &[7]).is_ok()
            });
            side.line.hear::<()>();
        });
        let mut byte = [0];
        poll_until(&mut endpoint, |_| region.read(0, &mut byte).is_ok() && byte == [7]);
    }
}

#[test]
fn arguments_that_make_no_sense_are_refused_at_once() {
    let mut endpoint = open("rails=shm");
    let place = (endpoint.insert(&endpoint.address()).unwrap(), KEY, 0);
    let odd = [Segment::from(&[0u8; 7][..])];
    let invalid = [
        endpoint.start_update(place, Operation::BitOr, &[1.0]),
        endpoint.start_fetch(place, Operation::Min, &[[1.0f32; 2]]),
        endpoint.start_fetch(place, Operation::SwapIfEqual, &[1]),
        endpoint.start_compare(place, Operation::SwapIfEqual, &[1, 2], &[1]),
        endpoint.start_compare(place, Operation::Sum, &[1], &[1]),
        // SAFETY: the operands are readable.
        unsafe { endpoint.atomic_raw(place, Operation::Sum, Element::U32, &odd, &[], &[]) },
    ];
    assert!(invalid.iter().all(|result| matches!(result, Err(Error::Invalid(_)))), "{invalid:?}");
    let too_long = endpoint.try_put(place, &[0; limits::TRY_SEND + 1]);
    assert!(matches!(too_long, Err(Error::Limit { .. })));
    assert!(endpoint.start_get(place, usize::MAX, BytesMut::new()).is_err());
    assert_eq!(endpoint.stats().open_requests, 0);
}
