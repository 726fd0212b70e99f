//! The command line tool and the examples, run as a user runs them.
#![cfg(feature = "cli")]

mod check;
mod examples;
mod perf;
mod run;
mod usage;

use std::{
    path::{Path, PathBuf},
    process::{Command, Output},
};

const PREPOST: &str = env!("CARGO_BIN_EXE_prepost");

/// `program`, killed if it hangs.
fn limited(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "180"]).arg(program.as_ref());
    command
}

fn prepost(words: &str) -> Command {
    let mut command = limited(PREPOST);
    command.args(words.split_whitespace());
    command
}

fn example(name: &str) -> PathBuf {
    let path = Path::new(PREPOST).with_file_name("examples").join(name);
    assert!(path.exists(), "run `cargo build --examples` first, or all of `cargo test`");
    path
}

trait Expect {
    /// Its standard output and error, once it has ended with `status`.
    fn ends_with(&mut self, status: i32) -> (String, String);

    #[track_caller]
    fn succeeds(&mut self) -> String {
        let (output, errors) = self.ends_with(0);
        assert_eq!(errors, "");
        output
    }

    #[track_caller]
    fn fails(&mut self, status: i32, reason: &str) {
        let (_, errors) = self.ends_with(status);
        assert!(errors.contains(reason), "{reason:?} is not in {errors:?}");
    }
}

impl Expect for Command {
    #[track_caller]
    fn ends_with(&mut self, expected: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.output().unwrap();
        let [output, errors] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(expected), "{self:?}\n{output}\n{errors}");
        (output, errors)
    }
}
