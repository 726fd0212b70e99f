//! From a rank's stack to the MPI call that it is in, and the place in the program that made it.

use std::{borrow::Cow, collections::HashMap, path::Path};

use addr2line::Loader;
use prepost::internals::status::Frame;

use super::words::quoted;
use crate::local::Mpi;

#[derive(Debug, Default)]
pub struct Site {
    /// Such as `MPI_Recv`.
    pub call: Option<String>,
    /// Such as "solve (heat.c:42)".
    pub caller: Option<String>,
    /// The call works on communicators of Open MPI's own, which the program knows nothing of.
    pub is_layered: bool,
}

/// The files that stacks mention, each read once.
#[derive(Default)]
pub struct Symbols {
    files: HashMap<String, Option<Loader>>,
    callers: HashMap<Frame, String>,
}

fn file_name(path: &str) -> Cow<'_, str> {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy()
}

fn is_mpi(frame: &Frame) -> bool {
    file_name(&frame.file).starts_with("libmpi")
}

/// The family of an MPI that reaches us through libfabric.
pub fn family(stack: &[Frame]) -> Mpi {
    let is_open_mpi =
        |frame: &Frame| ["libopen-pal", "libmpi.so.4"].iter().any(|it| frame.file.contains(it));
    if stack.iter().any(is_open_mpi) { Mpi::OpenMpiOnLibfabric } else { Mpi::Mpich }
}

/// The call that a function of an MPI's library stands for. Some calls jump to a helper.
fn call_of(function: &str) -> Option<String> {
    let function = function.split('.').next()?;
    let name = match function {
        "ompi_mpi_finalize" | "MPII_Finalize" => "Finalize",
        _ => ["PMPI_", "MPI_", "internal_"].iter().find_map(|it| function.strip_prefix(it))?,
    };
    // Fortran's names for the same call are all in one case.
    let is_c = name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
    is_c.then(|| format!("MPI_{}", quoted(name.trim_end_matches("_c"))))
}

impl Symbols {
    pub fn site(&mut self, stack: &[Frame]) -> Site {
        // The MPI may have called the program back, so only the innermost visit counts.
        let is_ours = |frame: &Frame| {
            let name = file_name(&frame.file);
            is_mpi(frame) || ["mca_", "libmca_", "libopen-"].iter().any(|it| name.starts_with(it))
        };
        let Some(first) = stack.iter().position(is_mpi) else { return Site::default() };
        let is_port = |frame: &Frame| file_name(&frame.file).starts_with("libprepost");
        let depth =
            first + stack[first..].iter().take_while(|it| is_ours(it) || is_port(it)).count();
        let functions: Vec<_> = stack[..depth]
            .iter()
            .filter(|it| is_mpi(it))
            .filter_map(|it| self.function(it))
            .collect();
        Site {
            call: functions.iter().rev().find_map(|it| call_of(it)),
            caller: stack.get(depth).map(|frame| self.caller(frame)),
            is_layered: functions.iter().any(|it| it.contains("coll_han"))
                || stack[..depth].iter().any(|it| it.file.contains("coll_han")),
        }
    }

    fn file(&mut self, frame: &Frame) -> Option<&Loader> {
        self.files
            .entry(frame.file.clone())
            .or_insert_with(|| Loader::new(&frame.file).ok())
            .as_ref()
    }

    fn function(&mut self, frame: &Frame) -> Option<String> {
        frame.symbol.clone().or_else(|| Some(self.file(frame)?.find_symbol(frame.address)?.into()))
    }

    fn caller(&mut self, frame: &Frame) -> String {
        if let Some(known) = self.callers.get(frame) {
            return known.clone();
        }
        let debugged = self.file(frame).and_then(|file| {
            let innermost = file.find_frames(frame.address).ok()?.next().ok()??;
            let (function, place) = (innermost.function?, innermost.location?);
            let (file, line) = (file_name(place.file?), place.line?);
            Some(format!("{} ({file}:{line})", function.demangle().ok()?))
        });
        let caller = debugged.unwrap_or_else(|| {
            let place = format!("{}+{:#x}", file_name(&frame.file), frame.address);
            match self.function(frame) {
                Some(name) => format!("{} ({place})", addr2line::demangle_auto(name.into(), None)),
                None => place,
            }
        });
        self.callers.entry(frame.clone()).or_insert(quoted(&caller)).clone()
    }
}
