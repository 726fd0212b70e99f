//! The completion queue. Failures keep their place among successes, and it never overflows.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    ffi::{CString, c_char, c_int},
    hint::black_box,
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    c::{give_text, table},
    domain::Domain,
    endpoint::Endpoints,
    errno::{Errno, Result},
    object::{Kind, Object, Shared, calls, shield},
    open_mpi::OpenMpi,
    sys::*,
    wait,
};

/// The most bytes of text in an error entry.
pub const ERROR_TEXT: usize = 1024;

/// One of the flag bits that libfabric leaves to providers.
const FAILED: u64 = 1 << 63;

/// How often a reader that is Open MPI is made to look at the rest of its work.
const EMPTY_READS_PER_ROUND: u32 = 256;

/// A finished operation. Every format of entry is a beginning of the tagged one.
#[derive(Clone, Copy)]
pub struct Entry {
    pub fields: fi_cq_tagged_entry,
    pub source: fi_addr_t,
}

impl Entry {
    #[inline]
    pub fn new(op_context: Opaque, flags: u64) -> Self {
        let buf = ptr::null_mut();
        let fields = fi_cq_tagged_entry { op_context, flags, len: 0, buf, data: 0, tag: 0 };
        Self { fields, source: NO_ADDRESS }
    }
}

/// What an error entry has beyond an [`Entry`].
pub struct Failure {
    pub code: Errno,
    /// The bytes that did not fit.
    pub overflow: usize,
    /// The engine's words, for faults. An old MPICH passes rubbish for the text's buffer when it
    /// reads an everyday failure, such as an empty peek.
    pub text: Option<CString>,
}

#[derive(Default)]
struct Contents {
    entries: VecDeque<Entry>,
    /// One for each entry that is marked [`FAILED`].
    failures: VecDeque<Failure>,
    /// What the application's last error entry may point to.
    lent_text: Option<CString>,
}

pub struct Queue {
    pub domain: Shared<Domain>,
    pub endpoints: Endpoints,
    contents: RefCell<Contents>,
    format: fi_cq_format,
    may_block: bool,
    empty_reads: Cell<u32>,
    /// Set without the lock: even in a serialised domain, it is another thread that signals.
    signalled: AtomicBool,
}

impl Queue {
    pub fn new(domain: Shared<Domain>, attributes: &mut fi_cq_attr) -> Result<Self> {
        Errno::BAD_FLAGS.unless(attributes.flags & !FI_AFFINITY == 0)?;
        Errno::INVALID.unless(attributes.format <= FI_CQ_FORMAT_TAGGED)?;
        let may_block = wait::may_block(attributes.wait_obj)?;
        if attributes.format == FI_CQ_FORMAT_UNSPEC {
            attributes.format = FI_CQ_FORMAT_CONTEXT;
        }
        let (endpoints, contents, empty_reads, signalled) = Default::default();
        let format = attributes.format;
        Ok(Self { domain, endpoints, contents, format, may_block, empty_reads, signalled })
    }

    #[inline(always)]
    pub fn push(&self, entry: Entry) {
        self.contents.borrow_mut().entries.push_back(entry);
    }

    pub fn push_failure(&self, mut entry: Entry, failure: Failure) {
        entry.fields.flags |= FAILED;
        self.push(entry);
        self.contents.borrow_mut().failures.push_back(failure);
    }

    /// Polls, unless there is something to read already, and reads.
    #[inline(always)]
    fn read(&self, mut out: Reading) -> Result<usize> {
        if self.contents.borrow().entries.is_empty() || !out.has_room() {
            let mut busy = false;
            self.endpoints.each(
                #[inline(always)]
                |endpoint| busy |= endpoint.progress_into(self, &mut out),
            );
            if out.taken > 0 {
                return Ok(out.taken);
            }
            if !busy && self.contents.borrow().entries.is_empty() {
                self.endpoints.pause();
                return Err(Errno::AGAIN);
            }
        }
        self.take(out)
    }

