//! `prepost check`: every pair of hosts connects, and moves checked bytes.
//!
//! Rank 0 learns which host each rank is on. Then it orders rounds of trials, in which each host has
//! at most one partner, and reports what they found.

mod meeting;
mod report;
mod trial;

use std::{collections::BTreeMap, fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use prepost::{Address, Endpoint, Job, PeerId};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::{
    meeting::Meeting,
    report::{Host, Pair, Report},
};

/// The tag of what rank 0 and another rank say to each other. Trials have the higher ones.
const TALK: u64 = 0;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mpiexec -n 4 prepost check              any MPI's launcher, with one or two ranks a host
  srun -N 16 --ntasks-per-node 2 prepost check --json > check.json

It fails if a pair is unreachable or changes the bytes. With a second rank, a host also checks
the path within itself. PREPOST_TIMEOUT is 5s here, unless you set it.")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// A directory that all hosts share, for a launcher without PMI [default: ~/.cache/prepost]
    #[arg(long, value_name = "DIR")]
    meet_in: Option<PathBuf>,
}

/// What rank 0 tells another.
#[derive(Serialize, Deserialize)]
enum Order {
    Try { partner: String, round: u64, leads: bool },
    End,
}

/// What a rank says first.
#[derive(Serialize, Deserialize)]
struct Introduction {
    /// The same for ranks that shared memory can join, whatever their hosts are called.
    place: String,
    host: Host,
}

struct Rank {
    endpoint: Endpoint,
    /// How long a peer may take over one step. The engine gives up on a silent one sooner, and says why.
    patience: Duration,
}

impl Rank {
    fn say(&mut self, peer: PeerId, value: &impl Serialize) -> Result<()> {
        Ok(self.endpoint.send((peer, TALK), &serde_json::to_vec(value)?, Some(self.patience))?)
    }

    fn hear<T: DeserializeOwned>(&mut self, peer: PeerId, limit: Option<Duration>) -> Result<T> {
        let mut bytes = vec![0; 16 << 10];
        let len = self.endpoint.recv((peer, TALK), &mut bytes, limit)?.len as usize;
        Ok(serde_json::from_slice(&bytes[..len])?)
    }

