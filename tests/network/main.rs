//! The TCP rails and the handshake, over loopback and between network namespaces.

mod bare;
#[path = "../common/mod.rs"]
mod common;
mod delivery;
mod handshake;
#[cfg(feature = "cli")]
mod info;
mod jobs;
mod namespaces;
mod old_kernel;
mod secrets;
mod selection;
mod topology;
