//! A transform that a command has set stands in for the declared one, so that a repair made at night outlives a
//! restart with the same file.

use spillway_proto::v1::{Configuration, TransformFile};

/// What is to be stored when a command sets `new`.
pub fn set(stored: Option<&TransformFile>, new: TransformFile) -> TransformFile {
    let earlier = stored.map(|stored| stored.overrides.clone()).filter(|digest| !digest.is_empty());
    TransformFile { overrides: earlier.unwrap_or_else(|| digest(stored)), ..new }
}

/// Puts each such transform back where the declared one is still the one that it replaced. Returns warnings.
pub fn keep(stored: &Configuration, declared: &mut Configuration, prune: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, subscription) in &mut declared.subscriptions {
        let own = stored.subscriptions.get(name).and_then(|stored| stored.transform.as_ref());
        let Some(own) = own.filter(|own| !own.overrides.is_empty()) else { continue };
        let named = digest(subscription.transform.as_ref());
        let fate = if named == digest(Some(own)) {
            continue;
        } else if named == own.overrides && !prune {
            subscription.transform = Some(own.clone());
            "stays in force. `spillway config export` shows it, to be put in your file; `apply --prune` drops it"
        } else {
            "gives way to what is declared"
        };
        warnings.push(format!("subscription `{name}`: the transform that a command or the console set {fate}"));
    }
    warnings
}

fn digest(transform: Option<&TransformFile>) -> String {
    format!("{:032x}", transform.map_or(0, |file| xxhash_rust::xxh3::xxh3_128(file.code.as_bytes())))
}

#[cfg(test)]
mod tests {
    use spillway_proto::v1::SubscriptionConfig;

    use super::*;

    #[test]
    fn a_set_transform_lasts_until_the_declared_one_changes_or_is_pruned() {
        let file = |code: &str| TransformFile { code: code.into(), ..TransformFile::default() };
        let with = |transform| Configuration {
            subscriptions: [("main".into(), SubscriptionConfig { transform, ..Default::default() })].into(),
            ..Configuration::default()
        };
        for (before, now, prune, in_force, warned) in [
            (None, None, false, Some("second"), 1),
            (Some("old"), Some("old"), false, Some("second"), 1),
            (Some("old"), Some("old"), true, Some("old"), 1),
            (Some("old"), Some("new"), false, Some("new"), 1),
            (Some("old"), None, false, None, 1),
            (None, Some("second"), false, Some("second"), 0),
        ] {
            let first = set(before.map(file).as_ref(), file("first"));
            let (stored, mut declared) = (with(Some(set(Some(&first), file("second")))), with(now.map(file)));
            assert_eq!(keep(&stored, &mut declared, prune).len(), warned);
            let code = declared.subscriptions["main"].transform.as_ref().map(|file| file.code.as_str());
            assert_eq!(code, in_force, "{before:?}, then {now:?}");
        }
    }
}
