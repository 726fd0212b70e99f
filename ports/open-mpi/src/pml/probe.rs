//! Looking for a message without receiving it, and claiming it for a later receive.

use std::ffi::c_int;

use prepost::{Endpoint, Error, Filter};

use super::{route, wait::TURNS};
use crate::{
    code::{Result, boundary},
    mpi::{
        communicator::Communicator,
        mpi,
        request::{Message, Status},
    },
    runtime::{Runtime, has_left, idle_turn, with},
    witness::{Wait, Waiting},
};

/// A way to look: it polls once if it finds nothing.
type Look<T> = fn(&mut Endpoint, Filter) -> prepost::Result<Option<T>>;

impl Runtime {
    #[cold]
    fn probe_failed(&mut self, error: Error) -> Result<()> {
        if !has_left(&error) {
            return Err(self.peers.report(&error));
        }
        self.peers.keep_vigil(error);
        Ok(())
    }
}

/// A program may do nothing but probe, so one that finds nothing moves all else.
#[inline(always)]
fn once<T>(look: Look<T>, filter: Filter) -> Result<Option<T>> {
    let mut misses = 0;
    let found = with(|runtime| {
        let found = look(runtime.matching(), filter)
            .or_else(|error| runtime.probe_failed(error).map(|()| None))?;
        misses = runtime.pml.misses.wrapping_add(found.is_none().into());
        runtime.pml.misses = misses;
        Ok(found)
    })?;
    if found.is_none() {
        idle_turn(misses);
    }
    Ok(found)
}

#[inline(always)]
fn until_found<T>(look: Look<T>, filter: Filter) -> Result<T> {
    let (mut turns, mut _waiting) = (0u32, None);
    loop {
        if let Some(found) = once(look, filter)? {
            return Ok(found);
        }
        turns = turns.saturating_add(1);
        if turns == TURNS {
            // A claim that fails leaves no trace in the engine's report, and a probe does.
            once(Endpoint::probe, filter)?;
            _waiting = Some(Waiting::begin(Wait::Probe));
        }
    }
}

fn message_of(
    claim: prepost::Claim,
    communicator: &Communicator,
    out: Option<&mut Status>,
) -> *mut Message {
    let status = route::status(&claim.envelope());
    status.give(out);
    communicator.object.retain();
    Box::into_raw(Box::new(Message::new(communicator.into(), claim.to_bits(), &status)))
}

pub extern "C" fn look(
    source: c_int,
    tag: c_int,
    communicator: &Communicator,
    matched: &mut c_int,
    out: Option<&mut Status>,
) -> c_int {
    boundary(|| {
        *matched = 0;
        if let Some(envelope) = once(Endpoint::probe, route::filter(communicator, source, tag)?)? {
            *matched = 1;
            route::status(&envelope).give(out);
        }
        Ok(())
    })
}

pub extern "C" fn block(
    source: c_int,
    tag: c_int,
    communicator: &Communicator,
    out: Option<&mut Status>,
) -> c_int {
    boundary(|| {
        let envelope = until_found(Endpoint::probe, route::filter(communicator, source, tag)?)?;
        route::status(&envelope).give(out);
        Ok(())
    })
}

pub extern "C" fn look_and_claim(
    source: c_int,
    tag: c_int,
    communicator: &Communicator,
    matched: &mut c_int,
    message: &mut *mut Message,
    out: Option<&mut Status>,
) -> c_int {
    boundary(|| {
        (*matched, *message) = (0, mpi().message_null.cast());
        if let Some(claim) = once(Endpoint::claim, route::filter(communicator, source, tag)?)? {
            (*matched, *message) = (1, message_of(claim, communicator, out));
        }
        Ok(())
    })
}

pub extern "C" fn block_and_claim(
    source: c_int,
    tag: c_int,
    communicator: &Communicator,
    message: &mut *mut Message,
    out: Option<&mut Status>,
) -> c_int {
    boundary(|| {
        let claim = until_found(Endpoint::claim, route::filter(communicator, source, tag)?)?;
        *message = message_of(claim, communicator, out);
        Ok(())
    })
}
