//! Both queues against a plain list that is searched from the front.

use fastrand::Rng;

use super::*;

fn key(random: &mut Rng) -> Key {
    Key { tag: random.u64(..24), source: random.u32(..3) }
}

fn pattern(random: &mut Rng) -> Pattern {
    let Key { tag, source } = key(random);
    let ignore = [0, 0, 0, 1 << 40, 3, random.u64(..64)][random.usize(..6)];
    Pattern::new((random.u8(..4) > 0).then_some(source), tag, ignore)
}

#[test]
fn a_message_finds_the_oldest_receive_that_accepts_it() {
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let (mut posted, mut model) = (Posted::default(), Vec::new());
        for _ in 0..1000 {
            let gone = match random.u8(..10) {
                0..5 => {
                    let id = (0..).find(|id| model.iter().all(|(used, _)| used != id)).unwrap();
                    model.push((id, pattern(random)));
                    posted.push(id, model[model.len() - 1].1);
                    None
                }
                5 => random.choice(0..model.len()),
                _ => {
                    let key = key(random);
                    let at = model.iter().position(|(_, pattern)| pattern.accepts(key));
                    assert_eq!(posted.find(key), at.map(|at| model[at].0), "seed {seed}");
                    at
                }
            };
            gone.into_iter().for_each(|at| posted.remove(model.remove(at).0));
            assert_eq!(posted.is_empty(), model.is_empty());
        }
    }
}

#[test]
fn a_receive_finds_the_oldest_message_that_it_accepts() {
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let (mut held, mut model) = (Unexpected::default(), Vec::new());
        for step in 0..1000 {
            let gone = match random.u8(..10) {
                0..5 => {
                    let key = key(random);
                    model.push((held.push(key, step), key, step));
                    None
                }
                5 => random.choice(0..model.len()).inspect(|&at| {
                    let (id, key, step) = model[at];
                    assert_eq!(held.pick(key, |&value| value == step), Some(id), "seed {seed}");
                }),
                _ => {
                    let pattern = pattern(random);
                    let at = model.iter().position(|&(_, key, _)| pattern.accepts(key));
                    assert_eq!(held.find(pattern), at.map(|at| model[at].0), "seed {seed}");
                    at
                }
            };
            if let Some((id, key, step)) = gone.map(|at| model.remove(at)) {
                assert_eq!(held.remove(id), (key, step));
            }
        }
    }
}

#[test]
fn an_overdraft_keeps_its_pace_when_the_sender_is_slow_to_use_each_grant() {
    let (peer, cost, rate) = (crate::PeerId(0), charge(200), 4 << 20);
    let mut budget = Budget::new(1 << 20);
    budget.open(peer);
    // One second, in which the sender runs between every other pair of ticks.
    for tick in 0..500 {
        while tick % 2 == 0 && budget.spend(peer, cost) {
            budget.hold(peer, cost);
        }
        budget.overdraw(rate, std::time::Duration::from_millis(2), |_| false);
        budget.top_up(peer, false);
        budget.served(peer, false);
    }
    assert!((rate / 4..=rate).contains(&budget.overdrawn()), "{}", budget.overdrawn());
}
