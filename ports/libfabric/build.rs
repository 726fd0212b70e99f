//! Generates the bindings from the system's libfabric headers.

use std::{env, error::Error, path::Path};

use bindgen::callbacks::{IntKind, ParseCallbacks};

const HEADERS: &str = "
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
";

/// Flags are 64 bits wide, whatever their value.
#[derive(Debug)]
struct WideFlags;

impl ParseCallbacks for WideFlags {
    fn int_macro(&self, _name: &str, _value: i64) -> Option<IntKind> {
        Some(IntKind::U64)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    bindgen::builder()
        .header_contents("libfabric.h", HEADERS)
        .allowlist_file(".*/rdma/.*")
        .parse_callbacks(Box::new(WideFlags))
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .generate()
        .map_err(|error| format!("{error}; install libfabric's headers (Debian: libfabric-dev)"))?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("libfabric.rs"))?;
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-lib=fabric");
    // libfabric unloads providers at exit, when an endpoint that was never closed may still run.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    Ok(())
}
