//! Results as C sees them, and the message behind the last error.

use std::{
    cell::RefCell,
    ffi::{CStr, CString, c_char, c_int},
    panic::{AssertUnwindSafe, catch_unwind},
};

use prepost::{Cause, Error, PeerFailure, Result};

/// What a call returns: one of the values below. More errors may be added.
pub type prepost_status = c_int;

/// It is done.
pub const PREPOST_OK: prepost_status = 0;
/// A request has been started, and its completion will follow.
pub const PREPOST_STARTED: prepost_status = 1;
/// There is no such message or event yet.
pub const PREPOST_NOTHING: prepost_status = 2;
/// The peer has no room now, and nothing was sent. Call prepost_progress() and try again.
pub const PREPOST_WOULD_BLOCK: prepost_status = -1;
/// The deadline passed. A receive has taken no message, and a send is never received.
pub const PREPOST_TIMED_OUT: prepost_status = -2;
/// The request was cancelled before it matched.
pub const PREPOST_CANCELLED: prepost_status = -3;
/// The message was longer than the buffer, which holds its beginning.
pub const PREPOST_TRUNCATED: prepost_status = -4;
/// The peer has closed its endpoint.
pub const PREPOST_PEER_CLOSED: prepost_status = -5;
/// The peer has died, has gone silent or cannot be reached.
pub const PREPOST_PEER_FAILED: prepost_status = -6;
/// The target refused the access, and is unchanged.
pub const PREPOST_REFUSED: prepost_status = -7;
/// A stated limit was passed. Trying again does not help.
pub const PREPOST_LIMIT: prepost_status = -8;
/// There is no such setting, or it does not accept the value.
pub const PREPOST_BAD_SETTING: prepost_status = -9;
/// An argument makes no sense.
pub const PREPOST_INVALID: prepost_status = -10;
/// The operating system or a device refused something.
pub const PREPOST_SYSTEM: prepost_status = -11;
/// A fault in prepost. The endpoint can only be closed.
pub const PREPOST_INTERNAL: prepost_status = -12;

/// The text is made only when it is asked for, since a spinning caller fails many calls.
#[derive(Default)]
struct Last {
    error: Option<Error>,
    text: CString,
}

thread_local! {
    static LAST: RefCell<Last> = RefCell::default();
}

pub fn of_failure(failure: &PeerFailure) -> prepost_status {
    if failure.cause == Cause::Closed { PREPOST_PEER_CLOSED } else { PREPOST_PEER_FAILED }
}

pub fn of(error: &Error) -> prepost_status {
    match error {
        Error::WouldBlock => PREPOST_WOULD_BLOCK,
        Error::TimedOut => PREPOST_TIMED_OUT,
        Error::Cancelled => PREPOST_CANCELLED,
        Error::Truncated { .. } => PREPOST_TRUNCATED,
        Error::Peer(failure) => of_failure(failure),
        Error::Refused { .. } => PREPOST_REFUSED,
        Error::Limit { .. } => PREPOST_LIMIT,
        Error::Setting(_) => PREPOST_BAD_SETTING,
        Error::Invalid(_) | Error::KeyInUse(_) | Error::Version(_) => PREPOST_INVALID,
        _ => PREPOST_SYSTEM,
    }
}

pub fn text(error: &impl ToString) -> CString {
    CString::new(error.to_string().replace('\0', " ")).unwrap_or_default()
}

/// Makes `error` this thread's last.
#[cold]
#[inline(never)]
pub fn fail(error: Error) -> prepost_status {
    let status = of(&error);
    let _ = LAST.try_with(|last| last.borrow_mut().error = Some(error));
    status
}

#[cold]
#[inline(never)]
pub fn invalid(why: &'static str) -> prepost_status {
    fail(Error::Invalid(why))
}

#[cold]
#[inline(never)]
pub fn panicked(panic: Box<dyn std::any::Any + Send>) -> prepost_status {
    let what = panic.downcast_ref::<String>().map(String::as_str);
    let what = what.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
    fail(Error::System(format!("a fault in prepost, please report it: {what}").into()));
    PREPOST_INTERNAL
}

/// Runs the body of a call that has no endpoint.
pub fn guarded(body: impl FnOnce() -> Result<()>) -> prepost_status {
    catch_unwind(AssertUnwindSafe(|| body().map_or_else(fail, |()| PREPOST_OK)))
        .unwrap_or_else(panicked)
}

/// The cause of the last error that a call returned on this thread. It names the peer, the rail or
/// the setting. The text lasts until this is called again after another error.
#[unsafe(no_mangle)]
pub extern "C" fn prepost_error_message() -> *const c_char {
    let message = LAST.try_with(|last| {
        let mut last = last.borrow_mut();
        if let Some(error) = last.error.take() {
            last.text = text(&error);
        }
        last.text.as_ptr()
    });
    message.unwrap_or(c"".as_ptr())
}

/// The name of a status, such as "PREPOST_TIMED_OUT".
#[unsafe(no_mangle)]
pub extern "C" fn prepost_status_name(status: prepost_status) -> *const c_char {
    const NAMES: [&CStr; 15] = [
        c"PREPOST_NOTHING",
        c"PREPOST_STARTED",
        c"PREPOST_OK",
        c"PREPOST_WOULD_BLOCK",
        c"PREPOST_TIMED_OUT",
        c"PREPOST_CANCELLED",
        c"PREPOST_TRUNCATED",
        c"PREPOST_PEER_CLOSED",
        c"PREPOST_PEER_FAILED",
        c"PREPOST_REFUSED",
        c"PREPOST_LIMIT",
        c"PREPOST_BAD_SETTING",
        c"PREPOST_INVALID",
        c"PREPOST_SYSTEM",
        c"PREPOST_INTERNAL",
    ];
    let name = NAMES.get(PREPOST_NOTHING.wrapping_sub(status) as usize);
    name.unwrap_or(&c"an unknown status").as_ptr()
}

/// The version of the library that is loaded, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn prepost_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
