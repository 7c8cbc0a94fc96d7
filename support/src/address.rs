//! The URL of a database that is neither PostgreSQL nor Oracle, with its settings.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use spillway_proto::v1::{Endpoint, Problem};

use crate::{Environment, password_in, variables, without_bom};

/// It has no `Debug`, as it holds the password.
#[derive(Clone, Default)]
pub struct Address {
    /// In lower case.
    pub scheme: String,
    pub user: Option<String>,
    password: Option<String>,
    password_file: String,
    pub hosts: String,
    /// Empty, or beginning with a slash.
    pub path: String,
    /// From the query and from the endpoint, by their keys in lower case.
    options: BTreeMap<String, String>,
}

impl Address {
    /// Each part has its `${NAME}` replaced by itself, so a password from the environment needs no escaping.
    pub fn parse(endpoint: &Endpoint, environment: Environment) -> Result<Self, Problem> {
        let mut url = without_bom(&endpoint.url).trim().to_owned();
        if let Some((name, rest)) = variables::leading(&url) {
            url = variables::value(name, environment)?.trim().to_owned() + rest;
        }
        let read = |part: &str| {
            let decoded = percent_decode_str(part).decode_utf8();
            variables::expand(
                &decoded.map_err(|_| Problem::new("the URL has a % escape that is not UTF-8"))?,
                environment,
            )
        };
        let (scheme, rest) = url.split_once("://").ok_or_else(|| Problem::new("the URL lacks :// after its scheme"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let given = |part: &str| read(part).map(|text| Some(text).filter(|text| !text.is_empty()));
        let mut address = Self {
            scheme: scheme.to_ascii_lowercase(),
            user: given(user)?,
            password: given(password)?,
            password_file: endpoint.password_file.clone(),
            hosts: read(hosts)?,
            path: read(path)?,
            options: BTreeMap::new(),
        };
        // Nothing of such a URL may be quoted, as any part may be a piece of the password.
        if !authority.is_empty() && (path.contains('@') || query.contains('@')) {
            return Err(Problem::new("the URL has an @ after its host")
                .with_fix("In a password, write / as %2F and ? as %3F. Elsewhere, write @ as %40."));
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            address.set(key, read(value)?)?;
        }
        for (key, value) in &endpoint.options {
            address.set(key, variables::expand(value, environment)?)?;
        }
        Ok(address)
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), Problem> {
        let key = key.trim().to_ascii_lowercase().replace(['-', '.'], "_");
        match self.options.insert(key.clone(), value.trim().into()) {
            Some(_) => Err(Problem::new(format!("`{key}` is given twice"))),
            None => Ok(()),
        }
    }

    /// Reads the password file anew, if there is one.
    pub fn password(&self) -> Result<Option<String>, Problem> {
        match self.password_file.as_str() {
            "" => Ok(self.password.clone()),
            file => password_in(file.as_ref()).map(Some),
        }
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some() || !self.password_file.is_empty()
    }

    /// Refuses the first setting that is not one of `known`.
    pub fn allow(&self, known: &[&str]) -> Result<(), Problem> {
        let Some(key) = self.options.keys().find(|key| !known.contains(&key.as_str())) else { return Ok(()) };
        let likeness = |known: &str| strsim::jaro_winkler(key, known);
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
        let known = known.join(", ");
        Err(Problem::new(format!(
            "unknown setting `{key}`; the nearest known one is `{nearest}` (known here: {known})"
        )))
    }

    /// A setting, as `read` reads it. `wanted` says what it takes.
    pub fn get<T>(&self, key: &str, wanted: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Problem> {
        let wrong = || Problem::new(format!("`{key}` takes {wanted}"));
        let value = |value: &String| read(value).filter(|_| !value.is_empty()).ok_or_else(wrong);
        self.options.get(key).map(value).transpose()
    }

    pub fn text(&self, key: &str) -> Result<Option<String>, Problem> {
        self.get(key, "some text", |text| Some(text.into()))
    }

    pub fn switch(&self, key: &str) -> Result<Option<bool>, Problem> {
        self.get(key, "true or false", |text| match text.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Some(true),
            "false" | "off" | "no" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>, Problem> {
        self.get(key, "a duration such as 30s or 5min", |text| crate::moment::duration(text).ok())
    }

    pub fn size(&self, key: &str) -> Result<Option<u64>, Problem> {
        self.get(key, "a size such as 64MiB", |text| parse_size::parse_size(text).ok().filter(|bytes| *bytes > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address, Problem> {
        let endpoint =
            Endpoint { url: url.into(), options: [("Extra".into(), "${P}".into())].into(), ..Default::default() };
        Address::parse(&endpoint, &|name| (name == "P").then(|| "a@/?b".into()))
    }

    #[test]
    fn each_part_is_read_by_itself() {
        let address = parse("\u{feff} KAFKA://u%40x:${P}@a:1,b:2/p%20q?Topic.Prefix=x&TLS=On& ").unwrap();
        assert_eq!([&address.scheme, &address.hosts, &address.path], ["kafka", "a:1,b:2", "/p q"]);
        assert_eq!((address.user.as_deref(), address.password()), (Some("u@x"), Ok(Some("a@/?b".into()))));
        assert_eq!((address.text("topic_prefix"), address.switch("tls")), (Ok(Some("x".into())), Ok(Some(true))));
        assert_eq!(address.text("extra"), Ok(Some("a@/?b".into())));
        assert!(address.allow(&["extra", "tls", "topic_prefixes"]).unwrap_err().message.contains("`topic_prefixes`"));
    }

    #[test]
    fn a_mistake_is_named_and_no_password_is_quoted() {
        for (url, cause) in [
            ("kafka:a", "lacks ://"),
            ("kafka://u:se/cret@h", "@ after its host"),
            ("kafka://u:se?cret@h", "@ after its host"),
            ("kafka://h?extra=1", "twice"),
            ("kafka://${NONE}", "not set"),
        ] {
            let message = parse(url).err().unwrap().message;
            assert!(message.contains(cause) && !message.contains("cret"), "{message}");
        }
    }
}
