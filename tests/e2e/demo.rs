//! `spillway demo`, run from an empty folder.

use std::fs;
use std::time::Duration;

use spillway_tests::{Outcome, Spillway};

#[test]
fn the_demo_meets_a_blank_uuid_heals_it_and_cleans_up() {
    let spillway = Spillway::idle();

    let outcome = Outcome::of(&mut spillway.command("spillway", &["demo"]), "", Duration::from_secs(180));

    outcome.exits(0).mentions(&["invalid_uuid", "quarantine", "equal"]).hides("panicked at");
    // Its temporary files go to this folder too. Only the state folder may stay.
    let names = fs::read_dir(spillway.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name != "state").collect::<Vec<_>>(), [""; 0]);
}
