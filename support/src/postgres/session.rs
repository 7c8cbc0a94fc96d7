//! The statements that make every session alike, and the kinds of server that a URL can ask for.

use super::sql::literal;

/// Settings that change how values are written or read, or that would end a long piece of work.
const FIXED: &[(&str, &str)] = &[
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("search_path", "pg_catalog"),
    ("standard_conforming_strings", "on"),
    ("quote_all_identifiers", "off"),
    ("transform_null_equals", "off"),
    ("xmloption", "content"),
    ("array_nulls", "on"),
    ("row_security", "off"),
    ("default_transaction_isolation", "read committed"),
    // The server must notice when we vanish too, or it keeps our slot and our locks.
    ("tcp_keepalives_idle", "10"),
    ("tcp_keepalives_interval", "5"),
    ("tcp_keepalives_count", "6"),
];

/// Timeouts that exist only from a major version on.
const NEWER_TIMEOUTS: &[(u32, &str)] = &[(14, "idle_session_timeout"), (17, "transaction_timeout")];

/// Sent as statements, because connection poolers refuse settings in the startup message.
pub fn fixed_settings(server_version: &str) -> String {
    let major = server_version.split(|c: char| !c.is_ascii_digit()).next().and_then(|major| major.parse().ok());
    let newer = NEWER_TIMEOUTS.iter().filter(|(since, _)| major >= Some(*since)).map(|(_, name)| (*name, "0"));
    newer.chain(FIXED.iter().copied()).map(|(name, value)| format!("SET {name} = '{value}';")).collect()
}

/// Applies `extra`, and answers with one row whose first two columns [`Wanted::accepts`] reads. It is a query of
/// its own, so that the fixed settings already govern how it is parsed and run.
pub fn extra_settings(extra: &[(&str, &str)]) -> String {
    let set = |(name, value): &(&str, &str)| format!(", set_config({}, {}, false)", literal(name), literal(value));
    format!(
        "SELECT pg_is_in_recovery(), current_setting('transaction_read_only'){}",
        extra.iter().map(set).collect::<String>()
    )
}

/// `target_session_attrs`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Wanted {
    pub fn named(name: Option<&str>) -> Self {
        match name {
            Some("read-write") => Self::ReadWrite,
            Some("read-only") => Self::ReadOnly,
            Some("primary") => Self::Primary,
            Some("standby") => Self::Standby,
            Some("prefer-standby") => Self::PreferStandby,
            _ => Self::Any,
        }
    }

    /// What to ask for in each pass over the hosts.
    pub fn passes(self) -> Vec<Self> {
        match self {
            Self::PreferStandby => vec![Self::Standby, Self::Any],
            wanted => vec![wanted],
        }
    }

    /// If the server is not of this kind, says what it is.
    pub fn accepts(self, in_recovery: Option<&str>, read_only: Option<&str>) -> Result<(), &'static str> {
        match (self, in_recovery == Some("t"), read_only == Some("on")) {
            (Self::ReadWrite, _, true) => Err("read-only"),
            (Self::ReadOnly, _, false) => Err("writable"),
            (Self::Primary, true, _) => Err("a standby"),
            (Self::Standby, false, _) => Err("a primary"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_sent_only_the_settings_it_has() {
        let has = |version| NEWER_TIMEOUTS.iter().filter(|(_, name)| fixed_settings(version).contains(name)).count();
        assert_eq!(["9.6.1", "15.18 (Debian)", "18beta1", ""].map(has), [0, 1, 2, 0]);
    }
}
