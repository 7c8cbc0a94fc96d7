//! A random workload under random faults, in rounds. After each, the target and the quarantine must equal the source.
//! `scripts/torture` runs it for longer.

mod checker;
mod faults;
mod rig;
mod workload;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::checker::Checker;
use self::faults::{HARMFUL, HARMLESS};
use self::rig::Rig;
use self::workload::Workload;

const FAULTS_IN_A_ROUND: usize = 8;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Prints the way to repeat a run that fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("The torture failed. To repeat it: scripts/torture --seed {}", self.0);
        }
    }
}

#[test]
fn a_random_workload_survives_random_faults() {
    let seed = Seed(setting("SPILLWAY_SEED").unwrap_or(7471));
    let (faults, began) = (setting("SPILLWAY_TORTURE_FAULTS"), Instant::now());
    let mut random = StdRng::seed_from_u64(seed.0);
    // One column that is carried as text takes the whole stream out of binary.
    let mut rig = Rig::new(&workload::schema(seed.0 % 2 == 1), workload::TARGET);
    let (mut checker, mut struck) = (Checker::new(&mut rig), BTreeMap::<_, u64>::new());

    for round in 0.. {
        // A refresh would hide a loss, so every other round has only faults that give no cause for one.
        let is_harmless = round % 2 == 0;
        let choice = if is_harmless { HARMLESS.to_vec() } else { [HARMLESS, HARMFUL, HARMFUL].concat() };
        let workload = Workload::start(&rig.pair.source, random.random());
        for _ in 0..FAULTS_IN_A_ROUND {
            // A fault draws from its own generator, so that its timing does not change what the seed does next.
            let (&(name, strike), mut own) = (choice.choose(&mut random).unwrap(), StdRng::from_rng(&mut random));
            rig.let_run(&mut own);
            checker.check_whole_transactions(&rig);
            println!("{} round {round}: {name}", jiff::Timestamp::now());
            *struck.entry(name).or_default() += u64::from(strike(&mut rig, &mut own));
        }
        workload.stop();
        checker.settle(&mut rig, is_harmless);
        checker.check(&rig, is_harmless).unwrap_or_else(|finding| panic!("after round {round}: {finding}"));
        let count: u64 = struck.values().sum();
        if faults.map_or(began.elapsed() > Duration::from_secs(55), |faults| count >= faults) {
            return println!("Seed {}: {count} faults in {} rounds, and no loss.\n{struck:#?}", seed.0, round + 1);
        }
    }
}

#[test]
fn the_checker_finds_each_kind_of_harm() {
    let mut rig = Rig::new(&workload::schema(false), workload::TARGET);
    let mut checker = Checker::new(&mut rig);
    rig.pair
        .source
        .sql("insert into people values (9001, '', 1, ''), (9002, null, 1, ''); insert into journal values (1)");
    checker.settle(&mut rig, true);

    for (harm, repair, finding) in [
        ("insert into journal values (1)", "delete from journal; insert into journal values (1)", "journal differs"),
        ("update people set age = 2 where id = 9002", "update people set age = 1 where id = 9002", "people 9002"),
        ("insert into people values (9001)", "delete from people where id = 9001", "people 9001"),
    ] {
        assert_eq!(checker.check(&rig, true), Ok(()));
        rig.pair.target.sql(harm);
        assert!(checker.check(&rig, true).unwrap_err().contains(finding), "{harm}");
        rig.pair.target.sql(repair);
    }
    rig.spillway.ok(&["table", "refresh", "main", "public.accounts"]);
    rig.spillway.wait();
    assert!(checker.check(&rig, true).unwrap_err().contains("accounts was refreshed"));
    rig.spillway.ok(&["quarantine", "discard", "main", "--yes"]);
    assert!(checker.check(&rig, false).unwrap_err().contains("people 9001"));
}
