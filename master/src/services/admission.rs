//! The checks on what a caller hands to the cluster to run: a job, the job of a schedule, or the copies of a service.

use std::sync::Arc;

use offerd_files::Items;
use offerd_files::results::Patterns;
use offerd_model::job::JobSpec;
use offerd_model::{RoleName, TaskSpec};
use tonic::Status;

use super::Backend;
use crate::access::Caller;
use crate::controllers::{Jobs, read_list};
use crate::driver::DriverHandle;
use crate::error::status::invalid;
use crate::secrets::Vault;
use crate::stores::ArtifactStore;

#[derive(Debug, Clone)]
pub(super) struct Admission {
    jobs: Jobs,
    artifacts: Arc<ArtifactStore>,
    driver: DriverHandle,
    vault: Arc<Vault>,
}

impl Admission {
    pub(super) fn new(Backend { jobs, artifacts, driver, vault, .. }: &Backend) -> Self {
        Self {
            jobs: jobs.clone(),
            artifacts: artifacts.clone(),
            driver: driver.clone(),
            vault: vault.clone(),
        }
    }

    /// Checks that a role has the secrets and the volumes that a task names.
    pub(super) async fn check_provisions(
        &self,
        role: RoleName,
        task: &TaskSpec,
    ) -> Result<(), Status> {
        if let Some(why) = self.vault.gather(&role, &task.secrets, None).problem {
            return Err(Status::failed_precondition(why));
        }
        let volumes = task.volumes.clone();
        if volumes.is_empty() {
            return Ok(());
        }
        self.driver.request(move |cluster, _| cluster.check_volumes(&role, &volumes)).await
    }

    /// Checks that a task's files have been uploaded.
    pub(super) fn check_files(&self, task: &TaskSpec) -> Result<(), Status> {
        task.all_files().try_for_each(|files| self.artifacts.files.require(files))
    }

    /// Checks that the caller may run a job, and fills in its role and its user.
    pub(super) async fn job(&self, job: &mut JobSpec, by: &Caller) -> Result<(), Status> {
        by.admit_role(&mut job.role)?;
        by.admit_task(&mut job.task)?;
        job.task.validate().and_then(|()| job.task.check_with(&job.shape)).map_err(invalid)?;
        Patterns::new(&job.task.keep.outputs).map_err(invalid)?;
        self.check_dependencies(job, by)?;
        self.check_provisions(job.role.clone().unwrap_or_default(), &job.task).await
    }

    /// As [`Self::job`], for one that the cluster is to run by itself. Returns its list, if it has one.
    pub(super) async fn detached_job(
        &self,
        job: &mut JobSpec,
        by: &Caller,
    ) -> Result<Option<Items>, Status> {
        self.job(job, by).await?;
        if job.task.has_input || job.task.terminal.is_some() {
            return Err(Status::invalid_argument(
                "a detached job has no client, so it can have no input or terminal",
            ));
        }
        let mut items = None;
        if let Some(list) = &job.items {
            let _turn = by.take_turn().await;
            items = Some(read_list(&self.artifacts, list).await?);
        }
        job.submitted_by = Some(by.name().into());
        job.item_bytes = items.as_ref().map_or(0, |items| items.size());
        Ok(items)
    }

    fn check_dependencies(&self, job: &JobSpec, by: &Caller) -> Result<(), Status> {
        for (id, _) in job.dependencies().take(offerd_model::limits::DEPENDENCIES) {
            let other = self.jobs.view(id)?;
            by.check_role(&other.role, format_args!("job {id}"))?;
            if other.keep.outputs.is_empty() && job.task.inputs.iter().any(|input| input.job == id)
            {
                return Err(Status::failed_precondition(format!(
                    "job {id} keeps no outputs, so it has none to give: submit it with --output, or use --after"
                )));
            }
        }
        Ok(())
    }
}
