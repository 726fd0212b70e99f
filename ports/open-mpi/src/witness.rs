//! What `prepost why` learns from us about a stalled rank: which requests or which window it is
//! blocked on, which locks it holds, and what the program calls its communicators.
//!
//! A wait is noted only once it has turned out not to be short. `src/bin/prepost/why/note.rs` reads
//! the note.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ptr::NonNull,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    mpi::{
        communicator::{Communicator, Group},
        mpi,
        request::{Request, kind},
        window::Win,
    },
    osc::{self, Purpose},
    pml,
};

/// A group with more runs of ranks is given without its members.
const MOST_RUNS: usize = 128;
/// Further locks are left out.
const MOST_LOCKS: usize = 1024;

/// What a thread is blocked on.
#[derive(Clone, Copy)]
pub enum Wait {
    /// The requests stay alive while it lasts.
    All(*const [NonNull<Request>]),
    Any(*const [NonNull<Request>]),
    Probe,
    /// With the rank in that window that is awaited, or whose lock is.
    Window(*const osc::Window, Purpose, usize),
}

thread_local! {
    /// The innermost wait, and how many have begun.
    static CURRENT: Cell<(Option<Wait>, u64)> = const { Cell::new((None, 0)) };
}

/// Notes a wait, for as long as it lives.
pub struct Waiting(Option<Wait>);

impl Waiting {
    #[inline(never)]
    pub fn begin(wait: Wait) -> Self {
        let (outer, count) = CURRENT.get();
        CURRENT.set((Some(wait), count + 1));
        Self(outer)
    }
}

impl Drop for Waiting {
    #[inline(never)]
    fn drop(&mut self) {
        CURRENT.set((self.0, CURRENT.get().1));
    }
}

struct Known {
    /// By context, each with how many windows have been made on it.
    communicators: BTreeMap<u32, (NonNull<Communicator>, u32)>,
    /// Each with the context that it was made on and its number there, which all its ranks share.
    windows: Vec<(NonNull<Win>, [u32; 2])>,
    job: Option<u32>,
}

// SAFETY: an object is forgotten, under the lock, before it is freed.
unsafe impl Send for Known {}

static KNOWN: Mutex<Known> =
    Mutex::new(Known { communicators: BTreeMap::new(), windows: Vec::new(), job: None });

pub fn add_communicator(context: u32, communicator: &Communicator, job: u32) {
    let mut known = KNOWN.lock();
    known.communicators.insert(context, (communicator.into(), 0));
    known.job = Some(job);
}

pub fn forget_communicator(communicator: &Communicator, context: u32) {
    let communicators = &mut KNOWN.lock().communicators;
    if communicators.get(&context).is_some_and(|it| it.0 == communicator.into()) {
        communicators.remove(&context);
    }
}

pub fn add_window(win: &Win, communicator: &Communicator) {
    let (mut known, context) = (KNOWN.lock(), pml::context(communicator));
    let Some((_, made)) = known.communicators.get_mut(&context) else { return };
    *made += 1;
    let id = [context, *made];
    known.windows.push((win.into(), id));
}

pub fn forget_window(win: &Win) {
    KNOWN.lock().windows.retain(|it| it.0 != win.into());
}

pub struct Witness;

/// The requests of this thread's wait that are not complete.
fn pending() -> Vec<NonNull<Request>> {
    let (Some(Wait::All(requests) | Wait::Any(requests)), _) = CURRENT.get() else {
        return Vec::new();
    };
    // SAFETY: the wait lasts, as we are inside it.
    unsafe { (*requests).iter().copied().filter(|it| !it.as_ref().is_complete()).collect() }
}

impl prepost::Witness for Witness {
    fn awaited(&self) -> Vec<prepost::Request> {
        // SAFETY: they are alive.
        pending().into_iter().filter_map(|request| unsafe { pml::engines(request) }).collect()
    }

    fn note(&self, tags: &[u64]) -> Option<String> {
        let (known, (wait, waits)) = (KNOWN.try_lock()?, CURRENT.get());
        // SAFETY: they are alive.
        let kinds: Vec<_> = pending().iter().map(|it| unsafe { it.as_ref() }.kind).collect();
        let count = |wanted: &[_]| kinds.iter().filter(|kind| wanted.contains(*kind)).count();
        let collectives = count(&[kind::COLLECTIVE, kind::COMMUNICATOR]);
        let wait = match wait {
            Some(Wait::All(_) | Wait::Any(_)) => json!({ "requests": {
                "any": matches!(wait, Some(Wait::Any(_))),
                "count": kinds.len() - collectives,
                "collectives": collectives,
            }}),
            Some(Wait::Probe) => "probe".into(),
            Some(Wait::Window(window, purpose, rank)) => known.wait_in(window, purpose, rank),
            None => Value::Null,
        };
        let contexts: BTreeSet<_> = tags.iter().map(|tag| (tag >> 32) as u32).collect();
        let communicators = contexts.into_iter().filter_map(|it| known.communicator(it));
        let note = json!({
            "wait": wait,
            "waits": waits,
            "threads": mpi().is_threaded(),
            "communicators": communicators.collect::<Vec<_>>(),
            "locks": known.locks(),
        });
        Some(note.to_string())
    }
}

impl Known {
    fn communicator(&self, context: u32) -> Option<Value> {
        // SAFETY: it is known.
        let communicator = unsafe { self.communicators.get(&context)?.0.as_ref() };
        let members = self.members(communicator.remote_group());
        Some(json!({ "id": [context, 0], "name": communicator.name(), "members": members }))
    }

    fn windows(&self) -> impl Iterator<Item = (&Win, &osc::Window, [u32; 2])> {
        // SAFETY: they are known, and so ours.
        self.windows.iter().map(|&(win, id)| unsafe { (win.as_ref(), osc::of(win.as_ref()), id) })
    }

    fn wait_in(&self, window: *const osc::Window, purpose: Purpose, rank: usize) -> Value {
        let Some((win, _, id)) = self.windows().find(|it| std::ptr::eq(it.1, window)) else {
            return Value::Null;
        };
        json!({ "window": {
            "window": { "id": id, "name": win.name(), "members": self.members(win.group) },
            "purpose": format!("{purpose:?}"),
            "rank": self.world_rank(win.group, rank as i32),
        }})
    }

    fn locks(&self) -> Vec<Value> {
        let held = self.windows().flat_map(|(win, window, id)| {
            window.locks().filter_map(move |(rank, exclusive)| {
                let rank = self.world_rank(win.group, rank as i32)?;
                Some(json!({ "window": id, "rank": rank, "exclusive": exclusive }))
            })
        });
        held.take(MOST_LOCKS).collect()
    }

    fn world_rank(&self, group: &Group, rank: i32) -> Option<u32> {
        group.member(rank).filter(|name| Some(name.job) == self.job).map(|name| name.rank)
    }

    /// Their ranks in our world, in runs of a first, a count and a step.
    fn members(&self, group: &Group) -> Option<Vec<[u32; 3]>> {
        let ranks = (0..group.size).map(|rank| self.world_rank(group, rank));
        let mut runs: Vec<[u32; 3]> = Vec::new();
        for rank in ranks.collect::<Option<BTreeSet<_>>>()? {
            match runs.last_mut() {
                Some([first, count, step]) if *count == 1 || rank == *first + *count * *step => {
                    (*step, *count) = ((rank - *first) / *count, *count + 1);
                }
                _ => runs.push([rank, 1, 1]),
            }
        }
        (runs.len() <= MOST_RUNS).then_some(runs)
    }
}
