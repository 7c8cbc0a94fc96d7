//! One subscription's hold on a PostgreSQL database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use spillway_proto::fault::Reason;
use spillway_proto::v1::{CatalogTable, Problem, TableName};
use spillway_support::postgres::Settings;
use spillway_target::{Checkpoint, Error, Load, LoadOptions, Mapping, Owner, Reshaped, Result, Table, Target, Writer};
use tokio::sync::Mutex;
use tokio_postgres::Client;

use crate::catalog::Catalog;
use crate::checkpoint::Fence;
use crate::error::outage;
use crate::job::Job;
use crate::load::{self, PgLoad};
use crate::naming::Placed;
use crate::session::{self, Session};
use crate::writer::PgWriter;
use crate::{fit, home, rename, reshape};

/// However many tables wait for the replica role, a connection is made this often at most to see if it was granted.
const GRANT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct PgTarget {
    hold: Arc<Hold>,
    checkpoint: Checkpoint,
}

/// What the target and its writers share.
pub struct Hold {
    settings: Settings,
    mapping: Mapping,
    pub fence: Fence,
    /// The statement that would make our sessions replicas, unless they are.
    pub replica_grant: Option<String>,
    control: Mutex<Control>,
}

struct Control {
    client: Client,
    catalog: Catalog,
    grant_checked: Instant,
}

impl PgTarget {
    pub async fn open(settings: Settings, owner: &Owner, mapping: Mapping) -> Result<PgTarget> {
        let Session { mut client, replica } = Session::for_control(&settings).await?;
        home::prepare(&mut client, &settings).await.map_err(Error::Outage)?;
        let (fence, checkpoint) = Fence::raise(&mut client, owner).await?;
        let replica_grant = if replica { None } else { Some(session::replica_grant(&client, &settings).await?) };
        let catalog = Catalog::prepare(&client).await.map_err(outage)?;
        let control = Mutex::new(Control { client, catalog, grant_checked: Instant::now() });
        Ok(PgTarget { hold: Arc::new(Hold { settings, mapping, fence, replica_grant, control }), checkpoint })
    }
}

impl Hold {
    /// A connection for a writer.
    pub async fn connect(&self) -> Result<Session> {
        let session = Session::for_writing(&self.settings).await?;
        if self.replica_grant.is_none() && !session.replica {
            return Err(Error::Outage(Problem::new("the target's role may no longer set session_replication_role")));
        }
        self.fence.mark(&session.client).await?;
        // A crash empties stages and loses a load's latest rows. It also ends every connection, so while the first
        // one lives, this one sees all that was added.
        self.control.lock().await.client.batch_execute("").await.map_err(outage)?;
        Ok(session)
    }

    async fn place<'a>(&self, control: &Control, source: &'a CatalogTable) -> Result<Placed<'a>> {
        Placed::find(&control.client, &self.mapping, source, true).await.map_err(outage)
    }

    fn job<'a>(&'a self, catalog: &'a Catalog, placed: &'a Placed<'a>) -> Result<Job<'a>> {
        let Hold { settings, mapping, fence, replica_grant, .. } = self;
        let role = fit::Role { name: settings.user(), replica_grant: replica_grant.as_deref() };
        let job =
            Job { settings, fence, mapping, catalog, role, placed, source: &placed.source, name: placed.name.clone() };
        job.check_name().map(|()| job)
    }

    /// A grant reaches new sessions only, so one that a table may be waiting for ends the hold.
    async fn notice_grant<T>(&self, control: &mut Control, outcome: Result<T>) -> Result<T> {
        let waits = matches!(&outcome, Err(Error::Table(fault)) if fault.is(Reason::MissingPrivilege));
        if !waits || self.replica_grant.is_none() || control.grant_checked.elapsed() < GRANT_CHECK_INTERVAL {
            return outcome;
        }
        control.grant_checked = Instant::now();
        match Session::for_control(&self.settings).await?.replica {
            true => Err(Error::Outage(Problem::new("reconnecting to the target, to use a privilege just granted"))),
            false => outcome,
        }
    }
}

#[async_trait]
impl Target for PgTarget {
    fn checkpoint(&self) -> Checkpoint {
        self.checkpoint.clone()
    }

    async fn claims_of_others(&self) -> Result<Vec<(TableName, Owner)>> {
        self.hold.fence.claims_of_others(&self.hold.control.lock().await.client).await
    }

    async fn table(&self, source: &CatalogTable) -> Result<Arc<dyn Table>> {
        let control = &mut *self.hold.control.lock().await;
        let placed = self.hold.place(control, source).await?;
        let job = self.hold.job(&control.catalog, &placed)?;
        let table = fit::table(&placed, &job.relation(&control.client, &job.name).await?, &job.role);
        Ok(Arc::new(self.hold.notice_grant(control, table).await?))
    }

    async fn reshape(&self, source: &CatalogTable) -> Result<Reshaped> {
        let control = &mut *self.hold.control.lock().await;
        let placed = self.hold.place(control, source).await?;
        let reshaped = reshape::reshape(&mut control.client, &self.hold.job(&control.catalog, &placed)?).await;
        self.hold.notice_grant(control, reshaped).await
    }

    async fn rename(&self, from: &TableName, to: &CatalogTable) -> Result<bool> {
        let Hold { control, fence, mapping, .. } = &*self.hold;
        rename::rename(&mut control.lock().await.client, fence, mapping, from, to).await
    }

    async fn load(&self, source: &CatalogTable, options: LoadOptions) -> Result<Arc<dyn Load>> {
        let control = &mut *self.hold.control.lock().await;
        let placed = self.hold.place(control, source).await?;
        let load = PgLoad::begin(&mut control.client, &self.hold.job(&control.catalog, &placed)?, options).await;
        Ok(Arc::new(self.hold.notice_grant(control, load).await?))
    }

    async fn adopt(&self, source: &CatalogTable, create: bool) -> Result<bool> {
        let control = &mut *self.hold.control.lock().await;
        let placed = self.hold.place(control, source).await?;
        let adopted = load::adopt(&mut control.client, &self.hold.job(&control.catalog, &placed)?, create).await;
        self.hold.notice_grant(control, adopted).await
    }

    async fn release(&self, table: &TableName) -> Result<()> {
        self.hold.fence.give_up(&mut self.hold.control.lock().await.client, Some(table)).await
    }

    async fn forget(&self) -> Result<()> {
        self.hold.fence.give_up(&mut self.hold.control.lock().await.client, None).await
    }

    async fn ping(&self) -> Result<()> {
        // Whoever is using the connection notices for us.
        let Ok(control) = self.hold.control.try_lock() else { return Ok(()) };
        control.client.batch_execute("").await.map_err(outage)
    }

    async fn writer(&self, patience: Option<Duration>) -> Result<Box<dyn Writer>> {
        Ok(Box::new(PgWriter::connect(self.hold.clone(), patience).await?))
    }

    fn shows_lazy_commits(&self) -> bool {
        true
    }
}
