//! What is tortured: an agent and a controller between two servers, with a relay on every link and a small disk.

use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use spillway_tests::{Disk, Pair, Relay, Spillway};

pub struct Rig {
    pub spillway: Spillway,
    pub disk: Disk,
    pub pair: Pair,
    /// To the source, the controller and the target.
    pub relays: [Relay; 3],
    source_url: String,
}

impl Rig {
    pub fn new(source: &str, target: &str) -> Rig {
        let (pair, mut spillway) = (Pair::on_own_servers(source).with_target(target), Spillway::idle());
        let ((to_source, source_url), (to_target, target_url)) =
            (Relay::to_database(&pair.source), Relay::to_database(&pair.target));
        let (disk, relays) = (Disk::under(&mut spillway, 96), [to_source, Relay::to(spillway.address()), to_target]);
        // Faults are errors. A panic, or a process that ends by itself, still fails the test.
        spillway.expect_error("");
        spillway.heed_crash_points();
        spillway.start(&["controller"]);
        spillway.declare_for_agent(&format!(
            "max_size = '32 MiB'\n[targets.target]\nurl = '{target_url}'\n\
             [subscriptions.main]\nsource = 'source'\ntarget = 'target'\n"
        ));
        let mut rig = Rig { spillway, disk, pair, relays, source_url };
        rig.start_agent();
        rig
    }

    pub fn start_agent(&mut self) {
        self.spillway.start_agent_dialling(&self.relays[1].address, &self.source_url);
    }

    /// Mostly until changes flow again, so that the next fault meets work under way; sometimes it meets the recovery.
    pub fn let_run(&self, random: &mut StdRng) {
        let arrived = || self.pair.target.try_sql("select count(*) from journal").ok();
        if random.random_bool(0.7) {
            let before = arrived();
            within(1500, || arrived() != before);
        }
        within(random.random_range(0..150), || false);
    }
}

/// Whether the condition came to hold in time. Unlike in other tests, it is no failure if it does not.
pub fn within(milliseconds: u64, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_millis(milliseconds);
    while !condition() {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else { return false };
        std::thread::sleep(left.min(Duration::from_millis(60)));
    }
    true
}
