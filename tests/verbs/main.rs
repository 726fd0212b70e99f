//! The verbs rail on real devices. `scripts/suites/60-verbs` runs these on Soft-RoCE.
#![allow(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;

mod ends;
mod queues;
mod rings;
mod transfers;

/// The device under test: Soft-RoCE's first, unless `RDMA_DEVICE` names another.
fn device() -> String {
    std::env::var("RDMA_DEVICE").unwrap_or("rxe0".into())
}
