//! What has to happen before a stalled rank's call can return.
//!
//! Where we cannot tell which of several things it waits for, we take it that any would do. So a rank
//! may be thought freer than it is, and never the reverse.

use super::{
    note::{Group, Purpose, Wait},
    rank::{Letter, Stalled},
    tags::Tag,
};

/// Nobody leaves one of these before all have entered it.
const SYNCHRONISING: &str = "Barrier Allreduce Allgather Allgatherv Alltoall Reduce_scatter_block \
    Comm_dup Comm_dup_with_info Comm_split Comm_split_type Comm_create Cart_create Cart_sub \
    Graph_create Dist_graph_create Dist_graph_create_adjacent Win_create Win_allocate \
    Win_allocate_shared Win_create_dynamic Win_fence Win_free";
/// A rank may be through one of these before another has begun.
const FANNING_OUT: &str = "Bcast Scatter Scatterv";
const FANNING_IN: &str = "Reduce Gather Gatherv";
const PARTIAL: &str = "Scan Exscan Alltoallv Alltoallw Reduce_scatter Neighbor_allgather \
    Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv Neighbor_alltoallw";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    FanOut,
    FanIn,
    Partial,
    /// Whichever it is, the call is a wait.
    Nonblocking,
    Synchronising,
}

#[derive(Clone, Debug)]
pub enum Need {
    Message(Letter),
    /// With the rank that is awaited, or whose lock is.
    Window(Group, Purpose, u32),
}

/// Without a clause, the call may return by itself.
#[derive(Debug, Default)]
pub struct Block {
    /// One need of every clause has to be met.
    pub clauses: Vec<Vec<Need>>,
    /// If it is in a collective.
    pub shape: Option<Shape>,
}

impl Block {
    pub fn needs(&self) -> impl Iterator<Item = &Need> {
        self.clauses.iter().flatten()
    }

    pub fn letters(&self) -> impl Iterator<Item = &Letter> {
        self.needs().filter_map(|need| match need {
            Need::Message(letter) => Some(letter),
            Need::Window(..) => None,
        })
    }
}

fn is_among(call: &str, names: &str) -> bool {
    names.split_whitespace().any(|name| call.strip_prefix("MPI_") == Some(name))
}

pub fn of(rank: &Stalled) -> Block {
    let (call, wait) = (rank.call(), rank.note.as_ref().and_then(|note| note.wait.as_ref()));
    let those = |wanted: &dyn Fn(&Letter) -> bool| -> Vec<_> {
        let open = rank.receives.iter().chain(&rank.sends);
        open.filter(|it| wanted(it)).map(|&it| Need::Message(it)).collect()
    };
    let each = |needs: Vec<Need>| needs.into_iter().map(|need| vec![need]).collect();
    // One that is not listed might be the one that is met.
    let any =
        |needs: Vec<Need>| Vec::from_iter((rank.is_listed && !needs.is_empty()).then_some(needs));
    let nonblocking = || those(&|it| it.label.tag == Tag::Nonblocking);
    let shapes = [
        (SYNCHRONISING, Shape::Synchronising),
        (FANNING_OUT, Shape::FanOut),
        (FANNING_IN, Shape::FanIn),
        (PARTIAL, Shape::Partial),
    ];
    let mut shape = shapes.into_iter().find(|it| is_among(call, it.0)).map(|it| it.1);
    let is_wait = is_among(call, "Wait Waitall Waitany Waitsome");
    let is_message = is_among(call, "Recv Send Ssend Rsend Sendrecv Sendrecv_replace");
    let clauses = match wait {
        Some(Wait::Window { window, purpose, rank }) => {
            shape = None;
            each(Vec::from_iter(rank.map(|rank| Need::Window(window.clone(), *purpose, rank))))
        }
        _ if shape.is_some() => match those(&|it| matches!(it.label.tag, Tag::Blocking(_))) {
            needs if needs.is_empty() => any(nonblocking()),
            needs if rank.note.is_some() => each(needs),
            needs => any(needs),
        },
        Some(Wait::Probe) => each(Vec::from_iter(rank.probe.map(Need::Message))),
        Some(&Wait::Requests { any: is_any, count, collectives }) if is_wait || is_message => {
            let mut awaited = those(&|it| it.awaited);
            let collective = if collectives > 0 { any(nonblocking()) } else { Vec::new() };
            shape = (count == 0 && !collective.is_empty()).then_some(Shape::Nonblocking);
            if !is_any {
                [each(awaited), collective].concat()
            } else if awaited.len() == count && collective.len() == collectives.min(1) {
                awaited.extend(collective.concat());
                Vec::from_iter((!awaited.is_empty()).then_some(awaited))
            } else {
                Vec::new()
            }
        }
        _ if rank.note.is_some() => Vec::new(),
        _ if is_among(call, "Probe Mprobe") => each(Vec::from_iter(rank.probe.map(Need::Message))),
        _ if is_wait => any(those(&|_| true)),
        _ if is_message => any(those(&|it| {
            let is_send = it.obstacle.is_some();
            it.label.is_programs() && (call.contains("Sendrecv") || is_send != (call == "MPI_Recv"))
        })),
        _ => Vec::new(),
    };
    Block { shape: shape.filter(|_| !clauses.is_empty()), clauses }
}
