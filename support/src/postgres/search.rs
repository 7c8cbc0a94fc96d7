//! The order in which hosts, their addresses and TLS are tried. It does no I/O on the network, so the
//! asynchronous and the blocking connection follow the same rules.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use spillway_proto::v1::Problem;
use tokio_postgres::config::SslMode;

use super::failure::Failure;
use super::session::Wanted;
use super::settings::{Host, Settings};

/// A host, and the kind of server it has to be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate<'a> {
    pub host: &'a Host,
    pub wanted: Wanted,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Address<'a> {
    Tcp(IpAddr),
    SocketIn(&'a Path),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Attempt<'a> {
    pub candidate: Candidate<'a>,
    pub address: Address<'a>,
    pub encryption: SslMode,
    /// What to try at the same address if the server objects to `encryption`.
    fallback: Option<SslMode>,
}

#[derive(Debug)]
pub enum Step<'a> {
    /// To be answered with [`Search::found`].
    LookUp(Candidate<'a>),
    /// To be answered with [`Search::failed`], unless it succeeds.
    Dial(Attempt<'a>),
}

pub struct Search<'a> {
    settings: &'a Settings,
    steps: VecDeque<Step<'a>>,
    /// The most telling failure of each host so far.
    failures: Vec<(&'a Host, Failure)>,
}

impl<'a> Search<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let mut search = Self { settings, steps: VecDeque::new(), failures: Vec::new() };
        for wanted in settings.wanted.passes() {
            for host in &settings.hosts {
                let candidate = Candidate { host, wanted };
                let known = host.socket_folder().map(Address::SocketIn).or(host.address.map(Address::Tcp));
                search
                    .steps
                    .push_back(known.map_or(Step::LookUp(candidate), |address| search.dial(candidate, address)));
            }
        }
        search
    }

    /// What to do next, or why there is nothing left.
    pub fn next_step(&mut self) -> Result<Step<'a>, Problem> {
        self.steps.pop_front().ok_or_else(|| self.problem())
    }

    pub fn found(&mut self, candidate: Candidate<'a>, addresses: Vec<SocketAddr>) {
        if addresses.is_empty() {
            self.note(candidate.host, Failure::UnknownHost);
        }
        for address in addresses.iter().rev() {
            self.steps.push_front(self.dial(candidate, Address::Tcp(address.ip())));
        }
    }

    pub fn failed(&mut self, attempt: Attempt<'a>, failure: Failure) {
        match attempt.fallback {
            Some(encryption) if failure.may_depend_on_encryption() => {
                self.steps.push_front(Step::Dial(Attempt { encryption, fallback: None, ..attempt }));
            }
            _ if failure.is_final() => self.steps.clear(),
            _ => {}
        }
        self.note(attempt.candidate.host, failure);
    }

    fn dial(&self, candidate: Candidate<'a>, address: Address<'a>) -> Step<'a> {
        let (encryption, fallback) = match address {
            Address::Tcp(_) => self.settings.tls.mode.attempts(),
            Address::SocketIn(_) => (SslMode::Disable, None),
        };
        Step::Dial(Attempt { candidate, address, encryption, fallback })
    }

    fn note(&mut self, host: &'a Host, failure: Failure) {
        match self.failures.iter_mut().find(|(known, _)| *known == host) {
            Some((_, kept)) if failure.weight() > kept.weight() => *kept = failure,
            Some(_) => {}
            None => self.failures.push((host, failure)),
        }
    }

    fn problem(&self) -> Problem {
        let cause = |(host, failure): &(&Host, Failure)| match self.settings.hosts.len() {
            1 => failure.to_string(),
            _ => format!("{host}: {failure}"),
        };
        let causes = self.failures.iter().map(cause).collect::<Vec<_>>().join("; ");
        let telling = self.failures.iter().max_by_key(|(_, failure)| failure.weight());
        Problem::new(format!("cannot connect to {} as {}: {causes}", self.settings.place(), self.settings.user))
            .with_fix(telling.map(|(host, failure)| failure.fix(self.settings, host)).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::ConnectionRefused;

    use super::super::failure::ServerError;
    use super::super::settings::settings_of;
    use super::*;

    fn server(code: &str, routine: &str) -> Failure {
        Failure::Server(ServerError { code: code.into(), routine: routine.into(), ..ServerError::default() })
    }

    /// Fails each attempt in turn. Every name has two addresses, but for `nowhere`.
    fn run(url: &str, failures: Vec<Failure>) -> (Vec<String>, Problem) {
        let settings = settings_of(url, &[("PGUSER", "u")]).unwrap();
        let (mut search, mut failures, mut tried) = (Search::new(&settings), failures.into_iter(), vec![]);
        loop {
            match search.next_step() {
                Ok(Step::LookUp(candidate)) if candidate.host.name == "nowhere" => search.found(candidate, vec![]),
                Ok(Step::LookUp(candidate)) => search.found(candidate, vec![([127, 0, 0, 1], 0).into(); 2]),
                Ok(Step::Dial(attempt)) => {
                    tried.push(format!("{} {:?}", attempt.candidate.host.name, attempt.encryption));
                    search.failed(attempt, failures.next().unwrap());
                }
                Err(problem) => return (tried, problem),
            }
        }
    }

    #[test]
    fn hosts_are_tried_in_order_until_one_refuses_the_login() {
        let refused = || Failure::Io(ConnectionRefused.into());
        let (tried, problem) = run("host=nowhere,a,/b,c", vec![refused(), server("57P03", ""), server("28P01", "")]);
        assert_eq!(tried, ["a Prefer", "a Prefer", "/b Disable"]);
        assert!(problem.message.contains("nowhere:5432: the host name"), "{problem}");
        assert!(problem.fix.contains("password"), "{problem}");
    }

    #[test]
    fn only_the_lenient_modes_try_the_other_encryption() {
        let failures = || vec![server("28000", "ClientAuthentication"), server("3D000", "")];
        assert_eq!(run("host=a sslmode=allow", failures()).0, ["a Disable", "a Require"]);
        assert_eq!(run("host=a sslmode=require", failures()).0, ["a Require"]);
        let (tried, problem) = run("host=a", failures());
        assert_eq!(tried, ["a Prefer", "a Disable"]);
        assert!(problem.fix.contains("CREATE DATABASE"), "{problem}");
    }
}
