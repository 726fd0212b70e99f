//! Long puts and gets in a single copy.
//!
//! Where a CPU copies, nothing but the target can check a key or stop an access. So the initiator
//! opens its own buffer, and the target copies. An adapter does both, so there the initiator
//! transfers, and once it has the key the target's CPU takes no part: see [`Step`]. On a
//! [`stream`], whichever end has the bytes writes them.
#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU8, Ordering},
};

use smallvec::{SmallVec, smallvec};

use super::{
    SERVING, SHORT, TOKEN, Turn, WINDOW,
    keys::{Lookup, Name},
    operations::{Kind, Leg, Op, Stage},
    stream,
};
use crate::{
    Rights, Segment, SingleCopy,
    channel::Channel,
    error::Fault,
    ids::LinkId,
    protocol::Shared,
    rail::{Abilities, Access, Rail, Transfer},
    wire::{Direct, Extent, Remote},
};

/// How far an adapter has got with an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// It reads the key's sign.
    Checking,
    /// The region was not withdrawn. That may be old news, so the rest of the poll, which may
    /// bring a recall, comes first.
    Cleared,
    /// It moves the bytes.
    Copying,
    /// It reads the sign again, after a put. An adapter acknowledges a write that has not reached
    /// memory yet, but answers a read only when all writes before it have.
    Flushing,
}

/// Where signs are read to, for each operation of a link's window. They last until it is closed.
pub(super) type Signs = BTreeMap<LinkId, Vec<AtomicU8>>;

fn sign(signs: &mut Signs, link: LinkId, number: u32) -> &AtomicU8 {
    let window = signs.entry(link).or_insert_with(|| (0..WINDOW).map(|_| 0.into()).collect());
    &window[number as usize % WINDOW]
}

/// What a put or a get does to the region.
pub(super) fn on_region(put: bool) -> (Rights, Access) {
    if put { (Rights::Write, Access::Write) } else { (Rights::Read, Access::Read) }
}

/// What it does to the initiator's buffer.
fn on_buffer(put: bool) -> Access {
    on_region(!put).1
}

/// Whether transfers need no help from the far CPU. A stream socket can write but not read, and
/// the end of its write says only that the bytes have left.
pub(super) fn is_adapter(abilities: Abilities) -> bool {
    abilities.read && abilities.write && !target_copies(abilities)
}

/// Whether the target's CPU makes the copy, which it does under the table's lock.
pub(super) fn target_copies(abilities: Abilities) -> bool {
    abilities.cpu_copies || abilities.to_self
}

/// Whether the `single_copy` setting allows a transfer in that direction.
pub(super) fn is_allowed<R>(shared: &Shared<R>, access: Access) -> bool {
    let mode = shared.transport.settings.single_copy;
    mode == SingleCopy::Auto
        || mode == if access == Access::Read { SingleCopy::Read } else { SingleCopy::Write }
}

/// The target's side of [`Direct::Copy`]. Says whether the bytes have moved.
pub(super) fn copy<R: Rail>(
    shared: &mut Shared<R>,
    channel: &mut Channel,
    extent: Extent,
    put: bool,
    buffer: Remote,
) -> bool {
    let access = on_buffer(put);
    if !target_copies(channel.abilities) || !is_allowed(shared, access) || extent.len == 0 {
        return false;
    }
    // SAFETY: the part allows the copy until the closure returns, and by then a CPU has made it.
    let transfer = |part| unsafe {
        shared.transport.rails.transfer(channel.link, access, &[part], buffer, TOKEN)
    };
    let moved =
        shared.one_sided.regions.access(extent, on_region(put).0, transfer) == Ok(Transfer::Done);
    if moved {
        shared.counters.one_sided.served += 1;
        channel.bytes_sent += if put { 0 } else { extent.len };
    }
    moved
}

