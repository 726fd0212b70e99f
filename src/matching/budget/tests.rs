use fastrand::Rng;

use super::*;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const FLOOR: u64 = EAGER_CREDIT_FLOOR;
const PEERS: [PeerId; 3] = [PeerId(0), PeerId(1), PeerId(2)];
const A: PeerId = PEERS[0];
const B: PeerId = PEERS[1];

fn budget_of(limit: u64) -> Budget {
    let mut budget = Budget::new(limit);
    [PEERS[1], PEERS[2], PEERS[0]].into_iter().for_each(|peer| budget.open(peer));
    budget
}

/// Spends a peer's whole eager credit, and says how much that was.
fn drain(budget: &mut Budget, peer: PeerId) -> u64 {
    let (_, open) = budget.standing(peer);
    assert!(budget.spend(peer, open));
    open
}

/// Has `peer` send until it is granted no more, and holds it all. It is then hungry.
fn flood(budget: &mut Budget, peer: PeerId) {
    for _ in 0..1000 {
        let spent = drain(budget, peer);
        budget.hold(peer, spent);
        if budget.top_up(peer, false) == 0 {
            while budget.next_due().is_some() {}
            return budget.served(peer, false);
        }
    }
    panic!("the grants never end");
}

#[test]
fn a_message_costs_its_entry_and_the_vbuf_that_would_hold_it() {
    assert_eq!([0, 24, 25, 64, 65, 65536].map(charge), [128, 128, 192, 192, 256, 65536 + 128]);
}

#[test]
fn a_peer_can_spend_its_floor_and_no_more_and_is_due_once_past_half_of_it() {
    let mut budget = budget_of(MIB);
    assert!(budget.spend(A, FLOOR / 2));
    assert!(!budget.needs_service());
    assert_eq!(budget.top_up(A, false), 0);
    assert!(budget.spend(A, 1) && budget.needs_service());
    assert!(!budget.spend(A, FLOOR / 2) && budget.spend(A, FLOOR / 2 - 1));
    assert_eq!([budget.next_due(), budget.next_due()], [Some((A, false)), None]);
    assert_eq!([A, B, PeerId(9)].map(|peer| budget.standing(peer)), [(0, 0), (0, FLOOR), (0, 0)]);
}

#[test]
fn allowances_double_up_to_an_eighth_of_the_limit_and_are_renewed_below_half() {
    let mut budget = budget_of(8 * MIB);
    for expected in [128, 256, 512, 1024, 1024] {
        drain(&mut budget, A);
        assert_eq!(budget.top_up(A, false), expected * KIB);
    }
    assert!(budget.spend(A, 512 * KIB));
    assert_eq!(budget.top_up(A, false), 0);
    assert!(budget.spend(A, 1));
    assert_eq!(budget.top_up(A, false), 512 * KIB + 1);
}

#[test]
fn among_many_claimants_an_allowance_is_half_a_share() {
    let mut budget = Budget::new(MIB);
    for peer in (0..16).map(PeerId) {
        budget.open(peer);
        drain(&mut budget, peer);
    }
    assert_eq!(budget.top_up(A, false), 32 * KIB);
    (8..16).map(PeerId).for_each(|peer| budget.close(peer));
    assert_eq!(budget.top_up(B, false), 64 * KIB);
}

#[test]
fn allowances_take_at_most_half_of_what_is_free_and_a_crumb_is_not_granted() {
    let granted = |free| {
        let mut budget = budget_of(MIB);
        budget.elsewhere = MIB - free;
        let spent = drain(&mut budget, A);
        budget.hold(A, spent);
        budget.top_up(A, false)
    };
    assert_eq!([100 * KIB, 4 * KIB, 4 * KIB - 2].map(granted), [50 * KIB, 2 * KIB, 0]);
}

#[test]
fn a_full_budget_still_renews_the_floor_of_a_peer_whose_messages_are_received() {
    let mut budget = budget_of(MIB);
    flood(&mut budget, A);
    assert!((MIB..=MIB + FLOOR).contains(&budget.held()), "{}", budget.held());
    drain(&mut budget, B);
    assert!(budget.top_up(B, true) >= FLOOR);
}

#[test]
fn a_fair_peer_gets_no_more_room_than_its_share() {
    let mut budget = budget_of(MIB);
    [A, B].into_iter().for_each(|peer| _ = drain(&mut budget, peer));
    budget.hold(A, 100 * KIB);
    assert_eq!(budget.room(A, true), 412 * KIB);
    assert_eq!(budget.room(A, false), MIB + FLOOR - 100 * KIB);
}

#[test]
fn an_allowance_that_is_given_back_or_whose_peer_is_gone_is_free_for_others() {
    let mut budget = budget_of(MIB);
    drain(&mut budget, A);
    let granted = budget.top_up(A, false);
    budget.next_due();
    assert_eq!(budget.room(B, false), MIB + FLOOR - granted);
    assert!(!budget.take_back(A, granted + 1));
    assert!(budget.take_back(A, granted - FLOOR / 2) && !budget.needs_service());
    assert_eq!(budget.room(B, false), MIB);
    assert!(budget.take_back(A, 1) && budget.needs_service());

    budget.top_up(A, false);
    budget.hold(A, 20 * KIB);
    budget.close(A);
    assert_eq!(budget.standing(A), (20 * KIB, 0));
    assert_eq!(budget.room(B, false), MIB + FLOOR - 20 * KIB);
}