    /// Moves out the entries before the first failure.
    #[inline(always)]
    fn take(&self, mut out: Reading) -> Result<usize> {
        let entries = &mut self.contents.borrow_mut().entries;
        Errno::AVAILABLE.unless(entries.front().ok_or(Errno::AGAIN)?.fields.flags & FAILED == 0)?;
        while let Some(entry) = entries.front()
            && entry.fields.flags & FAILED == 0
            && out.has_room()
        {
            out.put(entry);
            entries.pop_front();
        }
        Ok(out.taken)
    }

    /// # Safety
    /// While the result lives, `entries` has room for `count`, and so has `sources` unless it is
    /// null.
    #[inline(always)]
    unsafe fn reading(&self, entries: Opaque, count: usize, sources: *mut fi_addr_t) -> Reading {
        Reading { format: self.format, entries, sources, count, taken: 0 }
    }

    /// Writes field by field: the application's structure may be of another version than ours.
    ///
    /// # Safety
    /// `out` is as `fi_cq_readerr(3)` describes it.
    unsafe fn take_failure(&self, out: &mut fi_cq_err_entry) -> Result<usize> {
        let Contents { entries, failures, lent_text } = &mut *self.contents.borrow_mut();
        let failed = entries.front().filter(|entry| entry.fields.flags & FAILED != 0);
        let fields = failed.ok_or(Errno::AGAIN)?.fields;
        entries.pop_front();
        let failure = failures.pop_front().ok_or(Errno::OTHER)?;
        fi_cq_tagged_entry {
            op_context: out.op_context,
            flags: out.flags,
            len: out.len,
            buf: out.buf,
            data: out.data,
            tag: out.tag,
        } = fi_cq_tagged_entry { flags: fields.flags & !FAILED, ..fields };
        (out.olen, out.err, out.prov_errno) = (failure.overflow, failure.code.0, failure.code.0);

        *lent_text = failure.text;
        let Some(text) = lent_text else {
            (out.err_data, out.err_data_size) = (ptr::null_mut(), 0);
            return Ok(1);
        };
        // SAFETY: the caller's promise; and the result is a C string.
        unsafe {
            let given = give_text(text.as_ptr(), out.err_data.cast(), out.err_data_size);
            (out.err_data, out.err_data_size) = (given.cast_mut().cast(), libc::strlen(given) + 1);
        }
        Ok(1)
    }
}

/// The application's arrays in one read.
pub struct Reading {
    format: fi_cq_format,
    entries: Opaque,
    sources: *mut fi_addr_t,
    count: usize,
    taken: usize,
}

impl Reading {
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.taken < self.count
    }

    #[inline(always)]
    pub fn put(&mut self, entry: &Entry) {
        assert!(self.has_room());
        let fi_cq_tagged_entry { op_context, flags, len, buf, data, .. } = entry.fields;
        // SAFETY: the caller of `Queue::reading` vouches for the room.
        unsafe {
            // MPIs read the tagged format, which the compiler would otherwise test for last.
            match (self.format != FI_CQ_FORMAT_TAGGED).then(|| black_box(self.format)) {
                None => self.write(entry.fields),
                Some(FI_CQ_FORMAT_DATA) => {
                    self.write(fi_cq_data_entry { op_context, flags, len, buf, data })
                }
                Some(FI_CQ_FORMAT_MSG) => self.write(fi_cq_msg_entry { op_context, flags, len }),
                _ => self.write(fi_cq_entry { op_context }),
            }
            if !self.sources.is_null() {
                self.sources.add(self.taken).write(entry.source);
            }
        }
        self.taken += 1;
    }

    /// # Safety
    /// `T` is the format, and there is room.
    #[inline(always)]
    unsafe fn write<T>(&self, entry: T) {
        // SAFETY: the caller's promise.
        unsafe { self.entries.cast::<T>().add(self.taken).write(entry) };
    }
}