impl<R: Rail> Turn<'_, R> {
    /// Sets an operation of the window on its way: in a single copy if possible, else in packets.
    pub(super) fn begin(&mut self, number: u32) {
        match self.try_begin(number) {
            Some(Stage::Moving(link, step)) => self.take_step(number, link, step),
            Some(_) => {}
            None => self.state.operations.send_in_packets(number),
        }
    }

    fn try_begin(&mut self, number: u32) -> Option<Stage> {
        let Self { shared, connection, state } = self;
        let op = state.operations.get(number)?;
        let (put, extent, len) = (op.kind == Kind::Put, op.extent, op.len());
        if len <= connection.outbound.eager_limit().max(SHORT)
            || op.borrowed
            || shared.requests[op.request?.id()].memory().is_packed()
            || !(put || op.kind == Kind::Get)
        {
            return None;
        }
        let &Channel { link, abilities, .. } = connection.channels.first()?;
        let streams = stream::is_stream(abilities);
        let access = if target_copies(abilities) { on_buffer(put) } else { on_region(put).1 };
        let access = if streams { Access::Write } else { access };
        let offered = if access == Access::Read { abilities.read } else { abilities.write };
        if !(is_adapter(abilities) || streams || (target_copies(abilities) && offered))
            || !is_allowed(shared, access)
        {
            return None;
        }
        let (memory, rails) =
            (shared.requests[op.request?.id()].memory(), &mut shared.transport.rails);
        if streams && put {
            let buffer = Remote::default();
            state.outbox.notify(link, Direct::Copy { op: number, extent, put, buffer });
            op.stage = Stage::Streaming(link, Leg::Room);
            return Some(op.stage);
        }
        if streams || target_copies(abilities) {
            // SAFETY: the buffer is not borrowed, and is pinned until `Copied` or the link's end.
            let buffer = unsafe { rails.expose(link, memory.contiguous(0, len)?, access) }?;
            state.outbox.notify(link, Direct::Copy { op: number, extent, put, buffer });
            (op.stage, op.pin) =
                (Stage::Exposed(link, buffer), Some(shared.requests.pin(op.request?.id())));
            return Some(op.stage);
        }
        let name = Name { link, key: extent.key, put };
        op.stage = match state.keys.look_up(name, extent, &mut state.outbox)? {
            Lookup::Asked => Stage::Keyless(link),
            Lookup::Open => {
                state.keys.use_key(name);
                op.pin = Some(shared.requests.pin(op.request?.id()));
                Stage::Moving(link, Step::Checking)
            }
        };
        Some(op.stage)
    }

    /// Has the adapter begin `step`.
    fn take_step(&mut self, number: u32, link: LinkId, step: Step) {
        let Some(op) = self.state.operations.get(number) else { return };
        op.stage = Stage::Moving(link, step);
        let name = Name { link, key: op.extent.key, put: op.kind == Kind::Put };
        let (access, local, remote): (_, SmallVec<[Segment; 2]>, _) =
            match (step, self.state.keys.opening(name), op.request) {
                (Step::Cleared, ..) => return self.state.cleared.push(number),
                (Step::Copying, Some((opening, false)), Some(request)) => {
                    let address = opening.region.address.wrapping_add(op.extent.offset);
                    let pieces =
                        self.shared.requests[request.id()].memory().range(0, op.len()).collect();
                    (on_region(name.put).1, pieces, Remote { address, ..opening.region })
                }
                (Step::Checking | Step::Flushing, Some((opening, _)), _) => {
                    let ptr = sign(&mut self.shared.one_sided.signs, link, number).as_ptr();
                    (Access::Read, smallvec![Segment { ptr, len: 1 }], opening.sign)
                }
                _ => return self.ended(number, false),
            };
        // SAFETY: the buffer is not borrowed, and is pinned until the transfer or the link ends.
        // The room for signs lasts as long as the link.
        unsafe { self.transfer(number, link, access, &local, remote) }
    }

    /// Has the rail move bytes for the operation `number`, which goes on when it has.
    ///
    /// # Safety
    /// As for [`Rail::transfer`].
    unsafe fn transfer(
        &mut self,
        number: u32,
        link: LinkId,
        access: Access,
        local: &[Segment],
        remote: Remote,
    ) {
        let token = number & !SERVING | TOKEN;
        // SAFETY: the caller's promise is passed on.
        match unsafe { self.shared.transport.rails.transfer(link, access, local, remote, token) } {
            Transfer::Pending => {}
            over => self.transferred(token, over == Transfer::Done),
        }
    }

    /// Begins to move the bytes of the operations that are cleared. Says whether there were any.
    pub(super) fn move_cleared(&mut self) -> bool {
        let any = !self.state.cleared.is_empty();
        for number in std::mem::take(&mut self.state.cleared) {
            // A link without a channel is about to be closed, which sends its operations in packets.
            if let Some(&mut Op { stage: Stage::Moving(link, Step::Cleared), .. }) =
                self.state.operations.get(number)
                && self.connection.position(link).is_some()
            {
                self.take_step(number, link, Step::Copying);
            }
        }
        any
    }

    /// Goes on with the operations that were waiting for a key.
    pub(super) fn resume(&mut self) {
        for number in self.state.operations.window() {
            if self
                .state
                .operations
                .get(number)
                .is_some_and(|op| matches!(op.stage, Stage::Keyless(_)))
            {
                self.begin(number);
            }
        }
    }

    /// The target of a put has opened `room` for it.
    pub(super) fn fill_room(
        &mut self,
        link: LinkId,
        number: u32,
        room: Remote,
    ) -> Result<(), Fault> {
        let op = self.state.operations.get(number);
        let op = op.filter(|op| op.stage == Stage::Streaming(link, Leg::Room));
        let op = op.ok_or_else(|| Fault::protocol("room for a put that did not ask for any"))?;
        let Some(request) = op.request else { return Ok(()) };
        op.stage = Stage::Streaming(link, Leg::Write);
        op.pin = Some(self.shared.requests.pin(request.id()));
        let pieces: SmallVec<[Segment; 2]> =
            self.shared.requests[request.id()].memory().range(0, op.len()).collect();
        // SAFETY: the buffer is not borrowed, and is pinned until the answer or the link's end.
        unsafe { self.transfer(number, link, Access::Write, &pieces, room) };
        Ok(())
    }

    /// The answer to [`Direct::Copy`] has come over `link`.
    pub(super) fn copied(&mut self, link: LinkId, number: u32, moved: bool) -> Result<(), Fault> {
        match self.state.operations.get(number).map(|op| op.stage) {
            Some(Stage::Exposed(on, _) | Stage::Streaming(on, Leg::Room | Leg::Answer))
                if on == link =>
            {
                self.ended(number, moved);
                Ok(())
            }
            _ => Err(Fault::protocol("the end of a copy that it was not asked for")),
        }
    }

    pub(super) fn transferred(&mut self, token: u32, moved: bool) {
        let number = self.state.operations.number_of(token);
        if let Some(Op { stage: Stage::Streaming(link, leg @ Leg::Write), .. }) =
            self.state.operations.get(number)
        {
            *leg = Leg::Answer;
            return self.state.outbox.notify(*link, Direct::Filled { op: number, moved });
        }
        let Some(&mut Op { stage: Stage::Moving(link, step), kind, extent, .. }) =
            self.state.operations.get(number)
        else {
            return;
        };
        let put = kind == Kind::Put;
        match step {
            Step::Checking if moved => {
                if sign(&mut self.shared.one_sided.signs, link, number).load(Ordering::Acquire) != 0
                {
                    self.state
                        .keys
                        .recalled(Name { link, key: extent.key, put }, &mut self.state.outbox);
                }
                self.take_step(number, link, Step::Cleared);
            }
            Step::Copying if moved && put => {
                self.take_step(number, link, Step::Flushing);
            }
            _ => self.ended(number, moved),
        }
    }

    /// A single copy is over, and has either moved the bytes or left them to packets.
    fn ended(&mut self, number: u32, moved: bool) {
        let Self { shared, connection, state } = self;
        let Some(op) = state.operations.get(number) else { return };
        let put = op.kind == Kind::Put;
        let link = match op.stage {
            Stage::Exposed(link, buffer) => {
                shared.transport.rails.unexpose(link, buffer);
                link
            }
            Stage::Moving(link, _) => {
                state.keys.release(Name { link, key: op.extent.key, put }, &mut state.outbox);
                link
            }
            Stage::Streaming(link, _) => link,
            _ => return,
        };
        op.pin.take().into_iter().for_each(|pin| shared.requests.unpin(pin));
        if !moved {
            crate::log!(
                debug,
                "a one-sided operation on {} falls back to packets",
                connection.peer
            );
            return state.operations.send_in_packets(number);
        }
        op.stage = Stage::Done(None);
        shared.counters.one_sided.single_copy += 1;
        if put && let Some(at) = connection.position(link) {
            connection.channels[at].bytes_sent += op.extent.len;
        }
    }
}
