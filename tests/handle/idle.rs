//! What waiting costs.

use std::time::{Duration, Instant};

use prepost::Filter;
use rustix::event::{PollFd, PollFlags};

use crate::{common::*, *};

#[test]
fn an_idle_endpoint_uses_under_one_percent_of_a_core() {
    for rails in RAILS {
        isolated(rails.to_owned(), |rails| {
            on_tokio(async {
                let (a, b, peer) = pair(&rails).await;
                for _ in 0..1000 {
                    a.send((peer, 1), "busy").await.unwrap();
                    b.recv(Filter::any()).await.unwrap();
                }
                let (start, used) = (Instant::now(), processor_time());
                let waited = tokio::time::timeout(Duration::from_secs(3), b.recv(Filter::any()));
                assert!(waited.await.is_err());
                let each = (processor_time() - used).div_duration_f64(start.elapsed()) / 2.0;
                println!("{rails}: {:.3}% of a core", 100.0 * each);
                assert!(each < 0.01);
            });
        });
    }
}

/// Waits with no regard for the limit that `arm` gives, so only a wake-up ends the wait.
fn sleep_until_woken(driver: &Driver) {
    let mut watched = [PollFd::new(driver, PollFlags::IN)];
    assert_eq!(rustix::event::poll(&mut watched, Some(&LIMIT.try_into().unwrap())), Ok(1));
}

#[test]
fn a_command_or_a_message_makes_the_descriptor_of_an_armed_driver_readable() {
    for rails in RAILS {
        let (mut drivers, a, b, peer) = Stepped::pair(rails);
        for round in 0..300 {
            let receiving = begin(b.recv(Filter::any()));
            for driver in &mut drivers.0 {
                while driver.progress() || driver.arm().is_none() {}
            }
            let mut sending = begin(a.send((peer, round), "wake"));
            sleep_until_woken(&drivers.0[0]);
            while drivers.0[0].progress() {}
            sleep_until_woken(&drivers.0[1]);
            assert_eq!(drivers.finish(receiving).unwrap().envelope.tag.0, round);
            drivers.finish(&mut sending).unwrap();
        }
    }
}
