//! Opening and closing endpoints, alone or as a rank of a job.

use std::{
    collections::HashMap,
    env,
    ffi::{CString, c_char, c_int},
    io,
    sync::Once,
};

use prepost::{Builder, Endpoint, Error, Job, Lent, PeerId, Region, Result};
use tracing::level_filters::LevelFilter;

use crate::{
    handles::{self, perform},
    peers::prepost_peer,
    status::{guarded, prepost_status},
    structs::{deadline, offer, out, string},
};

/// One end of any number of conversations.
pub struct prepost_endpoint;

/// What a handle stands for.
pub struct State {
    pub endpoint: Endpoint,
    job: Option<Job>,
    pub regions: HashMap<u64, Region>,
    /// The payloads that the caller has, by their requests.
    pub loans: HashMap<u64, Lent>,
    /// The texts of the failed completions that were handed out last.
    pub failures: Vec<CString>,
    /// That of the last peer event.
    pub event: CString,
}

/// The library has a copy of `tracing` to itself, so this takes nothing from the program.
fn start_log() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let named = env::var("PREPOST_LOG").ok().filter(|name| !name.trim().is_empty());
        let level = named.and_then(|name| name.trim().parse().ok()).unwrap_or(LevelFilter::WARN);
        let log = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr);
        let _ = tracing::subscriber::set_global_default(log.finish());
    });
}

unsafe fn configured(mut builder: Builder, mut list: *const *const c_char) -> Result<Builder> {
    while !list.is_null() && !list.read().is_null() {
        let text = string(list.read())?;
        let Some((name, value)) = text.split_once('=') else {
            return Err(Error::Setting(format!("{text:?} is not of the form name=value").into()));
        };
        builder = match name.trim_end().strip_suffix('?') {
            Some(name) => builder.set_default(name.trim(), value),
            None => builder.set(name.trim(), value),
        };
        list = list.add(1);
    }
    Ok(builder.port("c"))
}

unsafe fn open(
    settings: *const *const c_char,
    handle: *mut *mut prepost_endpoint,
    joins: bool,
) -> prepost_status {
    guarded(|| {
        let handle = out(handle)?.write(std::ptr::null_mut());
        start_log();
        let builder = if joins { Job::builder() } else { Endpoint::builder() };
        let mut endpoint = configured(builder, settings)?.open()?;
        let job = joins.then(|| Job::join(&mut endpoint)).transpose()?;
        let (regions, loans, failures, event) = Default::default();
        *handle = handles::admit(State { endpoint, job, regions, loans, failures, event })?;
        Ok(())
    })
}

/// Opens an endpoint. `settings` is NULL, or a list that ends with NULL. An entry such as
/// "budget=8MiB" overrides the variable PREPOST_BUDGET, and "budget?=8MiB" gives way to it.
/// `prepost settings` lists them all. Warnings go to standard error, as PREPOST_LOG allows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_open(
    settings: *const *const c_char,
    endpoint: *mut *mut prepost_endpoint,
) -> prepost_status {
    open(settings, endpoint, false)
}

/// As prepost_open(), and waits for every rank of the job to do the same. A process can do so once.
/// It works under `prepost run`, MPICH's `mpiexec` and `srun --mpi=pmi2`. A process that no launcher
/// started is a job of one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_join(
    settings: *const *const c_char,
    endpoint: *mut *mut prepost_endpoint,
) -> prepost_status {
    open(settings, endpoint, true)
}

/// Waits until all that was sent has been delivered, and frees the endpoint with its requests,
/// regions and loans, whatever the result. An error means that something may not have arrived.
/// After PREPOST_SYSTEM, a peer that was stopped in mid-copy may still touch an open request's buffer.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_close(endpoint: *mut prepost_endpoint, timeout: i64) -> prepost_status {
    guarded(|| {
        // The job and the regions outlast the endpoint.
        let state = *handles::remove(endpoint)?;
        state.endpoint.close(deadline(timeout))
    })
}

impl State {
    fn job(&self) -> Result<&Job> {
        self.job.as_ref().ok_or(Error::Invalid("the endpoint is not from prepost_join"))
    }
}

/// This process's rank in its job, and the number of ranks. Either pointer may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_job(
    endpoint: *mut prepost_endpoint,
    rank: *mut c_int,
    size: *mut c_int,
) -> prepost_status {
    perform(endpoint, |state| {
        offer(rank, state.job()?.rank() as c_int);
        offer(size, state.job()?.size() as c_int);
        Ok(())
    })
}

/// The peer that has `rank` in the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_peer_of(
    endpoint: *mut prepost_endpoint,
    rank: c_int,
    peer: *mut prepost_peer,
) -> prepost_status {
    perform(endpoint, |state| {
        let found = state.job()?.peers().get(rank as usize);
        out(peer)?.write(found.ok_or(Error::Invalid("the job has no such rank"))?.to_bits());
        Ok(())
    })
}

/// The rank that `peer` has in the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prepost_rank_of(
    endpoint: *mut prepost_endpoint,
    peer: prepost_peer,
    rank: *mut c_int,
) -> prepost_status {
    perform(endpoint, |state| {
        let found = state.job()?.rank_of(PeerId::from_bits(peer));
        out(rank)?.write(found.ok_or(Error::Invalid("the peer is not of this job"))? as c_int);
        Ok(())
    })
}
