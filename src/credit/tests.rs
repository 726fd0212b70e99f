use std::collections::VecDeque;

use super::*;

/// One end, with the grants of the frames that are on their way to it.
struct End {
    ledger: Ledger,
    incoming: VecDeque<u16>,
}

fn pair(window: Credits, percent: u8) -> [End; 2] {
    [(); 2].map(|()| {
        let mut ledger = Ledger::new(percent);
        (0..FLOOR).for_each(|_| ledger.posted());
        ledger.grant();
        ledger.start();
        ledger.resize(window);
        (FLOOR..window).for_each(|_| ledger.posted());
        End { ledger, incoming: VecDeque::new() }
    })
}

fn send(from: &mut End, to: &mut End, priority: Priority) -> bool {
    let goes = from.ledger.may_send(priority) && (priority != Priority::Last || from.ledger.owes());
    if goes {
        from.ledger.spend();
        to.incoming.push_back(from.ledger.grant());
    }
    goes
}

fn receive(end: &mut End) -> bool {
    let Some(grant) = end.incoming.pop_front() else { return false };
    end.ledger.accept(grant, 256).unwrap();
    assert!(end.ledger.consumed());
    if end.ledger.wants_prepost() {
        end.ledger.posted();
    }
    true
}

fn assert_conserved(sender: &End, receiver: &End) {
    let in_flight = receiver.ledger.granted.wrapping_sub(sender.ledger.seen);
    let frames = receiver.incoming.len() as Credits;
    let sum = sender.ledger.remote_credit + frames + in_flight + receiver.ledger.local_credit;
    assert_eq!(sum, receiver.ledger.preposts);
}

#[test]
fn after_any_traffic_both_ends_go_quiet_and_can_send_data() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [a, b] = &mut pair(random.u16(FLOOR..12), random.u8(..=100));
        for _ in 0..random.usize(..300) {
            let (this, other) = if random.bool() { (&mut *a, &mut *b) } else { (&mut *b, &mut *a) };
            match random.u8(..100) {
                0 => this.ledger.resize(FLOOR),
                1..50 => _ = receive(this),
                n => {
                    let priorities = [Priority::Data, Priority::Control, Priority::Last];
                    send(this, other, priorities[usize::from(n % 3)]);
                }
            }
            assert_conserved(a, b);
            assert_conserved(b, a);
        }
        let mut step =
            || receive(a) | receive(b) | send(a, b, Priority::Last) | send(b, a, Priority::Last);
        assert!((0..100).any(|_| !step()), "seed {seed}: credit-only frames never end");
        assert!([a, b].iter().all(|end| end.ledger.may_send(Priority::Data)), "seed {seed}");
    }
}

#[test]
fn a_repeated_or_late_grant_is_harmless_and_a_wild_one_is_refused() {
    let [End { mut ledger, .. }, _] = pair(FLOOR, 50);
    for grant in [50, 50, 3] {
        ledger.accept(FIRST_GRANT.wrapping_add(grant), 256).unwrap();
        assert_eq!(ledger.remote_credit(), FLOOR + 50);
    }
    assert_eq!(ledger.accept(FIRST_GRANT.wrapping_add(253), 256), Err(Overgrant));
}

#[test]
fn a_grant_may_fill_the_largest_window_and_no_more() {
    let [End { mut ledger, .. }, _] = pair(FLOOR, 50);
    ledger.accept(FIRST_GRANT.wrapping_add(252), 256).unwrap();
    assert_eq!(ledger.grants(), (FIRST_GRANT, FIRST_GRANT.wrapping_add(252)));
    assert_eq!(ledger.accept(FIRST_GRANT.wrapping_add(253), 256), Err(Overgrant));
}

#[test]
fn each_priority_leaves_a_credit_for_the_next() {
    let [End { mut ledger, .. }, _] = pair(FLOOR, 50);
    let sent = [Priority::Data, Priority::Control, Priority::Last].map(|priority| {
        (0..FLOOR)
            .take_while(|_| ledger.may_send(priority).then(|| ledger.spend()).is_some())
            .count()
    });
    assert_eq!(sent, [2, 1, 1]);
}

#[test]
fn credits_are_owed_from_a_share_of_the_window_that_leaves_the_peer_one_for_data() {
    for (window, percent, threshold) in [(128, 50, 64), (128, 0, 2), (128, 100, 126), (1, 50, 2)] {
        let mut ledger = Ledger::new(percent);
        ledger.resize(window);
        assert_eq!((ledger.window(), ledger.threshold()), (window.max(FLOOR), threshold));
        for posted in 0..ledger.window() {
            assert_eq!((ledger.preposts(), ledger.local_credit()), (posted, posted));
            assert_eq!((ledger.wants_prepost(), ledger.owes()), (true, posted >= threshold));
            ledger.posted();
        }
        assert!(!ledger.wants_prepost());
    }
}

#[test]
fn a_window_grows_by_doubling_up_to_its_limit() {
    let mut ledger = Ledger::new(50);
    for expected in [16, 32, 64, 100, 100] {
        ledger.resize(ledger.grown(100));
        assert_eq!(ledger.window(), expected);
    }
}

#[test]
fn a_frame_for_which_no_credit_was_granted_is_noticed() {
    let [End { mut ledger, .. }, _] = pair(2 * FLOOR, 50);
    assert_eq!([(); 5].map(|()| ledger.consumed()), [true, true, true, true, false]);
    assert_eq!(ledger.preposts(), FLOOR);
}
