//! Where releases of Open MPI differ, and the check that the one in this process is as we expect.
//!
//! What all known releases share is declared as `repr(C)` types in the modules beside this one.

use std::{ffi::CStr, ops::RangeInclusive};

use super::{
    datatype::Datatype,
    object::{Class, Object},
    request::{Message, Request},
    symbols::find,
    window::Win,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Series {
    Four,
    Five,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub series: Series,
    pub communicator: Offsets,
    /// The sizes of the classes that differ. An option of the build that moves a field changes one,
    /// and so does CUDA in Open MPI 4.
    sizes: [(&'static CStr, usize); 4],
}

/// In `ompi_communicator_t`.
#[derive(Clone, Copy, Debug)]
pub struct Offsets {
    /// The text itself in Open MPI 4, and a pointer to it in 5.
    pub name: usize,
    pub index: usize,
    pub rank: usize,
    pub flags: usize,
    pub local_group: usize,
    pub remote_group: usize,
    pub pml: usize,
    /// The 128 bits that name a communicator which has no parent.
    pub extended_id: Option<usize>,
}

pub const FOUR_ONE: Layout = Layout {
    series: Series::Four,
    communicator: Offsets {
        name: 160,
        index: 224,
        rank: 228,
        flags: 232,
        local_group: 248,
        remote_group: 256,
        pml: 328,
        extended_id: None,
    },
    sizes: [
        (c"ompi_communicator_t_class", 352),
        (c"ompi_group_t_class", 72),
        (c"opal_proc_t_class", 72),
        (c"opal_convertor_t_class", 264),
    ],
};

pub const FIVE_ZERO: Layout = Layout {
    series: Series::Five,
    communicator: Offsets {
        name: 160,
        index: 216,
        rank: 220,
        flags: 224,
        local_group: 264,
        remote_group: 272,
        pml: 328,
        extended_id: Some(168),
    },
    sizes: [
        (c"ompi_communicator_t_class", 384),
        (c"ompi_group_t_class", 80),
        (c"opal_proc_t_class", 64),
        (c"opal_convertor_t_class", 280),
    ],
};

/// A patch release has moved fields before, so each is listed only once it has been compared.
const RELEASES: [(&str, RangeInclusive<u32>, Layout); 2] =
    [("4.1.", 0..=8, FOUR_ONE), ("5.0.", 7..=11, FIVE_ZERO)];

const COMMON_SIZES: [(&CStr, usize); 6] = [
    (c"opal_object_t_class", size_of::<Object>()),
    (c"opal_mutex_t_class", 64),
    (c"opal_datatype_t_class", size_of::<Datatype>()),
    (c"ompi_request_t_class", size_of::<Request>()),
    (c"ompi_message_t_class", size_of::<Message>()),
    (c"ompi_win_t_class", size_of::<Win>()),
];

/// Modes in which Open MPI wants more of a component than we give.
const MODES: [(&CStr, &str); 2] = [
    (c"ompi_ftmpi_enabled", "fault tolerance is turned on"),
    (c"ompi_use_sparse_group_storage", "sparse groups are turned on"),
];

impl Layout {
    /// For a version such as "5.0.11" or "4.1.7rc1".
    pub fn of(version: &str) -> Option<Self> {
        RELEASES.into_iter().find_map(|(series, patches, layout)| {
            let patch =
                version.strip_prefix(series)?.split(|c: char| !c.is_ascii_digit()).next()?;
            patches.contains(&patch.parse().ok()?).then_some(layout)
        })
    }

    /// The releases that have a layout, in words.
    pub fn known() -> String {
        let span = |(series, patches, _): (_, RangeInclusive<_>, _)| {
            format!("{series}{} to {series}{}", patches.start(), patches.end())
        };
        RELEASES.map(span).join(" and ")
    }

    pub fn check(&self) -> Result<(), String> {
        for (name, expected) in COMMON_SIZES.into_iter().chain(self.sizes) {
            // SAFETY: it is a class, and those have had one layout since before these releases.
            let size = unsafe { find::<&Class>(name) }?.size;
            if size != expected {
                let name = name.to_string_lossy();
                let name = name.trim_end_matches("_class");
                return Err(format!("its {name} has {size} bytes, not {expected}"));
            }
        }
        // SAFETY: it is a datatype, of the size that we expect.
        let double = unsafe { find::<&Datatype>(c"ompi_mpi_double") }?;
        if (double.size, double.true_lb, double.extent(), double.has_no_gaps()) != (8, 0, 8, true) {
            return Err("its datatypes have other fields".into());
        }
        // SAFETY: each is a flag, in the builds that have it.
        let is_on = |name| unsafe { find::<&bool>(name) }.is_ok_and(|&on| on);
        MODES.into_iter().find(|(name, _)| is_on(name)).map_or(Ok(()), |(_, why)| Err(why.into()))
    }
}
