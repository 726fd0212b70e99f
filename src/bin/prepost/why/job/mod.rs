//! Why an MPI job is stalled.
//!
//! Its `members` are read from their pages and files. The `note` of the port and the `site` on the
//! stack give each `rank` its state and what it `needs`. The `graph` of those finds who can never go
//! on, further readings `confirm` it, `causes` and `collectives` say why, and the `evidence` follows.

mod causes;
mod collectives;
mod confirm;
mod evidence;
mod graph;
mod members;
mod needs;
mod note;
mod rank;
mod site;
mod tags;
mod words;

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use self::{
    confirm::confirm,
    graph::Knots,
    members::Members,
    rank::{Job, Stalled, State},
    site::Symbols,
};
pub use self::{
    members::{Source, is_stale},
    words::ranks,
};
use super::Finding;
use crate::counters::Directory;

/// The most causes that are printed. `--json` has the rest.
const CAUSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Deadlock {
    None,
    /// The ranks wait for each other, but we cannot rule out that something else releases one.
    Conditional,
    Certain,
}

#[derive(Serialize)]
pub struct Verdict {
    deadlock: Deadlock,
    verdict: String,
    #[serde(skip)]
    pub(super) causes: Vec<Finding>,
    evidence: Vec<String>,
}

impl Source {
    pub fn judge(&self) -> Verdict {
        let (job, knots) = self.examine();
        Verdict::new(&job, &knots)
    }

    fn examine(&self) -> (Job, Knots) {
        let mut symbols = Symbols::default();
        let mut look = |members: &Members| {
            let job = Job::new(members, &mut symbols);
            let knots = Knots::find(&job);
            (job, knots)
        };
        let first = self.read();
        match look(&first) {
            (job, knots) if knots.stuck.is_empty() => (job, knots),
            _ => look(&confirm(&first, || self.read())),
        }
    }
}

/// The verdict in words, if no rank of the job called `name` can ever go on.
pub fn proof(directory: &Directory, name: Option<String>) -> Option<String> {
    let source = Source { directory: Some(directory.clone()), name, pids: Vec::new() };
    let (job, knots) = source.examine();
    let is_out = |(rank, _)| knots.stuck.contains(&rank) || job.has_left(rank);
    let is_proven = job.states().all(is_out) && job.is_balanced() == Some(true);
    let verdict = is_proven.then(|| Verdict::new(&job, &knots))?;
    (verdict.deadlock == Deadlock::Certain).then(|| verdict.to_string())
}

impl Verdict {
    fn new(job: &Job, knots: &Knots) -> Self {
        let (causes, evidence) = (causes::find(job, knots), evidence::lines(job));
        let stuck = || knots.stuck.iter().filter_map(|&rank| job.stalled(rank));
        let doubt = if stuck().any(|it| it.note.is_none()) {
            Some("a thread or a request that we cannot see through libfabric helps")
        } else if stuck().any(|it| it.note.as_ref().is_some_and(|note| note.threads)) {
            Some("another thread of the program helps")
        } else {
            (job.is_balanced() == Some(false)).then_some("a message is still on its way")
        };
        let who = format!("{} of {} cannot go on", ranks(&knots.stuck), job.size());
        let has = |wanted: fn(&State) -> bool| job.states().any(|(_, state)| wanted(state));
        let is_opaque = |it: &Stalled| it.note.is_none() && it.block.clauses.is_empty();
        let opaque: BTreeSet<_> =
            job.all_stalled().filter(|it| is_opaque(it.1)).map(|it| it.0).collect();
        let (deadlock, verdict) = match doubt {
            _ if knots.stuck.is_empty() => (
                Deadlock::None,
                if has(|it| matches!(it, State::Unseen)) {
                    "No deadlock is seen, but some ranks are out of sight.".into()
                } else if !opaque.is_empty() {
                    let who = words::subject(&opaque, ["waits", "wait"]);
                    format!("No verdict: through libfabric we do not see what {who} for.")
                } else if has(|it| matches!(it, State::Stalled(_))) {
                    "No deadlock is seen: those who wait may yet be released.".into()
                } else {
                    "Nothing is stalled.".into()
                },
            ),
            Some(doubt) => (Deadlock::Conditional, format!("Unless {doubt}, {who}.")),
            None => (Deadlock::Certain, format!("Deadlock: {who}.")),
        };
        Self { deadlock, verdict, causes, evidence }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.verdict)?;
        self.causes.iter().take(CAUSES).try_for_each(|it| writeln!(f, "Cause: {}", it.text))?;
        if self.causes.len() > CAUSES {
            writeln!(f, "There are more causes, which --json lists.")?;
        }
        write!(f, "\n{}", self.evidence.join("\n"))
    }
}
