//! Which rails and protocols a test used, as the endpoints' counters tell it.

use std::collections::BTreeMap;

use anyhow::Result;
use prepost::Endpoint;
use serde::{Deserialize, Serialize};

use super::test::Test;

const SINGLE_COPY: &str = "single_copy";

type Counts = BTreeMap<String, u64>;

/// The part of the counters that names things, read from their JSON form.
#[derive(Deserialize)]
pub struct Counters {
    rails: BTreeMap<String, RailCounters>,
    protocols: Counts,
    one_sided: Counts,
}

#[derive(Deserialize)]
struct RailCounters {
    bytes_sent: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Traffic {
    pub rails: Vec<String>,
    pub protocols: Vec<String>,
}

impl Counters {
    pub fn of(endpoint: &Endpoint) -> Result<Self> {
        Ok(serde_json::from_value(serde_json::to_value(endpoint.stats())?)?)
    }

    pub fn since(&self, earlier: &Self) -> Traffic {
        let bytes = |of: &Self| of.rails.iter().map(|(k, v)| (k.clone(), v.bytes_sent)).collect();
        let grown = |now: &Counts, then: &Counts| {
            let grown = now.iter().filter(|&(name, count)| count > then.get(name).unwrap_or(&0));
            grown.map(|(name, _)| name.clone()).collect()
        };
        let mut protocols: Vec<_> = grown(&self.protocols, &earlier.protocols);
        if self.one_sided.get(SINGLE_COPY) > earlier.one_sided.get(SINGLE_COPY) {
            protocols.push(SINGLE_COPY.into());
        }
        Traffic { rails: grown(&bytes(self), &bytes(earlier)), protocols }
    }
}

impl Traffic {
    /// What the two sides saw between them.
    pub fn join(mut self, other: Self, test: Test) -> Self {
        for (ours, theirs) in
            [(&mut self.rails, other.rails), (&mut self.protocols, other.protocols)]
        {
            ours.extend(theirs);
            ours.sort();
            ours.dedup();
        }
        // Barriers and acknowledgements are eager whatever the size under test.
        if self.protocols.len() > 1 && !matches!(test, Test::Mixed | Test::Flood) {
            self.protocols.retain(|name| name != "eager");
        }
        let one_sided =
            [Test::PutLatency, Test::GetLatency, Test::PutBandwidth, Test::GetBandwidth];
        if one_sided.contains(&test) && self.protocols != [SINGLE_COPY] {
            self.protocols = vec!["packets".into()];
        }
        self
    }
}
