//! What our Open MPI components add to a report, in `ports/open-mpi/src/witness.rs`. Ranks are those
//! of `MPI_COMM_WORLD`.

use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Note {
    pub wait: Option<Wait>,
    /// Whether other threads may call MPI meanwhile.
    pub threads: bool,
    /// Those that the report mentions.
    pub communicators: Vec<Group>,
    pub locks: Vec<Lock>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// For `count` requests and for so many nonblocking `collectives`, or for `any` of them.
    Requests {
        any: bool,
        count: usize,
        collectives: usize,
    },
    Probe,
    Window {
        window: Group,
        purpose: Purpose,
        rank: Option<u32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Purpose {
    SharedLock,
    ExclusiveLock,
    Fence,
    Post,
    Complete,
}

/// A context and, for a window, its number among those made on that communicator.
pub type Id = [u32; 2];

/// A communicator or a window. The halves of a split communicator have one id.
#[derive(Clone, Debug, Deserialize)]
pub struct Group {
    pub id: Id,
    pub name: Option<String>,
    /// Runs of a first rank, a count and a step. `None` if there are too many, or of another job.
    pub members: Option<Vec<[u32; 3]>>,
}

#[derive(Debug, Deserialize)]
pub struct Lock {
    pub window: Id,
    pub rank: u32,
    pub exclusive: bool,
}

/// What tells a group from all others, whatever a rank calls it.
pub type Key<'a> = (Id, &'a Option<Vec<[u32; 3]>>);

impl Group {
    pub fn key(&self) -> Key<'_> {
        (self.id, &self.members)
    }

    pub fn ranks(&self) -> Option<impl Iterator<Item = u32>> {
        let run = |&[first, count, step]: &[u32; 3]| (0..count).map(move |at| first + at * step);
        Some(self.members.as_ref()?.iter().flat_map(run))
    }

    pub fn has(&self, rank: u32) -> bool {
        let is_in = |&[first, count, step]: &[u32; 3]| {
            rank.checked_sub(first).is_some_and(|it| it.is_multiple_of(step) && it < count * step)
        };
        self.members.iter().flatten().any(is_in)
    }
}
