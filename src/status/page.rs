//! The status page: an anonymous file that its endpoint writes and other processes read.
//!
//! Readers find it among the descriptors in `/proc/PID/fd`. So the kernel admits only the same
//! user, and nothing is left behind however the process ends.

use std::{
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    sync::atomic::{Ordering, fence},
    time::Duration,
};

use rustix::{
    fs::{Mode, fchmod},
    time::{ClockId, clock_gettime},
};

use super::Report;
use crate::{Address, Error, Result, memory::Mapping, sync::Shared};

/// Ends in the version of the layout, so that a reader passes over pages that it cannot read.
const NAME: &str = "prepost-status-2";
const PULSE: Record = Record { at: Address::LEN, capacity: size_of::<Pulse>() };
const REPORT: Record = Record { at: PULSE.end(), capacity: 128 << 10 };
const SIZE: usize = REPORT.end();

/// Reports take at most one part in this many of an endpoint's time.
const THRIFT: u32 = 1000;
/// The longest pause between reports, however long the last one took.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The count of polls, then the times in microseconds of the last poll, report and traffic.
type Pulse = [u64; 4];

/// A value with two slots and a count of writes, whose low bit names the slot to read. A writer
/// that is stopped half way has spoilt only the other slot.
struct Record {
    at: usize,
    capacity: usize,
}

impl Record {
    const fn slot(&self, index: u32) -> usize {
        self.at + 8 + index as usize * (8 + self.capacity)
    }

    const fn end(&self) -> usize {
        self.slot(2)
    }

    fn write(&self, page: &Shared, bytes: &[u8]) {
        let count = page.word(self.at).load(Ordering::Relaxed).wrapping_add(1);
        let slot = self.slot(count & 1);
        // A reader that sees any of the new bytes must also see the previous count.
        fence(Ordering::Release);
        let len = page.span_mut(slot + 8, self.capacity).copy_from(bytes.into());
        page.word(slot).store(len as u32, Ordering::Relaxed);
        page.word(self.at).store(count, Ordering::Release);
    }

    fn read(&self, page: &Shared) -> Option<Vec<u8>> {
        (0..100).find_map(|_| {
            let count = page.word(self.at).load(Ordering::Acquire);
            let slot = self.slot(count & 1);
            let len = page.word(slot).load(Ordering::Relaxed) as usize;
            let bytes = page.span(slot + 8, self.capacity).first(len).to_vec();
            fence(Ordering::Acquire);
            (page.word(self.at).load(Ordering::Relaxed) == count).then_some(bytes)
        })
    }
}

/// A clock that all processes of the host share.
fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The endpoint's side of its status page.
#[derive(Debug)]
pub struct Page {
    shared: Shared,
    _file: OwnedFd,
    text: Vec<u8>,
    reported: Duration,
    report_due: Duration,
    /// A number that changes with any traffic, and when it was last seen to change.
    traffic: (u64, Duration),
}

impl Page {
    /// A page for the endpoint at `address`.
    pub fn new(address: &Address) -> Result<Self> {
        let failed = |error: io::Error| Error::system("make the status page", error);
        let (mapping, file) = Mapping::create(NAME, SIZE).map_err(failed)?;
        fchmod(&file, Mode::RUSR | Mode::WUSR).map_err(|error| failed(error.into()))?;
        let shared = Shared::new(mapping);
        shared.span_mut(0, Address::LEN).copy_from(address.as_bytes()[..].into());
        let (text, never) = (Vec::new(), Duration::ZERO);
        Ok(Self {
            shared,
            _file: file,
            text,
            reported: never,
            report_due: never,
            traffic: (0, now()),
        })
    }

    /// Has the next [`publish`](Self::publish) take a report.
    pub fn hurry(&mut self) {
        self.report_due = Duration::ZERO;
    }

