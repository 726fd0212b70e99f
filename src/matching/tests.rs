//! Both queues against a plain list that is searched from the front.

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 30;

fn key(random: &mut Rng) -> Key {
    Key { tag: random.u64(..24), source: random.u64(..3) }
}

fn pattern(random: &mut Rng) -> Pattern {
    let Key { tag, source } = key(random);
    let ignore = [0, 0, 0, 1 << 40, 3, random.u64(..64)][random.usize(..6)];
    Pattern::new((random.u8(..4) > 0).then_some(source), tag, ignore)
}

#[test]
fn a_message_finds_the_oldest_receive_that_accepts_it() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let (mut posted, mut free, mut ids) = (Posted::default(), Vec::new(), 0..);
        (0..3).for_each(|source| posted.open(source));
        // Each receive with its turn: those that wait, and those that may be put back.
        let (mut model, mut out) = (Vec::<(u32, Waiter)>::new(), Vec::new());
        for turn in 0..1000 {
            match random.u8(..40) {
                0..20 => {
                    let waiter =
                        posted.admit(free.pop().or_else(|| ids.next()).unwrap(), pattern(random));
                    posted.push(waiter);
                    model.push((turn, waiter));
                }
                20..23 if !model.is_empty() => {
                    let Waiter { id, pattern, .. } = model.remove(random.usize(..model.len())).1;
                    assert_eq!(posted.remove(id, pattern.source()).map(|it| it.id), Some(id));
                    free.push(id);
                }
                23..26 if !out.is_empty() => {
                    let (turn, waiter) = out.swap_remove(random.usize(..out.len()));
                    posted.restore(waiter);
                    model.insert(model.partition_point(|it| it.0 < turn), (turn, waiter));
                }
                26 if random.u8(..10) == 0 => {
                    let theirs = model.extract_if(.., |it| it.1.pattern.source() == Some(1));
                    let theirs: Vec<_> = theirs.map(|it| it.1.id).collect();
                    assert!(posted.drain(1).iter().map(|it| it.id).eq(theirs), "seed {seed}");
                    posted.open(1);
                }
                _ => {
                    let key = key(random);
                    let at = model.iter().position(|(_, waiter)| waiter.pattern.accepts(key));
                    let mut taken = None;
                    if posted
                        .take_first(key, |id| random.bool().then(|| taken = Some(id)))
                        .is_none()
                    {
                        taken = posted.take(key).map(|waiter| waiter.id);
                    }
                    assert_eq!(taken, at.map(|at| model[at].1.id), "seed {seed}");
                    out.extend(at.map(|at| model.remove(at)));
                }
            }
            let waits = model.iter().any(|(_, it)| it.pattern.source().is_none_or(|it| it == 2));
            assert_eq!((posted.waits_for(2), posted.iter().count()), (waits, model.len()));
        }
    }
}

#[test]
fn a_receive_finds_the_oldest_message_that_it_accepts() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let (mut held, mut model) = (Unexpected::default(), Vec::new());
        for step in 0..1000 {
            let gone = match random.u8(..10) {
                0..5 => {
                    let key = key(random);
                    model.push((held.push(key, step), key, step));
                    None
                }
                5 => random.choice(0..model.len()),
                _ => {
                    let pattern = pattern(random);
                    let at = model.iter().position(|&(_, key, _)| pattern.accepts(key));
                    assert_eq!(held.find(pattern), at.map(|at| model[at].0), "seed {seed}");
                    at
                }
            };
            if let Some((id, key, step)) = gone.map(|at| model.remove(at)) {
                assert_eq!(held.get_mut(id), Some((key, &mut { step })));
                if random.bool() {
                    held.unlink(id);
                    assert_eq!(held.iter().count(), model.len());
                }
                assert_eq!(held.remove(id), Some((key, step)));
            }
            held.trim();
            assert_eq!((held.len(), held.is_empty()), (model.len(), model.is_empty()));
        }
        assert!(held.iter().copied().eq(model.iter().map(|&(_, key, step)| (key, step))));
    }
}

/// The two tests above take `accepts` on trust.
#[test]
fn a_pattern_looks_at_the_bits_that_it_does_not_ignore_and_at_the_source_that_it_names() {
    let (named, any) = (Pattern::new(Some(2), 0b1011, 0b0010), Pattern::new(None, 0b1011, 0b0010));
    for (tag, source) in (0..32).flat_map(|tag| (0..4).map(move |source| (tag, source))) {
        let tag_fits = tag == 0b1011 || tag == 0b1001;
        assert_eq!(any.accepts(Key { tag, source }), tag_fits);
        assert_eq!(named.accepts(Key { tag, source }), tag_fits && source == 2);
    }
    assert_eq!([named, any].map(Pattern::parts), [(Some(2), 0b1001, 0b10), (None, 0b1001, 0b10)]);
}

#[test]
fn a_message_that_is_put_back_matches_in_its_old_turn_whether_or_not_its_neighbours_are_indexed() {
    const COUNT: u32 = 3 * GLANCE as u32;
    let (key, absent) = (Key { tag: 1, source: 0 }, Key { tag: 2, source: 0 });
    let [wanted, unwanted] = [1, 2].map(|tag| Pattern::new(None, tag, 0).only_from(0));
    for (taken, indexed) in (0..COUNT).flat_map(|taken| [(taken, false), (taken, true)]) {
        let mut held = Unexpected::default();
        (0..COUNT).for_each(|n| assert_eq!(held.push(key, n), n));
        assert!(!indexed || held.find(unwanted).is_none());
        held.remove(taken);
        held.restore(key, taken, |&other| other > taken);
        // Behind a message that does not match, the search goes through the index.
        (0..GLANCE).for_each(|_| _ = held.restore(absent, COUNT, |_| true));
        for n in 0..COUNT {
            let oldest = held.find(wanted).unwrap();
            assert_eq!(held.remove(oldest).unwrap().1, n);
        }
    }
}
