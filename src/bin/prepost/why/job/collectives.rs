//! Why the ranks in a collective cannot leave it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    super::{Finding, Kind},
    needs::Shape,
    note::{Group, Key},
    rank::{Job, Letter, Peer, Stalled},
    words::{HAS, IS, ranks, subject},
};

/// The ranks that are in one call on one communicator.
struct Meeting<'a> {
    shape: Shape,
    /// Such as "MPI_Bcast on MPI_COMM_WORLD".
    name: String,
    inside: BTreeSet<u32>,
    /// Those whom it waits for.
    absent: BTreeSet<u32>,
    communicator: Option<&'a Group>,
}

/// The communicator that the program gave to the call, if we can tell.
fn communicator(rank: u32, stalled: &Stalled) -> Option<&Group> {
    let mut contexts = stalled.block.letters().map(|it| it.label.context);
    let context = contexts.next().filter(|&first| contexts.all(|it| it == first))?;
    // The two sides of an inter-communicator list each other.
    stalled.communicator(context).filter(|it| it.has(rank) && !stalled.site.is_layered)
}

fn key(rank: u32, stalled: &Stalled) -> Option<(Shape, &str, Option<Key<'_>>)> {
    let shape = stalled.block.shape?;
    let call = if shape == Shape::Nonblocking { "nonblocking collective" } else { stalled.call() };
    Some((shape, call, communicator(rank, stalled).map(Group::key)))
}

/// Those that have a rank in `core`. The ones that a rank can leave early come first, since another
/// meeting may be merely where such ranks have gone next.
fn meetings<'a>(job: &'a Job, core: &BTreeSet<u32>) -> Vec<Meeting<'a>> {
    let keys = core.iter().filter_map(|&rank| key(rank, job.stalled(rank)?));
    let mut all: BTreeMap<_, _> = keys.map(|key| (key, BTreeSet::new())).collect();
    for (rank, stalled) in job.all_stalled() {
        key(rank, stalled).and_then(|key| all.get_mut(&key)).map(|inside| inside.insert(rank));
    }
    let meeting = |((shape, call, _), inside): ((Shape, &str, _), BTreeSet<u32>)| {
        let first = *inside.first()?;
        let (stalled, members) =
            (job.stalled(first)?, inside.iter().filter_map(|&it| job.stalled(it)));
        let communicator = communicator(first, stalled);
        let awaited = members.flat_map(|it| it.block.letters()).filter_map(rank_of).collect();
        let everyone =
            communicator.filter(|_| shape == Shape::Synchronising).and_then(Group::ranks);
        let absent = &everyone.map_or(awaited, BTreeSet::from_iter) - &inside;
        let on = communicator.map(|it| format!(" on {}", stalled.communicator_name(it.id[0])));
        Some(Meeting {
            shape,
            name: format!("{call}{}", on.unwrap_or_default()),
            inside,
            absent,
            communicator,
        })
    };
    all.into_iter().filter_map(meeting).collect()
}

fn rank_of(letter: &Letter) -> Option<u32> {
    if let Peer::Rank(rank) = letter.peer { Some(rank) } else { None }
}

pub(super) fn find(job: &Job, core: &BTreeSet<u32>) -> Option<Finding> {
    let meetings = meetings(job, core);
    let is_meeting = |rank: &&u32| job.stalled(**rank).is_some_and(|it| it.block.shape.is_some());
    let blame = |meeting: &Meeting| {
        let (name, inside) = (&meeting.name, subject(&meeting.inside, IS));
        if meeting.absent.is_empty() || meeting.has_two_roots(job) {
            return Some(meeting.disagreement(job));
        }
        let is_together = meeting.shape == Shape::Synchronising;
        let absent = meeting.absent.iter().filter(|it| !(is_together && is_meeting(it)));
        let absent = Some(absent.copied().collect::<BTreeSet<_>>()).filter(|it| !it.is_empty())?;
        let doubt = if is_together { "" } else { ", or gave it other arguments" };
        let (who, places) = (subject(&absent, HAS), job.whereabouts(&absent));
        let text = format!("{who} not entered the {name} that {inside} in{doubt}. {places}");
        Some(job.finding(Kind::CollectiveSkipped, absent, text))
    };
    meetings.iter().find_map(blame).or_else(|| {
        let fewest = meetings.iter().map(|it| it.inside.len()).min()?;
        let odd = meetings.iter().filter(|it| it.inside.len() == fewest).flat_map(|it| &it.inside);
        let each = |it: &Meeting| format!("{} in {}", subject(&it.inside, IS), it.name);
        let all: Vec<_> = meetings.iter().take(4).map(each).collect();
        let text = format!("The collectives differ: {}.", all.join("; "));
        Some(job.finding(Kind::CollectiveMismatch, odd.copied(), text))
    })
}

impl Meeting<'_> {
    /// Whether a message of this collective has gone where no single root would have sent it.
    fn has_two_roots(&self, job: &Job) -> bool {
        let inside = || self.inside.iter().filter_map(|&rank| job.stalled(rank));
        let wanted = inside().flat_map(|it| it.block.letters()).find(|it| it.obstacle.is_none());
        let Some(label) = wanted.map(|it| it.label) else { return false };
        let held = |it: &Stalled| {
            Vec::from_iter(it.held.iter().filter(|it| it.label == label).filter_map(rank_of))
        };
        match self.shape {
            // An absent rank that holds its part is the gap in the tree, and ours is from a later call.
            Shape::FanOut => {
                inside().any(|it| !held(it).is_empty())
                    && self
                        .absent
                        .iter()
                        .filter_map(|&it| job.stalled(it))
                        .all(|it| held(it).is_empty())
            }
            Shape::FanIn => {
                job.all_stalled().flat_map(|it| held(it.1)).any(|it| self.absent.contains(&it))
            }
            _ => false,
        }
    }

    fn disagreement(&self, job: &Job) -> Finding {
        let what = match self.shape {
            Shape::FanOut | Shape::FanIn if self.communicator.is_some() => "roots or counts",
            _ if self.communicator.is_some() => "counts or datatypes",
            Shape::FanOut | Shape::FanIn => "roots, counts or communicators",
            _ => "counts, datatypes or communicators",
        };
        let all = &self.inside | &self.absent;
        let (name, inside) = (&self.name, subject(&self.inside, ["waits", "wait"]));
        let text = format!(
            "The {what} of {name} differ among {}: {inside} for a part that nobody sends.",
            ranks(&all)
        );
        job.finding(Kind::CollectiveArguments, all, text)
    }
}
