//! An endpoint's life apart from its traffic: binding, enabling, options, cancelling and closing.

use std::{ffi::c_int, sync::Arc};

use super::{
    Endpoint, State, atomic, completion::COUNTED, messages, neighbours, operation::Operation, rma,
};
use crate::{
    address_vector::AddressVector,
    c::{give, table, unsupported},
    counter::Counter,
    domain::Domain,
    errno::{Errno, Result},
    fabric::Events,
    info::{RX_FLAGS, TX_FLAGS},
    object::{Kind, Other, Shared, calls},
    queue::Queue,
    sys::*,
};

impl Kind for Endpoint {
    type Handle = fid_ep;
    const CLASS: u32 = FI_CLASS_EP;

    fn handle(&self, fid: fid) -> fid_ep {
        fid_ep {
            fid,
            ops: table(&OPTIONS),
            cm: table(&NAMES),
            msg: table(&messages::UNTAGGED),
            rma: table(&rma::CALLS),
            tagged: table(&messages::TAGGED),
            atomic: table(&atomic::CALLS),
            collective: table(&COLLECTIVES),
        }
    }

    /// Dropping the engine, once the last owner is gone, delivers what was injected.
    fn close(endpoint: &Shared<Self>) -> Result<()> {
        neighbours::remove(endpoint);
        let State { reports, vector, .. } = &*endpoint.state();
        let queues = [&reports.tx, &reports.rx].into_iter().flat_map(|outlet| &outlet.queue);
        queues.for_each(|queue| queue.endpoints.remove(endpoint));
        reports.counters.iter().flatten().for_each(|counter| counter.endpoints.remove(endpoint));
        vector.iter().for_each(|vector| vector.endpoints.remove(endpoint));
        endpoint.domain.endpoints.remove(endpoint);
        Ok(())
    }

    fn bind(endpoint: &Shared<Self>, other: Other, flags: u64) -> Result<()> {
        let state = &mut *endpoint.state();
        Errno::BAD_STATE.unless(!state.enabled)?;
        let ours = |domain: &Shared<Domain>| {
            Errno::WRONG_DOMAIN.unless(Arc::ptr_eq(domain, &endpoint.domain))
        };
        if let Some(queue) = &other.get::<Queue>() {
            ours(&queue.domain)?;
            state.bind_queue(queue, flags)?;
            queue.endpoints.add(endpoint);
        } else if let Some(counter) = &other.get::<Counter>() {
            ours(&counter.domain)?;
            state.bind_counter(counter, flags)?;
            counter.endpoints.add(endpoint);
        } else if let Some(vector) = &other.get::<AddressVector>() {
            ours(&vector.domain)?;
            Errno::INVALID.unless(state.vector.is_none())?;
            state.vector = Some(vector.clone());
            vector.endpoints.add(endpoint);
        } else {
            Errno::INVALID.unless(other.get::<Events>().is_some())?;
        }
        Ok(())
    }

    unsafe fn control(&self, command: u32, argument: Opaque) -> Result<()> {
        let state = &mut *self.state();
        match command {
            FI_ENABLE => state.enable(),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                // SAFETY: these commands point to flags.
                let flags = unsafe { argument.cast::<u64>().as_mut() }.ok_or(Errno::INVALID)?;
                state.default_flags(flags, command == FI_SETOPSFLAG)
            }
            _ => Err(Errno::UNSUPPORTED),
        }
    }
}

impl State {
    fn bind_queue(&mut self, queue: &Shared<Queue>, flags: u64) -> Result<()> {
        let directions = flags & !FI_SELECTIVE_COMPLETION;
        Errno::BAD_FLAGS.unless(directions != 0 && directions & !(FI_SEND | FI_RECV) == 0)?;
        let outlets = [(FI_SEND, &mut self.reports.tx), (FI_RECV, &mut self.reports.rx)];
        let chosen: Vec<_> = outlets.into_iter().filter(|(way, _)| flags & way != 0).collect();
        Errno::INVALID.unless(chosen.iter().all(|(_, outlet)| outlet.queue.is_none()))?;
        for (_, outlet) in chosen {
            outlet.queue = Some(queue.clone());
            outlet.forced = if flags == directions { FI_COMPLETION } else { 0 };
        }
        Ok(())
    }

