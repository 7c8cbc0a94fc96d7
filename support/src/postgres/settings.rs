//! What a connection's options mean once every default is filled in.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{User, geteuid};
use spillway_proto::v1::{Endpoint, Problem};
use tokio_postgres::config::ChannelBinding;

use super::keywords::Options;
use super::password::Password;
use super::session::Wanted;
use super::tls::Tls;
use super::{service, url};
use crate::Environment;

/// Where distributions put the server's socket, and where a server built from source does.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// A parsed libpq URL or `key=value` string, with `${NAME}`, the service file and the `PG*` variables applied.
#[derive(Clone)]
pub struct Settings {
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) database: String,
    pub(super) password: Password,
    pub(super) application_name: String,
    pub(super) options: Option<String>,
    pub(super) wanted: Wanted,
    pub(super) tls: Tls,
    pub(super) channel_binding: ChannelBinding,
    /// For each address, from dialling until the session is ready.
    pub(super) connect_timeout: Option<Duration>,
    pub(super) liveness: Liveness,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    /// A host name, an IP address or a socket's folder. When empty, the usual folders are meant.
    pub name: String,
    /// Dialled instead of looking up `name`.
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// How a server that vanished without a word is noticed.
#[derive(Debug, Clone, Copy)]
pub struct Liveness {
    pub keepalive: bool,
    pub idle: Duration,
    pub interval: Duration,
    pub probes: u32,
    /// Also runs while a busy server reads nothing, so it must outlast an ordinary stall.
    pub user_timeout: Duration,
}

impl Settings {
    pub fn resolve(endpoint: &Endpoint) -> Result<Settings, Problem> {
        Self::resolve_in(endpoint, &crate::process_environment)
    }

    pub(super) fn resolve_in(endpoint: &Endpoint, environment: Environment) -> Result<Settings, Problem> {
        let account = || User::from_uid(geteuid()).ok().flatten();
        let home = environment("HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = home.or_else(|| Some(account()?.dir)).unwrap_or_else(|| "/".into());

        let mut options = url::parse(&endpoint.url, environment)?;
        let service = options.get("service").map(str::to_owned).or_else(|| environment("PGSERVICE"));
        if let Some(name) = service.filter(|name| !name.is_empty()) {
            options.default_to(service::find(&name, &home, environment)?);
        }
        options.default_to_environment(environment)?;

        let user = options.get("user").map(str::to_owned).or_else(|| Some(account()?.name)).ok_or_else(|| {
            Problem::new("the URL names no user, and this process's account has no name")
                .with_fix("Name one, as in postgres://user@host/database.")
        })?;
        let password = match (endpoint.password_file.as_str(), options.get("password")) {
            ("", Some(password)) => Password::Given(password.into()),
            ("", None) => Password::Table(options.get("passfile").map_or_else(|| home.join(".pgpass"), PathBuf::from)),
            (file, _) => Password::File(file.into()),
        };
        let application_name = options.get("application_name").or(options.get("fallback_application_name"));
        Ok(Self {
            hosts: hosts(&options)?,
            database: options.get("dbname").unwrap_or(&user).into(),
            user,
            password,
            application_name: application_name.unwrap_or("spillway").into(),
            options: options.get("options").map(str::to_owned),
            wanted: Wanted::named(options.get("target_session_attrs")),
            tls: Tls::new(&options, &home)?,
            channel_binding: match options.get("channel_binding") {
                Some("disable") => ChannelBinding::Disable,
                Some("require") => ChannelBinding::Require,
                _ => ChannelBinding::Prefer,
            },
            connect_timeout: match options.number("connect_timeout").unwrap_or(5) {
                ..=0 => None,
                seconds => Some(Duration::from_secs(seconds.unsigned_abs().into())),
            },
            liveness: Liveness::new(&options),
        })
    }

    /// `host:port/dbname`: for messages, and to tell databases apart.
    pub fn place(&self) -> String {
        format!("{}/{}", self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(","), self.database)
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    pub(super) fn password_for(&self, host: &Host) -> Result<Option<String>, Problem> {
        // In `~/.pgpass` the usual socket goes by the name `localhost`.
        let usual = host.name.is_empty() || host.name == SOCKET_FOLDERS[0];
        let name = if usual { "localhost" } else { &host.name };
        self.password.read([name, &host.port.to_string(), &self.database, &self.user])
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("user", &self.user).field("place", &self.place()).finish_non_exhaustive()
    }
}

fn hosts(options: &Options) -> Result<Vec<Host>, Problem> {
    let (names, addresses, ports) = (options.list("host"), options.list("hostaddr"), options.list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len())
        || ![0, count].contains(&addresses.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(Problem::new("the lists of hosts, host addresses and ports differ in length")
            .with_fix("Give one port for all hosts, or one for each."));
    }
    let host = |index: usize| {
        let address = addresses.get(index).copied().unwrap_or_default();
        let name = names.get(index).copied().filter(|name| !name.is_empty()).unwrap_or(address);
        let port = ports.get(index).or(ports.first()).and_then(|port| port.parse().ok()).unwrap_or(5432);
        let name = if name.starts_with('/') { name.to_owned() } else { name.to_ascii_lowercase() };
        Host { name, address: address.parse().ok(), port }
    };
    Ok((0..count).map(host).collect())
}

impl Host {
    /// The folder of the server's socket, unless the host is reached over TCP.
    pub fn socket_folder(&self) -> Option<&Path> {
        if self.name.is_empty() {
            let live = SOCKET_FOLDERS.into_iter().find(|folder| self.socket_in(Path::new(folder)).exists());
            return Some(Path::new(live.unwrap_or(SOCKET_FOLDERS[0])));
        }
        (self.address.is_none() && self.name.starts_with('/')).then(|| Path::new(&self.name))
    }

    pub fn socket_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!(".s.PGSQL.{}", self.port))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "{}:{}", SOCKET_FOLDERS[0], self.port),
            name if name.contains(':') => write!(f, "[{name}]:{}", self.port),
            name => write!(f, "{name}:{}", self.port),
        }
    }
}

