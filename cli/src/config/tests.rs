use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

const EXAMPLE: &str = include_str!("../../../deploy/spillway.toml");

fn parsed(text: &str) -> Result<Configuration, String> {
    parse(text, Path::new("/etc/spillway"))
}

#[test]
fn the_example_is_valid_and_so_are_the_settings_in_its_comments() {
    let example = parsed(EXAMPLE).unwrap();
    assert_eq!(validate(&example), Ok(()));
    assert_eq!(example.subscriptions["main"].tables, ["public.*"]);

    let uncommented = |line: &'static str| {
        line.strip_prefix("# ").filter(|s| s.contains(" = ") || s.starts_with('[')).unwrap_or(line)
    };
    let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy"));
    let full = parse(&EXAMPLE.lines().map(uncommented).collect::<Vec<_>>().join("\n"), folder).unwrap();
    let source = &full.sources["shop"];
    assert_eq!((source.retention_seconds, source.max_size_bytes), (Some(24 * 3600), Some(10 << 30)));
    assert_eq!(source.publication, "shop_changes");
    assert_eq!(source.tables, ["audit.*"]);
    let (columns, main) = (source.columns.clone().unwrap(), &full.subscriptions["main"]);
    assert_eq!([&columns.columns_exclude, &main.tables_exclude], [&["public.users.ssn"], &["public.tmp_*"]]);
    assert_eq!(columns.key_columns["public.events"].names, ["event_id"]);
    assert_eq!([&main.schemas["public"], &main.types["public.users.company_id"]], ["shop", "uuid"]);
    assert_eq!((main.persistent, main.quarantine_limit), (Some(true), Some(100_000)));
    assert!(main.transform.as_ref().unwrap().code.contains("def transform("));
    assert_eq!((validate(&full), full.policy.len()), (Ok(()), 1));
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(parsed(&from_windows(EXAMPLE)), Ok(parsed(EXAMPLE).unwrap()));
    assert!(parsed(&from_windows("[sources.a]\nx = 1\n")).unwrap_err().starts_with("line 2: "));
}

#[test]
fn a_password_file_is_found_from_the_folder_of_the_file() {
    for (written, meant) in [("secrets/a", "/etc/spillway/secrets/a"), ("/run/a", "/run/a")] {
        let file = parsed(&format!("[targets.a]\nurl = 'postgres://h/d'\npassword_file = '{written}'")).unwrap();
        assert_eq!(file.targets["a"].endpoint.as_ref().unwrap().password_file, meant);
    }
}

#[test]
fn a_source_with_no_url_is_left_to_an_agent() {
    assert_eq!(parsed("[sources.a]").unwrap().sources["a"], SourceConfig::default());
}

#[test]
fn dots_in_a_name_need_no_quotes() {
    let types = |pairs: &str| {
        let file = parsed(&format!("[subscriptions.a]\nsource = 'a'\ntarget = 'b'\n{pairs}")).unwrap();
        file.subscriptions["a"].types.clone()
    };
    for pairs in [
        "types = { 'public.users.id' = 'uuid' }",
        "types = { public.users.id = 'uuid' }",
        "[subscriptions.a.types.'public.users']\nid = 'uuid'",
    ] {
        assert_eq!(types(pairs), [("public.users.id".into(), "uuid".into())].into(), "{pairs}");
    }
}