    /// Records that the endpoint has polled `polls` times, and takes a report if one is due.
    pub fn publish(
        &mut self,
        polls: u64,
        traffic: u64,
        report: impl FnOnce() -> Report,
    ) -> Option<Report> {
        let start = now();
        if traffic != self.traffic.0 {
            self.traffic = (traffic, start);
        }
        let report = (start >= self.report_due).then(report);
        if let Some(report) = &report {
            self.text.clear();
            let written = serde_json::to_writer(&mut self.text, report);
            if written.is_ok() && self.text.len() <= REPORT.capacity {
                REPORT.write(&self.shared, &self.text);
                self.reported = start;
            }
            self.report_due = start + (now().saturating_sub(start) * THRIFT).min(LONGEST_PAUSE);
        }
        let [polled, reported, active] =
            [start, self.reported, self.traffic.1].map(|time| time.as_micros() as u64);
        let pulse: Pulse = [polls, polled, reported, active];
        PULSE.write(&self.shared, bytemuck::bytes_of(&pulse));
        report
    }
}

/// What one status page says.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The endpoint's address.
    pub address: Address,
    /// How often it has been polled.
    pub polls: u64,
    /// The time since its last poll. An endpoint that sleeps in a wait still polls now and then.
    pub since_poll: Duration,
    /// The time since it last sent or received anything.
    pub quiet: Duration,
    /// The age of `report`.
    pub age: Duration,
    /// Its last report.
    pub report: Report,
}

impl Reading {
    /// The name by which reports know the endpoint.
    pub fn identity(&self) -> String {
        self.address.identity().to_string()
    }

    fn of(file: File) -> Option<Self> {
        let page = Shared::new(Mapping::open(file, SIZE).ok()?);
        let report = serde_json::from_slice(&REPORT.read(&page)?).ok()?;
        let [polls, times @ ..]: Pulse =
            bytemuck::try_pod_read_unaligned(&PULSE.read(&page)?).ok()?;
        let [since_poll, age, quiet] =
            times.map(|time| now().saturating_sub(Duration::from_micros(time)));
        let address = Address::from_bytes(&page.span(0, Address::LEN).to_vec()).ok()?;
        Some(Self { address, polls, since_poll, quiet, age, report })
    }
}

/// Reads the pages that the process `pid` has open, which include those of a parent that forked it.
pub fn read_pages(pid: u32) -> io::Result<Vec<Reading>> {
    let target = format!("/memfd:{NAME} (deleted)");
    let mut readings = Vec::new();
    // A descriptor may close at any moment, so only the loss of the whole list is an error.
    for path in fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|entry| entry.path()) {
        if fs::read_link(&path).is_ok_and(|link| link.as_os_str() == target.as_str()) {
            let file = File::options().read(true).write(true).open(path);
            readings.extend(file.ok().and_then(Reading::of));
        }
    }
    Ok(readings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(address: &Address) -> Option<Reading> {
        read_pages(std::process::id()).unwrap().into_iter().find(|page| page.address == *address)
    }

    #[test]
    fn a_page_shows_the_last_pulse_and_goes_with_its_endpoint() {
        let address = Address::random().unwrap();
        let mut page = Page::new(&address).unwrap();
        page.publish(7, 0, || Report { budget: 5, ..Report::default() });
        let read = reading(&address).unwrap();
        assert_eq!((read.polls, read.report.budget), (7, 5));
        drop(page);
        assert!(reading(&address).is_none());
    }

    #[test]
    fn a_reader_never_sees_a_mixture_of_two_writes() {
        let page = Shared::new(Mapping::create("test", SIZE).unwrap().0);
        let written = page.clone();
        let writer = std::thread::spawn(move || {
            (0..200_000u32).for_each(|count| REPORT.write(&written, &[count as u8; 2000]));
        });
        while !writer.is_finished() {
            let bytes = REPORT.read(&page).unwrap_or_default();
            assert!(bytes.iter().all(|&byte| byte == bytes[0]));
        }
    }
}
