//! The faults. Each leaves every process running, and says whether it struck.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use spillway_proto::crash::Point;
use spillway_tests::{Server, Signal};

use super::rig::{Rig, within};

pub type Fault = (&'static str, fn(&mut Rig, &mut StdRng) -> bool);

/// They lose nothing, so no table may need a refresh for them.
pub const HARMLESS: &[Fault] = &[
    ("kill the controller", kill_controller),
    ("kill the agent", kill_agent),
    ("kill both", kill_both),
    ("crash at a named point", crash),
    ("freeze the controller", |rig, random| freeze(|signal| rig.spillway.signal(signal), random)),
    ("freeze the agent", |rig, random| freeze(|signal| rig.spillway.signal_agent(signal), random)),
    ("restart the source", |rig, random| restart(&rig.pair.source.server, random)),
    ("restart the target", |rig, random| restart(&rig.pair.target.server, random)),
    ("cut a connection to the source", |rig, random| cut(rig, 0, random)),
    ("cut a connection to the controller", |rig, random| cut(rig, 1, random)),
    ("cut a connection to the target", |rig, random| cut(rig, 2, random)),
    ("fill the disk", fill_disk),
    ("leave half a write at the log's tail", half_write),
    ("retry the quarantine", retry),
    ("stop and start", |rig, _| ["stop", "start"].iter().all(|verb| operate(rig, &["subscription", verb, "main"]))),
];

pub const HARMFUL: &[Fault] = &[
    ("tear the log's tail", tear),
    ("corrupt a block", corrupt),
    ("change the policy", change_policy),
    ("park", |rig, random| operate(rig, &["table", "park", "main", table(random)])),
    ("park and resume", park_and_resume),
    ("refresh", |rig, random| operate(rig, &["table", "refresh", "main", table(random)])),
    ("refresh differentially", |rig, random| {
        operate(rig, &["table", "refresh", "main", table(random), "--differential"])
    }),
];

fn kill_controller(rig: &mut Rig, _: &mut StdRng) -> bool {
    rig.spillway.restart(Signal::SIGKILL);
    true
}

fn table(random: &mut StdRng) -> &'static str {
    super::workload::TABLES.choose(random).unwrap()
}

/// The command may be refused, as when the target is still away.
fn operate(rig: &Rig, command: &[&str]) -> bool {
    rig.spillway.call(command).code == Some(0)
}

/// The rows are still bad, so it is an answer that counts, and not the exit code.
fn retry(rig: &mut Rig, _: &mut StdRng) -> bool {
    rig.spillway.call(&["quarantine", "retry", "main", "--json"]).stdout.contains("failed")
}

fn kill_agent(rig: &mut Rig, _: &mut StdRng) -> bool {
    rig.spillway.stop_agent(Signal::SIGKILL);
    rig.start_agent();
    true
}

fn kill_both(rig: &mut Rig, _: &mut StdRng) -> bool {
    rig.spillway.stop_agent(Signal::SIGKILL);
    rig.spillway.restart(Signal::SIGKILL);
    rig.start_agent();
    true
}

fn crash(rig: &mut Rig, random: &mut StdRng) -> bool {
    use Point::*;
    rig.spillway
        .arm(*[LogWritten, LogSynced, QuarantinePrepared, EventsPrepared, TargetCommitted].choose(random).unwrap());
    within(2500, || rig.spillway.has_crashed());
    let has_crashed = !rig.spillway.disarm();
    if has_crashed {
        rig.spillway.until_crashed();
        rig.spillway.start_again();
    }
    has_crashed
}

/// Now and then for longer than either end of a gRPC call waits for the other.
fn freeze(signal: impl Fn(Signal), random: &mut StdRng) -> bool {
    signal(Signal::SIGSTOP);
    within(if random.random_ratio(1, 25) { 16_000 } else { random.random_range(50..1200) }, || false);
    signal(Signal::SIGCONT);
    true
}

fn restart(server: &Server, random: &mut StdRng) -> bool {
    if random.random() {
        server.crash()
    } else {
        server.stop()
    }
    server.start();
    true
}

fn cut(rig: &Rig, relay: usize, random: &mut StdRng) -> bool {
    let relay = &rig.relays[relay];
    relay.cut_after(random.random_range(1..4000));
    within(2500, || relay.has_cut());
    relay.spare();
    relay.has_cut()
}

fn fill_disk(rig: &mut Rig, random: &mut StdRng) -> bool {
    // Again and again, since the log gives up what nobody needs.
    within(random.random_range(300..1500), || {
        rig.disk.fill();
        false
    });
    rig.disk.free();
    true
}

/// Oldest first.
fn segments(rig: &Rig) -> Vec<PathBuf> {
    let files = fs::read_dir(rig.disk.path("log/source")).unwrap().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> = files.filter(|path| path.extension().is_some_and(|it| it == "log")).collect();
    segments.sort();
    segments
}

/// Damages the newest segment while the controller is down.
fn damage(rig: &mut Rig, harm: impl FnOnce(&File, u64)) -> bool {
    rig.spillway.stop(Signal::SIGKILL);
    let file = File::options().read(true).write(true).open(segments(rig).pop().unwrap()).unwrap();
    harm(&file, file.metadata().unwrap().len());
    rig.spillway.start_again();
    true
}

/// What a power cut leaves of a write that was never acknowledged: zeros, or stale bytes that look like frames.
fn half_write(rig: &mut Rig, random: &mut StdRng) -> bool {
    damage(rig, |file, length| {
        let mut bytes = vec![0; random.random_range(1..=length.min(20_000)) as usize];
        if random.random() {
            let from = length - bytes.len() as u64;
            file.read_exact_at(&mut bytes, from).unwrap();
        }
        file.write_all_at(&bytes, length).unwrap();
    })
}

/// What a disk that lies about its flushes leaves.
fn tear(rig: &mut Rig, random: &mut StdRng) -> bool {
    let most = *[100, 20_000, 1 << 20].choose(random).unwrap();
    damage(rig, |file, length| file.set_len(length.saturating_sub(random.random_range(1..most))).unwrap())
}

/// Near the tail and behind a stopped subscription, so that the block is still to be read.
fn corrupt(rig: &mut Rig, random: &mut StdRng) -> bool {
    operate(rig, &["subscription", "stop", "main"]);
    within(random.random_range(100..600), || false);
    let Ok(file) = File::options().read(true).write(true).open(segments(rig).pop().unwrap()) else { return false };
    let (at, mut byte) = (file.metadata().unwrap().len().saturating_sub(random.random_range(1..30_000)), [0]);
    let flipped = file.read_exact_at(&mut byte, at).and_then(|()| file.write_all_at(&[!byte[0]], at));
    if random.random() {
        rig.spillway.restart(Signal::SIGKILL);
    }
    operate(rig, &["subscription", "start", "main"]);
    flipped.is_ok()
}

fn change_policy(rig: &mut Rig, random: &mut StdRng) -> bool {
    let class = *super::checker::CLASSES.choose(random).unwrap();
    operate(rig, &["policy", "set", class.name(), class.actions().choose(random).unwrap().name(), "-s", "main"])
}

fn park_and_resume(rig: &mut Rig, random: &mut StdRng) -> bool {
    let table = table(random);
    let parked = operate(rig, &["table", "park", "main", table]);
    within(random.random_range(0..500), || false);
    operate(rig, &["table", "resume", "main", table]) && parked
}
