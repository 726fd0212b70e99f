//! Lent vbufs coming home from another thread.
//!
//! loom cannot see inside `crossbeam-queue`, so it takes each push and pop as one step. What it
//! checks is the account of what is out, which the budget is charged for.

use loom::thread;
use prepost_loom_tests::vbuf::{Loans, Pool};

#[test]
fn a_loan_is_charged_while_it_is_held_and_its_vbuf_is_never_lent_twice() {
    loom::model(|| {
        let (loans, mut pool) = (Loans::new(0), Pool::new(0));
        let mut lend = |fill| {
            let mut lent = loans.lend(&mut pool, 64).unwrap();
            lent.fill(fill);
            lent
        };
        let away = [lend(1), lend(2)];
        let returning = thread::spawn(move || {
            for (lent, fill) in away.into_iter().zip(1..) {
                assert_eq!(*lent, [fill; 64]);
            }
        });
        let kept = [lend(3), lend(4)];
        assert!((128..=256).contains(&loans.bytes_out()));
        returning.join().unwrap();
        assert_eq!(loans.bytes_out(), 128);
        assert_eq!([kept[0][0], kept[1][0]], [3, 4]);
    });
}
