//! Reads and writes `spillway.toml`.

pub mod export;
pub mod pair;
pub mod paths;
mod section;
#[cfg(test)]
mod tests;
pub mod values;

use std::path::Path;

use spillway_proto::fault::Class;
use spillway_proto::labels::Labels;
use spillway_proto::v1::{
    ColumnNames, ColumnRules, Configuration, Endpoint, KeyMissing, PolicyRule, SourceConfig, SubscriptionConfig,
    TargetConfig, TransformFile, WhenFull,
};
use spillway_support::moment;
use spillway_transform::Transform;
use toml::de::{DeTable, DeValue};

use self::section::{Mistake, Section};
use crate::failure::{Failure, Outcome};

pub fn read(path: &Path) -> Outcome<Configuration> {
    let configuration = read_uncompiled(path)?;
    for (name, subscription) in &configuration.subscriptions {
        let checked = subscription.transform.iter().try_for_each(|file| Transform::new(file).check());
        checked.map_err(|cause| Failure::Usage(format!("subscription `{name}`: {cause}")))?;
    }
    Ok(configuration)
}

/// As [`read`], whether or not its transforms compile.
pub fn read_uncompiled(path: &Path) -> Outcome<Configuration> {
    let unreadable = |error| Failure::Usage(format!("cannot read {}: {error}", path.display()));
    let text = std::fs::read_to_string(path).map_err(unreadable)?;
    // Absolute, because the process that opens a password file has another working folder.
    let mut folder = std::path::absolute(path).map_err(unreadable)?;
    folder.pop();
    let configuration =
        parse(&text, &folder).map_err(|cause| Failure::Usage(format!("{}, {cause}", path.display())))?;
    validate(&configuration).map_err(|cause| Failure::Usage(format!("{}: {cause}", path.display())))?;
    Ok(configuration)
}

/// Checks names and URLs, with no I/O. The controller knows no kind of source, so the agent judges those.
pub fn validate(configuration: &Configuration) -> Result<(), String> {
    for (name, source) in &configuration.sources {
        if let Some(endpoint) = &source.endpoint {
            spillway_agent::check_url(&endpoint.url).map_err(|problem| format!("source `{name}`: {problem}"))?;
        }
    }
    spillway_controller::validate(configuration)
}

fn parse(text: &str, folder: &Path) -> Result<Configuration, String> {
    // The library's own rendering of an error quotes the line, password and all.
    let document = DeTable::parse(text).map_err(|error| Mistake {
        offset: error.span().map_or(0, |span| span.start),
        message: format!("not valid TOML: {}", error.message()),
    });
    document.and_then(|document| configuration(&Section::root(document.get_ref()), folder)).map_err(|mistake| {
        let line = 1 + text.bytes().take(mistake.offset).filter(|byte| *byte == b'\n').count();
        format!("line {line}: {}", mistake.message)
    })
}

fn configuration(file: &Section, folder: &Path) -> Result<Configuration, Mistake> {
    file.allow(&["sources", "targets", "subscriptions", "policy"])?;
    Ok(Configuration {
        sources: file.each("sources", |section| source(section, folder))?,
        targets: file.each("targets", |section| target(section, folder))?,
        subscriptions: file.each("subscriptions", |section| subscription(section, folder))?,
        policy: policy(file)?,
    })
}

fn source(section: &Section, folder: &Path) -> Result<SourceConfig, Mistake> {
    section.allow(&[
        "url",
        "password_file",
        "publication",
        "tables",
        "retention",
        "max_size",
        "when_full",
        "from_slot",
        "labels",
        "columns_exclude",
        "key_columns",
        "key_missing",
    ])?;
    let hosted = section.has("url") || section.has("password_file");
    Ok(SourceConfig {
        endpoint: hosted.then(|| endpoint(section, folder)).transpose()?,
        publication: section.get("publication", text)?.unwrap_or_default(),
        tables: section.get("tables", patterns)?.unwrap_or_default(),
        retention_seconds: section.get("retention", |value| values::duration(&amount(value)?))?.map(|d| d.as_secs()),
        max_size_bytes: section.get("max_size", |value| values::size(&amount(value)?))?,
        when_full: section.get("when_full", when_full)?.unwrap_or_default().into(),
        from_slot: section.get("from_slot", text)?.unwrap_or_default(),
        labels: labels(section)?,
        columns: Some(column_rules(section)?).filter(|rules| *rules != ColumnRules::default()),
    })
}

