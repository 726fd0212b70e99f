//! Sending, receiving and closing.

use prepost::{Cause, Error, Filter, Refusal, Rights};
use tokio::{io::unix::AsyncFd, task::JoinSet, time::timeout};

use crate::{common::*, *};

#[test]
fn tasks_on_several_threads_share_one_endpoint() {
    for rails in RAILS {
        on_tokio(async {
            let (a, b, peer) = pair(rails).await;
            let mut tasks = JoinSet::new();
            for tag in 0..16 {
                let (a, b, lens) = (a.clone(), b.clone(), (0..21).map(|bits| (1 << bits) - 1));
                let expected = lens.clone();
                tasks.spawn(async move {
                    for len in lens {
                        a.send((peer, tag), pattern(tag, len)).await.unwrap();
                    }
                });
                tasks.spawn(async move {
                    for len in expected {
                        let message = b.recv(Filter::tag(tag)).await.unwrap();
                        assert!(*message.payload == pattern(tag, len));
                    }
                });
            }
            tasks.join_all().await;
        });
    }
}

#[test]
fn puts_and_gets_reach_a_region_whose_owner_awaits_nothing() {
    for rails in RAILS {
        on_tokio(async {
            let (a, b, peer) = pair(rails).await;
            let region = b.regions().register(vec![0; 2 << 20], Rights::ReadWrite, None).unwrap();
            for len in [0, 8, 5000, 1 << 20] {
                let (place, bytes) = ((peer, region.key(), 3), pattern(len as u64, len));
                a.put(place, bytes.clone()).await.unwrap();
                let mut held = vec![0; len];
                region.read(3, &mut held).unwrap();
                assert!(held == bytes && a.get(place, len).await.unwrap() == bytes);
            }
            let outside = a.get((peer, region.key(), 2 << 20), 1).await;
            assert!(matches!(outside, Err(Error::Refused { reason: Refusal::OutOfRange, .. })));
        });
    }
}

#[allow(unsafe_code)]
async fn drive(driver: Driver) {
    // SAFETY: a driver keeps one descriptor open for as long as it lives.
    let mut driver = unsafe { AsyncFd::register(driver) }.unwrap();
    while !driver.get_ref().is_finished() {
        if driver.get_mut().progress() {
            tokio::task::yield_now().await;
        } else if let Some(limit) = driver.get_mut().arm()
            && let Ok(ready) = timeout(limit, driver.readable_mut()).await
        {
            ready.unwrap().clear_ready();
        }
    }
}

#[test]
fn a_task_can_drive_the_endpoint_through_its_descriptor() {
    for rails in RAILS {
        on_tokio(async {
            let [(a, for_a), (b, for_b)] =
                [(); 2].map(|()| Handle::with_driver(open(rails)).unwrap());
            let drivers = [for_a, for_b].map(|driver| tokio::spawn(drive(driver)));
            let peer = a.insert(&b.address()).await.unwrap();
            for round in 0..200 {
                a.send((peer, round), pattern(round, 100)).await.unwrap();
                let ping = b.recv(Filter::tag(round)).await.unwrap();
                b.send((ping.envelope.peer, round), ping.payload.into_bytes()).await.unwrap();
                assert_eq!(*a.recv((peer, round)).await.unwrap().payload, pattern(round, 100));
            }
            drop((a, b));
            for driver in drivers {
                driver.await.unwrap();
            }
        });
    }
}

#[test]
fn sends_wait_once_the_receivers_budget_is_full_and_go_on_when_it_receives() {
    let (mut drivers, a, b, peer) = Stepped::pair("rails=shm budget=1MiB");
    let mut sent = 0;
    let waiting = loop {
        let mut send = begin(a.send((peer, 1), pattern(sent, 1024)));
        drivers.settle();
        if poll(&mut send).is_pending() {
            break send;
        }
        sent += 1;
        assert!(sent < 1100, "the budget of 1 MiB held back nothing");
    };
    for number in 0..=sent {
        assert_eq!(*drivers.finish(b.recv(Filter::any())).unwrap().payload, pattern(number, 1024));
    }
    drivers.finish(waiting).unwrap();
}

#[test]
fn closing_ends_the_operations_of_every_clone_and_tells_the_peer() {
    on_tokio(async {
        let (a, b, peer) = pair("rails=shm").await;
        a.send((peer, 1), "hello").await.unwrap();
        b.recv(Filter::tag(1)).await.unwrap();
        let clone = b.clone();
        let (waiting, closed) = tokio::join!(clone.recv(Filter::any()), b.close(PATIENCE));
        closed.unwrap();
        assert!(matches!(waiting, Err(Error::Stopped)));
        assert!(matches!(clone.stats().await, Err(Error::Stopped)));
        assert_eq!(lost(a.recv((peer, 1)).await.unwrap_err(), peer), Cause::Closed);
    });
}

#[test]
fn a_receive_from_a_process_that_is_killed_fails() {
    let mut endpoint = open("rails=shm");
    let (mut process, peer) = spawn_peer(&mut endpoint, "rails=shm", (), |mut side, ()| {
        side.endpoint.send((side.peer, 1), b"alive", PATIENCE).unwrap();
        side.line.hear_polling(&mut side.endpoint)
    });
    on_tokio(async {
        let handle = Handle::spawn(endpoint).unwrap();
        handle.recv((peer, 1)).await.unwrap();
        let (received, ()) = tokio::join!(handle.recv((peer, 1)), async { process.kill() });
        assert_eq!(lost(received.unwrap_err(), peer), Cause::Died);
    });
}