#[test]
fn a_rule_is_read_in_any_spelling_and_knows_its_origin() {
    let rule = &parsed("[[policy]]\nclass = 'LOG_READ'\naction = 'DFFRFRSH'\ntable = 'a.B'").unwrap().policy[0];
    assert_eq!([&rule.class, &rule.action, &rule.table, &rule.origin], ["log_read", "diff_refresh", "a.B", "file"]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, line, words) in [
        ("[sources.a]\n\nretension = '1h'", 3, "`sources.a.retension`; the nearest known one is `retention`"),
        ("[targets.a]\nURL = 'x'", 2, "nearest known one is `url`"),
        ("[targets.a]\npassword = 'x'", 2, "nearest known one is `password_file`"),
        ("# shop\n[source.a]", 2, "nearest known one is `sources`"),
        ("[subscriptions.a]\ntabels = []", 2, "nearest known one is `tables`"),
        ("\n[subscriptions.a]\nsource = 'a'", 2, "[subscriptions.a] needs the key `target`"),
        ("[subscriptions.a]\nsource = 'a'\ntarget = 'b'\ntables = []", 4, "no table is named"),
        ("[sources.a]\npassword_file = 'x'", 1, "needs the key `url`"),
        ("[sources]\nurl = 'x'", 2, "such as [sources.main]"),
        ("[[sources]]", 1, "such as [sources.main]"),
        ("[sources.a]\nretention = 24", 2, "with its unit"),
        ("[sources.a]\nmax_size = 'lots'", 2, "expected a size"),
        ("[sources.a]\ntables = [1]", 2, "expected text"),
        ("[sources.a]\n[sources.a]", 2, "duplicate key"),
        ("[sources.a]\nkey_missing = 'skip'", 2, "expected \"fail\" or \"none\""),
        ("[sources.a]\nkey_columns = ['id']", 2, "expected pairs such as"),
        ("[sources.a.key_columns]\na.b = ['id']\na.c = []", 3, "for `a.c`, no column is named"),
        ("[sources.a.key_columns]\na.b = ['id']\n'a.b' = ['id']", 3, "`a.b` is given twice"),
        ("[subscriptions.a]\nsource = 'a'\ntarget = 'b'\ntypes = { a.b.c = 1 }", 4, "for `a.b.c`, expected text"),
        ("[subscriptions.a]\nsource = 'a'\ntarget = 'b'\npersistent = 'no'", 4, "expected true or false"),
        ("[subscriptions.a]\nsource = 'a'\ntarget = 'b'\nquarantine_limit = -1", 4, "expected a whole number"),
        ("\n[policy]\nclass = 'value'", 2, "headed [[policy]]"),
        ("[[policy]]\nclass = 'values'", 2, "there are: log_read, decode"),
        ("[[policy]]\nclass = 'table'\naction = 'dlq'", 3, "it allows: park, stop"),
        ("\n[[policy]]\nclass = 'table'", 2, "needs the key `action`"),
        ("[[policy]]\ntables = 'a.b'", 2, "nearest known one is `table`"),
        ("[[policy]]\nclass = 'table'\naction = 'stop'\n[[policy]]\nclass = 'TABLE'\naction = 'park'", 4, "keep one"),
    ] {
        let message = parsed(text).unwrap_err();
        assert!(message.starts_with(&format!("line {line}: ")) && message.contains(words), "{text}: {message}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_slip_around_a_url_echoes_its_password(
        key in "url|ur|tables|retention|max_size",
        before in r#"[ ="'\[{]{0,3}"#,
        after in r#"[ "'\]}\\,]{0,3}"#,
    ) {
        if let Err(message) = parsed(&format!("[sources.a]\n{key} {before}postgres://u:hunter2@h/d{after}")) {
            prop_assert!(message.starts_with("line 2: ") && !message.contains("hunter2"), "{}", message);
        }
    }
}

#[test]
fn an_export_is_written_as_a_person_would_and_marks_what_a_command_set() {
    let file = r#"[sources.shop]
url = "postgres://cdc:${PASSWORD}@db1/shop"
key_columns = { "public.events" = ["day", "id"] }
retention = "48h"
max_size = "500MB"

[subscriptions."main.v2"]
source = "shop"
target = "replica"
schemas = { public = "shop" }
persistent = false

# Set by a command, `spillway policy set`, at 1970-01-01T00:00:00Z.
[[policy]]
class = "value"
action = "park""#;
    let mut configuration = parsed(file).unwrap();
    configuration.policy[0].origin = "command".into();
    assert_eq!(export::as_toml(&configuration), file);
}

/// Awkward for TOML and for terminals, with no space at either end.
fn word() -> impl Strategy<Value = String> {
    "[a-z\"'.][a-zA-Z0-9 .,=#*${}\\[\\]\"'\\\\\n\t\0\u{7f}\u{9b}\u{202e}é😀]{0,6}[a-z\"'\\\\]"
}

fn words(fewest: usize) -> impl Strategy<Value = Vec<String>> {
    vec(word(), fewest..3)
}

fn or_blank() -> impl Strategy<Value = String> {
    option::of(word()).prop_map(Option::unwrap_or_default)
}

prop_compose! {
    fn any_endpoint()(url in word(), file in option::of(word())) -> Endpoint {
        Endpoint { url, password_file: file.map(|file| format!("/{file}")).unwrap_or_default(), ..Endpoint::default() }
    }
}

prop_compose! {
    fn any_source()(
        endpoint in option::of(any_endpoint()),
        publication in or_blank(),
        tables in words(0),
        retention_seconds in option::of((0..500u64, 0..3u32).prop_map(|(count, power)| count * 60u64.pow(power))),
        max_size_bytes in option::of(prop_oneof![1..u64::MAX, (1..9000u64).prop_map(|count| count << 20)]),
        columns_exclude in words(0),
        key_columns in btree_map(word(), words(1).prop_map(|names| ColumnNames { names }), 0..3),
        (key_missing, when_full) in (0..2, prop_oneof![Just(WhenFull::Unspecified), Just(WhenFull::Drop)]),
        from_slot in or_blank(),
        labels in btree_map(word(), word(), 0..3),
    ) -> SourceConfig {
        let rules = ColumnRules { columns_exclude, key_columns, key_missing };
        let columns = Some(rules).filter(|rules| *rules != ColumnRules::default());
        let when_full = when_full.into();
        SourceConfig {
            endpoint, publication, tables, retention_seconds, max_size_bytes, columns, when_full, from_slot, labels,
        }
    }
}

prop_compose! {
    fn any_subscription()(
        (source, target) in (word(), word()),
        (tables, tables_exclude) in (words(0), words(0)),
        schemas in btree_map(word(), word(), 0..3),
        (types, labels) in (btree_map(word(), word(), 0..3), btree_map(word(), word(), 0..3)),
        (persistent, quarantine_limit, log_sensitive_data) in any::<(Option<bool>, Option<u64>, bool)>(),
        (dead_letter_topic, ops_topic, topics_target) in (or_blank(), or_blank(), or_blank()),
        (load, restart_point) in (any::<Option<bool>>(), or_blank()),
        transform in proptest::option::of((or_blank(), any::<String>())),
    ) -> SubscriptionConfig {
        SubscriptionConfig {
            source, target, tables, tables_exclude, schemas, types, persistent, quarantine_limit, log_sensitive_data,
            load, restart_point, transform: transform.map(|(path, code)| TransformFile { path, code: code + "\n", ..TransformFile::default() }),
            labels, dead_letter_topic, ops_topic, topics_target,
        }
    }
}

prop_compose! {
    fn any_policy()(scopes in btree_map((0..Class::ALL.len(), or_blank(), or_blank()), any::<Index>(), 0..4)) -> Vec<PolicyRule> {
        let rule = |((class, subscription, table), action): ((usize, _, _), Index)| {
            let class = Class::ALL[class];
            let (class, action) = (class.name().into(), action.get(class.actions()).name().into());
            PolicyRule { class, action, subscription, table, origin: "file".into(), set_at: 0 }
        };
        scopes.into_iter().map(rule).collect()
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_export_reads_back_as_it_was(
        sources in btree_map(word(), any_source(), 0..3),
        targets in btree_map(word(), any_endpoint().prop_map(|place| TargetConfig { endpoint: Some(place) }), 0..3),
        subscriptions in btree_map(word(), any_subscription(), 0..3),
        policy in any_policy(),
    ) {
        let configuration = Configuration { sources, targets, subscriptions, policy };
        let printed = crate::render::text::printable_lines(&export::as_toml(&configuration));
        prop_assert_eq!(parsed(&printed), Ok(configuration), "{}", printed);
    }
}