fn when_full(value: &DeValue) -> Result<WhenFull, String> {
    match text(value)?.to_lowercase().as_str() {
        "hold" => Ok(WhenFull::Hold),
        "drop" => Ok(WhenFull::Drop),
        _ => Err("expected \"hold\" or \"drop\"".into()),
    }
}

fn column_rules(section: &Section) -> Result<ColumnRules, Mistake> {
    let key = |value: &DeValue| match list(value, "[\"id\"]")? {
        names if names.is_empty() => Err("no column is named".into()),
        names => Ok(ColumnNames { names }),
    };
    let key_missing = |value: &DeValue| match text(value)?.to_lowercase().as_str() {
        "fail" => Ok(KeyMissing::Unspecified),
        "none" => Ok(KeyMissing::None),
        "rowid" => Ok(KeyMissing::Rowid),
        _ => Err("expected \"fail\" or \"none\", or for Oracle \"rowid\"".into()),
    };
    let columns = |value: &DeValue| list(value, "[\"public.users.ssn\"]");
    Ok(ColumnRules {
        columns_exclude: section.get("columns_exclude", columns)?.unwrap_or_default(),
        key_columns: section.map("key_columns", "\"public.events\" = [\"event_id\"]", key)?,
        key_missing: section.get("key_missing", key_missing)?.unwrap_or_default().into(),
    })
}

fn target(section: &Section, folder: &Path) -> Result<TargetConfig, Mistake> {
    let options = spillway_controller::target_options(&section.get("url", text)?.unwrap_or_default());
    section.allow(&[&["url", "password_file"], &options[..]].concat())?;
    let mut endpoint = endpoint(section, folder)?;
    for key in options {
        let scalar = |value: &DeValue| value.as_bool().map_or_else(|| amount(value), |on| Ok(on.to_string()));
        endpoint
            .options
            .extend(section.get(key, scalar)?.map(|value| (key.into(), paths::of_option(key, value, folder))));
    }
    Ok(TargetConfig { endpoint: Some(endpoint) })
}

fn subscription(section: &Section, folder: &Path) -> Result<SubscriptionConfig, Mistake> {
    section.allow(&[
        "source",
        "target",
        "tables",
        "tables_exclude",
        "schemas",
        "types",
        "transform",
        "load",
        "restart_point",
        "persistent",
        "quarantine_limit",
        "log_sensitive_data",
        "labels",
        "dead_letter_topic",
        "ops_topic",
        "topics_target",
    ])?;
    // To the API an empty list means every table, which is not what `tables = []` says.
    let some_patterns = |value: &DeValue| match patterns(value)? {
        list if list.is_empty() => Err("no table is named; leave it out to take every table".into()),
        list => Ok(list),
    };
    Ok(SubscriptionConfig {
        source: section.require("source", text)?,
        target: section.require("target", text)?,
        tables: section.get("tables", some_patterns)?.unwrap_or_default(),
        tables_exclude: section.get("tables_exclude", patterns)?.unwrap_or_default(),
        schemas: section.map("schemas", "public = \"shop\"", text)?,
        types: section.map("types", "\"public.users.company_id\" = \"uuid\"", text)?,
        transform: section.get("transform", |value| transform(value, folder))?,
        load: section.get("load", switch)?,
        restart_point: section.get("restart_point", point)?.map(moment::with_zone).unwrap_or_default(),
        persistent: section.get("persistent", switch)?,
        quarantine_limit: section.get("quarantine_limit", count)?,
        log_sensitive_data: section.get("log_sensitive_data", switch)?.unwrap_or_default(),
        labels: labels(section)?,
        dead_letter_topic: section.get("dead_letter_topic", text)?.unwrap_or_default(),
        ops_topic: section.get("ops_topic", text)?.unwrap_or_default(),
        topics_target: section.get("topics_target", text)?.unwrap_or_default(),
    })
}