impl Kind for Queue {
    type Handle = fid_cq;
    const CLASS: u32 = FI_CLASS_CQ;

    fn handle(&self, fid: fid) -> fid_cq {
        fid_cq { fid, ops: table(&CALLS) }
    }

    fn close(queue: &Shared<Self>) -> Result<()> {
        queue.endpoints.require_none()
    }
}

#[allow(clippy::needless_update)]
static CALLS: fi_ops_cq = fi_ops_cq {
    size: size_of::<fi_ops_cq>(),
    read: Some(read),
    readfrom: Some(read_from),
    readerr: Some(read_failure),
    sread: Some(wait_for),
    sreadfrom: Some(wait_from),
    signal: Some(signal),
    strerror: Some(describe),
    // SAFETY: it is such a table.
    ..unsafe { crate::c::later_calls() }
};

calls! {
    Queue, fid_cq;

    fn read_from(queue, out: Opaque, count: usize, sources: *mut fi_addr_t) -> isize {
        queue.read(queue.reading(out, count, sources))
    }

    fn read_failure(queue, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
        queue.take_failure(out.as_mut().ok_or(Errno::INVALID)?)
    }
}

unsafe extern "C" fn read(handle: *mut fid_cq, out: Opaque, count: usize) -> isize {
    // SAFETY: this table is reached only through an open queue.
    let queue = unsafe { Object::<Queue>::of(handle) };
    shield(
        #[inline(always)]
        || {
            let held = queue.lock.hold();
            // SAFETY: the arguments are those of `fi_cq_read(3)`.
            let taken = queue.read(unsafe { queue.reading(out, count, ptr::null_mut()) });
            if taken == Err(Errno::AGAIN) {
                let empty_reads = queue.empty_reads.get().wrapping_add(1);
                queue.empty_reads.set(empty_reads);
                if empty_reads.is_multiple_of(EMPTY_READS_PER_ROUND) {
                    drop(held);
                    queue.lock.open_mpi().into_iter().for_each(OpenMpi::progress);
                }
            }
            taken
        },
    )
}

unsafe extern "C" fn wait_for(
    handle: *mut fid_cq,
    out: Opaque,
    count: usize,
    threshold: Input,
    timeout: c_int,
) -> isize {
    // SAFETY: the same call, without the sources.
    unsafe { wait_from(handle, out, count, ptr::null_mut(), threshold, timeout) }
}

/// A threshold is only a hint, and we return with the first entry.
unsafe extern "C" fn wait_from(
    handle: *mut fid_cq,
    out: Opaque,
    count: usize,
    sources: *mut fi_addr_t,
    _threshold: Input,
    timeout: c_int,
) -> isize {
    // SAFETY: this table is reached only through an open queue.
    let queue = unsafe { Object::<Queue>::of(handle) };
    shield(|| {
        Errno::INVALID.unless(queue.may_block)?;
        let outcome = wait::until(&queue.lock, &queue.endpoints, timeout, || {
            // SAFETY: the arguments are those of `fi_cq_sreadfrom(3)`.
            let taken = queue.take(unsafe { queue.reading(out, count, sources) });
            let ends = taken != Err(Errno::AGAIN) || queue.signalled.swap(false, Ordering::Acquire);
            ends.then_some(taken)
        });
        outcome.unwrap_or(Err(Errno::AGAIN))
    })
}

unsafe extern "C" fn signal(handle: *mut fid_cq) -> c_int {
    // SAFETY: this table is reached only through an open queue.
    unsafe { Object::<Queue>::of(handle) }.signalled.store(true, Ordering::Release);
    0
}

unsafe extern "C" fn describe(
    _: *mut fid_cq,
    code: c_int,
    text: Input,
    buffer: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the arguments are those of `fi_cq_strerror(3)`, and our error data is a C string.
    unsafe { give_text(if text.is_null() { fi_strerror(code) } else { text.cast() }, buffer, room) }
}
