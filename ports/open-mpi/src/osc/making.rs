//! Making a window: its ranks find out who shares a host, and so choose their routes.
//!
//! Each decision is taken from what all have gathered, so all take the same.

use std::{collections::HashSet, ptr};

use bytemuck::{Pod, Zeroable};
use prepost::{Region, Regions, Rights, Segment, SingleCopy};

use super::{
    board::Board,
    desk,
    far::Link,
    host::{self, Mapping, Nameplate, Process, Ticket},
    module::MODULE,
    mutex::Mutex,
    window::{Route, Target, Window},
};
use crate::{
    code::{Code, Result},
    mpi::{
        communicator::{Communicator, Group},
        datatype::{Buffer, Datatype},
        mpi,
    },
    runtime::{Runtime, wait_until, with},
};

/// What the program asks for in one rank.
#[derive(Clone, Copy)]
pub enum Memory {
    Given { base: usize, size: usize },
    Allocated { size: usize, alignment: usize },
    Dynamic,
}

/// What each rank says first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    /// Zero if it shares nothing with its neighbours.
    host: u64,
    /// All zero if they may not copy its memory.
    process: Nameplate,
    size: usize,
    unit: usize,
    /// Only the engine can reach such memory, even for its own rank.
    on_gpu: u64,
    /// What it needs of the host's mapping.
    room: usize,
}

/// What each says once it has looked for its neighbours.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Finding {
    /// Only from the first rank of a host.
    ticket: Ticket,
    reaches_all: u64,
}

/// What each says last.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Outset {
    /// Its mapping's address, or zero if it has failed.
    mapping: usize,
    base: usize,
    keys: [u64; 2],
}

struct Making<'a> {
    communicator: &'a Communicator,
    group: &'static Group,
    rank: usize,
    memory: Memory,
    cards: Vec<Card>,
}

/// The window, and the address of its memory in this rank.
pub fn make(
    communicator: &Communicator,
    group: &'static Group,
    memory: Memory,
    unit: usize,
) -> Result<(Box<Window>, usize)> {
    let (shares, copies) = with(|Runtime { engine, .. }| {
        (engine.rail_names().any(|it| it == "shm"), engine.single_copy() == SingleCopy::Auto)
    });
    let (rank, ranks) = (group.rank as usize, group.size as usize);
    let on_gpu =
        matches!(memory, Memory::Given { base, size: size @ 1.. } if bytes(base, size).is_cudas());
    let (size, allocated) = match memory {
        // No mapping has that much room, so all ranks fail.
        Memory::Given { base, size } if !on_gpu && !is_of_host(base, size) => (size, usize::MAX),
        Memory::Given { size, .. } => (size, 0),
        Memory::Allocated { size, alignment } => (size, size.saturating_add(alignment)),
        Memory::Dynamic => (usize::MAX, 0),
    };
    let cards = communicator.gather(Card {
        host: host::identity().filter(|_| shares).map_or(0, |it| it.get()),
        process: Nameplate::ours().filter(|_| copies).unwrap_or_default(),
        size,
        unit,
        on_gpu: on_gpu.into(),
        room: in_pages(in_pages(Board::size(ranks)).saturating_add(allocated)),
    })?;
    let mut hosts = HashSet::new();
    let any_share = cards.iter().all(|card| card.on_gpu == 0)
        && cards.iter().any(|card| card.host != 0 && !hosts.insert(card.host));
    let making = Making { communicator, group, rank, memory, cards };
    if any_share && let Some(made) = making.with_neighbours()? {
        return Ok(made);
    }
    let mapping = Mapping::private(making.cards[rank].room).inspect_err(|error| {
        tracing::warn!("cannot map memory for a window of {size} bytes: {error}");
    });
    let mapping = mapping.ok();
    making.finish(mapping, &[rank], None)?.ok_or(Code::NO_MEM)
}

fn bytes(address: usize, count: usize) -> Buffer<'static> {
    Buffer { base: ptr::with_exposed_provenance_mut(address), count, datatype: Datatype::byte() }
}

/// Says so too, if the memory cannot be that of a window.
pub fn is_of_host(address: usize, count: usize) -> bool {
    let is_of_host = bytes(address, count).contiguous().is_some();
    if !is_of_host {
        tracing::error!("only MPI_Win_create takes a device's memory, and only CUDA's");
    }
    is_of_host
}

/// Too much for any mapping stays so.
fn in_pages(len: usize) -> usize {
    len.checked_next_multiple_of(rustix::param::page_size()).unwrap_or(usize::MAX)
}

