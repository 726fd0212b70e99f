use std::time::Duration;

use super::{builder::misspelling, *};

fn under(variables: &[(&str, &str)], builder: Builder) -> Result<Settings, String> {
    let find = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| Some(v.1.to_owned()));
    builder.settings_in(find).map_err(|error| error.to_string())
}

fn with(variable: &str, value: &str) -> Result<Settings, String> {
    under(&[(variable, value)], Builder::default())
}

#[test]
fn sizes_mean_the_same_however_they_are_typed() {
    for typed in ["65536", "64K", "64k", "64KiB", "64 kB", " 64kib\r\n", "0.0625M", "65536B"] {
        assert_eq!(with("PREPOST_BUDGET", typed).unwrap().budget, 65536, "{typed:?}");
    }
}

#[test]
fn times_mean_the_same_however_they_are_typed() {
    for typed in ["90", "90s", "90 S", "1min 30s", "90000ms", "1.5min", "90.0"] {
        let timeout = with("PREPOST_TIMEOUT", typed).unwrap().timeout;
        assert_eq!(timeout, Duration::from_secs(90), "{typed:?}");
    }
}

#[test]
fn a_list_of_rails_is_tidied_and_keeps_the_case_of_devices() {
    let rails = with("PREPOST_RAILS", " SHM, Tcp : enP1s0,,tcp:fd00::/8,").unwrap().rails;
    assert_eq!(rails, ["shm", "tcp:enP1s0", "tcp:fd00::/8"]);
}

#[test]
fn a_bad_value_names_the_variable_and_what_it_accepts() {
    let bad = [
        ("rails", &["udp", "shm:0", ","][..]),
        ("budget", &["lots", "-1", "2TiB", "99999999999999999999"]),
        ("window_limit", &["3", "257", "8.5"]),
        ("eager_limit", &["65537"]),
        ("single_copy", &["both"]),
        ("headroom", &["4097"]),
        ("timeout", &["0", "-1", "nan", "inf", "2days", "soon"]),
        ("tcp_ports", &["0", "9-8", "65536", "1-2-3"]),
        ("verbs_gid", &["256"]),
        ("verbs_mtu", &["1500", "128"]),
        ("verbs_shared_queue", &["maybe"]),
    ];
    for (name, values) in bad {
        let setting = SETTINGS.iter().find(|setting| setting.name == name).unwrap();
        for value in values {
            let (variable, accepts) = (setting.variable(), setting.accepts);
            let expected = format!("{variable} is {value:?}, but accepts {accepts}");
            assert_eq!(with(&variable, value).unwrap_err(), expected);
        }
    }
}

#[test]
fn an_empty_variable_counts_as_unset() {
    assert_eq!(with("PREPOST_BUDGET", " ").unwrap().budget, Settings::default().budget);
}

#[test]
fn the_program_overrides_the_environment_which_overrides_a_changed_default() {
    let builder = Builder::default().set_default("overdraft", "4M");
    let off = [("PREPOST_OVERDRAFT", "off")];
    assert_eq!(under(&[], builder.clone()).unwrap().overdraft, 4 << 20);
    assert_eq!(under(&off, builder.clone()).unwrap().overdraft, 0);
    assert_eq!(under(&off, builder.overdraft(7)).unwrap().overdraft, 7);
}

#[test]
fn every_typed_method_reaches_its_setting_and_what_is_shown_reads_back() {
    let builder = Builder::default()
        .rails("shm,tcp:lo")
        .budget(1 << 20)
        .overdraft(1000)
        .pool_limit(2 << 30)
        .window_limit(4)
        .rings(0)
        .eager_limit(2048)
        .single_copy(SingleCopy::Write)
        .headroom(64)
        .lend_limit(3 << 30)
        .idle(Duration::from_millis(1500))
        .timeout(Duration::from_secs(60))
        .stats("out")
        .tcp_ports(7000..=7010)
        .profile(true)
        .open_registers(true)
        .verbs_ports(4)
        .verbs_partition(0x8001)
        .verbs_service_level(5)
        .verbs_traffic_class(96)
        .verbs_gid(3)
        .verbs_mtu(1024)
        .verbs_shared_queue(false);
    let show =
        |settings: &Settings| SETTINGS.iter().map(|s| (s.show)(settings)).collect::<Vec<_>>();
    let shown = show(&under(&[], builder).unwrap());
    let expected = "shm,tcp:lo|1MiB|1000|2GiB|4|0|2KiB|write|64|3GiB|1s 500ms|1m|out|on|7000-7010|\
         on|4|0x8001|5|96|3|1024|off";
    assert_eq!(shown.join("|"), expected);

    let again = SETTINGS.iter().zip(&shown).fold(Builder::default(), |b, (s, v)| b.set(s.name, v));
    assert_eq!(show(&under(&[], again).unwrap()), shown);
}

#[test]
fn an_unknown_name_gets_the_nearest_known_one() {
    let error = under(&[], Builder::default().set("window", 8)).unwrap_err();
    assert_eq!(error, "there is no setting \"window\"; did you mean window_limit?");
    for variable in ["PREPOST_RAIL", "prepost_rails"] {
        assert!(misspelling(variable).unwrap().contains("did you mean PREPOST_RAILS?"));
    }
    for variable in ["PREPOST_RAILS", "PREPOST_LOG", "PATH"] {
        assert_eq!(misspelling(variable), None);
    }
}
