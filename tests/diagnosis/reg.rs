//! `prepost reg`.

use std::fs;

use serde_json::{Value, json};

use crate::{
    common::{PATIENCE, Process, open, spawn_peer},
    poll_forever, prepost,
};

fn objects(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn targets_are_named_by_pid_or_in_a_file_and_answer_in_order() {
    let mut endpoint = open("rails=shm");
    let (live, peer) = spawn_peer(&mut endpoint, "rails=shm", (), poll_forever);
    let (mut dead, dead_peer) = spawn_peer(&mut endpoint, "rails=shm", (), poll_forever);
    let [address, gone] = [peer, dead_peer].map(|peer| endpoint.peer_address(peer).unwrap());
    let (pid, dead_pid) = (live.id(), dead.id());
    dead.kill();
    let (status, output, _) = prepost(&format!("reg write Scratch 64K {pid} --timeout 1m"));
    assert_eq!((status, output.split_whitespace().last()), (0, Some("65536")), "{output}");

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{address}\r\n\r\n {gone}\nnonsense")).unwrap();
    let targets = format!("{} {dead_pid} {pid}/1 {pid}/0", file.path().display());
    let (status, output, _) = prepost(&format!("reg read scratch {targets} --json --timeout 1m"));
    let results = objects(&output);
    let values: Vec<_> = results.iter().map(|result| result["value"].as_u64()).collect();
    assert_eq!((status, values), (1, vec![Some(65536), None, None, None, None, Some(65536)]));
    assert_eq!(results[3]["error"], json!(format!("there is no process {dead_pid}")));
    assert_eq!(results[0]["target"], json!(prepost::internals::identity_of(&address).to_string()));

    let (status, refused, errors) = prepost(&format!("reg read scratch {address}"));
    assert!(status == 1 && errors.contains("standard input"), "{errors}");
    let key = &address.to_string()[26..50];
    assert!([output, refused, errors].iter().all(|text| !text.contains(key)));

    let (status, output, _) = prepost(&format!("reg write version 1 {pid} --timeout 1m"));
    assert!(status == 1 && output.contains("read-only"), "{output}");
    let (status, _, errors) =
        prepost(&format!("reg read scratch {}", format!("{pid} ").repeat(65)));
    assert!(status == 1 && errors.contains("limit of 64"), "{errors}");
}

#[test]
fn a_listing_has_every_register_and_one_error_for_a_silent_target() {
    let mut endpoint = open("rails=shm");
    let (live, _) = spawn_peer(&mut endpoint, "rails=shm", (), poll_forever);
    let (silent, _) = spawn_peer(&mut endpoint, "rails=shm", (), poll_forever);
    silent.stop();
    let (_, output, _) =
        prepost(&format!("reg list {} {} --json --timeout 3s", silent.id(), live.id()));
    let results = objects(&output);
    assert!(results[0]["error"].as_str().unwrap().contains("no answer within 3s"), "{output}");
    let names =
        |objects: &[Value]| -> Vec<_> { objects.iter().map(|o| o["register"].clone()).collect() };
    assert_eq!(names(&results[1..]), names(&objects(&prepost("reg list --json").1)));
}

#[test]
fn the_log_level_turns_on_a_log_in_a_program_that_has_none() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let redirect = ["sh", "-c", r#"exec "$@" 2>"$0""#, log.to_str().unwrap()];
    let mut target = Process::spawn_under(&redirect, (), |mut line, ()| {
        let mut endpoint = open("rails=shm");
        line.say(endpoint.address().to_string());
        line.hear_polling::<()>(&mut endpoint);
    });
    let address = target.line.hear::<String>().parse().unwrap();
    let logged_after = |level| {
        let mut endpoint = open("rails=shm");
        let peer = endpoint.insert(&address).unwrap();
        let register = prepost::Register::LOG_LEVEL;
        endpoint.write_register(&[peer], register, level, PATIENCE).unwrap().remove(0).unwrap();
        fs::read_to_string(&log).unwrap().matches("is connected on shm").count()
    };
    assert_eq!([0, 4, 0, 0].map(logged_after), [0, 0, 1, 1]);
}
