//! Why a connection failed, and what to do about it. Causes are told apart by SQLSTATE and by the routine that
//! raised them, since the server's messages may be in any language.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use rustls::CertificateError;
use spillway_proto::v1::Problem;

use super::settings::{Host, Settings};
use super::sql::identifier;
use crate::root_cause;

#[derive(Debug, Default, Clone)]
pub struct ServerError {
    pub code: String,
    pub message: String,
    pub hint: String,
    pub routine: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the host name cannot be resolved")]
    UnknownHost,
    #[error("{}", describe_io(.0))]
    Io(io::Error),
    #[error("the server does not offer TLS")]
    NoTls,
    #[error("{}", describe_tls(.0))]
    Tls(rustls::Error),
    /// A file on our side is missing or wrong.
    #[error("{}", .0.message)]
    Local(Problem),
    #[error("the server asks for a password and none was given")]
    NoPassword,
    #[error("authentication failed: {0}")]
    Authentication(String),
    #[error("{}", .0.message)]
    Server(ServerError),
    #[error("the server is {0}")]
    WrongKind(&'static str),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            Some(tls) => Self::Tls(tls.clone()),
            None => Self::Io(error),
        }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return Self::Server(ServerError {
                code: error.code().code().into(),
                message: error.message().into(),
                hint: error.hint().unwrap_or_default().into(),
                routine: error.routine().unwrap_or_default().into(),
            });
        }
        if let Some(io) = error.source().and_then(|source| source.downcast_ref::<io::Error>()) {
            return match io.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
                Some(tls) => Self::Tls(tls.clone()),
                None => Self::Io(io::Error::new(io.kind(), io.to_string())),
            };
        }
        // The driver gives its own errors no code.
        let cause = root_cause(&error).to_string();
        match cause.as_str() {
            "password missing" => Self::NoPassword,
            "server does not support TLS" => Self::NoTls,
            _ if error.to_string().starts_with("authentication") => Self::Authentication(cause),
            _ => Self::Io(io::Error::other(cause)),
        }
    }
}

impl Failure {
    /// Whether the same server might accept us with TLS turned the other way.
    pub fn may_depend_on_encryption(&self) -> bool {
        match self {
            Self::Tls(_) => true,
            Self::Io(error) => matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset),
            Self::Server(error) => error.code == "28000",
            _ => false,
        }
    }

    /// Whether a server has refused the login itself, after which libpq tries no other host.
    pub fn is_final(&self) -> bool {
        match self {
            Self::Server(error) => error.code != "57P03",
            Self::Local(_) | Self::NoPassword | Self::Authentication(_) => true,
            _ => false,
        }
    }

    /// How far the attempt got. The one that got furthest says most about what is wrong.
    pub fn weight(&self) -> u8 {
        match self {
            Self::UnknownHost | Self::Io(_) => 0,
            Self::NoTls | Self::WrongKind(_) => 1,
            Self::Server(error) if error.code == "57P03" => 1,
            Self::Server(error) if error.routine == "ClientAuthentication" => 2,
            Self::Tls(_) => 3,
            _ => 4,
        }
    }

    pub fn fix(&self, settings: &Settings, host: &Host) -> String {
        match self {
            Self::UnknownHost => {
                format!("Check the spelling of `{}`, and that this machine can resolve it.", host.name)
            }
            Self::Io(error) => match error.kind() {
                ErrorKind::ConnectionRefused | ErrorKind::NotFound => {
                    format!("Start PostgreSQL at {host}, or correct the host and port in the URL.")
                }
                ErrorKind::TimedOut
                | ErrorKind::WouldBlock
                | ErrorKind::HostUnreachable
                | ErrorKind::NetworkUnreachable => {
                    format!(
                        "Check that {host} is up and that no firewall is in the way. For a slow server, raise connect_timeout."
                    )
                }
                ErrorKind::PermissionDenied => format!("Give this user access to {host}."),
                _ => format!("Check that what listens at {host} is PostgreSQL, and see its log."),
            },
            Self::NoTls => "Set `ssl = on` on the server, or use sslmode=prefer if the network is trusted.".into(),
            Self::Tls(error) => tls_fix(error).into(),
            Self::Local(problem) => problem.fix.clone(),
            Self::NoPassword => settings.password.fix(),
            Self::Authentication(_) => "In pg_hba.conf use scram-sha-256, md5, password, cert or peer for this role. \
                                        channel_binding=require needs both TLS and scram-sha-256."
                .into(),
            Self::Server(error) => server_fix(error, settings),
            Self::WrongKind(_) => "List a server of the wanted kind in the URL, or change target_session_attrs.".into(),
        }
    }
}

