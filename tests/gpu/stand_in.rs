//! The cases that need the stand-in: failures on demand, its counts, and a second GPU.

use std::time::Duration;

use prepost::{Cause, Error, Key, Refusal, Rights, cuda::Rows};

use super::*;
use crate::common::cuda::stand_in;

const ECC: &str = "uncorrectable ECC error";

/// A process that sends a long message from each of `count` allocations, and keeps them all.
fn sender_of(endpoint: &mut Endpoint, count: u64) -> (Process, PeerId) {
    spawn_peer(endpoint, SHM, count, |mut side, count| {
        let send = |seed| send_new(&mut side.endpoint, side.peer, Cuda::Device, seed, 100_000);
        let _kept: Vec<_> = (0..count).map(send).collect();
        side.line.barrier(&mut side.endpoint);
    })
}

fn assert_nothing_is_left() {
    let left = ["imports", "allocations", "copies_under_way"].map(|name| stand_in(name, 0));
    assert_eq!(left, [0; 3]);
}

#[test]
#[ignore = "needs the stand-in"]
fn the_mappings_of_a_peers_memory_are_bounded_and_go_when_it_is_quiet() {
    isolated((), |()| {
        let mut endpoint = open("rails=shm idle=300ms");
        let (mut sender, peer) = sender_of(&mut endpoint, 150);
        let receive =
            |seed| (expect_on_device(&mut endpoint, peer, seed, 100_000), stand_in("imports", 0)).1;
        let most = (0..150).map(receive).max().unwrap();
        assert!((2..=64).contains(&most), "{most}");
        poll_until(&mut endpoint, |_| stand_in("imports", 0) == 0);
        sender.line.barrier(&mut endpoint);
        finish(&mut endpoint, sender);
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn a_refused_mapping_is_tried_again_after_an_eviction_or_else_staged() {
    isolated((), |()| {
        let mut endpoint = open("rails=shm eager_limit=1K");
        let (mut sender, peer) = sender_of(&mut endpoint, 4);
        expect_on_device(&mut endpoint, peer, 0, 100_000);
        stand_in("refuse_open", 208);
        expect_on_device(&mut endpoint, peer, 1, 100_000);
        assert_eq!((endpoint.stats().device.single_copy, stand_in("imports", 0)), (2, 1));
        stand_in("refuse_open", 205);
        expect_on_device(&mut endpoint, peer, 2, 100_000);
        // The first copy is the test's own.
        stand_in("fail_copy", 1);
        expect_on_device(&mut endpoint, peer, 3, 100_000);
        let device = endpoint.stats().device;
        assert_eq!((device.single_copy, device.staged_refused), (2, 2));
        sender.line.barrier(&mut endpoint);
        finish(&mut endpoint, sender);
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn a_gpu_that_the_receiver_cannot_see_is_staged_and_the_log_says_why() {
    isolated((), |()| {
        let mut endpoint = open(SHM);
        let (mut sender, peer) = sender_of(&mut endpoint, 1);
        // SAFETY: this process has one thread that runs.
        unsafe { std::env::set_var("CUDA_VISIBLE_DEVICES", "1") };
        let log = tempfile::NamedTempFile::new().unwrap();
        tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
        expect_on_device(&mut endpoint, peer, 0, 100_000);
        let device = endpoint.stats().device;
        assert_eq!((device.single_copy, device.staged_hidden), (0, 1));
        assert!(std::fs::read_to_string(log).unwrap().contains("GPU is hidden"));
        sender.line.barrier(&mut endpoint);
        finish(&mut endpoint, sender);
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn an_unexpected_message_holds_no_device_memory() {
    isolated((), |()| {
        let mut endpoint = open(SHM);
        let (mut sender, peer) = sender_of(&mut endpoint, 1);
        in_context(|| poll_until(&mut endpoint, |it| it.probe((peer, 0)).unwrap().is_some()));
        while endpoint.park(Some(Duration::from_millis(50))) {}
        assert_nothing_is_left();
        expect_on_device(&mut endpoint, peer, 0, 100_000);
        sender.line.barrier(&mut endpoint);
        finish(&mut endpoint, sender);
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn a_strided_buffer_takes_a_few_calls_and_not_one_for_each_block() {
    for rails in [SHM, "rails=tcp:lo"] {
        isolated(rails.to_owned(), |rails| {
            let mut endpoint = open(&rails);
            let (mut other, there, here) = neighbour(&mut endpoint, &rails);
            let [from, to] =
                [1, 0].map(|fill| Allocation::holding(Cuda::Device, &vec![fill; 4_000_000]));
            // SAFETY: both outlast their requests.
            let [column, room] = [&from, &to].map(|it| unsafe {
                cuda::describe([Rows::new(Segment { len: 12, ..it.1 }, 40, 100_000)]).unwrap()
            });
            let before = stand_in("copy_calls", 0);
            other.send_described((here, 0), column).unwrap();
            let receive = endpoint.recv_described((there, 0), room).unwrap();
            await_with(&mut [&mut endpoint, &mut other], receive).result.unwrap();
            assert!(stand_in("copy_calls", 0) - before < 50);
            assert!(to.bytes().iter().enumerate().all(|(at, &byte)| (byte == 1) == (at % 40 < 12)));
        });
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_failed_copy_at_the_receiver_fails_that_receive_alone() {
    isolated((), |()| {
        let mut endpoint = open(SHM);
        let (sender, peer) = spawn_peer(&mut endpoint, SHM, (), |mut side, ()| {
            for len in [8, 8, LONG, LONG] {
                send(&mut side.endpoint, (side.peer, 0), 1, len);
            }
        });
        for (len, after) in [(8, 0), (LONG, 2)] {
            let room = DeviceBuffer::new(0, len).unwrap();
            stand_in("fail_copy", after);
            let receive = endpoint.start_recv_device((peer, 0), room).unwrap();
            let error = endpoint.wait(receive, PATIENCE).unwrap().result.unwrap_err();
            assert!(error.to_string().contains(ECC), "{error}");
            expect_on_device(&mut endpoint, peer, 1, len);
        }
        assert_nothing_is_left();
        finish(&mut endpoint, sender);
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn a_failed_copy_at_the_sender_is_an_error_at_both_ends_and_no_wrong_message() {
    for case in [(8, 0, false), (LONG, 0, false), (LONG, 3, false), (LONG, 3, true)] {
        isolated(case, |(len, after, puts)| {
            let mut endpoint = open(SHM);
            let _region = endpoint.regions().register(vec![0; len], Rights::Write, Some(Key(1)));
            let (sender, peer) =
                spawn_peer(&mut endpoint, SHM, (len, after, puts), |mut side, case| {
                    let (memory, endpoint) = (
                        Allocation::holding(Cuda::Device, &pattern(1, case.0)),
                        &mut side.endpoint,
                    );
                    stand_in("fail_copy", case.1);
                    let request = match case.2 {
                        true => endpoint
                            .put_described((side.peer, Key(1), 0), describe(&memory))
                            .unwrap(),
                        false => start_from(endpoint, side.peer, &memory),
                    };
                    let error = endpoint.wait(request, PATIENCE).unwrap().result.unwrap_err();
                    assert!(error.to_string().contains(ECC), "{error}");
                    drop(memory);
                    assert_nothing_is_left();
                });
            let error = endpoint.recv((peer, 0), &mut vec![0; len], PATIENCE).unwrap_err();
            assert!(error.to_string().contains("could not read a buffer"), "{error}");
            finish(&mut endpoint, sender);
        });
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_failed_copy_in_a_region_refuses_the_operation() {
    isolated((), |()| {
        let (mut endpoint, memory) = (open(SHM), DeviceBuffer::new(0, LONG).unwrap());
        let at = (endpoint.insert(&endpoint.address()).unwrap(), Key(1), 0);
        // SAFETY: the memory outlasts the region.
        let _region = unsafe {
            endpoint.regions().register_device(memory.segment(), Rights::ReadWrite, Some(Key(1)))
        };
        let mut bytes = pattern(1, LONG);
        for puts in [true, false] {
            stand_in("fail_copy", 2);
            let result = if puts {
                endpoint.put(at, &bytes, None)
            } else {
                endpoint.get(at, &mut bytes, None)
            };
            assert!(
                matches!(result, Err(Error::Refused { reason: Refusal::Device, .. })),
                "{result:?}"
            );
        }
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn a_peer_that_goes_during_a_copy_fails_the_receive_once_the_copy_has_ended() {
    for dies in [true, false] {
        isolated(dies, |dies| {
            let mut endpoint = open(SHM);
            let (mut sender, peer) = spawn_peer(&mut endpoint, SHM, (), |mut side, ()| {
                let memory = Allocation::holding(Cuda::Device, &pattern(1, LONG));
                start_from(&mut side.endpoint, side.peer, &memory);
                side.line.hear_polling::<()>(&mut side.endpoint);
                assert!(
                    std::mem::replace(&mut side.endpoint, open(SHM))
                        .close(Some(Duration::ZERO))
                        .is_err()
                );
            });
            let receive =
                endpoint.start_recv_device((peer, 0), DeviceBuffer::new(0, LONG).unwrap()).unwrap();
            stand_in("freeze", 1);
            poll_until(&mut endpoint, |_| stand_in("copies_under_way", 0) == 1);
            if dies {
                drop(sender);
                poll_until(&mut endpoint, |it| it.stats().peers_failed == 1);
                assert!(
                    endpoint.take(receive).unwrap().is_none(),
                    "the buffer is still being written"
                );
            } else {
                sender.line.say(());
                sender.join();
            }
            stand_in("freeze", 0);
            let error = endpoint.wait(receive, PATIENCE).unwrap().result.unwrap_err();
            assert!(matches!(lost(error, peer), Cause::Died | Cause::Closed));
            poll_until(&mut endpoint, |_| stand_in("imports", 0) == 0);
            assert_nothing_is_left();
        });
    }
}
