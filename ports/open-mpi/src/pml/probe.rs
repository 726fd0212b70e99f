//! Looking for a message without receiving it, and claiming it for a later receive.

use std::ffi::c_int;

use prepost::{Claim, Endpoint, Envelope, Error, Filter};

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

/// What a probe or a matched probe finds. A function that is passed instead is not inlined.
trait Found: Sized {
    /// Polls once if there is nothing.
    fn look(engine: &mut Endpoint, filter: Filter) -> prepost::Result<Option<Self>>;
}

impl Found for Envelope {
    #[inline(always)]
    fn look(engine: &mut Endpoint, filter: Filter) -> prepost::Result<Option<Self>> {
        engine.probe(filter)
    }
}

impl Found for Claim {
    fn look(engine: &mut Endpoint, filter: Filter) -> prepost::Result<Option<Self>> {
        engine.claim(filter)
    }
}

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
fn once<T: Found>(filter: Filter) -> Result<Option<T>> {
    let mut misses = 0;
    let found = with(
        #[inline(always)]
        |runtime| {
            match T::look(runtime.matching(), filter) {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => {}
                Err(error) => runtime.probe_failed(error)?,
            }
            misses = runtime.pml.misses.wrapping_add(1);
            runtime.pml.misses = misses;
            Ok(None)
        },
    )?;
    if found.is_none() {
        idle_turn(misses);
    }
    Ok(found)
}

#[inline(always)]
fn until_found<T: Found>(filter: Filter) -> Result<T> {
    let (mut turns, mut _waiting) = (0u32, None);
    loop {
        if let Some(found) = once(filter)? {
            return Ok(found);
        }
        turns = turns.saturating_add(1);
        if turns == TURNS {
            // A claim that fails leaves no trace in the engine's report, and a probe does.
            once::<Envelope>(filter)?;
            _waiting = Some(Waiting::begin(Wait::Probe));
        }
    }
}

fn message_of(claim: Claim, communicator: &Communicator, out: Option<&mut Status>) -> *mut Message {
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
    boundary(
        #[inline(always)]
        || {
            *matched = 0;
            if let Some(envelope) = once(route::filter(communicator, source, tag)?)? {
                *matched = 1;
                route::status(&envelope).give(out);
            }
            Ok(())
        },
    )
}

pub extern "C" fn block(
    source: c_int,
    tag: c_int,
    communicator: &Communicator,
    out: Option<&mut Status>,
) -> c_int {
    boundary(
        #[inline(always)]
        || {
            let envelope = until_found(route::filter(communicator, source, tag)?)?;
            route::status(&envelope).give(out);
            Ok(())
        },
    )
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
        if let Some(claim) = once(route::filter(communicator, source, tag)?)? {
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
        let claim = until_found(route::filter(communicator, source, tag)?)?;
        *message = message_of(claim, communicator, out);
        Ok(())
    })
}
