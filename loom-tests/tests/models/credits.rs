//! Credits granted on one thread and spent on another, with the ledger that ships.

use loom::thread;

use super::queues::{Inbound, Outbound, channel};
use prepost_loom_tests::credit::{Credits, FLOOR, Ledger, Priority};

const WINDOW: usize = FLOOR as usize;

/// One end of a channel whose frames hold nothing but a grant.
struct End {
    ledger: Ledger,
    inbound: Inbound<WINDOW>,
    outbound: Outbound<WINDOW>,
}

impl End {
    fn new(outbound: Outbound<WINDOW>, inbound: Inbound<WINDOW>) -> Self {
        let mut end = Self { ledger: Ledger::new(50), inbound, outbound };
        end.prepost();
        end.ledger.grant();
        end.ledger.start();
        end
    }

    fn prepost(&mut self) {
        while self.ledger.wants_prepost() {
            self.inbound.post();
            self.ledger.posted();
        }
    }

    fn send(&mut self, priority: Priority) -> bool {
        let allowed = self.ledger.may_send(priority);
        if allowed {
            self.ledger.spend();
            assert!(self.outbound.send(self.ledger.grant().into()), "a credit with no vbuf");
        }
        allowed
    }

    fn recv(&mut self) -> bool {
        let Some(grant) = self.inbound.recv() else { return false };
        self.ledger.accept(grant as Credits, FLOOR).unwrap();
        assert!(self.ledger.consumed(), "a frame with no credit");
        self.prepost();
        if self.ledger.owes() {
            self.send(Priority::Last);
        }
        true
    }
}

#[test]
fn every_credit_that_arrives_is_a_posted_vbuf_and_none_is_lost() {
    loom::model(|| {
        let ((to_b, from_a), (to_a, from_b)) = (channel(), channel());
        let (mut a, mut b) = (End::new(to_b, from_b), End::new(to_a, from_a));
        // Use up the first credits, so that the next frame needs a vbuf that was posted again.
        assert!(a.send(Priority::Data) && a.send(Priority::Data) && !a.send(Priority::Data));
        assert!(a.send(Priority::Control) && a.send(Priority::Last));
        let sending = thread::spawn(move || {
            assert_eq!(a.recv(), a.send(Priority::Control));
            a
        });
        assert!(b.recv() && b.recv() && b.recv());
        let mut a = sending.join().unwrap();
        while a.recv() | b.recv() {}
        for (sender, receiver) in [(&a.ledger, &b.ledger), (&b.ledger, &a.ledger)] {
            assert_eq!(sender.remote_credit() + receiver.local_credit(), receiver.preposts());
            assert!(sender.may_send(Priority::Data));
        }
    });
}
