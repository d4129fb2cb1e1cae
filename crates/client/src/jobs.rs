//! The calls for jobs, files and the history.

use futures_util::StreamExt;
use offerd_files::Tier;
use offerd_model::Capability;
use offerd_model::history::{AccountQuery, AccountQueryParts, Grouping};
use offerd_proto::transfer::Outgoing;
use offerd_proto::v1::job_service_client::JobServiceClient;
use offerd_proto::{Masters, convert, v1};

use crate::operator::decode;
use crate::route::call;
use crate::{
    Account, Client, Error, ErrorKind, Files, FrameworkId, Gap, JobChanges, JobId, JobSpec,
    JobView, Listing, RoleName, TaskUpdate, Term, Time,
};

pub(crate) const PIECE_BYTES: usize = 256 << 10;

/// Sums of the history, by role.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Accounts {
    /// One for each role, person or job that has anything to show, in order.
    pub roles: Vec<Account>,
    /// Set if the history has been cut, and does not reach back as far as was asked. It is the time
    /// from which the history is complete.
    pub whole_from: Option<Time>,
    /// What the sums lack, with that cut. A master of release 0.2 reports none.
    pub gaps: Vec<Gap>,
}

/// What has happened to a job that is being watched.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct JobNews {
    /// The job, if it has changed.
    pub job: Option<JobView>,
    /// The changes of its tasks, if they were asked for.
    pub tasks: Vec<TaskUpdate>,
}

/// From [`Client::watch_job`].
#[derive(Debug)]
pub struct JobWatch {
    news: tonic::Streaming<v1::JobNews>,
    masters: Masters,
    term: Option<Term>,
}

impl JobWatch {
    /// Waits for news. The first has the job, and the last has the job once it has ended. After an error of the kind
    /// [`ErrorKind::Unavailable`], watch it anew.
    pub async fn next(&mut self) -> Result<JobNews, Error> {
        let news = tokio::select! {
            news = self.news.message() => news.map_err(Error::from_status)?,
            () = self.masters.passed(self.term.unwrap_or(Term(u64::MAX))) => return Err(crate::route::replaced()),
        };
        let v1::JobNews { job, tasks } = news.ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, "the master has no more news of the job")
        })?;
        Ok(JobNews {
            job: job.map(decode).transpose()?,
            tasks: convert::each(tasks).map_err(Error::garbled)?,
        })
    }
}

impl Client {
    /// Hands a job to the cluster, which runs it with no client connected. It is durable when this returns.
    pub async fn submit_job(&self, job: &JobSpec) -> Result<JobView, Error> {
        let job = self.for_leader(job).await?;
        decode(call!(self, JobServiceClient::submit_job, job.clone())?)
    }

    /// Fails if the job names a secret or a volume that its role lacks, or if the credential may not run it. It
    /// starts nothing.
    pub async fn check_job(&self, job: &JobSpec) -> Result<(), Error> {
        let job = self.for_leader(job).await?;
        call!(self, JobServiceClient::check_job, job.clone()).map(drop)
    }

    /// The job as it is sent, if the leader knows all that it needs.
    async fn for_leader(&self, job: &JobSpec) -> Result<v1::JobSpec, Error> {
        job.task.validate()?;
        self.route.leader().await?;
        self.route.check_needs(job.task.needs())?;
        if job.is_sweep_or_step() {
            self.check_release("lists, indices, limits on tasks and dependencies").await?;
        }
        Ok(job.clone().into())
    }

    /// Refuses a master of release 0.2, which would ignore the fields for `what`.
    #[doc(hidden)]
    pub async fn check_release(&self, what: &str) -> Result<(), Error> {
        let leader = self.route.leader().await?;
        if leader.capabilities.has(Capability::Artifacts) {
            return Ok(());
        }
        let why =
            format!("the master, of release {}, is too old for {what}: upgrade it", leader.version);
        Err(Error::new(ErrorKind::Invalid, why))
    }

