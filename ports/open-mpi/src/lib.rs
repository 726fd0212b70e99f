//! Open MPI components that run a stock Open MPI on the engine.
//!
//! - `mpi` is what we know of Open MPI: its layouts, its symbols, and the check that they fit.
//! - `runtime` is the process's one endpoint, with its lock, its progress and its peers.
//! - `pml` is the point-to-point component, and `osc` the one-sided.
//! - `witness` tells `prepost why` what a stalled rank is blocked on.
//!
//! `README.md` describes them.
#![allow(unsafe_code)]

mod code;
mod log;
mod mpi;
mod osc;
mod pml;
mod runtime;
mod witness;
