//! What the trials found, which pairs stand out, and how that is printed.

use std::fmt;

use prepost::Address;
use serde::{Deserialize, Serialize};

use super::trial::{Figures, Outcome};

/// A pair is slow if it is this many times worse than the median of its kind.
const SLOW: f64 = 3.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// The first rank there, which stands for it.
    pub rank: usize,
    pub rails: Vec<String>,
}

#[derive(Serialize)]
pub struct Pair {
    hosts: [String; 2],
    within_a_host: bool,
    #[serde(flatten)]
    figures: Option<Figures>,
    /// Why there are no figures.
    failure: Option<String>,
    /// Why they are poor.
    slow: Option<String>,
}

/// A rank that rank 0 could not reach.
#[derive(Serialize)]
struct Absent {
    rank: usize,
    addresses: Vec<String>,
    failure: String,
}

#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    pub hosts: Vec<Host>,
    pub pairs: Vec<Pair>,
    absent: Vec<Absent>,
}

impl Default for Report {
    fn default() -> Self {
        let (hosts, pairs, absent) = Default::default();
        Self { version: env!("CARGO_PKG_VERSION"), hosts, pairs, absent }
    }
}

fn has_verbs(rails: &[String]) -> bool {
    rails.iter().any(|rail| rail.starts_with("verbs"))
}

impl Pair {
    pub fn new(all: &[Host], hosts: [usize; 2], led: Outcome, followed: Outcome) -> Self {
        let (within_a_host, ends) = (hosts[0] == hosts[1], hosts.map(|at| &all[at]));
        let outcome = match (led, followed) {
            (Err(why), _) => Err(format!("at {}: {why}", ends[0].name)),
            (_, Err(why)) => Err(format!("at {}: {why}", ends[1].name)),
            (Ok(figures), _) => Ok(figures),
        };
        let is_on_tcp =
            outcome.as_ref().is_ok_and(|it| it.rails.iter().all(|it| it.starts_with("tcp")));
        let slow = match ends.iter().find(|host| !has_verbs(&host.rails)) {
            _ if !is_on_tcp || !ends.iter().any(|host| has_verbs(&host.rails)) => None,
            Some(host) => Some(format!("on TCP, as {} has no usable RDMA port", host.name)),
            None => {
                Some("on TCP, as their RDMA ports made no link; a rank's warning says why".into())
            }
        };
        let (figures, failure) = (outcome.clone().ok(), outcome.err());
        Self { hosts: ends.map(|host| host.name.clone()), within_a_host, figures, failure, slow }
    }
}

impl Report {
    pub fn note_absent(&mut self, rank: usize, address: &Address, error: &anyhow::Error) {
        let addresses =
            prepost::internals::hosts_of(address).map(|host| host.to_string()).collect();
        self.absent.push(Absent { rank, addresses, failure: format!("{error:#}") });
    }

    pub fn has_failures(&self) -> bool {
        !self.absent.is_empty() || self.pairs.iter().any(|pair| pair.failure.is_some())
    }

    /// Marks the pairs that are slow beside the others.
    pub fn judge(&mut self) {
        for within_a_host in [false, true] {
            let alike = self.pairs.iter().filter(|pair| pair.within_a_host == within_a_host);
            let all: Vec<_> = alike.filter_map(|pair| pair.figures.clone()).collect();
            // With half of the pairs slow, as one bad host of four makes them, the median is a good one.
            let median = |cost: fn(&Figures) -> f64| {
                let mut costs: Vec<_> = all.iter().map(cost).collect();
                costs.sort_by(f64::total_cmp);
                costs.get(costs.len().saturating_sub(1) / 2).copied().unwrap_or(f64::NAN)
            };
            let (latency, bandwidth) =
                (median(|it| it.latency_us), -median(|it| -it.bandwidth_gb_s));
            for pair in self.pairs.iter_mut().filter(|pair| pair.within_a_host == within_a_host) {
                let Some(figures) = pair.figures.as_ref().filter(|_| pair.slow.is_none()) else {
                    continue;
                };
                let (later, narrower) =
                    (figures.latency_us / latency, bandwidth / figures.bandwidth_gb_s);
                if narrower > SLOW {
                    pair.slow = Some(format!("the median bandwidth is {narrower:.1} times theirs"));
                } else if later > SLOW {
                    pair.slow = Some(format!("{later:.1} times the median latency"));
                }
            }
        }
    }
}

