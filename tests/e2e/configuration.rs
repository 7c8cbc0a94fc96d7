//! `spillway.toml`, and `apply`.

use spillway_tests::{Pair, Spillway, list};

use crate::NOTES;

#[test]
fn mistakes_in_the_file_exit_2_and_are_pointed_at() {
    let pair = Pair::new(NOTES);
    let (good, spillway) = (pair.configuration(), Spillway::idle());

    for (file, phrases) in [
        (format!("{good}tabels = [\"public.*\"]"), &["tabels", "tables", "8"][..]),
        (good.replace("[targets.", "[target."), &["targets", "3"]),
        (format!("{good}tables = 5"), &["tables", "8"]),
        (format!("{good}tables = [\"unclosed]"), &["8"]),
        (good.replace("source = \"source\"", "source = \"sorce\""), &["sorce"]),
        (good.replace("target = \"target\"\n", ""), &["target"]),
        (good.replacen("postgres://", "mysql://", 1), &["mysql"]),
    ] {
        spillway.write("bad.toml", &file);
        spillway.try_start(&["run", "-f", "bad.toml"]).exits(2).mentions(phrases);
    }
    spillway.try_start(&["run", "-f", "absent.toml"]).exits(2).mentions(&["absent.toml"]);
    assert_eq!(pair.source.slots(), [""; 0]);
}

#[test]
fn a_file_saved_on_windows_works() {
    let pair = Pair::new(NOTES);
    Spillway::run_file(&format!("\u{feff}{}", pair.configuration().replace('\n', "\r\n"))).assert_mirrors(&pair);
}

#[test]
fn a_variable_in_a_url_comes_from_the_environment() {
    let pair = Pair::new(NOTES);
    let mut spillway = Spillway::idle();
    spillway.write("spillway.toml", &pair.configuration().replacen("app@", "${SOURCE_ROLE}@", 1));

    let unset = spillway.try_start(&["run", "-f", "spillway.toml"]).mentions(&["SOURCE_ROLE"]);
    assert_ne!(unset.code, Some(0));

    spillway.set_variable("SOURCE_ROLE", "app");
    spillway.start(&["run", "-f", "spillway.toml"]);
    spillway.assert_mirrors(&pair);
}

#[test]
fn apply_shows_the_difference_and_removes_nothing_unless_told_to() {
    let pair = Pair::new(&format!("{NOTES} create table later (id int primary key); insert into later values (1)"));
    let mut spillway = Spillway::idle();
    spillway.start(&["controller"]);
    let subscriptions = || list(&spillway.json(&["status"])["subscriptions"]).len();
    let whole = pair.configuration();
    spillway.write("narrow.toml", &format!("{whole}tables = [\"public.notes\"]"));
    spillway.write("wide.toml", &format!("{whole}tables = [\"public.*\"]"));
    spillway.write("none.toml", whole.split("[subscriptions").next().unwrap());

    spillway.ok(&["apply", "-f", "narrow.toml", "--dry-run"]).mentions(&["main"]);
    assert_eq!(subscriptions(), 0);

    spillway.ok(&["apply", "-f", "narrow.toml"]);
    spillway.wait();
    assert_eq!(pair.target.table_names(), ["notes"]);

    spillway.ok(&["apply", "-f", "wide.toml"]).mentions(&["main", "tables"]);
    spillway.assert_mirrors(&pair);

    spillway.ok(&["apply", "-f", "none.toml"]).mentions(&["--prune"]);
    assert_eq!(subscriptions(), 1);
    spillway.ok(&["apply", "-f", "none.toml", "--prune", "--yes"]);
    assert_eq!(subscriptions(), 0);
}
