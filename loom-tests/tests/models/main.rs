//! The models. No thread in them waits: each tries a fixed number of times, and what is left over
//! is finished after the join. So loom explores every interleaving, with no bound on preemption.

mod credits;
mod gates;
mod loans;
mod queues;
mod rings;
mod sleep;
mod weakening;