fn server_fix(error: &ServerError, settings: &Settings) -> String {
    let (user, database) = (identifier(&settings.user), identifier(&settings.database));
    match (error.code.as_str(), error.routine.as_str()) {
        ("28P01", _) => settings.password.fix(),
        ("28000", "InitializeSessionUserId") => {
            format!(
                "Correct the user in the URL, or run `CREATE ROLE {user} LOGIN` (if it exists, `ALTER ROLE {user} LOGIN`)."
            )
        }
        ("28000", _) => format!(
            "Allow this login in the server's pg_hba.conf, with a line such as `host {database} {user} ADDRESS/32 \
             scram-sha-256`, and reload the server. If its line wants TLS or a certificate, set sslmode, sslcert and sslkey."
        ),
        ("3D000", _) => format!("Correct the database in the URL, or run `CREATE DATABASE {database}`."),
        ("42501", "CheckMyDatabase") => format!("Run `GRANT CONNECT ON DATABASE {database} TO {user}`."),
        ("42501", "InitPostgres") => format!(
            "Run `ALTER ROLE {user} REPLICATION` as a superuser (on Amazon RDS, `GRANT rds_replication TO {user}`)."
        ),
        ("53300", _) if error.message.contains("max_wal_senders") => {
            "Raise max_wal_senders and restart the server, or stop a replication client that is not needed.".into()
        }
        ("53300", _) => {
            "Close other connections, or raise max_connections or the role's or database's CONNECTION LIMIT.".into()
        }
        ("57P03", _) => "Wait until the server accepts connections.".into(),
        _ if !error.hint.is_empty() => error.hint.clone(),
        _ => "Check the URL's options and the role's settings; the server's log says more.".into(),
    }
}

fn tls_fix(error: &rustls::Error) -> &'static str {
    use CertificateError::*;
    match error {
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "Connect by a name that is in the server's certificate, or use sslmode=verify-ca."
        }
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. } | Revoked) => {
            "Renew the server's certificate."
        }
        rustls::Error::InvalidCertificate(_) => {
            "Set sslrootcert to the certificate of the authority that signed the server's, or to `system` for a public one."
        }
        _ => "Check that the server offers TLS 1.2 or later, and that it accepts the certificate in sslcert.",
    }
}

fn describe_tls(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "the server's TLS certificate is not signed by a trusted authority".into()
        }
        rustls::Error::InvalidCertificate(CertificateError::NotValidForName) => {
            "the server's TLS certificate is for another host name".into()
        }
        _ => format!("TLS failed: {error}"),
    }
}

fn describe_io(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::ConnectionRefused => "connection refused".into(),
        ErrorKind::NotFound => "there is no socket for that port".into(),
        ErrorKind::TimedOut | ErrorKind::WouldBlock => "the connection timed out".into(),
        ErrorKind::UnexpectedEof => "the server closed the connection".into(),
        _ => error.to_string(),
    }
}

/// The server's primary message and SQLSTATE, or the I/O cause. DETAIL and CONTEXT quote rows and are left out.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => describe_server(error.code().code(), error.message()),
        (None, Some(_)) => format!("{error}: {}", root_cause(error)),
        (None, None) => error.to_string(),
    }
}

/// A data exception names the offending value in its primary message, in quotes or after a colon.
pub fn describe_server(code: &str, message: &str) -> String {
    const QUOTES: [char; 5] = ['"', '«', '»', '„', '“'];
    if !code.starts_with("22") {
        return format!("{message} (SQLSTATE {code})");
    }
    let unquoted = match (message.split_once(QUOTES), message.rsplit_once(QUOTES)) {
        (Some((before, _)), Some((_, after))) => format!("{before}\"...\"{after}"),
        _ => message.to_owned(),
    };
    format!("{} (SQLSTATE {code})", unquoted.split(':').next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_data_exception_loses_its_value() {
        for (code, message, shown) in [
            ("22P02", r#"invalid input syntax for type uuid: "a"b""#, "invalid input syntax for type uuid"),
            ("22003", r#"value "7:"0" is out of range"#, r#"value "..." is out of range"#),
            (
                "22021",
                r#"invalid byte sequence for encoding "UTF8": 0xff"#,
                r#"invalid byte sequence for encoding "...""#,
            ),
            ("42P01", r#"relation "t" does not exist"#, r#"relation "t" does not exist"#),
        ] {
            assert_eq!(describe_server(code, message), format!("{shown} (SQLSTATE {code})"));
        }
    }
}