    /// The jobs, oldest first.
    pub async fn jobs(&self) -> Result<Listing<JobView>, Error> {
        Ok(Listing::new(
            call!(self, JobServiceClient::list_jobs, v1::ListJobsRequest {})?,
            |page| page.jobs,
        ))
    }

    /// One job.
    pub async fn job(&self, id: JobId) -> Result<JobView, Error> {
        decode(call!(self, JobServiceClient::get_job, request(id))?)
    }

    /// The job with this id, or else the latest of this name that this credential has submitted.
    pub async fn find_job(&self, id_or_name: &str) -> Result<JobView, Error> {
        decode(call!(self, JobServiceClient::get_job, request(id_or_name))?)
    }

    /// Follows a job until it has ended. With `tasks`, it also tells of each change of a task from now on.
    pub async fn watch_job(&self, id: JobId, tasks: bool) -> Result<JobWatch, Error> {
        let term = self.route.leader().await?.term;
        let news = call!(
            self,
            JobServiceClient::watch_job,
            v1::WatchJobRequest { job_id: id.to_string(), tasks }
        )?;
        Ok(JobWatch { news, masters: self.route.masters.clone(), term })
    }

    /// Stops a job, and does not wait for its tasks to end. A second call cuts their grace short.
    pub async fn kill_job(&self, id: JobId) -> Result<JobView, Error> {
        decode(call!(self, JobServiceClient::kill_job, request(id))?)
    }

    /// As [`Client::retry_job`], and changes the tasks that the job has yet to start.
    pub async fn retry_job_with(&self, id: JobId, changes: &JobChanges) -> Result<JobView, Error> {
        if *changes != JobChanges::default() {
            self.check_release("changing a job").await?;
        }
        decode(call!(
            self,
            JobServiceClient::retry_job,
            v1::JobRequest { changes: Some(changes.clone().into()), ..request(id) }
        )?)
    }

    /// Runs again the tasks of a job that did not succeed, even while its others run.
    pub async fn retry_job(&self, id: JobId) -> Result<JobView, Error> {
        decode(call!(self, JobServiceClient::retry_job, request(id))?)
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
        let pieces = || {
            let (framework_id, role) =
                (convert::put_optional(framework), convert::put_optional(role));
            let ((out, pieces), files) = (Outgoing::new(), files.clone());
            // If this fails, the master finds the archive cut short.
            tokio::task::spawn_blocking(move || {
                std::io::copy(
                    &mut files.reader(),
                    &mut std::io::BufWriter::with_capacity(PIECE_BYTES, out),
                )
            });
            pieces.map(move |data| v1::UploadPiece {
                data: data.into(),
                framework_id: framework_id.clone(),
                role: role.clone(),
            })
        };
        match files.tier() {
            Tier::Small => call!(self, JobServiceClient::upload_files, pieces()).map(drop),
            Tier::Large => self.upload_large(pieces()).await,
        }
    }

    /// What each role has had and used since then, or in all the history. With `job`, only that job counts.
    pub async fn accounts(
        &self,
        since: Option<Time>,
        job: Option<JobId>,
    ) -> Result<Accounts, Error> {
        self.sum_up(
            &AccountQueryParts { since, until: None, job, grouping: Grouping::OwnRole }.into(),
        )
        .await
    }

    /// As [`Client::accounts`], for any stretch of time, and by person or job too.
    pub async fn sum_up(&self, query: &AccountQuery) -> Result<Accounts, Error> {
        let AccountQueryParts { since, until, job, grouping } = query.clone().into();
        if until.is_some() || grouping != Grouping::OwnRole {
            self.check_release("sums with an end, or by parent, person or job").await?;
        }
        let request = v1::ListAccountsRequest {
            since: since.and_then(convert::put_time),
            until: until.and_then(convert::put_time),
            job_id: convert::put_optional(job),
            grouping: grouping.code(),
        };
        let mut pages = call!(self, JobServiceClient::list_accounts, request.clone())?;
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

pub(crate) fn request(job: impl std::fmt::Display) -> v1::JobRequest {
    v1::JobRequest { job_id: job.to_string(), changes: None }
}