impl Making<'_> {
    fn is_allocated(&self) -> bool {
        matches!(self.memory, Memory::Allocated { .. })
    }

    /// `None` if some rank cannot map its host's memory.
    fn with_neighbours(&self) -> Result<Option<(Box<Window>, usize)>> {
        let (cards, ours) = (&self.cards, &self.cards[self.rank]);
        let is_near =
            |&rank: &usize| rank == self.rank || (ours.host != 0 && cards[rank].host == ours.host);
        let neighbours: Vec<_> = (0..cards.len()).filter(is_near).collect();
        let len = neighbours.iter().map(|&rank| cards[rank].room).fold(0, usize::saturating_add);
        let is_first = neighbours[0] == self.rank && neighbours.len() > 1;
        let issued = is_first.then(|| Ticket::issue(len).ok()).flatten();

        let may_copy = !self.is_allocated() && ours.process.is_given();
        let others = neighbours.iter().filter(|&&rank| rank != self.rank);
        let processes: Option<Vec<_>> =
            others.map(|&rank| may_copy.then(|| Process::reach(cards[rank].process))?).collect();
        let findings = self.communicator.gather(Finding {
            ticket: issued.as_ref().map(|it| it.0).unwrap_or_default(),
            reaches_all: processes.is_some().into(),
        })?;

        let mapping = match neighbours[..] {
            [first, _, ..] => findings[first].ticket.map(len),
            _ => Mapping::private(len),
        };
        let processes = processes.filter(|_| findings.iter().all(|it| it.reaches_all != 0));
        self.finish(mapping.ok(), &neighbours, processes)
    }

    /// `mapping` has room for each of `neighbours` in turn, of whom we are one. `processes` are the
    /// others. `None` if some rank has no mapping.
    fn finish(
        &self,
        mapping: Option<Mapping>,
        neighbours: &[usize],
        processes: Option<Vec<Process>>,
    ) -> Result<Option<(Box<Window>, usize)>> {
        let ranks = self.cards.len();
        let on_gpu = self.cards[self.rank].on_gpu != 0;
        let near = !on_gpu
            && neighbours.len() == ranks
            && (ranks == 1 || self.is_allocated() || processes.is_some());
        let (start, mut boards) = (mapping.as_ref().map_or(0, Mapping::address), vec![None; ranks]);
        neighbours.iter().fold(start, |address, &rank| {
            boards[rank] = Some(address);
            address.wrapping_add(self.cards[rank].room)
        });
        let own_board = boards[self.rank].unwrap_or(start);
        let base = match self.memory {
            Memory::Given { base, .. } => base,
            Memory::Allocated { alignment, .. } if mapping.is_some() => {
                (own_board + in_pages(Board::size(ranks))).next_multiple_of(alignment.max(1))
            }
            _ => 0,
        };

        let table = with(|runtime| runtime.engine.regions().clone());
        let register = |(address, len, on_gpu)| {
            let memory = Segment { ptr: ptr::with_exposed_provenance_mut(address), len };
            let register = if on_gpu { Regions::register_device } else { Regions::register_raw };
            // SAFETY: both last as long as the window, and origins keep to what is attached.
            let region = unsafe { register(&table, memory, Rights::ReadWrite, None) };
            region.inspect_err(|error| tracing::error!("cannot make a window: {error}")).ok()
        };
        let parts =
            [(base, self.cards[self.rank].size, on_gpu), (own_board, Board::size(ranks), false)];
        let regions: Option<Vec<_>> = mapping
            .as_ref()
            .and_then(|_| parts.into_iter().filter(|_| !near).map(register).collect());
        let outsets =
            self.communicator.gather(regions.as_ref().map_or_else(Outset::default, |regions| {
                let keys = [0, 1].map(|at| regions.get(at).map_or(0, |region| region.key().0));
                Outset { mapping: start, base, keys }
            }))?;
        let all_can = outsets.iter().all(|outset| outset.mapping != 0);
        let (Some(mapping), Some(regions), true) = (mapping, regions, all_can) else {
            return Ok(None);
        };

        // SAFETY: the address is that of a zeroed board in the mapping, which the window keeps.
        let board_at = |address| unsafe { &*ptr::with_exposed_provenance::<Board>(address) };
        let mut processes = processes.into_iter().flatten();
        let target = |rank: usize| {
            let (Card { size, unit, .. }, theirs) = (self.cards[rank], outsets[rank]);
            let (route, base) = match boards[rank] {
                _ if rank == self.rank && on_gpu => (Route::Far, 0),
                _ if rank == self.rank => (Route::Mapped, base),
                Some(_) if self.is_allocated() => {
                    (Route::Mapped, theirs.base - theirs.mapping + start)
                }
                board => match board.and_then(|_| processes.next()) {
                    Some(process) => (Route::Copied(process), theirs.base),
                    None => (Route::Far, 0),
                },
            };
            let is_plain = !matches!(self.memory, Memory::Dynamic) && !mpi().devices.are_present();
            Target {
                direct: if is_plain && matches!(route, Route::Mapped) { size } else { 0 },
                rank,
                route,
                base,
                size,
                unit,
                board: boards[rank].filter(|_| !on_gpu).map(board_at),
                access: Default::default(),
                misses: Default::default(),
                link: Link::new(theirs.keys),
                attachments: Mutex::new(Vec::new()),
            }
        };
        let window = Box::new(Window {
            module: MODULE,
            rank: self.rank,
            targets: (0..ranks).map(target).collect(),
            group: self.group,
            near,
            fenced: false.into(),
            locked_all: false.into(),
            barriers: 0.into(),
            breaths: 0.into(),
            started: Mutex::new(None),
            posted: Mutex::new(None),
            batch: Mutex::new(Default::default()),
            unlisted: matches!(self.memory, Memory::Dynamic).then(|| Mutex::new(Vec::new())),
            own_board: board_at(own_board),
            regions,
            _mapping: mapping,
        });
        if window.targets.iter().any(|target| matches!(target.route, Route::Copied(_))) {
            // SAFETY: it is in a box, which is dropped only after `close`.
            unsafe { desk::open(&window) };
        }
        Ok(Some((window, base)))
    }
}

impl Window {
    /// Waits until no rank can touch the window any more. After an error one still may, so then it
    /// must be kept.
    pub fn close(&self) -> Result<()> {
        self.settle()?;
        desk::close(self);
        self.regions.iter().for_each(Region::withdraw);
        wait_until(|| self.regions.iter().all(Region::is_released));
        Ok(())
    }
}
