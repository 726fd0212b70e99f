//! Which receive gets which message.

use prepost::{Filter, To, internals::rail::RailSet};

use crate::{rig::Rig, side::Side};

/// Both parts send at once, so data saturates both directions.
pub async fn messages_match_in_the_order_sent_whatever_their_size<R: RailSet>(side: &Side<'_, R>) {
    let count = if side.rig == Rig::SlowProcesses { 300 } else { 3000 };
    let mut random = fastrand::Rng::with_seed(1);
    let [_, small, frame, packets, large] = side.typical_lengths();
    let longest = |n| match n % 100 {
        0 => large,
        1..10 => packets,
        10..30 => frame,
        _ => small,
    };
    let lengths: Vec<_> =
        (0..count).map(|_| longest(random.u32(..)) * random.usize(..=9) / 9).collect();
    let (ours, theirs) = (u64::from(side.sends), u64::from(!side.sends));
    // A third of the receives are there first, and the rest race with the messages or follow them.
    let mut receives: Vec<_> = (0..count / 3).map(|_| side.post(Filter::tag(theirs))).collect();
    side.meet().await;
    let mut sends = Vec::new();
    for (seed, &len) in lengths.iter().enumerate() {
        sends.push(side.start(side.to(ours), seed as u64, len));
        if seed % 7 == 0 {
            side.endpoint().progress();
        }
    }
    for (seed, &len) in lengths.iter().enumerate() {
        if seed == receives.len() {
            receives.extend((0..10).map(|_| side.post(Filter::tag(theirs))));
        }
        side.expect(receives[seed], seed as u64, len).await;
    }
    side.succeed(sends).await;
}

pub async fn filters_select_by_tag_mask_and_source<R: RailSet>(side: &Side<'_, R>) {
    const HIGH: u64 = 1 << 63;
    let tags = [Some(0x10), None, Some(HIGH | 0x10), Some(0x11), Some(0x10), Some(0), Some(!0)];
    // Each filter, in the order of posting, with the message that it must get.
    let filters = [
        (Filter::tag(0x11), 3),
        (Filter::tag(0x1f).ignore(0xf), 0),
        (Filter::tag(0x10).source(side.peer), 4),
        (Filter::tag(0), 5),
        (Filter::tag(0).ignore(HIGH | 0x10).source(side.peer), 2),
        (Filter::any(), 6),
        (Filter::untagged(), 1),
    ];
    for (len, posted_first) in [(8, true), (8, false), (70_000, true), (70_000, false)] {
        if side.sends {
            side.meet().await;
            let to = tags.map(|tag| tag.map_or(To::untagged(side.peer), |tag| side.to(tag)));
            let sends: Vec<_> = (0..).zip(to).map(|(seed, to)| side.start(to, seed, len)).collect();
            side.succeed(sends).await;
            continue;
        }
        if !posted_first {
            side.meet().await;
            side.arrival(Filter::tag(!0)).await;
        }
        let receives = filters.map(|(filter, seed)| (side.post(filter), seed));
        if posted_first {
            side.meet().await;
        }
        for (receive, seed) in receives {
            let (envelope, _) = side.expect(receive, seed, len).await;
            assert_eq!(envelope.tag.0, tags[seed as usize].unwrap_or(0));
        }
    }
}

pub async fn a_claimed_message_is_kept_for_its_claim<R: RailSet>(side: &Side<'_, R>) {
    for len in side.typical_lengths() {
        if side.sends {
            side.succeed([0, 1, 2].map(|seed| side.start(side.to(5), seed, len))).await;
            continue;
        }
        let filter = Filter::tag(5);
        for _ in 0..2 {
            let envelope = side.arrival(filter).await;
            assert_eq!((envelope.data, envelope.len), (Some(0), len as u64));
        }
        assert!(side.endpoint().probe(Filter::tag(6)).unwrap().is_none());
        let kept = side.until(|endpoint| endpoint.claim(filter).unwrap()).await;
        let unwanted = side.until(|endpoint| endpoint.claim(filter).unwrap()).await;
        assert_eq!((kept.envelope().data, unwanted.envelope().data), (Some(0), Some(1)));
        side.expect(side.post(filter), 2, len).await;
        side.endpoint().discard(unwanted).unwrap();
        side.expect(side.post(kept), 0, len).await;
        assert!(side.endpoint().start_recv_lent(kept).is_err(), "a claim was good twice");
    }
}
