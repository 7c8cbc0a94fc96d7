//! A TCP relay on loopback, which counts bytes and can pause, or cut a connection in the middle of a message.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use crate::Database;

/// It listens until the process ends.
pub struct Relay {
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    bytes: AtomicU64,
    /// Where in the count of bytes the next cut falls. Zero for none.
    cut_at: AtomicU64,
    has_cut: AtomicBool,
    /// The count of bytes from which nothing passes. Zero for none.
    pause_at: AtomicU64,
}

impl Relay {
    pub fn to(address: &str) -> Relay {
        let (listener, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), address.to_owned());
        let relay = Relay { address: listener.local_addr().unwrap().to_string(), shared: Arc::default() };
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&address) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, shared) = (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    thread::spawn(move || pass(from, to, &shared));
                }
            }
        });
        relay
    }

    /// With the database's URL through it.
    pub fn to_database(database: &Database) -> (Relay, String) {
        let relay = Self::to(&format!("127.0.0.1:{}", database.server.port()));
        let url = format!("postgres://app@{}/{}", relay.address, database.name);
        (relay, url)
    }

    /// In both directions, so far.
    pub fn bytes(&self) -> u64 {
        self.shared.bytes.load(Relaxed)
    }

    /// Passes so many more bytes, and ends the connection that the next one is on.
    pub fn cut_after(&self, bytes: u64) {
        self.shared.has_cut.store(false, Relaxed);
        self.shared.cut_at.store(self.bytes() + bytes.max(1), Relaxed);
    }

    pub fn has_cut(&self) -> bool {
        self.shared.has_cut.load(Relaxed)
    }

    /// Passes about so many more bytes, and then none until it is spared.
    pub fn pause_after(&self, bytes: u64) {
        self.shared.pause_at.store(self.bytes() + bytes.max(1), Relaxed);
    }

    pub fn spare(&self) {
        self.shared.cut_at.store(0, Relaxed);
        self.shared.pause_at.store(0, Relaxed);
    }
}

fn pass(mut from: TcpStream, mut to: TcpStream, shared: &Shared) {
    let mut buffer = vec![0; 64 << 10];
    let _ = to.set_nodelay(true);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let before = shared.bytes.fetch_add(count as u64, Relaxed);
        while (1..=before).contains(&shared.pause_at.load(Relaxed)) {
            thread::sleep(Duration::from_millis(10));
        }
        let cut =
            shared.cut_at.fetch_update(Relaxed, Relaxed, |at| (1..before + count as u64).contains(&at).then_some(0));
        let passed = to.write_all(&buffer[..cut.map_or(count, |at| at.saturating_sub(before) as usize)]);
        shared.has_cut.fetch_or(cut.is_ok(), Relaxed);
        if cut.is_ok() || passed.is_err() {
            break;
        }
    }
    [from, to].iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
}
