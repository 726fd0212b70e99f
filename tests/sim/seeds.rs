//! `prepost sim`.

use crate::command::{assert_refused, printed};

#[test]
fn the_first_seeds_pass() {
    assert!(printed(&["sim", "--seeds", "0..500"]).starts_with("500 passed, 0 failed"));
}

#[test]
fn a_seed_tells_the_same_story_every_time_and_after_any_other() {
    let story = |seeds| {
        let text = printed(&["sim", "--seeds", seeds, "--verbose"]);
        text.trim_end().rsplit_once('\n').unwrap().0.to_owned()
    };
    let last = story("20..40");
    assert!(last.contains("completes"));
    assert!(story("15..40").ends_with(&last));
}

#[test]
fn a_range_with_no_seeds_is_refused() {
    for seeds in ["5..5", "9..3", "..", "many", "18446744073709551615"] {
        assert_refused(&["sim", "--seeds", seeds], "such as 0..1000");
    }
}