    fn introduction(&self, rank: usize) -> Introduction {
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        let place = format!("{name} {} {}", boot.trim(), network.display());
        let rails = self.endpoint.rail_names().map(String::from).collect();
        Introduction { place, host: Host { name, rank, rails } }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    prepost::internals::raise_descriptor_limit();
    let builder = Job::builder().set_default("timeout", "5s");
    let patience = 3 * builder.settings()?.timeout + Duration::from_secs(5);
    let mut us = Rank { endpoint: builder.open()?, patience };
    let meeting = Meeting::join(&mut us.endpoint, args.meet_in)?;
    if meeting.rank > 0 {
        // A launcher would end the job at a failure here, before rank 0 has reported it.
        if let Err(error) = follow(&mut us, &meeting) {
            crate::log::say(format_args!(
                "rank {} has no contact with rank 0: {error:#}",
                meeting.rank
            ));
        }
        return Ok(ExitCode::SUCCESS);
    }
    let report = lead(&mut us, &meeting)?;
    drop((us, meeting));
    if args.json {
        println!("{}", serde_json::to_string(&report)?);
    } else {
        print!("{report}");
    }
    Ok(if report.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn follow(us: &mut Rank, meeting: &Meeting) -> Result<()> {
    let first = us.endpoint.insert(&meeting.addresses[0])?;
    let introduction = us.introduction(meeting.rank);
    us.endpoint.send((first, TALK), &serde_json::to_vec(&introduction)?, None)?;
    while let Order::Try { partner, round, leads } = us.hear(first, None)? {
        let outcome = trial::run(us, &partner.parse()?, round, leads);
        us.say(first, &outcome)?;
    }
    Ok(())
}

fn lead(us: &mut Rank, meeting: &Meeting) -> Result<Report> {
    let insert = |address: &Address| us.endpoint.insert(address);
    let peers = meeting.addresses.iter().map(insert).collect::<Result<Vec<_>, _>>()?;
    // A probe begins to connect, so the ranks that are silent all time out together.
    peers[1..].iter().for_each(|&peer| _ = us.endpoint.probe((peer, TALK)));
    let (mut report, mut places) = (Report::default(), BTreeMap::new());
    let (mut heard, mut within) = (Vec::new(), BTreeMap::new());
    for (rank, &peer) in peers.iter().enumerate() {
        let said =
            if rank == 0 { Ok(us.introduction(0)) } else { us.hear(peer, Some(us.patience)) };
        match said {
            Ok(Introduction { place, host }) => {
                let at = *places.entry(place).or_insert(report.hosts.len());
                if at == report.hosts.len() {
                    report.hosts.push(host);
                } else {
                    within.entry(at).or_insert(rank);
                }
                heard.push(peer);
            }
            Err(error) => report.note_absent(rank, &meeting.addresses[rank], &error),
        }
    }
    let first_ranks: Vec<_> = report.hosts.iter().map(|host| host.rank).collect();
    let with_ranks = |(a, b): (usize, usize)| ([a, b], [first_ranks[a], first_ranks[b]]);
    let inner =
        within.into_iter().map(|(at, second)| ([at; 2], [first_ranks[at], second])).collect();
    let outer = rounds(first_ranks.len()).map(|pairs| pairs.map(with_ranks).collect::<Vec<_>>());
    for (round, pairs) in (1..).zip([inner].into_iter().chain(outer)) {
        let mut ours = None;
        for (_, [a, b]) in &pairs {
            for (&rank, &other, leads) in [(a, b, true), (b, a, false)] {
                let partner = meeting.addresses[other];
                if rank == 0 {
                    ours = Some(partner);
                } else {
                    // A failure shows below, when the rank is to answer.
                    let _ = us.say(
                        peers[rank],
                        &Order::Try { partner: partner.to_string(), round, leads },
                    );
                }
            }
        }
        let mut ours = ours.map(|partner| trial::run(us, &partner, round, true));
        for (hosts, ranks) in pairs {
            let [led, followed] = ranks.map(|rank| {
                let answer = ours
                    .take_if(|_| rank == 0)
                    .map_or_else(|| us.hear(peers[rank], Some(4 * us.patience)), Ok);
                answer
                    .with_context(|| format!("rank {rank} did not report"))
                    .unwrap_or_else(|error| Err(format!("{error:#}")))
            });
            report.pairs.push(Pair::new(&report.hosts, hosts, led, followed));
        }
    }
    heard[1..].iter().for_each(|&peer| _ = us.say(peer, &Order::End));
    report.judge();
    Ok(report)
}

/// Every pair of `hosts`, the lower first, in as few rounds as can be with no host twice in one.
fn rounds(hosts: usize) -> impl Iterator<Item = impl Iterator<Item = (usize, usize)>> {
    // With an even number, the last meets whichever would have met itself.
    let circle = hosts - 1 + hosts % 2;
    (0..circle).map(move |round| {
        let partner =
            move |a| Some((circle + round - a) % circle).filter(|&b| b != a).unwrap_or(circle);
        (0..circle).map(move |a| (a, partner(a))).filter(move |&(a, b)| a < b && b < hosts)
    })
}

#[test]
fn each_pair_of_hosts_meets_once_and_no_host_twice_in_a_round() {
    use std::collections::BTreeSet;
    for hosts in 1..12 {
        let mut met = BTreeSet::new();
        for round in rounds(hosts) {
            let mut busy = BTreeSet::new();
            round
                .for_each(|(a, b)| assert!(busy.insert(a) && busy.insert(b) && met.insert((a, b))));
        }
        assert_eq!(met.len(), hosts * (hosts - 1) / 2);
    }
}
