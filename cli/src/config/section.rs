//! A TOML table whose keys and values remember where they were written.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Something wrong in the file. Its message never quotes a value, which could hold a password.
#[derive(Debug)]
pub struct Mistake {
    pub offset: usize,
    pub message: String,
}

pub struct Section<'a> {
    /// Dotted, and empty for the file itself.
    path: String,
    offset: usize,
    table: &'a DeTable<'a>,
}

impl<'a> Section<'a> {
    pub fn root(table: &'a DeTable<'a>) -> Self {
        Self { path: String::new(), offset: 0, table }
    }

    /// Refuses the first key that is not one of `known`.
    pub fn allow(&self, known: &[&str]) -> Result<(), Mistake> {
        let unknown = self.table.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(()) };
        let typed = key.get_ref().to_lowercase();
        let likeness = |key: &str| strsim::jaro_winkler(&typed, key);
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
        let message = format!(
            "unknown key `{}`; the nearest known one is `{nearest}` (known here: {})",
            self.path_of(key.get_ref()),
            known.join(", ")
        );
        Err(Mistake { offset: key.span().start, message })
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    /// Reads each `[key.NAME]`.
    pub fn each<T, C: FromIterator<(String, T)>>(
        &self,
        key: &str,
        read: impl Fn(&Section) -> Result<T, Mistake>,
    ) -> Result<C, Mistake> {
        let misshapen = |value: &Spanned<DeValue>| Mistake {
            offset: value.span().start,
            message: format!("each of the {key} needs a section with its name, such as [{key}.main]"),
        };
        let named = self.table.get(key).map(|value| value.get_ref().as_table().ok_or_else(|| misshapen(value)));
        let read_one = |(name, value): (&Spanned<_>, &Spanned<DeValue>)| {
            let name = format!("{}", name.get_ref());
            let table = value.get_ref().as_table().ok_or_else(|| misshapen(value))?;
            let item = read(&Section { path: format!("{key}.{name}"), offset: value.span().start, table })?;
            Ok((name, item))
        };
        named.transpose()?.into_iter().flatten().map(read_one).collect()
    }

    /// Reads a key, if it is there.
    pub fn get<T>(&self, key: &str, read: impl Fn(&DeValue) -> Result<T, String>) -> Result<Option<T>, Mistake> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        read(value.get_ref()).map(Some).map_err(|cause| Mistake {
            offset: value.span().start,
            message: format!("`{}`: {cause}", self.path_of(key)),
        })
    }

    pub fn require<T>(&self, key: &str, read: impl Fn(&DeValue) -> Result<T, String>) -> Result<T, Mistake> {
        self.get(key, read)?
            .ok_or_else(|| Mistake { offset: self.offset, message: format!("[{}] needs the key `{key}`", self.path) })
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }
}