fn labels(section: &Section) -> Result<Labels, Mistake> {
    section.map("labels", "env = \"prod\"", text)
}

/// A file's name, or the code itself with the name that messages give it.
fn transform(value: &DeValue, folder: &Path) -> Result<TransformFile, String> {
    let Some(table) = value.as_table() else { return transform_file(&folder.join(text(value)?)) };
    let part = |key| table.get(key).map(|part| part.get_ref().as_str().map(String::from));
    match (part("path"), part("code"), table.len()) {
        (Some(Some(path)), Some(Some(code)), 2) => Ok(TransformFile { path, code, ..TransformFile::default() }),
        (None, Some(Some(code)), 1) => Ok(TransformFile { path: "transform".into(), code, ..TransformFile::default() }),
        _ => Err("expected a file's name in quotes, or { path = \"fix.py\", code = \"...\" }".into()),
    }
}

/// Reads a transform, which the controller stores with the subscription.
pub fn transform_file(path: &Path) -> Result<TransformFile, String> {
    let code = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(TransformFile { path: path.display().to_string(), code, ..TransformFile::default() })
}

fn policy(file: &Section) -> Result<Vec<PolicyRule>, Mistake> {
    let mut rules: Vec<PolicyRule> = Vec::new();
    for section in file.repeated("policy")? {
        let new = rule(&section)?;
        if rules
            .iter()
            .any(|old| (&old.class, &old.subscription, &old.table) == (&new.class, &new.subscription, &new.table))
        {
            let message = format!("an earlier rule for `{}` has the same subscription and table; keep one", new.class);
            return Err(section.mistake(message));
        }
        rules.push(new);
    }
    Ok(rules)
}

fn rule(section: &Section) -> Result<PolicyRule, Mistake> {
    section.allow(&["class", "action", "subscription", "table"])?;
    let class = section.require("class", |value| Class::parse(&text(value)?))?;
    Ok(PolicyRule {
        class: class.name().into(),
        action: section.require("action", |value| class.action(&text(value)?))?.name().into(),
        subscription: section.get("subscription", text)?.unwrap_or_default(),
        table: section.get("table", text)?.unwrap_or_default(),
        origin: "file".into(),
        set_at: 0,
    })
}

fn endpoint(section: &Section, folder: &Path) -> Result<Endpoint, Mistake> {
    let password_file = section.get("password_file", text)?.map(|file| folder.join(file).display().to_string());
    Ok(Endpoint {
        url: paths::anchored(&section.require("url", text)?, folder),
        password_file: password_file.unwrap_or_default(),
        ..Endpoint::default()
    })
}

fn text(value: &DeValue) -> Result<String, String> {
    match value.as_str().map(str::trim) {
        Some("") => Err("must not be empty".into()),
        Some(text) => Ok(text.into()),
        None => Err(format!("expected text in quotes, found {}", value.type_str())),
    }
}

/// TOML has times and SCNs with no quotes.
fn point(value: &DeValue) -> Result<String, String> {
    value.as_datetime().map_or_else(|| amount(value), |time| Ok(time.to_string()))
}

fn amount(value: &DeValue) -> Result<String, String> {
    value.as_integer().map_or_else(|| text(value), |number| Ok(number.to_string()))
}

fn switch(value: &DeValue) -> Result<bool, String> {
    value.as_bool().ok_or_else(|| format!("expected true or false, with no quotes; found {}", value.type_str()))
}

fn count(value: &DeValue) -> Result<u64, String> {
    let count = value.as_integer().and_then(|number| u64::from_str_radix(number.as_str(), number.radix()).ok());
    count.ok_or_else(|| "expected a whole number that is not negative, with no quotes, such as 100_000".into())
}

fn patterns(value: &DeValue) -> Result<Vec<String>, String> {
    list(value, "[\"public.*\"]")
}

/// An array of texts, or one text with commas.
fn list(value: &DeValue, example: &str) -> Result<Vec<String>, String> {
    match value {
        DeValue::Array(list) => list.iter().map(|item| text(item.get_ref())).collect(),
        DeValue::String(list) => values::list(list),
        _ => Err(format!("expected a list such as {example}, found {}", value.type_str())),
    }
}
