//! Which of our rails goes with which of a peer's. Both ends come to the same answer.

use super::message::Offer;

/// The places of two rails in their endpoints' lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub ours: usize,
    pub theirs: usize,
}

/// The pairs to use. Of the two ends, one `leads`.
pub fn pair(ours: &[Offer], theirs: &[Offer], leads: bool) -> Vec<Pair> {
    let mut pairs: Vec<_> = if leads {
        matches(ours, theirs).into_iter().map(|(ours, theirs)| Pair { ours, theirs }).collect()
    } else {
        matches(theirs, ours).into_iter().map(|(theirs, ours)| Pair { ours, theirs }).collect()
    };
    pairs.sort();
    pairs
}

/// Pairs rails that share a subnet, and then the rest of each kind in order.
fn matches(left: &[Offer], right: &[Offer]) -> Vec<(usize, usize)> {
    let share_subnet = |a: &Offer, b: &Offer| {
        a.hosts().iter().any(|a| b.hosts().iter().any(|b| a.trunc() == b.trunc()))
    };
    let same_kind = |a: &Offer, b: &Offer| (*a == Offer::RdmaRail) == (*b == Offer::RdmaRail);
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for fits in [share_subnet, same_kind] {
        for (l, offer) in left.iter().enumerate() {
            let free = |&r: &usize| pairs.iter().all(|pair| pair.0 != l && pair.1 != r);
            let partner = (0..right.len()).filter(free).find(|&r| fits(offer, &right[r]));
            pairs.extend(partner.map(|r| (l, r)));
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offers(rails: &str) -> Vec<Offer> {
        let offer = |rail: &str| match rail {
            "verbs" => Offer::RdmaRail,
            host => Offer::Tcp(vec![host.parse().unwrap()]),
        };
        rails.split(' ').map(offer).collect()
    }

    /// The pairs, after checking that the other end agrees.
    fn paired(ours: &str, theirs: &str) -> Vec<(usize, usize)> {
        let here = pair(&offers(ours), &offers(theirs), true);
        let here: Vec<_> = here.iter().map(|pair| (pair.ours, pair.theirs)).collect();
        let there = pair(&offers(theirs), &offers(ours), false);
        assert_eq!(here.len(), there.len());
        assert!(there.iter().all(|pair| here.contains(&(pair.theirs, pair.ours))));
        here
    }

    #[test]
    fn rails_in_one_subnet_pair_up_whatever_their_order() {
        let pairs =
            paired("10.1.0.1/16 10.2.0.1/16 10.3.0.1/16", "10.9.0.2/16 10.2.0.2/16 10.1.0.2/16");
        assert_eq!(pairs, [(0, 2), (1, 1), (2, 0)]);
    }

    #[test]
    fn other_rails_pair_up_with_their_own_kind_in_order() {
        assert_eq!(paired("verbs verbs 10.1.0.1/16", "10.2.0.2/16 verbs"), [(0, 1), (2, 0)]);
        assert_eq!(paired("verbs 10.1.0.1/16", "10.2.0.2/16"), [(1, 0)]);
    }
}