    fn bind_counter(&mut self, counter: &Shared<Counter>, flags: u64) -> Result<()> {
        Errno::BAD_FLAGS.unless(flags != 0 && flags & !COUNTED.iter().sum::<u64>() == 0)?;
        Errno::INVALID.unless(flags & self.reports.counted == 0)?;
        self.reports.counted |= flags;
        for (kind, slot) in COUNTED.iter().zip(&mut self.reports.counters) {
            if flags & kind != 0 {
                *slot = Some(counter.clone());
            }
        }
        Ok(())
    }

    fn enable(&mut self) -> Result<()> {
        let vector = self.vector.clone().ok_or(Errno::NO_ADDRESS_VECTOR)?;
        Errno::NO_QUEUE
            .unless(self.reports.tx.queue.is_some() || self.reports.rx.queue.is_some())?;
        self.enabled = true;
        vector.for_each(|number, address| self.learn(number, address))
    }

    /// Reads or sets the default flags of the direction that `flags` names.
    fn default_flags(&mut self, flags: &mut u64, set: bool) -> Result<()> {
        let direction = *flags & (FI_SEND | FI_RECV);
        let (defaults, allowed) = match direction {
            FI_SEND => (&mut self.tx_flags, TX_FLAGS),
            FI_RECV => (&mut self.rx_flags, RX_FLAGS),
            _ => return Err(Errno::INVALID),
        };
        if set {
            Errno::BAD_FLAGS.unless(*flags & !(allowed | direction) == 0)?;
            *defaults = *flags & allowed;
        } else {
            *flags = *defaults;
        }
        Ok(())
    }
}

#[allow(clippy::needless_update)]
static OPTIONS: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel: Some(cancel),
    getopt: Some(get_option),
    setopt: Some(set_option),
    tx_ctx: unsupported(),
    rx_ctx: unsupported(),
    rx_size_left: unsupported(),
    tx_size_left: unsupported(),
    // SAFETY: it is such a table.
    ..unsafe { crate::c::later_calls() }
};

static NAMES: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: unsupported(),
    getname: Some(name),
    getpeer: unsupported(),
    connect: unsupported(),
    listen: unsupported(),
    accept: unsupported(),
    reject: unsupported(),
    shutdown: unsupported(),
    join: unsupported(),
};

static COLLECTIVES: fi_ops_collective = fi_ops_collective {
    size: size_of::<fi_ops_collective>(),
    barrier: unsupported(),
    broadcast: unsupported(),
    alltoall: unsupported(),
    allreduce: unsupported(),
    allgather: unsupported(),
    reduce_scatter: unsupported(),
    reduce: unsupported(),
    scatter: unsupported(),
    gather: unsupported(),
    msg: unsupported(),
    barrier2: unsupported(),
};

fn require_min_free(level: c_int, option: c_int) -> Result<()> {
    Errno::NO_OPTION
        .unless((level as u32, option as u32) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV))
}

calls! {
    Endpoint, fid;

    fn cancel(endpoint, context: Opaque) -> isize {
        let state = &mut *endpoint.state();
        if context.is_null() {
            return Ok(());
        }
        // An operation that has finished already has its entry.
        if let Some(request) = state.engine.find_request(|&it| Operation::from(it).context == context) {
            state.engine.cancel(request)?;
            // The engine may have given it up already, with its peer.
            state.report();
        }
        state.cancel_stranded(context);
        Ok(())
    }

    fn get_option(endpoint, level: c_int, option: c_int, value: Opaque, room: *mut usize) -> c_int {
        require_min_free(level, option)?;
        Errno::TOO_SMALL.unless(give(&endpoint.state().min_free.to_ne_bytes(), value, &mut *room))
    }

    fn set_option(endpoint, level: c_int, option: c_int, value: Input, len: usize) -> c_int {
        require_min_free(level, option)?;
        Errno::INVALID.unless(len == size_of::<usize>())?;
        endpoint.state().min_free = value.cast::<usize>().read_unaligned();
        Ok(())
    }

    fn name(endpoint, buffer: Opaque, room: *mut usize) -> c_int {
        let address = endpoint.state().engine.address();
        Errno::TOO_SMALL.unless(give(address.as_bytes(), buffer, &mut *room))
    }
}
