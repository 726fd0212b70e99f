//! The memory that the engine allocates for receives with no buffer of their own.

use prepost::{Error, Level, To};

use crate::{common::*, *};

on_each_rail!(
    lent_bytes_of_any_length_count_against_the_budget,
    a_message_past_the_lend_limit_fails_its_receive_and_allocates_nothing,
);

fn lent_bytes_of_any_length_count_against_the_budget(rails: String) {
    let mut receiver = open(&format!("{rails} budget=8M"));
    let (mut sender, from, to) = neighbour(&mut receiver, &rails);
    let lend = |n| {
        start(&mut sender, (to, 0), n, 128 * KIB);
        let receive = receiver.start_recv_lent((from, 0)).unwrap();
        await_with(&mut [&mut receiver, &mut sender], receive)
    };
    let loans: Vec<_> = (0..64).map(lend).collect();
    (0..4000).for_each(|n| _ = start(&mut sender, (to, 1), n, KIB));
    together(&mut [&mut sender, &mut receiver], |it| it.stats().protocols.withheld > 3000);
    // It was given some eager credit while the budget was still free.
    assert!(receiver.stats().bytes_held <= 256 * KIB as u64, "{:?}", receiver.stats());
    drop(loans);
    let mut open = 64 + 4000;
    together(&mut [&mut sender, &mut receiver], |it| {
        open -= std::iter::from_fn(|| it.next_completion()).count();
        open == 0
    });
    assert!(receiver.stats().bytes_held >= 3900 * KIB as u64, "{:?}", receiver.stats());
}

fn a_message_past_the_lend_limit_fails_its_receive_and_allocates_nothing(rails: String) {
    let mut receiver = open(&format!("{rails} lend_limit=1M"));
    let (mut sender, from, to) = neighbour(&mut receiver, &rails);
    for len in [8 * MIB, MIB] {
        start(&mut sender, To::new(to, 0).until(Level::Matched), 1, len);
    }
    let before = heap();
    let receive = receiver.start_recv_lent((from, 0)).unwrap();
    let refused = await_with(&mut [&mut receiver, &mut sender], receive);
    assert!(heap() < before + MIB / 2);
    assert_eq!(refused.envelope.unwrap().len, 8 * MIB as u64);
    let error = refused.result.unwrap_err();
    assert!(matches!(error, Error::Limit { limit, .. } if limit == MIB as u64));
    assert!(error.to_string().contains("PREPOST_LEND_LIMIT"), "{error}");
    let receive = receiver.start_recv_lent((from, 0)).unwrap();
    assert_filled(await_with(&mut [&mut receiver, &mut sender], receive), 1, MIB);
}
