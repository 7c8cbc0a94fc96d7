//! Worker processes as their caller sees them. Each holds one file, and is kept for a while after its last use.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use spillway_proto::v1::Problem;

use crate::narrow::Sandbox;
use crate::wire::{self, Failure, Kind, Reply, Request};
use crate::worker::OUT_OF_TIME;
use crate::{Transform, WORKER_ARGUMENT};

const MAX_IDLE: usize = 8;
const IDLE_LIFE: Duration = Duration::from_secs(30);
/// How soon a cancellation is noticed.
const POLL: Duration = Duration::from_millis(100);

struct Idle {
    code: String,
    worker: Worker,
    since: Instant,
}

/// The oldest first.
fn idle() -> MutexGuard<'static, Vec<Idle>> {
    static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The use of a worker that holds the transform, and of another whenever that dies.
pub struct Lease<'a> {
    transform: &'a Transform,
    cancelled: &'a AtomicBool,
    worker: Option<Worker>,
}

impl<'a> Lease<'a> {
    pub fn new(transform: &'a Transform, cancelled: &'a AtomicBool) -> Self {
        Self { transform, cancelled, worker: None }
    }

    pub fn check(&mut self) -> Result<(), Problem> {
        self.worker = Some(self.take()?);
        Ok(())
    }

    fn take(&mut self) -> Result<Worker, Problem> {
        let pooled = || {
            let mut idle = idle();
            let index = idle.iter().rposition(|idle| idle.code == self.transform.code)?;
            Some(idle.remove(index).worker)
        };
        let alive = |mut worker: Worker| matches!(worker.child.try_wait(), Ok(None)).then_some(worker);
        self.worker.take().or_else(|| std::iter::from_fn(pooled).find_map(alive)).map_or_else(|| self.start(), Ok)
    }

    fn start(&self) -> Result<Worker, Problem> {
        let request = Request { code: Some(self.transform.code.clone()), ..Request::default() };
        let (mut worker, mut refusal) = (Worker::spawn()?, None);
        if let Some(death) = worker.ask(&request, self.cancelled, &mut |reply| refusal = reply.failure)? {
            let (traced, mut line) = (Request { traced: true, ..request }, 0);
            Worker::spawn()?.ask(&traced, self.cancelled, &mut |reply| line = reply.reached.unwrap_or(line))?;
            refusal = Some(death.at(line));
        }
        refusal.map_or(Ok(worker), |refusal| Err(Problem::new(refusal.describe(&self.transform.name))))
    }
}

impl Sandbox for Lease<'_> {
    fn ask(&mut self, request: &Request, heard: &mut dyn FnMut(Reply)) -> Result<Option<Failure>, Problem> {
        let mut worker = self.take()?;
        let death = worker.ask(request, self.cancelled, heard)?;
        self.worker = death.is_none().then_some(worker);
        Ok(death)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        static REAPER: Once = Once::new();
        let Some(worker) = self.worker.take() else { return };
        REAPER.call_once(|| drop(std::thread::Builder::new().name("transform-reaper".into()).spawn(reap)));
        let mut idle = idle();
        idle.push(Idle { code: self.transform.code.clone(), worker, since: Instant::now() });
        if idle.len() > MAX_IDLE {
            idle.remove(0);
        }
    }
}

fn reap() {
    loop {
        std::thread::sleep(IDLE_LIFE);
        idle().retain(|idle| idle.since.elapsed() < IDLE_LIFE);
    }
}

struct Worker {
    child: Child,
    socket: UnixStream,
}

impl Worker {
    fn spawn() -> Result<Self, Problem> {
        let spawn = || {
            // The link still leads to this very program after its file has been replaced.
            let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
            let (socket, theirs) = UnixStream::pair()?;
            socket.set_read_timeout(Some(POLL))?;
            socket.set_write_timeout(Some(POLL))?;
            let mut command = Command::new(program);
            command.arg0("spillway").arg(WORKER_ARGUMENT).current_dir("/").env_clear();
            // The allocator would keep freed addresses mapped, and they count against the limit on memory.
            command.env("_RJEM_MALLOC_CONF", "retain:false");
            // In a group of its own it is spared the terminal's Ctrl-C, and answers until its caller is done.
            command.process_group(0).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
            io::Result::Ok(Self { child: command.spawn()?, socket })
        };
        spawn().map_err(|error| outage(format!("cannot start a process for the transform: {error}")))
    }

    fn ask(
        &mut self,
        request: &Request,
        cancelled: &AtomicBool,
        heard: &mut dyn FnMut(Reply),
    ) -> Result<Option<Failure>, Problem> {
        let mut line = BufReader::new(Line { socket: &self.socket, cancelled });
        let mut exchange = || {
            wire::send(request, line.get_mut())?;
            loop {
                let reply: Reply = wire::receive(&mut line, drop)?;
                let last = reply.last;
                heard(reply);
                if last {
                    return io::Result::Ok(());
                }
            }
        };
        match exchange() {
            Ok(()) => Ok(None),
            Err(error) => match error.kind() {
                ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => self.death().map(Some),
                _ => Err(Problem::new(format!("the transform got no further: {error}"))),
            },
        }
    }

    /// Only the ends that a transform can bring about are its fault.
    fn death(&mut self) -> Result<Failure, Problem> {
        let status = self.child.wait().map_err(|error| outage(format!("lost the transform's process: {error}")))?;
        let what = match (status.code(), status.signal().map(Signal::try_from)) {
            (Some(OUT_OF_TIME), _) => "the transform takes too much processor time",
            (_, Some(Ok(Signal::SIGABRT | Signal::SIGSEGV | Signal::SIGBUS))) => "the transform takes too much memory",
            _ => return Err(outage(format!("the transform's process was ended from outside ({status})"))),
        };
        Ok(Failure::new(Kind::Limit, what))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn outage(message: String) -> Problem {
    Problem::new(message).with_fix("see whether the controller's machine is short of memory or processes")
}

/// A socket with timeouts, as one that waits until the call is cancelled.
struct Line<'a> {
    socket: &'a UnixStream,
    cancelled: &'a AtomicBool,
}

impl Line<'_> {
    fn patiently(&self, mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        while !self.cancelled.load(Ordering::Relaxed) {
            match transfer(self.socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return done,
            }
        }
        Err(io::Error::other("it was cancelled"))
    }
}

impl Read for Line<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|mut socket| socket.read(buffer))
    }
}

impl Write for Line<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.patiently(|mut socket| socket.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