impl Liveness {
    fn new(options: &Options) -> Self {
        let positive = |name, default| options.number(name).filter(|n| *n > 0).map_or(default, i32::unsigned_abs);
        Self {
            keepalive: options.number("keepalives") != Some(0),
            idle: Duration::from_secs(positive("keepalives_idle", 10).into()),
            interval: Duration::from_secs(positive("keepalives_interval", 5).into()),
            probes: positive("keepalives_count", 4),
            // Zero turns it off.
            user_timeout: Duration::from_millis(
                options.number("tcp_user_timeout").unwrap_or(60_000).max(0).unsigned_abs().into(),
            ),
        }
    }
}

#[cfg(test)]
pub(super) fn settings_of(url: &str, variables: &[(&str, &str)]) -> Result<Settings, Problem> {
    Settings::resolve_in(&Endpoint { url: url.into(), ..Endpoint::default() }, &crate::environment_of(variables))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_comes_before_the_service_and_the_service_before_the_environment() {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(".pg_service.conf"), "[shop]\nhost=service\nport=2\n").unwrap();
        let home = home.path().to_str().unwrap();
        let variables =
            [("HOME", home), ("PGHOST", "env"), ("PGPORT", "3"), ("PGUSER", "ann"), ("PGPASSWORD", "secret")];
        let settings = settings_of("postgres://URL?service=shop", &variables).unwrap();
        assert_eq!(settings.place(), "url:2/ann");
        assert_eq!(settings.password_for(&settings.hosts[0]).unwrap().unwrap(), "secret");
        assert!(!format!("{settings:?}").contains("secret"));
        assert_eq!(settings_of("dbname=d", &variables).unwrap().place(), "env:3/d");
        assert!(settings_of("service=other", &variables).unwrap_err().message.contains("`other`"));
    }

    #[test]
    fn hosts_are_paired_with_ports() {
        let place = |url| settings_of(url, &[("PGUSER", "u")]).map(|settings| settings.place());
        assert_eq!(place("postgres://a:1,[::1]/d").unwrap(), "a:1,[::1]:5432/d");
        assert_eq!(place("host=a,/Run port=1").unwrap(), "a:1,/Run:1/u");
        assert_eq!(place("hostaddr=127.0.0.1").unwrap(), "127.0.0.1:5432/u");
        assert_eq!(place("postgres:///d").unwrap(), "/var/run/postgresql:5432/d");
        assert!(place("host=a,b,c port=1,2").is_err());
    }

    #[test]
    fn a_wrong_variable_is_named_unless_the_url_overrides_it() {
        let variables = [("PGUSER", "u"), ("PGPORT", "many")];
        assert!(settings_of("host=h", &variables).unwrap_err().message.starts_with("PGPORT"));
        assert!(settings_of("host=h port=1", &variables).is_ok());
    }
}
