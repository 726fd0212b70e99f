//! Copying past the cache.
//!
//! Between cores that share no cache, moving a line from one's cache to the other's costs several
//! times what it costs to write it to memory and read it from there. That is so between AMD's core
//! complexes. On an Intel mesh a load from another core takes as long as one from memory too, but a
//! streamed frame takes twice as long as an ordinary one.
#![allow(unsafe_code)]

use std::{sync::LazyLock, time::Duration};

/// Whether this processor can.
const CAN_STREAM: bool = cfg!(target_arch = "x86_64");

/// How long a load from memory takes between two looks at the clock, if this processor can gain by
/// streaming.
pub fn memory_latency() -> Option<Duration> {
    static LATENCY: LazyLock<Option<Duration>> = LazyLock::new(measure_latency);
    *LATENCY
}

#[cfg(not(target_arch = "x86_64"))]
fn measure_latency() -> Option<Duration> {
    None
}

#[cfg(target_arch = "x86_64")]
fn measure_latency() -> Option<Duration> {
    (raw_cpuid::CpuId::new().get_vendor_info()?.as_str() == "AuthenticAMD").then(|| {
        let mut times = [(); 15].map(|()| time_miss());
        times.sort();
        times[times.len() / 4]
    })
}

#[cfg(target_arch = "x86_64")]
fn time_miss() -> Duration {
    use std::arch::x86_64::{_mm_clflush, _mm_mfence};
    // In the middle, so that nothing else on the stack brings its line back.
    let lines = std::hint::black_box([0_u8; 4096]);
    let byte = &raw const lines[2048];
    // SAFETY: the byte is readable, and flushing it changes no value.
    unsafe {
        _mm_clflush(byte);
        _mm_mfence();
        let started = std::time::Instant::now();
        byte.read_volatile();
        started.elapsed()
    }
}

/// Copies with non-temporal stores, and waits for them, so that they are ordered like any others.
///
/// # Safety
/// `len` bytes must be readable at `from` and writable at `to`, and the two must not overlap.
#[inline(never)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    const LINE: usize = 64;
    // A line that is written only in part must go through the cache.
    let head = to.align_offset(LINE).min(len);
    let tail = if CAN_STREAM { len - (len - head) % LINE } else { head };
    // SAFETY: every access lies within the `len` bytes, and the streamed ones are aligned.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        to.add(tail).copy_from_nonoverlapping(from.add(tail), len - tail);
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            for line in (head..tail).step_by(LINE) {
                for at in [line, line + 16, line + 32, line + 48] {
                    _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                }
            }
            _mm_sfence();
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::memory::SpanMut;

    #[test]
    fn only_the_vendor_that_gains_by_streaming_measures_for_it() {
        let is_amd = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("AuthenticAMD");
        assert_eq!(super::memory_latency().is_some(), is_amd);
    }

    #[test]
    fn a_streamed_copy_fills_exactly_its_range_at_every_alignment() {
        let from: Vec<u8> = (0..1000).map(|i| (i % 250 + 1) as u8).collect();
        for (start, len) in (0..64).flat_map(|start| (250..400).map(move |len| (start, len))) {
            let mut to = [0; 512];
            let room = SpanMut::from(&mut to[start..start + len]);
            room.streaming(true).copy_from(from[..].into());
            assert_eq!(to[start..start + len], from[..len]);
            assert_eq!(to.iter().filter(|&&byte| byte != 0).count(), len);
        }
    }
}
