//! Sets how the library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Open MPI unloads a component when one framework closes, while another may still call it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
