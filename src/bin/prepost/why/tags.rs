//! Tags as the program wrote them. An MPI packs its own tag, a communicator and protocol bits
//! into the 64 that we match on.

use crate::local::Mpi;

/// Where an MPI keeps things in a tag. The sender's rank travels beside it, as immediate data.
struct Layout {
    tag: u64,
    context: u64,
    /// Set in the answer that the receiver of a synchronous send returns on matching it.
    acknowledgement: u64,
}

fn layout(mpi: Mpi) -> Layout {
    match mpi {
        Mpi::Mpich => {
            Layout { tag: (1 << 31) - 1, context: 0xf_ffff << 31, acknowledgement: 1 << 51 }
        }
        Mpi::OpenMpiNative => Layout { tag: (1 << 32) - 1, context: !0 << 32, acknowledgement: 0 },
        Mpi::OpenMpiOnLibfabric => {
            Layout { tag: (1 << 32) - 1, context: !0 << 34, acknowledgement: 1 << 33 }
        }
    }
}

/// If a receive of `tag` is how an MPI waits for a synchronous send to match, that send's tag.
pub fn acknowledged(mpi: Option<Mpi>, tag: u64) -> Option<u64> {
    let bit = layout(mpi?).acknowledgement;
    (tag & bit != 0).then_some(tag & !bit)
}

/// Whether the bits in which two tags differ are all those of the communicator.
pub fn only_communicator(mpi: Option<Mpi>, difference: u64) -> bool {
    mpi.is_some_and(|mpi| difference & !layout(mpi).context == 0)
}

/// Words that follow "with": "tag 7", "any tag", "no tag".
pub fn describe(mpi: Option<Mpi>, tag: Option<u64>, ignore: u64) -> String {
    let Some(tag) = tag else {
        // This is how our one-sided component shows a wait for a word of memory.
        let is_window = matches!(mpi, Some(Mpi::OpenMpiNative));
        return if is_window { "its part in a window's lock, fence or epoch" } else { "no tag" }
            .into();
    };
    let Some(mpi) = mpi else {
        return match ignore {
            u64::MAX => "any tag".into(),
            0 if tag < 1 << 32 => format!("tag {tag}"),
            0 => format!("tag {tag:#x}"),
            _ => format!("tag {tag:#x} (ignoring {ignore:#x})"),
        };
    };
    let layout = layout(mpi);
    let (own, context) =
        (tag & layout.tag, (tag & layout.context) >> layout.context.trailing_zeros());
    // Open MPI gives its collectives negative tags, and MPICH gives them odd contexts.
    let (collective, communicator) = match mpi {
        Mpi::Mpich => (context & 1 == 1, context & !1),
        Mpi::OpenMpiNative | Mpi::OpenMpiOnLibfabric => (own >> 31 == 1, context),
    };
    let tag = match (collective, ignore & 1) {
        (true, _) => "the tag of a collective operation".into(),
        (false, 0) => format!("tag {own}"),
        (false, _) => "any tag".into(),
    };
    if communicator == 0 { tag } else { format!("{tag} on communicator {communicator}") }
}
