//! Help, settings and pipes.

use std::{io, os::unix::process::ExitStatusExt, process::Command};

use prepost::internals::SETTINGS;

use super::{Expect, PREPOST, prepost};

#[test]
fn every_help_has_an_example() {
    let mut unseen = vec![String::new()];
    let mut seen = 0;
    while let Some(command) = unseen.pop() {
        let help = prepost(&format!("{command} --help")).succeeds();
        let (_, examples) = help.split_once("Example").unwrap_or_else(|| panic!("{help}"));
        assert!(
            examples.contains(&format!("prepost{command} "))
                || examples.contains(&format!("prepost{command}\n")),
            "{help}"
        );
        let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next());
        unseen.extend(names.filter(|&name| name != "help").map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 3, "the subcommands were not found");
}

#[test]
fn a_misspelt_variable_gets_one_warning_and_has_no_effect() {
    let (output, errors) = prepost("settings").env("PREPOST_BUGDET", "1M").ends_with(0);
    let warning = "PREPOST_BUGDET is not a setting; did you mean PREPOST_BUDGET?";
    assert_eq!(errors, format!("prepost: warning: {warning}\n"));
    assert!(output.contains("PREPOST_BUDGET=32MiB\n"));
}

#[test]
fn a_bad_value_is_reported_once_before_anything_starts() {
    let (output, errors) = prepost("perf").env("PREPOST_WINDOW_LIMIT", "2").ends_with(1);
    let error = "prepost: PREPOST_WINDOW_LIMIT is \"2\", but accepts a number from 4 to 256\n";
    assert_eq!((&*output, &*errors), ("", error));
    prepost("settings").env("PREPOST_LOG", "loud").fails(1, "PREPOST_LOG is \"loud\", but accepts");
}

#[test]
fn the_manual_gives_every_setting_with_its_default() {
    let manual = include_str!("../../docs/settings.md");
    for setting in SETTINGS {
        let default = (setting.show)(&Default::default());
        let default = if default.is_empty() { "none".into() } else { format!("`{default}`") };
        let row = format!("| `{}` | {default} |", setting.variable());
        assert!(manual.contains(&row), "{row}");
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    for words in [&["settings"][..], &["perf", "latency", "--round=0s"]] {
        let (_, unread) = io::pipe().unwrap();
        // Another test's fork may hold the reading end for a moment.
        while io::Write::write(&mut &unread, b".").is_ok() {}
        let output = Command::new(PREPOST).args(words).stdout(unread).output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGPIPE));
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    }
}
