//! When and how requests end.

use std::sync::mpsc;

use prepost::{Buffer, Cause, Error, Filter, Level, SingleCopy, internals::rail::RailSet};

use crate::{common::lost, rig::Rig, side::Side};

/// A message each way. What was sent before it has arrived, and any answer to that has too.
async fn round_trip<R: RailSet>(side: &Side<'_, R>) {
    const OUT: u64 = 900;
    const BACK: u64 = 901;
    if side.sends {
        side.succeed([side.start(side.to(OUT), 0, 0), side.post(Filter::tag(BACK))]).await;
    } else {
        side.succeed([side.post(Filter::tag(OUT))]).await;
        side.succeed([side.start(side.to(BACK), 0, 0)]).await;
    }
}

pub async fn the_settings_decide_the_protocol_and_the_counters_show_it<R: RailSet>(
    side: &Side<'_, R>,
) {
    const ROUNDS: u64 = 20;
    let lengths = side.typical_lengths();
    for seed in 0..ROUNDS {
        for len in lengths {
            match side.sends {
                true => side.succeed([side.start(side.to(1), seed, len)]).await,
                false => drop(side.expect(side.post(Filter::tag(1)), seed, len).await),
            }
        }
    }
    side.meet().await;
    let (stats, count) = (side.endpoint().stats(), ROUNDS * lengths.len() as u64);
    assert_eq!((stats.open_requests, stats.messages_held, stats.bytes_held), (0, 0, 0));
    assert!(stats.rings <= side.settings.rings as u64);
    if !side.sends {
        return assert_eq!(stats.messages_received, count);
    }
    let (ways, limit) = (stats.protocols, side.settings.eager_limit);
    assert_eq!(stats.messages_sent, count);
    let too_long = lengths.iter().filter(|&&len| len > limit.unwrap_or(lengths[3])).count();
    assert_eq!(ways.rendezvous - ways.parked, ROUNDS * too_long as u64, "{ways:?}");
    if limit.is_none_or(|limit| limit >= lengths[3]) {
        // Most of the rounds come after the peer has earned its ring.
        assert!(ways.packetized + ways.parked >= ROUNDS, "{ways:?}");
    }
    let forbidden = match side.settings.single_copy {
        SingleCopy::Read => ways.rendezvous_write,
        SingleCopy::Write => ways.rendezvous_read,
        SingleCopy::Off => ways.rendezvous_read + ways.rendezvous_write,
        _ => 0,
    };
    assert_eq!(forbidden, 0, "{ways:?}");
    let parts = ways.rendezvous_read + ways.rendezvous_write + ways.rendezvous_packets;
    assert!(parts >= ROUNDS, "{ways:?}");
    let carried: u64 = stats.rails.values().map(|rail| rail.bytes_sent).sum();
    assert!(carried >= ROUNDS * lengths.iter().sum::<usize>() as u64, "{:?}", stats.rails);
}

pub async fn a_send_completes_no_sooner_than_its_level<R: RailSet>(side: &Side<'_, R>) {
    for len in side.typical_lengths() {
        let send = side.sends.then(|| side.start(side.to(1).until(Level::Matched), 1, len));
        round_trip(side).await;
        send.inspect(|&send| side.assert_open(send));
        side.meet().await;
        match send {
            Some(send) => side.succeed([send]).await,
            None => drop(side.expect(side.post(Filter::tag(1)), 1, len).await),
        }
    }
    // An empty message is never parked, so it is delivered with no receive posted.
    if side.sends {
        side.succeed([side.start(side.to(2).until(Level::Delivered), 2, 0)]).await;
    }
    side.meet().await;
    if !side.sends {
        let receive = side.post(Filter::tag(2));
        let completion = side.endpoint().take(receive).unwrap();
        completion.expect("the message was not there").result.unwrap();
    }
}

pub async fn a_cancelled_request_takes_and_leaves_nothing<R: RailSet>(side: &Side<'_, R>) {
    for len in side.typical_lengths() {
        let request = match side.sends {
            true => side.start(side.to(1).until(Level::Matched), 1, len),
            false => side.post(Filter::tag(2)),
        };
        round_trip(side).await;
        side.endpoint().cancel(request).unwrap();
        let completion = side.completion(request).await;
        assert!(matches!(completion.result, Err(Error::Cancelled)), "{completion:?}");
        assert_eq!(matches!(completion.buffer, Buffer::Sent(_)), side.sends);
        assert!(side.endpoint().cancel(request).is_err(), "a request outlived its completion");
        side.meet().await;

        if side.sends {
            let send = side.start(side.to(2).until(Level::Matched), 2, len);
            side.meet().await;
            side.endpoint().cancel(send).unwrap();
            side.succeed([send]).await;
        } else {
            let oldest = side.arrival(Filter::any()).await;
            assert_eq!(oldest.data, Some(2), "the cancelled message is still there");
            let receive = side.post(Filter::any());
            side.endpoint().cancel(receive).unwrap();
            side.expect(receive, 2, len).await;
            side.meet().await;
        }
    }
}

pub async fn a_death_fails_open_requests_and_calls_the_handler_once<R: RailSet>(
    side: &Side<'_, R>,
) {
    let (tell, failures) = mpsc::channel();
    let (from_anyone, mut doomed) = (side.post(Filter::tag(3 + u64::from(side.sends))), Vec::new());
    if side.sends {
        side.endpoint().on_peer_failure(move |failure| tell.send(failure.peer).unwrap());
        doomed.extend(
            side.typical_lengths().map(|len| side.start(side.to(1).until(Level::Matched), 1, len)),
        );
        doomed.push(side.post((side.peer, 2)));
    }
    round_trip(side).await;
    side.meet().await;
    assert_eq!(failures.try_iter().count(), 0, "a live peer was reported");
    // An endpoint does not outlive itself.
    if side.rig == Rig::Loopback {
        return;
    }
    if !side.sends {
        return side.dies.set(true);
    }
    for request in doomed {
        let error = side.completion(request).await.result.unwrap_err();
        assert_eq!(lost(error, side.peer), Cause::Died);
    }
    let refusal = side.endpoint().try_send(side.to(1), &[]).unwrap_err();
    assert_eq!(lost(refusal, side.peer), Cause::Died);
    side.assert_open(from_anyone);
    assert_eq!(failures.try_iter().collect::<Vec<_>>(), [side.peer]);
}
