//! Operations through the engine. Those on one peer complete in order, so a count of the started
//! and one of the completed say which are over.

use std::{
    ptr::{self, NonNull},
    sync::{
        OnceLock,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use bytemuck::{bytes_of, bytes_of_mut};
use prepost::{
    Completion, Element, Endpoint, Error, Key, Operation, PeerId, Place, Request, Segment, limits,
};

use super::{
    Direction,
    board::{Flag, Word},
    request,
    update::Operands,
    wait::Awaited,
    window::{Target, Window},
};
use crate::{
    code::{Code, Result},
    runtime::{Runtime, peer_of, wait_until, with},
};

/// The most operations that a process has open. A later one waits in its call.
const MOST: usize = 4096;
/// The most bytes in one atomic. The engine keeps a copy of them.
pub const ATOMIC: usize = 4096;

/// This and the counts of a link change only inside the runtime.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// Which of the operations that we have started on a target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Through {
    All,
    /// Those that use a buffer of the program's.
    Holding,
    /// Those that a later one could overtake.
    Unordered,
}

#[derive(Default)]
pub struct Link {
    /// The keys of the target's memory and of its board.
    keys: [u64; 2],
    peer: OnceLock<PeerId>,
    /// For each [`Through`], the number of the last such operation.
    started: [AtomicU64; 3],
    completed: AtomicU64,
    failed: AtomicBool,
}

impl Link {
    pub fn new(keys: [u64; 2]) -> Self {
        Self { keys, ..Self::default() }
    }

    #[inline(always)]
    pub fn has_passed(&self, through: Through) -> bool {
        self.completed.load(Acquire) >= self.started[through as usize].load(Relaxed)
    }

    #[inline(always)]
    pub fn health(&self) -> Result<()> {
        if self.failed.load(Relaxed) { Err(Code::OTHER) } else { Ok(()) }
    }

    fn memory(&self, peer: PeerId, offset: usize) -> Place {
        Place::new(peer, Key(self.keys[0]), offset as u64)
    }

    fn board(&self, peer: PeerId, offset: usize) -> Place {
        Place::new(peer, Key(self.keys[1]), offset as u64)
    }
}

fn completed(runtime: &mut Runtime, done: Completion) {
    let [_, link, request] = done.context;
    // SAFETY: a window lasts until its operations have been counted, which comes last.
    let link = unsafe { &*ptr::with_exposed_provenance::<Link>(link) };
    if let Err(error) = &done.result
        && !link.failed.swap(true, Relaxed)
    {
        runtime.peers.report(error);
    }
    if let Some(request) = NonNull::new(ptr::with_exposed_provenance_mut(request)) {
        // SAFETY: it was given to this operation alone.
        unsafe { request::complete(runtime, request, link.health()) };
    }
    OPEN.store(OPEN.load(Relaxed) - 1, Relaxed);
    link.completed.store(link.completed.load(Relaxed) + 1, Release);
}

impl Window {
    /// # Safety
    /// The memory must allow the copy until the target is [drained](Self::drain) of those holding.
    #[inline(never)]
    pub unsafe fn copy_far(
        &self,
        target: &Target,
        direction: Direction,
        local: &[Segment],
        remote: Segment,
    ) -> Result<()> {
        let kinds: &[_] = match (remote.len > limits::TRY_SEND, direction) {
            (true, _) => &[Through::Holding, Through::Unordered],
            (false, Direction::Get) => &[Through::Holding],
            (false, Direction::Put) => &[],
        };
        self.begin(target, kinds, None, |endpoint, peer| {
            let place = target.link.memory(peer, remote.ptr.addr());
            // SAFETY: the caller's promise.
            unsafe {
                match direction {
                    Direction::Put => endpoint.put_raw(place, local),
                    Direction::Get => endpoint.get_raw(place, local),
                }
            }
        })
    }

    /// # Safety
    /// The operands must be as long as `remote`, and results writable as for a get.
    #[inline(never)]
    pub unsafe fn update_far(
        &self,
        target: &Target,
        (operation, element): (Operation, Element),
        operands: Operands,
        Segment { ptr, len }: Segment,
    ) -> Result<()> {
        let offset = ptr.addr().wrapping_sub(target.base);
        let [values, comparands, results] =
            [operands.values, operands.comparands, operands.results]
                .map(|ptr| (!ptr.is_null()).then_some(Segment { ptr, len }));
        let kinds = results.map(|_| Through::Holding);
        self.begin(target, kinds.as_slice(), None, |endpoint, peer| {
            let (place, with) = (target.link.memory(peer, offset), comparands.as_slice());
            // SAFETY: the caller's promise.
            unsafe {
                let (values, results) = (values.as_slice(), results.as_slice());
                endpoint.atomic_raw(place, operation, element, values, with, results)
            }
        })
    }

    /// Returns what the word held before. A swap compares it with zero.
    pub fn fetch(&self, target: &Target, word: Word, with: Operation, value: u64) -> Result<u64> {
        let (mut seen, zero) = (0u64, with.compares().then(|| bytes_of(&0u64).into()));
        let (value, result) = ([bytes_of(&value).into()], [bytes_of_mut(&mut seen).into()]);
        // SAFETY: the operation is over before `seen` is used again.
        self.begin(target, &[], None, |endpoint, peer| unsafe {
            let place = target.link.board(peer, word.offset());
            endpoint.atomic_raw(place, with, Element::U64, &value, zero.as_slice(), &result)
        })?;
        self.drain(target, Through::All).map(|()| seen)
    }

    #[inline(never)]
    pub fn add(&self, target: &Target, word: Word, value: u64) -> Result<()> {
        self.begin(target, &[], None, |endpoint, peer| {
            endpoint.start_update(target.link.board(peer, word.offset()), Operation::Sum, &[value])
        })
    }

    pub fn read_board(&self, target: &Target, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: the operation is over before the borrow is.
        self.begin(target, &[], None, |endpoint, peer| unsafe {
            endpoint.get_raw(target.link.board(peer, offset), &[into.into()])
        })?;
        self.drain(target, Through::All)
    }

    /// The put has left on return, with all before it, so the target need not wait for our next call.
    pub fn set_flag(&self, target: &Target, flag: Flag, value: u8) -> Result<()> {
        let place = target.link.board(self.peer(target)?, flag.offset());
        let put = |runtime: &mut Runtime| match runtime.engine.try_put(place, &[value]) {
            Ok(()) => Ok(Awaited::Nothing),
            Err(Error::WouldBlock) => Ok(Awaited::Rank(target.rank)),
            Err(error) => Err(runtime.peers.report(&error)),
        };
        self.wait(|| with(put))
    }

    /// Has the MPI's `request` completed after all that we have started on `target`.
    pub fn follow_with(&self, target: &Target, request: NonNull<request::Request>) -> Result<()> {
        self.begin(target, &[], Some(request), |endpoint, peer| endpoint.start_flush(peer))
    }

    /// Waits for operations that have been started so far. The engine ends them if the peer is lost.
    #[inline(never)]
    pub fn drain(&self, target: &Target, through: Through) -> Result<()> {
        let (link, last) = (&target.link, target.link.started[through as usize].load(Relaxed));
        wait_until(|| link.completed.load(Acquire) >= last);
        link.health()
    }

    pub fn peer(&self, target: &Target) -> Result<PeerId> {
        if let Some(&peer) = target.link.peer.get() {
            return Ok(peer);
        }
        let peer = peer_of(self.group.member(target.rank as _).ok_or(Code::RANK)?)?;
        Ok(*target.link.peer.get_or_init(|| peer))
    }

    fn begin(
        &self,
        target: &Target,
        kinds: &[Through],
        request: Option<NonNull<request::Request>>,
        start: impl FnOnce(&mut Endpoint, PeerId) -> prepost::Result<Request>,
    ) -> Result<()> {
        let (link, peer) = (&target.link, self.peer(target)?);
        link.health()?;
        wait_until(|| OPEN.load(Relaxed) < MOST);
        let request = request.map_or(0, |it| it.as_ptr().expose_provenance());
        with(|runtime| {
            let started =
                start(&mut runtime.engine, peer).map_err(|it| runtime.peers.report(&it))?;
            runtime.track(started, completed, [ptr::from_ref(link).expose_provenance(), request]);
            OPEN.store(OPEN.load(Relaxed) + 1, Relaxed);
            let number = link.started[Through::All as usize].load(Relaxed) + 1;
            for &kind in kinds.iter().chain([&Through::All]) {
                link.started[kind as usize].store(number, Relaxed);
            }
            Ok(())
        })
    }
}
