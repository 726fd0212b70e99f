//! The simulated rail, and the two commands that are built on it.

#[cfg(feature = "cli")]
mod command;
#[cfg(feature = "cli")]
mod lab;
mod rail;
mod revoking;
mod scene;
#[cfg(feature = "cli")]
mod seeds;
