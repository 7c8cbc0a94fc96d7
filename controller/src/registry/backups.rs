//! Backing up and restoring a controller that is running.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};

use spillway_proto::v1::{BackupSummary, RestoreResponse};
use tokio::io::AsyncRead;
use tokio::task::block_in_place;
use tonic::Status;

use super::Registry;
use super::turn::Right;
use crate::backup::{Backup, Unusable};
use crate::internal;

impl Registry {
    /// The backup, in a file with no name.
    pub async fn back_up(&self) -> Result<(File, BackupSummary), Status> {
        let _changing = self.changing().await?;
        block_in_place(|| {
            let backup = match self.fleet() {
                Some(fleet) => Backup::take_shared(&self.folder, fleet)?,
                None => Backup::take(&self.folder, &self.configuration())?,
            };
            let mut file = tempfile::tempfile_in(self.folder.root())?;
            backup.write(BufWriter::new(&file))?;
            file.rewind()?;
            Ok((file, backup.summary))
        })
        .map_err(internal)
    }

    pub async fn restore(&self, mut input: impl AsyncRead + Unpin) -> Result<RestoreResponse, Status> {
        self.check_vacant()?;
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(self.folder.root())?);
        tokio::io::copy(&mut input, &mut file).await?;
        let mut file = file.into_std().await;
        file.rewind()?;
        let backup = block_in_place(|| Backup::read(&self.folder, BufReader::new(file)));
        let backup = backup.map_err(|error| match error.is::<Unusable>() {
            true => Status::invalid_argument(error.to_string()),
            false => internal(error),
        })?;
        let changing = self.changing().await?;
        self.check_vacant()?;
        let mut without_log = backup.summary.sources.clone();
        block_in_place(|| {
            match &changing.right {
                Right::Alone(file) => {
                    without_log = self.folder.without_log(&without_log);
                    backup.install(&self.folder, file)?;
                }
                Right::Member(_, turn) => backup.install_shared(turn, &self.store)?,
            }
            backup.record(&self.journal);
            self.realise()
        })
        .map_err(internal)?;
        self.spread().await;
        Ok(RestoreResponse { summary: Some(backup.summary), without_log })
    }

    fn check_vacant(&self) -> Result<(), Status> {
        match self.configuration().sources.is_empty() {
            true => Ok(()),
            false => Err(Status::failed_precondition(
                "a controller that has a source cannot be restored while it runs. \
                 Fix: stop it, and run `spillway restore FILE --data-dir FOLDER` on its machine",
            )),
        }
    }
}
