//! The limit on open descriptors, of which each connected peer takes one or two.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Some programs close every descriptor up to the limit, which a container may set in the billions.
const ENOUGH: u64 = 1 << 17;

/// Raises this process's soft limit, which is usually 1,024, towards the hard one.
pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(ENOUGH, |hard| hard.min(ENOUGH));
    if current.is_some_and(|soft| soft < wanted) {
        // If this fails, the error of the connection that lacks a descriptor names the limit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
