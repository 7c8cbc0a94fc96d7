//! Connection service files, in which `service=name` stands for a group of options.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use spillway_proto::v1::Problem;

use super::keywords::Options;
use crate::Environment;

/// The options of the service, from the user's file or else the system's.
pub fn find(name: &str, home: &Path, environment: Environment) -> Result<Options, Problem> {
    let own = environment("PGSERVICEFILE").map_or_else(|| home.join(".pg_service.conf"), PathBuf::from);
    let system = environment("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
    let system = Path::new(&system).join("pg_service.conf");
    for path in [&own, &system] {
        let found = match std::fs::read_to_string(path) {
            Ok(text) => section(&text, name),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => Err(Problem::new(error.to_string()).with_fix("Make it a text file that this user can read.")),
        };
        let in_file =
            |problem: Problem| Problem { message: format!("{}: {}", path.display(), problem.message), ..problem };
        if let Some(options) = found.map_err(in_file)? {
            return Ok(options);
        }
    }
    Err(Problem::new(format!("the service `{name}` is in neither {} nor {}", own.display(), system.display()))
        .with_fix(format!("Add a [{name}] section, or set PGSERVICEFILE to the file that has it.")))
}

fn section(text: &str, name: &str) -> Result<Option<Options>, Problem> {
    let mut lines = crate::without_bom(text).lines().map(str::trim).zip(1..);
    let heading = format!("[{name}]");
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }
    let mut options = Options::default();
    let lines = lines.take_while(|(line, _)| !line.starts_with('['));
    for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
        let mut one = Options::default();
        line.split_once('=')
            .ok_or_else(|| Problem::new("there is no `=`").with_fix("Write one key=value on each line."))
            .and_then(|(key, value)| one.set(key.trim(), value.trim()))
            .map_err(|problem| Problem { message: format!("line {number}: {}", problem.message), ..problem })?;
        // In libpq the first mention of a key wins.
        options.default_to(one);
    }
    Ok(Some(options))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_ends_at_the_next() {
        let text = "\u{feff}[a]\r\n# note\r\nhost = one\r\nhost=two\r\n\r\n[b]\r\nport=2\r\noops\r\n";
        let options = section(text, "a").unwrap().unwrap();
        assert_eq!((options.get("host"), options.get("port")), (Some("one"), None));
        assert!(section(text, "c").unwrap().is_none());
        assert!(section(text, "b").err().unwrap().message.starts_with("line 8"));
    }
}
