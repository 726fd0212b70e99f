//! What we assume of Open MPI, against the real ones. The tests that need one are ignored here, and
//! `tests/test_pml.py` runs them with `LIBMPI` naming its library.

use std::{
    env,
    ffi::{CString, c_int},
    io::Write,
    mem::offset_of,
    process::{Command, Stdio},
    ptr,
};

use fastrand::Rng;
use prepost::{Packing, Segment};

use super::{
    communicator::{Group, Process},
    component::Head,
    datatype::{self, Buffer, Datatype},
    layout::{FIVE_ZERO, FOUR_ONE, Layout, Series},
    modex::{OpalValue, Wrapper},
    object::{Class, Object},
    request::{Functions, Message, Request, Status, Waiter, kind},
    symbols::find,
    walker::{self, Entry, Walker},
    window::{Module, Win},
};

/// A C expression, and the value that we take it to have.
type Fact = (String, usize);

macro_rules! offsets {
    ($($c:literal as $rust:ty { $($member:literal: $field:ident),* $(,)? })*) => {
        vec![$($((offset($c, $member), offset_of!($rust, $field)),)*)*]
    };
}

fn offset(c_type: &str, member: &str) -> String {
    format!("(unsigned long) &(({c_type} *) 0)->{member}")
}

/// The facts about types that conda-forge's library has debugging information for.
fn facts(layout: Layout) -> Vec<Fact> {
    let mut facts = offsets! {
        "opal_object_t" as Object { "obj_reference_count": references }
        "opal_class_t" as Class { "cls_destruct_array": destructors, "cls_sizeof": size }
        "mca_base_component_t" as Head {
            "mca_type_name": framework, "mca_component_name": name,
            "mca_register_component_params": register,
        }
        "ompi_group_t" as Group {
            "grp_proc_count": size, "grp_my_rank": rank, "grp_proc_pointers": members,
        }
        "opal_proc_t" as Process { "proc_name": name }
        "opal_datatype_t" as Datatype {
            "flags": flags, "size": size, "true_lb": true_lb, "true_ub": true_ub, "lb": lb, "ub": ub,
            "opt_desc.used": entry_count, "opt_desc.desc": entries,
        }
        "ompi_status_public_t" as Status {
            "MPI_SOURCE": source, "MPI_TAG": tag, "MPI_ERROR": error, "_cancelled": cancelled,
            "_ucount": bytes,
        }
        "ompi_request_t" as Request {
            "req_type": kind, "req_status": status, "req_complete": progress, "req_state": state,
            "req_persistent": persistent, "req_f_to_c_index": fortran_handle, "req_start": start,
            "req_free": free, "req_cancel": cancel, "req_complete_cb": callback,
            "req_mpi_object": owner,
        }
        "ompi_win_t" as Win { "w_name": name, "w_group": group, "w_flavor": flavor, "w_osc_module": module }
    };
    let at = layout.communicator;
    let index = if layout.series == Series::Four { "c_contextid" } else { "c_index" };
    let communicator = [
        ("c_name", at.name),
        (index, at.index),
        ("c_my_rank", at.rank),
        ("c_flags", at.flags),
        ("c_local_group", at.local_group),
        ("c_remote_group", at.remote_group),
        ("c_pml_comm", at.pml),
    ];
    let members = communicator.into_iter().chain(at.extended_id.map(|at| ("c_contextid", at)));
    facts.extend(members.map(|(member, at)| (offset("ompi_communicator_t", member), at)));
    facts
}

