//! Folders and ports, and the sweeper that outlives a killed test process to clean up after it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

/// Its standard input closes when this process ends, however it ends. The second loop finds the servers
/// that `spillway demo` starts.
const SWEEPER: &str = r#"
read -r _
for note in "$1"/running/*; do
    [ -f "$note" ] && kill -s "$(cat "$note")" "${note##*/}"
done
find "$1" -name postmaster.pid | while read -r file; do
    kill -s QUIT "$(head -n 1 "$file")"
done
rm -rf "$1" || { sleep 2; rm -rf "$1"; }
"#;

struct Root {
    path: PathBuf,
    _sweeper: Child,
}

static ROOT: LazyLock<Root> = LazyLock::new(|| {
    let path = opened(tempfile::Builder::new().prefix("spillway-tests-").tempdir().unwrap()).keep();
    fs::create_dir(path.join("running")).unwrap();
    let mut sweeper = Command::new("sh");
    sweeper.args(["-c", SWEEPER, "sweeper"]).arg(&path);
    // A process group of its own keeps Ctrl-C away from it.
    sweeper.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    Root { path, _sweeper: sweeper.spawn().unwrap() }
});

/// Under root the servers run as another user, who must be able to pass through.
fn opened(folder: TempDir) -> TempDir {
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    folder
}

pub(crate) fn folder() -> TempDir {
    opened(tempfile::Builder::new().prefix("").tempdir_in(&ROOT.path).unwrap())
}

/// The file that tells the sweeper which signal ends the process `pid`.
pub(crate) fn note_for(pid: u32) -> PathBuf {
    ROOT.path.join("running").join(pid.to_string())
}

/// A free port below the kernel's ephemeral range, so that no outgoing connection takes it during a restart.
pub(crate) fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random::<u16>().into()));
    std::iter::repeat_with(|| 12_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16)
        .take(20_000)
        .find(|port| is_free(*port).is_ok())
        .expect("no loopback port is free")
}

/// It does not listen: a child of another thread could keep the socket for a moment, and pass for the coming server.
fn is_free(port: u16) -> std::io::Result<()> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())
}