#[test]
fn the_hungry_are_served_in_turn_once_enough_has_been_received() {
    let mut budget = budget_of(MIB / 2);
    [A, B].into_iter().for_each(|peer| flood(&mut budget, peer));
    budget.served(PEERS[2], false);
    let mut firsts = Vec::new();
    for _ in 0..2 {
        budget.refund(A, 64 * KIB);
        assert!(!budget.needs_service());
        budget.refund(A, 1);
        assert!(budget.needs_service());
        let mut round = Vec::new();
        budget.begin_round(&mut round);
        assert_eq!((round.len(), budget.round_is_due()), (2, false));
        round.iter().chain(&round).for_each(|&peer| budget.served(peer, false));
        firsts.push(round[0]);
    }
    assert_eq!(firsts, [B, A]);
}

#[test]
fn a_hungry_peer_is_due_as_soon_as_its_floor_has_room() {
    let mut budget = budget_of(0);
    flood(&mut budget, A);
    budget.hold(A, 1);
    budget.refund(A, 1);
    assert_eq!(budget.next_due(), None);
    budget.refund(A, 1);
    assert_eq!(budget.next_due(), Some((A, false)));
    drain(&mut budget, B);
    assert_eq!(budget.next_due(), Some((B, true)));
}

#[test]
fn the_overdraft_is_shared_by_those_who_have_been_stuck_for_a_while_and_is_paid_back() {
    const STEP: Duration = Duration::from_millis(125);
    let mut budget = budget_of(0);
    [A, B].into_iter().for_each(|peer| flood(&mut budget, peer));
    // This one is hungry only for its deferred payloads, which have come meanwhile.
    budget.served(PEERS[2], true);
    let after_a_step = |budget: &mut Budget| {
        budget.overdraw(MIB, STEP, |_| false);
        budget.overdrawn()
    };
    assert_eq!([(); 2].map(|()| after_a_step(&mut budget)), [0, 128 * KIB]);
    [A, B].into_iter().for_each(|peer| budget.hold(peer, 64 * KIB));
    budget.refund(A, 10 * KIB);
    assert_eq!(budget.overdrawn(), 118 * KIB);
    // A's messages are being received, so B has it all.
    assert_eq!(after_a_step(&mut budget), 246 * KIB);
    budget.refund(B, 64 * KIB);
    assert_eq!(budget.overdrawn(), 54 * KIB);
}

#[test]
fn parked_payloads_earn_an_overdraft_only_after_an_unbroken_wait() {
    let mut budget = budget_of(0);
    budget.served(A, true);
    let overdrawn = [true, false, true, true].map(|deferred| {
        budget.overdraw(1000, PATIENCE / 2, |_| deferred);
        budget.overdrawn()
    });
    assert_eq!(overdrawn, [0, 0, 0, 100]);
}

#[test]
fn whatever_peers_do_they_tie_up_no_more_than_the_limit_beyond_their_floors() {
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let limit = [0, 20 * KIB, MIB][random.usize(..3)];
        let mut budget = budget_of(limit);
        for _ in 0..300 {
            let peer = PEERS[random.usize(..3)];
            let (held, open) = budget.standing(peer);
            match random.u8(..10) {
                0..3 => {
                    let bytes = random.u64(..=open);
                    assert!(budget.spend(peer, bytes));
                    budget.hold(peer, if random.bool() { bytes } else { 0 });
                }
                3 => budget.refund(peer, random.u64(..=held)),
                4 => assert!(budget.take_back(peer, random.u64(..=open))),
                5 => {
                    let room = budget.room(peer, random.bool());
                    budget.hold(peer, room / random.u64(1..4));
                }
                _ => _ = budget.top_up(peer, random.bool()),
            }
            let standings = PEERS.map(|peer| budget.standing(peer));
            let over = standings.map(|(held, open)| (held + open).saturating_sub(FLOOR));
            let free = limit.checked_sub(over.iter().sum()).expect("the limit is passed");
            let (held, open) = budget.standing(peer);
            assert_eq!(budget.room(peer, false), free + FLOOR.saturating_sub(held + open));
            assert_eq!(budget.held(), standings.iter().map(|(held, _)| held).sum::<u64>());
        }
    }
}

#[test]
fn an_overdraft_keeps_its_pace_when_the_sender_is_slow_to_use_each_grant() {
    let (peer, cost, rate) = (A, charge(200), 4 << 20);
    let mut budget = Budget::new(1 << 20);
    budget.open(peer);
    // One second, in which the sender runs between every other pair of ticks.
    for tick in 0..500 {
        while tick % 2 == 0 && budget.spend(peer, cost) {
            budget.hold(peer, cost);
        }
        budget.overdraw(rate, Duration::from_millis(2), |_| false);
        budget.top_up(peer, false);
        budget.served(peer, false);
    }
    assert!((rate / 4..=rate).contains(&budget.overdrawn()), "{}", budget.overdrawn());
}

#[test]
fn an_account_is_clear_once_nothing_is_held_and_no_list_names_it() {
    let mut budget = budget_of(0);
    assert!(budget.is_clear(A) && budget.is_clear(PeerId(9)));
    flood(&mut budget, A);
    budget.refund(A, FLOOR);
    budget.next_due();
    assert!(!budget.is_clear(A), "it is hungry");
    budget.begin_round(&mut Vec::new());
    assert!(budget.is_clear(A));
    budget.hold(A, 1);
    budget.mark_due(B);
    assert!(!budget.is_clear(A) && !budget.is_clear(B));
}