#[test]
#[ignore = "needs Debian's libopenmpi-dev"]
fn the_layout_of_4_1_is_that_of_debians_headers() {
    let mut facts = facts(FOUR_ONE);
    facts.extend(offsets! {
        "ompi_message_t" as Message {
            "m_f_to_c_index": fortran_handle, "comm": communicator, "req_ptr": claim,
            "peer": source, "count": bytes,
        }
        "ompi_request_fns_t" as Functions {
            "req_wait": wait, "req_wait_any": wait_any, "req_wait_all": wait_all,
            "req_wait_some": wait_some
        }
        "ompi_wait_sync_t" as Waiter {
            "count": count, "status": status, "condition": condition, "lock": lock,
            "signaling": signalling,
        }
        "dt_elem_desc_t" as Entry {
            "elem.common.type": kind, "elem.count": count, "elem.blocklen": length,
            "elem.extent": stride, "elem.disp": place,
            "loop.items": count, "loop.loops": length, "loop.extent": place, "end_loop.size": stride,
        }
        "opal_pmix_base_module_t" as Wrapper { "put": put, "get": get }
        "opal_value_t" as OpalValue { "key": key, "type": kind, "data.string": string }
    });
    facts.extend([
        (offset("mca_pml_base_component_t", "pmlm_init"), size_of::<Head>()),
        (offset("ompi_osc_base_component_t", "osc_init"), size_of::<Head>()),
        ("sizeof(ompi_osc_base_module_t)".into(), size_of::<Module>()),
        ("OMPI_REQUEST_WIN".into(), kind::WINDOW as usize),
        ("OMPI_REQUEST_COLL".into(), kind::COLLECTIVE as usize),
        ("OMPI_REQUEST_COMM".into(), kind::COMMUNICATOR as usize),
        ("sizeof(opal_value_t)".into(), size_of::<OpalValue>()),
        ("OPAL_DATATYPE_FLAG_CONTIGUOUS".into(), datatype::CONTIGUOUS.into()),
        ("OPAL_DATATYPE_FLAG_NO_GAPS".into(), datatype::NO_GAPS.into()),
        ("sizeof(dt_elem_desc_t)".into(), size_of::<Entry>()),
        ("OPAL_DATATYPE_LOOP".into(), walker::LOOP.into()),
    ]);
    let headers = [
        "ompi_config.h",
        "ompi/communicator/communicator.h",
        "ompi/mca/pml/pml.h",
        "ompi/message/message.h",
        "ompi/win/win.h",
        "opal/datatype/opal_datatype.h",
        "opal/datatype/opal_datatype_internal.h",
        "opal/mca/pmix/pmix.h",
    ];
    let mut source: String = headers.map(|header| format!("#include <{header}>\n")).concat();
    for (expression, value) in facts {
        source += &format!("_Static_assert({expression} == {value}, \"{expression}\");\n");
    }
    let mut compiler = Command::new("mpicc.openmpi");
    compiler.args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}

#[test]
#[ignore = "needs conda-forge's Open MPI, and gdb"]
fn the_layout_of_5_0_is_that_of_conda_forges_dwarf() {
    let facts = facts(FIVE_ZERO);
    let mut debugger = Command::new("gdb");
    debugger.args(["-batch", "-nx", &env::var("LIBMPI").unwrap()]);
    for (expression, _) in &facts {
        debugger.arg("-ex").arg(format!("printf \"{expression} %lu\\n\", {expression}"));
    }
    let found = String::from_utf8(debugger.output().unwrap().stdout).unwrap();
    for (expression, value) in facts {
        let expected = format!("{expression} {value}");
        assert!(found.lines().any(|line| line == expected), "no {expected} in\n{found}");
    }
}

#[test]
fn only_releases_that_were_compared_have_a_layout() {
    let series = |version| Layout::of(version).map(|layout| layout.series);
    assert_eq!(["4.1.4", "4.1.7rc1"].map(series), [Some(Series::Four); 2]);
    assert_eq!(["5.0.7", "5.0.11"].map(series), [Some(Series::Five); 2]);
    assert_eq!(["4.0.7", "4.10.1", "5.0.6", "5.0.110", "6.0.0", "5.0.", ""].map(series), [None; 7]);
}

