//! A blocking socket, with or without TLS.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConnection;
use socket2::{SockAddr, Socket, TcpKeepalive, Type};
use tokio_postgres::config::SslMode;

use super::inbox::USUAL_BYTES;
use crate::postgres::failure::Failure;
use crate::postgres::search::{Address, Attempt};
use crate::postgres::settings::{Liveness, Settings};
use crate::postgres::tls;

/// The server sends each row by itself, and on loopback pays for the whole delivery of each packet. Once this little
/// is unread, the rows gather on its side instead, and come in large packets. Over a network it would limit speed.
const LOOPBACK_RECEIVE_BYTES: usize = 64 << 10;

/// A read of this size may have left more waiting behind the receive window.
const CROWDED_READ_BYTES: usize = 16 << 10;

/// The server sends `COPY` data whenever it has this much.
const SERVER_PACKET_BYTES: usize = 8 << 10;
const GATHER_PAUSE: Duration = Duration::from_millis(2);

pub struct Stream {
    pub socket: Arc<Socket>,
    tls: Option<Box<Encrypted>>,
    /// The socket's read timeout, remembered to save a system call for each read.
    timeout: Option<Duration>,
    last_gathered: usize,
}

struct Encrypted {
    session: ClientConnection,
    /// rustls asks for a few kilobytes at a time; this takes all that the kernel has in one call.
    incoming: BufReader<Socket>,
}

impl Stream {
    pub fn open(settings: &Settings, attempt: Attempt<'_>) -> Result<Self, Failure> {
        let host = attempt.candidate.host;
        let address = match attempt.address {
            Address::Tcp(ip) => SocketAddr::new(ip, host.port).into(),
            Address::SocketIn(folder) => SockAddr::unix(host.socket_in(folder))?,
        };
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        match settings.connect_timeout {
            Some(limit) if !address.is_unix() => socket.connect_timeout(&address, limit)?,
            _ => socket.connect(&address)?,
        }
        let mut stream = Self { socket: Arc::new(socket), tls: None, timeout: None, last_gathered: 0 };
        stream.set_timeout(settings.connect_timeout)?;
        if let Address::Tcp(ip) = attempt.address {
            watch(&stream.socket, settings.liveness)?;
            if ip.is_loopback() {
                stream.socket.set_recv_buffer_size(LOOPBACK_RECEIVE_BYTES)?;
            }
            if attempt.encryption != SslMode::Disable && stream.offers_tls(attempt.encryption)? {
                let config = settings.tls.client_config().map_err(Failure::Local)?;
                let mut session =
                    ClientConnection::new(config.into(), tls::server_name(&host.name, ip)).map_err(Failure::Tls)?;
                while session.is_handshaking() {
                    session.complete_io(&mut &*stream.socket)?;
                }
                let incoming = BufReader::with_capacity(USUAL_BYTES, stream.socket.try_clone()?);
                stream.tls = Some(Box::new(Encrypted { session, incoming }));
            }
        }
        Ok(stream)
    }

    fn offers_tls(&mut self, encryption: SslMode) -> Result<bool, Failure> {
        let mut request = bytes::BytesMut::new();
        postgres_protocol::message::frontend::ssl_request(&mut request);
        self.send(&request)?;
        // Exactly one byte, so that nothing sent in the clear is later taken for encrypted.
        let mut answer = [0];
        (&*self.socket).read_exact(&mut answer)?;
        match answer {
            [b'S'] => Ok(true),
            _ if encryption == SslMode::Require => Err(Failure::NoTls),
            _ => Ok(false),
        }
    }

    pub fn end_point(&self) -> Option<Vec<u8>> {
        tls::end_point(self.tls.as_ref()?.session.peer_certificates()?.first()?)
    }

    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        // To the kernel, zero means for ever.
        let timeout = timeout.map(|timeout| timeout.max(Duration::from_micros(1)));
        if timeout != self.timeout {
            self.socket.set_read_timeout(timeout)?;
            self.timeout = timeout;
        }
        Ok(())
    }

    /// Reads at least one byte, and as many as have arrived. The timeout shows as `WouldBlock`.
    pub fn receive(&mut self, room: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = match &mut self.tls {
                Some(tls) => tls.receive(room),
                None => (&*self.socket).read(room),
            };
            match read {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection")),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => return read,
            }
        }
    }

    /// As `receive`, and goes on for as long as more is there without waiting.
    pub fn drain(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut filled = self.receive(room)?;
        if filled >= CROWDED_READ_BYTES {
            self.socket.set_nonblocking(true)?;
            // What ends the connection is met again by the next read, after these bytes have been used.
            while filled < room.len()
                && let Ok(count) = self.receive(&mut room[filled..])
            {
                filled += count;
            }
            self.socket.set_nonblocking(false)?;
        }
        Ok(filled)
    }

    /// As `drain`. A server that is found sending one packet at a time is first left to get ahead.
    pub fn gather(&mut self, room: &mut [u8]) -> io::Result<usize> {
        if (SERVER_PACKET_BYTES..room.len() / 4).contains(&self.last_gathered) {
            std::thread::sleep(GATHER_PAUSE);
        }
        self.last_gathered = self.drain(room)?;
        Ok(self.last_gathered)
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut socket = &*self.socket;
        let Some(tls) = &mut self.tls else { return socket.write_all(bytes) };
        let mut stream = rustls::Stream::new(&mut tls.session, &mut socket);
        stream.write_all(bytes)?;
        stream.flush()
    }
}

impl Encrypted {
    /// Decrypts all that has arrived, and waits for the socket only while it has nothing to return.
    fn receive(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < room.len() {
            match self.session.reader().read(&mut room[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => break,
                Err(_) if filled > 0 && self.incoming.buffer().is_empty() => break,
                Err(_) => {
                    self.session.read_tls(&mut self.incoming)?;
                    self.session
                        .process_new_packets()
                        .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
                }
            }
        }
        Ok(filled)
    }
}

fn watch(socket: &Socket, liveness: Liveness) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    if liveness.keepalive {
        let probes = TcpKeepalive::new().with_time(liveness.idle).with_interval(liveness.interval);
        socket.set_tcp_keepalive(&probes.with_retries(liveness.probes))?;
    }
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(liveness.user_timeout))?;
    Ok(())
}
