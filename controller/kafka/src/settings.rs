//! What a `kafka://` URL says.

use std::time::Duration;

use rdkafka::ClientConfig;
use spillway_proto::v1::{Endpoint, Problem};
use spillway_support::process_environment;
use spillway_target::Address;

use crate::table::check_topic;

pub const OPTIONS: &[&str] = &[
    "topic_prefix",
    "include_schema",
    "partitions",
    "replication_factor",
    "transaction_timeout",
    "tls",
    "tls_ca",
    "tls_cert",
    "tls_key",
    "sasl",
];

/// Below the 15 minutes that brokers allow unless told otherwise.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(600);
/// Has the broker choose.
const BROKERS_OWN: i32 = -1;

#[derive(Clone)]
pub struct Settings {
    address: Address,
    /// With none, it is the source's name.
    pub topic_prefix: Option<String>,
    pub key_schema: bool,
    pub value_schema: bool,
    pub partitions: i32,
    pub replication_factor: i32,
    pub transaction_timeout: Duration,
    /// In librdkafka's words.
    security: Vec<(&'static str, String)>,
}

impl Settings {
    pub fn resolve(endpoint: &Endpoint) -> Result<Self, Problem> {
        Self::read(Address::parse(endpoint, &process_environment)?)
    }

    pub fn read(address: Address) -> Result<Self, Problem> {
        address.allow(OPTIONS)?;
        let is_broker = |host: &str| match host.trim().rsplit_once(':') {
            Some((name, port)) if !host.ends_with(']') => !name.is_empty() && port.parse::<u16>().is_ok(),
            _ => !host.trim().is_empty(),
        };
        if !address.hosts.split(',').all(is_broker) || address.path.len() > 1 {
            return Err(Problem::new("a Kafka URL is kafka://HOST:PORT, with commas between several brokers")
                .with_fix("Topics are named after the tables. To choose how they begin, add ?topic_prefix=NAME."));
        }
        let topic_prefix = address.text("topic_prefix")?;
        topic_prefix.iter().try_for_each(|prefix| check_topic("topic_prefix", prefix).map_err(Problem::new))?;
        let schemas = address.get("include_schema", "true, false, key or value", |text| {
            match text.to_ascii_lowercase().as_str() {
                "key" => Some((true, false)),
                "value" => Some((false, true)),
                _ => address.switch("include_schema").ok()?.map(|both| (both, both)),
            }
        })?;
        let (key_schema, value_schema) = schemas.unwrap_or((true, true));
        let count = |key| {
            let count =
                address.get(key, "a number from 1 to 32767", |text| text.parse::<i16>().ok().filter(|n| *n > 0));
            count.map(|count| count.map_or(BROKERS_OWN, i32::from))
        };
        let transaction_timeout = address.duration("transaction_timeout")?.unwrap_or(TRANSACTION_TIMEOUT);
        if !(2..=86_400).contains(&transaction_timeout.as_secs()) {
            return Err(Problem::new("`transaction_timeout` takes from 2s to 24h"));
        }
        Ok(Self {
            topic_prefix,
            key_schema,
            value_schema,
            partitions: count("partitions")?,
            replication_factor: count("replication_factor")?,
            transaction_timeout,
            security: security(&address)?,
            address,
        })
    }

    pub fn place(&self) -> String {
        format!("kafka://{}", self.address.hosts.to_ascii_lowercase())
    }

    /// What every client begins with. It reads the password file anew.
    pub fn client(&self) -> Result<ClientConfig, Problem> {
        // Left to the first client, OpenSSL would free its tables at exit, under the clients' threads that still run.
        openssl_sys::init();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address.hosts).set("client.id", "spillway");
        config.set("allow.auto.create.topics", "false").set("enable.metrics.push", "false");
        config.set("socket.nagle.disable", "true").set("socket.keepalive.enable", "true");
        config.set("reconnect.backoff.ms", "20").set("reconnect.backoff.max.ms", "1000").set("retry.backoff.ms", "10");
        config.extend(self.security.iter().map(|(key, value)| (key.to_string(), value.clone())));
        config.extend(self.address.password()?.map(|password| ("sasl.password".into(), password)));
        Ok(config)
    }
}

fn security(address: &Address) -> Result<Vec<(&'static str, String)>, Problem> {
    let mut security = Vec::new();
    for (ours, theirs) in
        [("tls_ca", "ssl.ca.location"), ("tls_cert", "ssl.certificate.location"), ("tls_key", "ssl.key.location")]
    {
        security.extend(address.text(ours)?.map(|file| (theirs, file)));
    }
    if address.text("tls_cert")?.is_some() != address.text("tls_key")?.is_some() {
        return Err(Problem::new("`tls_cert` and `tls_key` go together"));
    }
    let mechanism = address.get("sasl", "plain, scram-sha-256 or scram-sha-512", |text| {
        let name = text.to_ascii_uppercase().replace('_', "-");
        ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&name.as_str()).then_some(name)
    })?;
    // A password goes out in the clear only where that was asked for.
    let tls = match address.switch("tls")? {
        Some(false) if !security.is_empty() => return Err(Problem::new("`tls` is off, and a file for it is given")),
        chosen => chosen.unwrap_or(!security.is_empty() || address.user.is_some()),
    };
    let protocol = match (&address.user, address.has_password()) {
        (Some(user), true) => {
            security.extend([("sasl.username", user.clone()), ("sasl.mechanism", mechanism.unwrap_or("PLAIN".into()))]);
            if tls { "sasl_ssl" } else { "sasl_plaintext" }
        }
        (None, false) if mechanism.is_none() && tls => "ssl",
        (None, false) if mechanism.is_none() => "plaintext",
        _ => {
            return Err(Problem::new("SASL needs a user and a password")
                .with_fix("Write kafka://USER:PASSWORD@HOST:PORT, or give the password in `password_file`."));
        }
    };
    security.push(("security.protocol", protocol.into()));
    Ok(security)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Result<Settings, Problem> {
        Settings::resolve(&Endpoint { url: url.into(), ..Endpoint::default() })
    }

    #[test]
    fn a_password_brings_tls_unless_that_is_turned_off() {
        for (url, protocol) in [
            ("kafka://a:1,[::1],b/", "plaintext"),
            ("kafka://a?tls_ca=/ca.pem", "ssl"),
            ("kafka://u:p@a?sasl=SCRAM_SHA_512", "sasl_ssl"),
            ("kafka://u:p@a?tls=off", "sasl_plaintext"),
        ] {
            assert_eq!(read(url).unwrap().client().unwrap().get("security.protocol"), Some(protocol), "{url}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (url, cause) in [
            ("kafka://", "kafka://HOST:PORT"),
            ("kafka://a:x", "kafka://HOST:PORT"),
            ("kafka://a/orders", "kafka://HOST:PORT"),
            ("kafka://a?prefix=x", "unknown setting `prefix`"),
            ("kafka://a?topic_prefix=a b", "letters"),
            ("kafka://a?partitions=0", "from 1"),
            ("kafka://a?include_schema=maybe", "key or value"),
            ("kafka://u@a", "a user and a password"),
            ("kafka://a?sasl=plain", "a user and a password"),
            ("kafka://a?tls_cert=x", "go together"),
        ] {
            let message = read(url).err().unwrap().message;
            assert!(message.contains(cause), "{url}: {message}");
        }
    }
}
