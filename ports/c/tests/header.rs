//! Keeps `prepost.h` true to the library. `BLESS=1 cargo test -p prepost-c` writes it anew.

use std::{env, fs, path::Path};

#[test]
fn the_header_is_what_the_source_generates() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let (mut generated, header) = (Vec::new(), root.join("include/prepost.h"));
    builder.generate().unwrap().write(&mut generated);
    if env::var_os("BLESS").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(fs::read(header).unwrap() == generated, "run BLESS=1 cargo test -p prepost-c");

    let text = String::from_utf8(generated).unwrap();
    let calls = text.split("extern \"C\" {").nth(1).unwrap().split("\n\n");
    let calls: Vec<_> = calls.filter(|block| block.contains(");")).collect();
    assert!(calls.len() > 50);
    calls.iter().for_each(|call| assert!(call.starts_with("// "), "no comment on {call}"));
}
