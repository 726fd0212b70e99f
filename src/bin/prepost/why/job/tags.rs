//! Tags as the program wrote them. An MPI packs its own tag, a communicator and protocol bits
//! into the 64 that we match on.

use crate::local::Mpi;

/// Open MPI's blocking collectives have the tags from here to -1, and the others those below.
const LAST_BLOCKING: i32 = -26;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label {
    pub context: u32,
    pub tag: Tag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Tag {
    Any,
    Program(u32),
    /// Of a collective. For MPICH, of any kind.
    Blocking(i32),
    Nonblocking,
}

impl Label {
    /// Also says whether it is that of the answer that a synchronous send waits for.
    pub fn new(mpi: Mpi, bits: u64, ignore: u64) -> (Self, bool) {
        let (own, context, acknowledges) = match mpi {
            Mpi::Mpich => (bits as i32 & i32::MAX, bits >> 31 & 0xf_ffff, bits >> 51 & 1),
            Mpi::OpenMpiNative => (bits as i32, bits >> 32, 0),
            Mpi::OpenMpiOnLibfabric => (bits as i32, bits >> 34, bits >> 33 & 1),
        };
        // MPICH gives its collectives odd contexts.
        let odd = u64::from(mpi == Mpi::Mpich) & context;
        let tag = match own {
            _ if odd == 1 => Tag::Blocking(own),
            ..LAST_BLOCKING => Tag::Nonblocking,
            LAST_BLOCKING..0 => Tag::Blocking(own),
            _ if ignore & 1 == 1 => Tag::Any,
            _ => Tag::Program(own as u32),
        };
        (Self { context: (context - odd) as u32, tag }, acknowledges == 1)
    }

    pub fn is_programs(self) -> bool {
        matches!(self.tag, Tag::Any | Tag::Program(_))
    }

    /// Whether a receive with this label would take a message with `tag`, on its communicator.
    pub fn takes(self, tag: Tag) -> bool {
        self.tag == tag || self.tag == Tag::Any && matches!(tag, Tag::Program(_))
    }
}
