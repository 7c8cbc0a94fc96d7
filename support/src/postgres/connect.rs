//! An ordinary connection, through tokio-postgres.

use std::io::{self, ErrorKind};

use spillway_proto::v1::Problem;
use tokio::net::lookup_host;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::failure::{Failure, describe};
use super::search::{Address, Attempt, Search, Step};
use super::session;
use super::settings::Settings;

impl Settings {
    /// Opens a session whose text forms and timeouts do not depend on the database's or the role's settings, then
    /// applies `extra`. The connection's task is spawned on the current runtime.
    pub async fn connect(&self, extra: &[(&str, &str)]) -> Result<Client, Problem> {
        let mut search = Search::new(self);
        loop {
            match search.next_step()? {
                Step::LookUp(candidate) => {
                    let lookup = async { Ok(lookup_host((candidate.host.name.as_str(), 0)).await?.collect()) };
                    search.found(candidate, self.in_time(lookup).await.unwrap_or_default());
                }
                Step::Dial(attempt) => match self.in_time(self.dial(attempt, extra)).await {
                    Ok(client) => return Ok(client),
                    Err(failure) => search.failed(attempt, failure),
                },
            }
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        match self.connect_timeout {
            Some(limit) => tokio::time::timeout(limit, work).await.map_err(|_| io::Error::from(ErrorKind::TimedOut))?,
            None => work.await,
        }
    }

    async fn dial(&self, attempt: Attempt<'_>, extra: &[(&str, &str)]) -> Result<Client, Failure> {
        let config = self.driver_config(attempt)?;
        let (client, version) = match attempt.encryption {
            SslMode::Disable => log_in(&config, NoTls).await?,
            _ => log_in(&config, MakeRustlsConnect::new(self.tls.client_config().map_err(Failure::Local)?)).await?,
        };
        client.batch_execute(&session::fixed_settings(&version)).await?;
        for message in client.simple_query(&session::extra_settings(extra)).await? {
            if let SimpleQueryMessage::Row(row) = message {
                attempt.candidate.wanted.accepts(row.try_get(0)?, row.try_get(1)?).map_err(Failure::WrongKind)?;
            }
        }
        Ok(client)
    }

    fn driver_config(&self, attempt: Attempt<'_>) -> Result<Config, Failure> {
        let (host, mut config) = (attempt.candidate.host, Config::new());
        match attempt.address {
            Address::Tcp(ip) => config.host(super::tls::server_name(&host.name, ip).to_str()).hostaddr(ip),
            Address::SocketIn(folder) => config.host_path(folder),
        };
        config
            .port(host.port)
            .user(&self.user)
            .dbname(&self.database)
            .application_name(&self.application_name)
            .ssl_mode(attempt.encryption)
            .channel_binding(self.channel_binding)
            .keepalives(self.liveness.keepalive)
            .keepalives_idle(self.liveness.idle)
            .keepalives_interval(self.liveness.interval)
            .keepalives_retries(self.liveness.probes)
            .tcp_user_timeout(self.liveness.user_timeout);
        if let Some(password) = self.password_for(host).map_err(Failure::Local)? {
            config.password(password);
        }
        if let Some(options) = &self.options {
            config.options(options);
        }
        Ok(config)
    }
}

/// Returns the client and the server's version.
async fn log_in<T>(config: &Config, tls: T) -> Result<(Client, String), Failure>
where
    T: MakeTlsConnect<Socket, Stream: Send + 'static>,
{
    let (client, connection) = config.connect(tls).await?;
    let version = connection.parameter("server_version").unwrap_or_default().to_owned();
    tokio::spawn(async move {
        if let Err(error) = connection.await {
            tracing::debug!("a PostgreSQL connection ended: {}", describe(&error));
        }
    });
    Ok((client, version))
}
