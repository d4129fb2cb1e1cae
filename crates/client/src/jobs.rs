//! The calls for jobs, files and the history.

use futures_util::stream;
use offerd_proto::v1::job_service_client::JobServiceClient;
use offerd_proto::{convert, v1};

use crate::operator::decode;
use crate::{
    Account, Client, Error, Files, FrameworkId, Gap, JobId, JobSpec, JobView, Listing, RoleName,
    Time,
};

const PIECE_BYTES: usize = 1 << 20;

/// Sums of the history, by role.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Accounts {
    /// One for each role that has anything to show, by name.
    pub roles: Vec<Account>,
    /// Set if the history has been cut, and does not reach back as far as was asked. It is the time
    /// from which the history is complete.
    pub whole_from: Option<Time>,
    /// What the sums lack, with that cut. A master of release 0.2 reports none.
    pub gaps: Vec<Gap>,
}

macro_rules! call {
    ($client:ident, $method:ident, $request:expr) => {
        $client
            .route
            .call(|connection| {
                let request = $request;
                async move { JobServiceClient::new(connection).$method(request).await }
            })
            .await
    };
}

impl Client {
    /// Hands a job to the cluster, which runs it with no client connected. It is durable when this returns.
    pub async fn submit_job(&self, job: &JobSpec) -> Result<JobView, Error> {
        let job = self.for_leader(job).await?;
        decode(call!(self, submit_job, job.clone())?)
    }

    /// Fails if the job names a secret or a volume that its role lacks, or if the credential may not run it. It
    /// starts nothing.
    pub async fn check_job(&self, job: &JobSpec) -> Result<(), Error> {
        let job = self.for_leader(job).await?;
        call!(self, check_job, job.clone()).map(drop)
    }

    /// The job as it is sent, if the leader knows all that it needs.
    async fn for_leader(&self, job: &JobSpec) -> Result<v1::JobSpec, Error> {
        job.task.validate()?;
        self.route.leader().await?;
        self.route.check_needs(job.task.needs())?;
        Ok(job.clone().into())
    }

    /// The jobs, oldest first.
    pub async fn jobs(&self) -> Result<Listing<JobView>, Error> {
        Ok(Listing::new(call!(self, list_jobs, v1::ListJobsRequest {})?, |page| page.jobs))
    }

    /// One job.
    pub async fn job(&self, id: JobId) -> Result<JobView, Error> {
        decode(call!(self, get_job, request(id))?)
    }

    /// Stops a job, and does not wait for its tasks to end. A second call cuts their grace short.
    pub async fn kill_job(&self, id: JobId) -> Result<JobView, Error> {
        decode(call!(self, kill_job, request(id))?)
    }

    /// Runs again the tasks of an ended job that did not succeed.
    pub async fn retry_job(&self, id: JobId) -> Result<JobView, Error> {
        decode(call!(self, retry_job, request(id))?)
    }

    /// Gives the cluster files that tasks can then name. It keeps them for a minute, for as long as
    /// `framework` is there, and for as long as a job that names them may run.
    pub async fn upload(&self, files: &Files, framework: Option<FrameworkId>) -> Result<(), Error> {
        self.upload_for(files, framework, None).await
    }

    /// As [`Client::upload`], and counts the files toward the quota of `role`. With `None` that is the framework's
    /// role, or else the credential's first.
    pub async fn upload_for(
        &self,
        files: &Files,
        framework: Option<FrameworkId>,
        role: Option<&RoleName>,
    ) -> Result<(), Error> {
        let piece = |data: &[u8]| v1::UploadPiece {
            data: data.into(),
            framework_id: convert::put_optional(framework),
            role: convert::put_optional(role),
        };
        call!(
            self,
            upload_files,
            stream::iter(Vec::from_iter(files.bytes().chunks(PIECE_BYTES).map(piece)))
        )
        .map(drop)
    }

    /// What each role has had and used since then, or in all the history. With `job`, only that job counts.
    pub async fn accounts(
        &self,
        since: Option<Time>,
        job: Option<JobId>,
    ) -> Result<Accounts, Error> {
        let mut pages = call!(
            self,
            list_accounts,
            v1::ListAccountsRequest {
                since: since.and_then(convert::put_time),
                job_id: convert::put_optional(job)
            }
        )?;
        let mut accounts = Accounts::default();
        while let Some(page) = pages.message().await.map_err(Error::from_status)? {
            accounts
                .roles
                .extend(convert::each::<_, Account>(page.accounts).map_err(Error::garbled)?);
            accounts.whole_from = convert::optional_time(page.whole_from);
            accounts.gaps.extend(page.gaps.into_iter().map(Gap::from));
        }
        Ok(accounts)
    }
}

fn request(id: JobId) -> v1::JobRequest {
    v1::JobRequest { job_id: id.to_string() }
}
