//! What `/proc` says about the processes on this host.

use std::{fs, io, iter};

/// The id of every process.
pub fn pids() -> io::Result<impl Iterator<Item = u32>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// `None` if the process has gone, or has no parent that we can see.
pub fn parent(pid: u32) -> Option<u32> {
    field(&read(pid, "status"), "PPid").parse().ok().filter(|&id| id > 0)
}

/// The process, its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    iter::successors(Some(pid), |&it| parent(it))
}

/// A file of the process in `/proc`: empty if the process has just gone.
pub fn read(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

/// The value of `name` in the text of a `status` file.
pub fn field<'a>(status: &'a str, name: &str) -> &'a str {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_default().trim()
}

/// The value of `name` in the text of an `environ` file.
pub fn variable<'a>(environment: &'a str, name: &str) -> Option<&'a str> {
    environment.split('\0').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// The nearest ancestor of a rank that is not that rank too, as a wrapper script is.
pub fn starter(pid: u32) -> Option<u32> {
    let rank_of = |pid| {
        let environment = read(pid, "environ");
        prepost::Origin::rank_in(|name| variable(&environment, name))
    };
    let rank = rank_of(pid);
    lineage(pid).find(|&it| rank_of(it) != rank)
}
