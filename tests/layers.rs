//! The rules of the source tree. The table of layers in the manual is the one that counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The row of each module, from the top.
fn layers() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Modules |")).skip(2);
    let cells = table.map_while(|line| line.split('|').nth(1)).enumerate();
    let names = cells.flat_map(|(row, cell)| {
        cell.split('`').skip(1).step_by(2).map(move |it| (it.to_owned(), row))
    });
    names.collect()
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Each file of the library but its tests: its module, its path, and its code without comments.
fn sources() -> Vec<(String, String, String)> {
    let sources = files(root().join("src")).into_iter().filter_map(|file| {
        let path = file.strip_prefix(root().join("src")).unwrap().to_str().unwrap().to_owned();
        let module = path.split(['/', '.']).next().unwrap().to_owned();
        let text = fs::read_to_string(file).unwrap();
        let shipped = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code = shipped.lines().filter(|line| !line.trim().starts_with("//")).collect();
        (module != "bin" && !path.contains("tests")).then_some((module, path, code))
    });
    sources.collect()
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The first name of each path that follows `prefix` in `code`, inside braces too.
fn names_after(code: &str, prefix: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        let (mut depth, mut starts) = (0, vec![0]);
        for (at, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (c, depth) {
                (_, 0) => break,
                ('{' | ',', 1) => starts.push(at + 1),
                _ => {}
            }
        }
        let first =
            |at: usize| rest[at..].trim_start().chars().take_while(|&c| is_in_name(c)).collect();
        names.extend(starts.into_iter().map(first).filter(|name: &String| !name.is_empty()));
    }
    names
}

/// The imports in `code`, of a file `depth` modules deep, that do not lead down from `module`.
fn upward(module: &str, depth: usize, code: &str) -> Vec<String> {
    let layers = layers();
    let lib = fs::read_to_string(root().join("src/lib.rs")).unwrap();
    let home = |name: &str| {
        let statements = lib.split("\npub use ").skip(1).filter_map(|it| it.split(';').next());
        let mut exports = statements.filter_map(|it| it.split_once("::"));
        let export =
            exports.find(|(_, names)| names.split(|c| !is_in_name(c)).any(|it| it == name));
        export.map(|(module, _)| module.to_owned()).filter(|_| !layers.contains_key(name))
    };
    let mut names = names_after(code, "crate::");
    names.extend(names_after(
        &code.replace("use super::", "use ^super::"),
        &format!("^{}", "super::".repeat(depth)),
    ));
    let modules = names.into_iter().map(|name| home(&name).unwrap_or(name));
    modules
        .filter(|other| {
            other != module && layers.get(other).is_some_and(|&row| row <= layers[module])
        })
        .collect()
}

#[test]
fn each_module_imports_only_from_the_rows_below_its_own() {
    let sources = sources();
    let modules: BTreeSet<_> = sources.iter().map(|it| &it.0).filter(|it| *it != "lib").collect();
    assert_eq!(modules, layers().keys().collect(), "the table does not list the modules");
    for (module, path, code) in sources.iter().filter(|it| it.0 != "lib") {
        let depth = path.trim_end_matches("/mod.rs").split('/').count();
        assert_eq!(upward(module, depth, code), [""; 0], "{path} imports upwards");
    }
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for code in [
        "use crate::endpoint::Endpoint;",
        "use crate::{ids::{LinkId, RailId}, endpoint::waiting};",
        "use crate::{Error, Endpoint};",
        "fn open() -> crate::Endpoint {}",
        "use super::super::Endpoint;",
    ] {
        assert_eq!(upward("rail", 2, code), ["endpoint"], "{code}");
    }
}

/// A subscriber may panic, and only `log!` keeps that from unwinding through the engine.
#[test]
fn the_library_logs_only_through_its_shield() {
    for (_, path, code) in sources() {
        let levels = ["trace", "debug", "info", "warn", "error", "event"];
        let logs = levels.iter().any(|level| code.contains(&format!("tracing::{level}!")));
        assert!(!logs, "{path} logs with a macro of tracing's");
    }
}
