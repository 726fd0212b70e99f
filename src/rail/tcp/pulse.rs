//! Telling a silent host from a live one, by the segments that the two kernels exchange.
//!
//! Both probe an idle connection, so a live host is heard even while its process is stopped. With
//! data in flight they only retransmit, ever further apart, so silence may long outlast its cause.
//! It therefore counts only once a segment sent after the whole timeout has gone unanswered.

use std::time::Duration;

use crate::rail::socket::Patience;

#[derive(Debug, Default)]
pub struct Pulse {
    heard: u32,
    silence: Duration,
    /// How many segments had gone when the timeout passed.
    sent: Option<u32>,
    /// Whether another had gone at the last look.
    probed: bool,
}

impl Pulse {
    /// Whether the host has been heard since the last probe was due.
    pub fn is_steady(&self, patience: Patience) -> bool {
        self.silence < patience.interval()
    }

    /// Whether the link is not worth waiting for, if another to the same peer is steady. Links
    /// that share an outage fall silent within an interval of each other, so none is then.
    pub fn is_faint(&self, patience: Patience) -> bool {
        self.silence >= patience.get() / 2 + 2 * patience.interval()
    }

    /// Takes the counts of segments after `elapsed` more, and says whether the host is lost.
    pub fn is_gone(
        &mut self,
        [sent, heard]: [u32; 2],
        elapsed: Duration,
        patience: Patience,
    ) -> bool {
        if heard != self.heard {
            *self = Self { heard, ..Self::default() };
            return false;
        }
        // While we were not polling, both windows may have been shut, with few probes. So a long
        // gap counts for little.
        self.silence += elapsed.min(patience.get() / 4);
        // The last that we heard may be a probe's interval older than the outage.
        let allowed = patience.get() + patience.interval();
        if self.silence < allowed {
            return false;
        }
        let probed = *self.sent.get_or_insert(sent) != sent;
        // Each retransmission waits as long as all before it. A kernel with no route sends none.
        std::mem::replace(&mut self.probed, probed) || self.silence >= 2 * allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a host is given up, with a timeout of 30. An outage begins at 0, our
    /// kernel sends at the times in `probes`, and the first from `mended` on is answered.
    fn given_up(probes: &[u64], mended: u64) -> Option<u64> {
        let (mut pulse, patience) = (Pulse::default(), Patience::new(Duration::from_secs(30)));
        let answered = probes.iter().find(|&&at| at >= mended).map_or(u64::MAX, |at| at + 1);
        (1..answered.min(200)).find(|&now| {
            let sent = probes.iter().filter(|&&at| at <= now).count() as u32;
            pulse.is_gone([sent, 0], Duration::from_secs(1), patience)
        })
    }

    #[test]
    fn an_outage_within_the_timeout_is_survived_and_a_longer_one_ends_at_the_next_probe() {
        let idle: Vec<_> = (0..200).step_by(3).collect();
        let retransmitting = [0, 1, 3, 6, 12, 25, 51, 102];
        for (probes, end) in [(&idle[..], 37), (&retransmitting[..], 52)] {
            assert!((0..=30).all(|mended| given_up(probes, mended).is_none()));
            assert_eq!(given_up(probes, u64::MAX), Some(end));
        }
        assert_eq!(given_up(&[], u64::MAX), Some(66));
    }

    #[test]
    fn in_a_shared_outage_no_link_is_given_up_for_another() {
        for timeout in [2, 5, 30, 600].map(Duration::from_secs) {
            let patience = Patience::new(timeout);
            let after = |silence| Pulse { silence, ..Pulse::default() };
            let head_start = patience.interval() + timeout / 16;
            for silence in (0..100).map(|step| timeout * step / 50) {
                let steady = after(silence).is_steady(patience);
                assert!(!(steady && after(silence + head_start).is_faint(patience)));
            }
        }
    }
}