/// A datatype, and where each byte of one element's data lies.
struct Shape(&'static Datatype, Vec<isize>);

type Made = *mut Option<&'static Datatype>;

/// Calls a function of MPI's.
macro_rules! call {
    ($name:literal $(, $argument:expr => $type:ty)*) => {{
        // SAFETY: these are its arguments, and they point to what it needs.
        let code = unsafe { find::<unsafe extern "C" fn($($type),*) -> c_int>($name).ok().unwrap()($($argument),*) };
        assert_eq!(code, 0);
    }};
}

impl Shape {
    fn basic(random: &mut Rng) -> Self {
        let names = [
            c"ompi_mpi_char",
            c"ompi_mpi_short",
            c"ompi_mpi_int",
            c"ompi_mpi_double",
            c"ompi_mpi_c_long_double_complex",
            c"ompi_mpi_short_int",
        ];
        let name = random.choice(names).unwrap();
        // SAFETY: it is a datatype.
        let datatype: &Datatype = unsafe { find(name) }.ok().unwrap();
        let has_gap = name == c"ompi_mpi_short_int";
        Self(
            datatype,
            if has_gap { vec![0, 1, 4, 5, 6, 7] } else { (0..datatype.size as isize).collect() },
        )
    }

    /// Where the bytes of `count` elements at `start` lie.
    fn places(&self, start: isize, count: c_int) -> impl Iterator<Item = isize> {
        let starts = (0..count as isize).map(move |at| start + at * self.0.extent());
        starts.flat_map(|start| self.1.iter().map(move |byte| start + byte))
    }

    /// Vectors and structures of others, with and without gaps, and forwards or backwards.
    fn random(random: &mut Rng, depth: u32) -> Self {
        if depth == 0 {
            return Self::basic(random);
        }
        let (mut made, mut places) = (None, Vec::new());
        let gap = |random: &mut Rng| [0, 0, 4, 40][random.usize(..4)];
        if random.bool() {
            let (part, count, length) =
                (Self::random(random, depth - 1), random.i32(1..7), random.i32(1..4));
            let stride =
                (length as isize * part.0.extent() + gap(random)) * [1, 1, -1][random.usize(..3)];
            // Open MPI takes a stride of -1 to mean the extent.
            let stride = if stride == -1 { -2 } else { stride };
            call!(c"MPI_Type_create_hvector", count => c_int, length => c_int, stride => isize, part.0 => &Datatype, &mut made => Made);
            places.extend((0..count as isize).flat_map(|at| part.places(at * stride, length)));
        } else {
            let (mut types, mut counts, mut starts, mut end) = (vec![], vec![], vec![], 0);
            for _ in 0..random.usize(1..5) {
                let depth = random.u32(..depth);
                let (part, count) = (Self::random(random, depth), random.i32(1..5));
                let start = end + gap(random) - part.0.lb;
                end = start + part.0.lb + count as isize * part.0.extent();
                places.extend(part.places(start, count));
                types.push(part.0);
                counts.push(count);
                starts.push(start);
            }
            call!(c"MPI_Type_create_struct", types.len() as c_int => c_int, counts.as_ptr() => *const c_int,
                starts.as_ptr() => *const isize, types.as_ptr() => *const &Datatype, &mut made => Made);
        }
        call!(c"MPI_Type_commit", &mut made => Made);
        Self(made.unwrap(), places)
    }
}

/// Packs and unpacks in ranges of any length, some of them out of order or twice.
fn copy_in_any_order(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let (shape, count) = (Shape::random(random, seed as u32 % 7), random.usize(1..4));
    let lowest = shape.places(0, count as c_int).min().unwrap();
    let places: Vec<_> = shape.places(-lowest, count as c_int).map(|at| at as usize).collect();
    let mut source: Vec<_> =
        (0..places.iter().max().unwrap() + 64).map(|_| random.u8(1..)).collect();
    let (mut target, mut ranges, mut start) = (vec![0; source.len()], Vec::new(), 0);
    while start < places.len() {
        let longest = [3, 50, 700][random.usize(..3)];
        ranges.push(start..places.len().min(start + random.usize(1..=longest)));
        start = ranges[ranges.len() - 1].end;
    }
    for _ in 0..seed % 4 {
        let [a, b, again] = [(); 3].map(|()| random.usize(..ranges.len()));
        ranges.swap(a, b);
        ranges.insert(a, ranges[again].clone());
    }
    let [mut packer, mut unpacker] = [&mut source, &mut target].map(|memory| {
        let base = memory.as_mut_ptr().wrapping_offset(-lowest);
        // SAFETY: both outlive the walkers.
        unsafe { Walker::new(Buffer { base, count, datatype: shape.0 }) }
    });
    for range in ranges {
        let mut frame = vec![0; range.len()];
        // SAFETY: the frame is alive.
        unsafe {
            packer.pack(range.start, Segment::from(&mut frame[..]));
            unpacker.unpack(range.start, Segment::from(&frame[..]));
        }
        let expected: Vec<_> = places[range.clone()].iter().map(|&at| source[at]).collect();
        assert!(frame == expected, "seed {seed} packs {range:?} wrongly");
    }
    let (mut listed, mut pieces) = (Vec::new(), [Segment::from(&[][..]); 7]);
    while let found @ 1.. = packer.list(&mut pieces) {
        let place = |piece: &Segment| piece.ptr.addr() - source.as_ptr().addr();
        listed.extend(pieces[..found].iter().flat_map(|piece| (place(piece)..).take(piece.len)));
    }
    assert!(listed == places, "seed {seed} lists wrongly");
    let mut expected = vec![0; source.len()];
    places.iter().for_each(|&at| expected[at] = source[at]);
    assert!(target == expected, "seed {seed} unpacks wrongly");
}

#[test]
#[ignore = "needs an Open MPI"]
fn any_range_of_a_datatype_can_be_copied_in_any_order() {
    let library = CString::new(env::var("LIBMPI").unwrap()).unwrap();
    // SAFETY: it is an MPI.
    let library = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
    assert!(!library.is_null());
    call!(c"MPI_Init", ptr::null() => *const c_int, ptr::null() => *const c_int);
    super::load().unwrap();
    let fits = [FOUR_ONE, FIVE_ZERO].map(|layout| layout.check().is_ok());
    assert!(fits[0] != fits[1], "the sizes do not tell the series apart");
    (0..1000).for_each(copy_in_any_order);
    call!(c"MPI_Finalize");
}
