//! The origin's side of a `desk`: collecting short operations, and having them carried out.

use std::{
    ptr,
    sync::atomic::{
        AtomicU8,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::{Duration, Instant},
};

use prepost::Segment;

use super::{
    Direction,
    desk::{CLAIMED, Desk, FREE, ROOM, Record, SERVED, WAITING, records, serve},
    update::{Action, Operands, Update, copy},
    window::{Target, Window},
};
use crate::code::{Code, Result};

/// The longest operation that goes in a batch.
pub const SHORT: usize = 4096;
/// How long a target has to serve a batch: about what the kernel would take.
const PATIENCE: Duration = Duration::from_micros(2);
const PATIENCE_PER_RECORD: Duration = Duration::from_nanos(100);
/// After so many misses in a row, a target is tried least often: once in two to that power.
const MISSES: u8 = 6;

/// Our operations on one target that have yet to be carried out.
#[derive(Default)]
pub struct Batch {
    rank: usize,
    len: usize,
    count: u32,
    records: Box<[u64]>,
    /// Where results go, and from which byte of the records.
    results: Vec<(Segment, usize)>,
    /// Why an earlier one failed, if no call has said so yet.
    failure: Option<Code>,
}

impl Batch {
    #[inline(always)]
    fn start(&mut self) -> *mut u8 {
        self.records.as_mut_ptr().cast()
    }

    /// # Safety
    /// `records` must be a copy of ours that has been carried out.
    #[inline(always)]
    unsafe fn deliver(&self, records: *const u8) {
        for &(to, at) in &self.results {
            // SAFETY: the caller's promise, and that of whoever gave us the segment.
            unsafe { copy(records.add(at), to.ptr, to.len) };
        }
    }
}

/// How a target has served us lately.
#[derive(Default)]
pub struct Misses {
    in_a_row: AtomicU8,
    /// The batches that it is not offered.
    spared: AtomicU8,
}

impl Window {
    /// Adds a put or a get to the batch.
    ///
    /// # Safety
    /// `local` must be as long as `remote`, at most [`SHORT`], and for a get stay writable until
    /// the batch is [submitted](Self::submit).
    #[inline(always)]
    pub unsafe fn batch_copy(
        &self,
        target: &Target,
        direction: Direction,
        local: &[Segment],
        remote: Segment,
    ) -> Result<()> {
        let fetches = direction == Direction::Get;
        let update = Update { action: if fetches { Action::READ } else { Action::WRITE }, kind: 0 };
        self.add_record(target, update, remote, [fetches, true], |batch, operands| {
            let mut at = if fetches { operands.results } else { operands.values };
            for &piece in local {
                if fetches {
                    let offset = at.addr() - batch.start().addr();
                    batch.results.push((piece, offset));
                } else {
                    // SAFETY: the caller's promise, and the record has room for all pieces.
                    unsafe { copy(piece.ptr, at, piece.len) };
                }
                at = at.wrapping_add(piece.len);
            }
        })
    }

    /// # Safety
    /// As for [`batch_copy`](Self::batch_copy), of each of the operands.
    #[inline(always)]
    pub unsafe fn batch_update(
        &self,
        target: &Target,
        update: Update,
        ours: Operands,
        remote: Segment,
    ) -> Result<()> {
        self.add_record(target, update, remote, [!ours.results.is_null(), false], |batch, room| {
            for (from, to) in [(ours.values, room.values), (ours.comparands, room.comparands)] {
                if !to.is_null() {
                    // SAFETY: the caller's promise, and the record has room.
                    unsafe { copy(from, to, remote.len) };
                }
            }
            if !ours.results.is_null() {
                let offset = room.results.addr() - batch.start().addr();
                batch.results.push((Segment { ptr: ours.results, len: remote.len }, offset));
            }
        })
    }

    #[inline(always)]
    fn add_record(
        &self,
        target: &Target,
        update: Update,
        remote: Segment,
        [fetches, plain]: [bool; 2],
        fill: impl FnOnce(&mut Batch, Operands),
    ) -> Result<()> {
        let (address, len) = (remote.ptr.addr(), remote.len as u32);
        let record =
            Record { address, len, update: [update.action.0, update.kind], fetches, plain };
        let (size, mut batch) = (record.parts(ptr::null_mut()).1.addr(), self.batch.lock());
        if batch.rank != target.rank || batch.len + size > size_of_val(&*batch.records) {
            self.renew(&mut batch, target)?;
        }
        let start = batch.start().wrapping_add(batch.len);
        // SAFETY: there is room for the record, at a multiple of 8.
        unsafe { start.cast::<Record>().write(record) };
        (batch.len, batch.count) = (batch.len + size, batch.count + 1);
        fill(&mut batch, record.parts(start).0);
        Ok(())
    }

    #[inline(never)]
    fn renew(&self, batch: &mut Batch, target: &Target) -> Result<()> {
        if batch.records.is_empty() {
            batch.records = vec![0; ROOM / 8].into();
        }
        self.carry_out(batch)?;
        batch.rank = target.rank;
        Ok(())
    }

    /// Has the batch carried out, and its results delivered.
    #[inline(never)]
    pub fn submit(&self) -> Result<()> {
        let mut batch = self.batch.lock();
        let done = self.carry_out(&mut batch);
        batch.failure.take().map_or(done, Err)
    }

    /// The poll that calls this may be in a wait of the guard's holder.
    #[cold]
    pub fn submit_unasked(&self) {
        if let Some(mut batch) = self.batch.try_lock()
            && batch.len > 0
            && self.targets[batch.rank].board.is_some_and(|board| board.guard.0.load(Relaxed) == 0)
        {
            batch.failure = self.carry_out(&mut batch).err().or(batch.failure);
        }
    }

    #[inline]
    fn carry_out(&self, batch: &mut Batch) -> Result<()> {
        let target = &self.targets[batch.rank];
        let Some(board) = target.board.filter(|_| batch.len > 0) else { return Ok(()) };
        let done = self.offer(target, &board.desk, batch);
        (batch.len, batch.count) = (0, 0);
        batch.results.clear();
        done
    }

    #[inline(never)]
    fn offer(&self, target: &Target, desk: &Desk, batch: &mut Batch) -> Result<()> {
        let (Misses { in_a_row, spared }, records) = (&target.misses, desk.records.get().cast());
        let mut patience = Patience::new(PATIENCE + PATIENCE_PER_RECORD * batch.count);
        let claim = || desk.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok();
        let spare = spared.load(Relaxed);
        spared.store(spare.saturating_sub(1), Relaxed);
        if spare > 0 || !(claim() || patience.until(|| desk.state.load(Relaxed) == FREE && claim()))
        {
            return self.guarded(target, || self.copy_through_kernel(target, batch))?;
        }
        // SAFETY: the desk is ours, and as large as a batch.
        unsafe { ptr::copy_nonoverlapping(batch.start(), records, batch.len) };
        desk.len.store(batch.len as u32, Relaxed);
        desk.state.store(WAITING, Release);
        let is_served = || desk.state.load(Acquire) == SERVED;
        if !patience.until(is_served) {
            let take_back = || {
                desk.state.compare_exchange(WAITING, FREE, Relaxed, Acquire).ok()?;
                Some(self.copy_through_kernel(target, batch))
            };
            if let Some(done) = self.guarded(target, take_back)? {
                let misses = in_a_row.load(Relaxed);
                in_a_row.store(MISSES.min(misses + 1), Relaxed);
                spared.store((1 << misses) - 1, Relaxed);
                return done;
            }
        }
        // SAFETY: the target has served the copy.
        unsafe { batch.deliver(records) };
        desk.state.store(FREE, Release);
        in_a_row.store(0, Relaxed);
        Ok(())
    }

    /// Puts in a row share a system call, and so do gets.
    #[cold]
    fn copy_through_kernel(&self, target: &Target, batch: &mut Batch) -> Result<()> {
        let (mut local, mut remote) = (Vec::new(), Vec::new());
        // SAFETY: these are the batch's bytes.
        let mut records = unsafe { records(batch.start(), batch.len) }.peekable();
        while let Some((record, operands)) = records.next() {
            let memory = record.memory();
            if !record.plain {
                let bytes = &mut vec![0; memory.len];
                // SAFETY: `bytes` and the record's operands are that long.
                self.rewrite(target, &[memory], bytes, record.update().action, |bytes| unsafe {
                    record.update().apply(bytes.as_mut_ptr(), operands, memory.len);
                    Ok(())
                })?;
                continue;
            }
            let (direction, ptr) = match record.fetches {
                true => (Direction::Get, operands.results),
                false => (Direction::Put, operands.values),
            };
            local.push(Segment { ptr, len: memory.len });
            match remote.last_mut() {
                Some(Segment { ptr, len }) if ptr.wrapping_add(*len) == memory.ptr => {
                    *len += memory.len
                }
                _ => remote.push(memory),
            }
            if records.peek().is_none_or(|(next, _)| !next.plain || next.fetches != record.fetches)
            {
                // SAFETY: the local pieces are in the batch, which has fewer than the kernel takes.
                unsafe { self.copy_now(target, direction, &local, &remote)? };
                local.clear();
                remote.clear();
            }
        }
        let start = batch.start();
        // SAFETY: the records have been carried out in place.
        unsafe { batch.deliver(start) };
        Ok(())
    }
}

/// A short wait, whose clock starts only if the first few looks are in vain.
struct Patience {
    limit: Duration,
    since: Option<Instant>,
}

impl Patience {
    fn new(limit: Duration) -> Self {
        Self { limit, since: None }
    }

    /// The target may be waiting at our desk meanwhile.
    #[inline(always)]
    fn until(&mut self, mut done: impl FnMut() -> bool) -> bool {
        loop {
            for _ in 0..16 {
                serve();
                std::hint::spin_loop();
                if done() {
                    return true;
                }
            }
            if self.since.get_or_insert_with(Instant::now).elapsed() > self.limit {
                return false;
            }
        }
    }
}
