//! Which of our rails goes with which of a peer's. Both ends come to the same answer.

use super::message::Offer;

/// The places of two rails in their endpoints' lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub ours: usize,
    pub theirs: usize,
}

/// The pairs to use, and those to use if none of these gives a link. Of the two ends, one `leads`.
pub fn pair(ours: &[Offer], theirs: &[Offer], leads: bool) -> (Vec<Pair>, Vec<Pair>) {
    let mut pairs: Vec<_> = if leads {
        matches(ours, theirs).into_iter().map(|(ours, theirs)| Pair { ours, theirs }).collect()
    } else {
        matches(theirs, ours).into_iter().map(|(theirs, ours)| Pair { ours, theirs }).collect()
    };
    pairs.sort();
    let last_resort = |offer: &Offer| matches!(offer, Offer::Tcp { last_resort: true, .. });
    let verbs = pairs.iter().any(|pair| ours[pair.ours] == Offer::Fabric);
    let held_back =
        |pair: &Pair| last_resort(&ours[pair.ours]) || last_resort(&theirs[pair.theirs]);
    pairs.into_iter().partition(|pair| !(verbs && held_back(pair)))
}

/// Pairs rails that share a subnet, and then the rest of each kind in order.
fn matches(left: &[Offer], right: &[Offer]) -> Vec<(usize, usize)> {
    let share_subnet = |a: &Offer, b: &Offer| {
        a.hosts().iter().any(|a| b.hosts().iter().any(|b| a.trunc() == b.trunc()))
    };
    let same_kind = |a: &Offer, b: &Offer| (*a == Offer::Fabric) == (*b == Offer::Fabric);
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
            "verbs" => Offer::Fabric,
            "auto" => Offer::Tcp { hosts: Vec::new(), last_resort: true },
            host => Offer::Tcp { hosts: vec![host.parse().unwrap()], last_resort: false },
        };
        rails.split(' ').map(offer).collect()
    }

    /// The first choice and the second, after checking that the other end agrees.
    fn paired(ours: &str, theirs: &str) -> [Vec<(usize, usize)>; 2] {
        let here = <[_; 2]>::from(pair(&offers(ours), &offers(theirs), true));
        let there = <[_; 2]>::from(pair(&offers(theirs), &offers(ours), false));
        let here = here.map(|pairs| pairs.iter().map(|p| (p.ours, p.theirs)).collect::<Vec<_>>());
        for (here, there) in here.iter().zip(there) {
            assert_eq!(here.len(), there.len());
            assert!(there.iter().all(|pair| here.contains(&(pair.theirs, pair.ours))));
        }
        here
    }

    #[test]
    fn rails_in_one_subnet_pair_up_whatever_their_order() {
        let pairs =
            paired("10.1.0.1/16 10.2.0.1/16 10.3.0.1/16", "10.9.0.2/16 10.2.0.2/16 10.1.0.2/16");
        assert_eq!(pairs, [vec![(0, 2), (1, 1), (2, 0)], vec![]]);
    }

    #[test]
    fn default_tcp_waits_for_verbs_only_if_both_ends_have_verbs() {
        assert_eq!(paired("verbs verbs auto", "verbs auto"), [vec![(0, 0)], vec![(2, 1)]]);
        assert_eq!(paired("verbs auto", "auto"), [vec![(1, 0)], vec![]]);
    }

    #[test]
    fn tcp_that_both_ends_name_is_used_beside_verbs() {
        let pairs = paired("verbs 10.1.0.1/16", "10.1.0.2/16 verbs");
        assert_eq!(pairs, [vec![(0, 1), (1, 0)], vec![]]);
    }
}