/// A host's name or an error, which must not steer a terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            self.hosts.iter().map(|host| host.name.chars().count()).max().unwrap_or(0).max(4);
        writeln!(f, "prepost {}\n\n{:width$}  rank  rails", self.version, "host")?;
        for Host { name, rank, rails } in &self.hosts {
            writeln!(f, "{:width$}  {rank:>4}  {}", plain(name), plain(&rails.join(", ")))?;
        }
        writeln!(f, "\n{:width$}  {:width$}  latency, µs      GB/s  rails", "from", "to")?;
        for Pair { hosts: [from, to], figures, .. } in &self.pairs {
            write!(f, "{:width$}  {:width$}  ", plain(from), plain(to))?;
            match figures {
                Some(Figures { rails, latency_us, bandwidth_gb_s }) => {
                    writeln!(
                        f,
                        "{latency_us:11.2}  {bandwidth_gb_s:8.2}  {}",
                        plain(&rails.join(", "))
                    )?;
                }
                None => writeln!(f, "{:>11}", "failed")?,
            }
        }
        writeln!(f)?;
        let mut counts = [0; 2];
        for Pair { hosts: [from, to], failure, slow, .. } in &self.pairs {
            for ((word, why), count) in
                [("slow", slow), ("FAILED", failure)].into_iter().zip(&mut counts)
            {
                if let Some(why) = why {
                    *count += 1;
                    writeln!(f, "{}", plain(&format!("{word}: {from} and {to}: {why}")))?;
                }
            }
        }
        for Absent { rank, addresses, failure } in &self.absent {
            writeln!(
                f,
                "UNREACHABLE from rank 0: rank {rank} at [{}]: {}",
                addresses.join(", "),
                plain(failure)
            )?;
        }
        let ([slow, failed], absent) = (counts, self.absent.len());
        let (hosts, pairs) = (self.hosts.len(), self.pairs.len());
        writeln!(
            f,
            "hosts: {hosts}, pairs: {pairs}, slow: {slow}, failed: {failed}, ranks unreachable: {absent}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(rails: &[&str], pairs: &[([usize; 2], &str, f64, f64)]) -> String {
        let host = |(rank, rails): (usize, &&str)| Host {
            name: format!("n{rank}\x07"),
            rank,
            rails: rails.split(' ').map(String::from).collect(),
        };
        let mut report =
            Report { hosts: rails.iter().enumerate().map(host).collect(), ..Report::default() };
        for &(hosts, rail, latency_us, bandwidth_gb_s) in pairs {
            let figures = Figures { rails: vec![rail.into()], latency_us, bandwidth_gb_s };
            report.pairs.push(Pair::new(&report.hosts, hosts, Ok(figures), Ok(Figures::default())));
        }
        report.judge();
        report.to_string()
    }

    #[test]
    fn a_pair_is_judged_beside_its_own_kind() {
        let text = report(
            &["tcp"; 4],
            &[
                ([0, 0], "shm", 0.2, 20.0),
                ([0, 1], "tcp", 10.0, 3.0),
                ([0, 2], "tcp", 12.0, 2.5),
                ([0, 3], "tcp", 60.0, 3.0),
                ([1, 2], "tcp", 11.0, 0.3),
            ],
        );
        assert!(text.contains("slow: n0  and n3 : 5.5 times the median latency"), "{text}");
        assert!(text.contains("slow: n1  and n2 : the median bandwidth is 10.0 times"), "{text}");
        assert!(text.contains("slow: 2, failed: 0") && !text.contains('\x07'), "{text}");
    }

    #[test]
    fn tcp_is_slow_where_a_host_has_verbs() {
        let pairs = [([0, 1], "tcp", 9.0, 1.0), ([0, 2], "tcp", 9.0, 1.0)];
        let text = report(&["verbs:a tcp", "verbs:a tcp", "tcp"], &pairs);
        assert!(
            text.contains("made no link") && text.contains("n2  has no usable RDMA port"),
            "{text}"
        );
    }
}
