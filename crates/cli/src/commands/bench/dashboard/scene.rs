//! A full cluster with a history, and the people who look at it.

use std::time::Duration;

use anyhow::{Context, Result};
use offerd_client::{
    Client, Constraint, CredentialKind, CredentialSpec, JobSpec, JobView, TaskSearch, TaskSpec,
    TaskView,
};
use tokio::time::sleep;

use super::super::fleet::Fleet;
use crate::render::remark;

pub(super) const PEOPLE: usize = 50;
const TEAMS: usize = 10;
const JOBS_EACH: usize = 4;
/// It is too small for any task but the one whose output is read.
pub(super) const REAL_AGENT: &str = "cpus=0.5,mem=512MiB";
const OUTPUT_BYTES: u32 = 4 << 20;

pub(super) struct Scene {
    /// The name of each page, and a link to it for an operator.
    pub(super) pages: Vec<(&'static str, String)>,
    /// Each person's token, and a link to the page that they have open.
    pub(super) people: Vec<(String, String)>,
}

impl Scene {
    /// One job of `tasks` has ended. As many tasks fill the agents, and each person has a job that waits.
    pub(super) async fn set(fleet: &mut Fleet<'_>, client: &Client, tasks: u64) -> Result<Self> {
        remark!("Running {tasks} tasks to their end");
        let ended = submit(client, "team-0", &["true"], tasks).await?;
        while client.job(ended.id).await?.ended_at.is_none() {
            sleep(Duration::from_millis(200)).await;
        }
        remark!("Starting {tasks} tasks that stay");
        let script = format!("seq 1000000 | head -c {OUTPUT_BYTES}; exec sleep 86400");
        let mut talker =
            JobSpec::new(TaskSpec::new(["sh", "-c", &script]), "cpus=0.1,mem=64MiB".parse()?, 1);
        talker.placement.constraints.push(Constraint::on_agent(&"agent-0".parse()?));
        talker.role = Some("team-0".parse()?);
        let talker = client.submit_job(&talker).await?;
        let (each, mut running) = (tasks / (PEOPLE * JOBS_EACH) as u64, Vec::new());
        for number in 0..PEOPLE * JOBS_EACH {
            running.push(submit(client, &team_of(number), &["sleep", "86400"], each).await?);
        }
        fleet.until(|status| status.tasks > each * running.len() as u64).await?;
        let (mut waiting, mut people) = (Vec::new(), Vec::new());
        let talker = newest_task(client, &talker).await?;
        for (number, job) in running.iter().enumerate().take(PEOPLE) {
            waiting.push(submit(client, &team_of(number), &["sleep", "86400"], each).await?);
            let mut spec = CredentialSpec::new(format!("person-{number}"), CredentialKind::Team);
            spec.roles.push(job.role.clone());
            let agent = newest_task(client, job).await?.record.agent.clone();
            let links = [
                "jobs?mine=true".into(),
                format!("job?id={}", job.id),
                format!("job?id={}", waiting[number].id),
                "tasks".into(),
                format!("tasks?job={}", job.id),
                "cluster".into(),
                "agents".into(),
                format!("agent?name={agent}"),
                "roles".into(),
                format!("role?name={}", job.role),
                "events".into(),
            ];
            let link = if number == 0 {
                format!("task?id={}", talker.record.id)
            } else {
                links[number % links.len()].clone()
            };
            people.push((client.create_credential(&spec).await?.1.token, link));
        }
        let old = newest_task(client, &ended).await?.record.id;
        let pages = vec![
            ("Jobs", "jobs".into()),
            ("A job that runs", format!("job?id={}", running[0].id)),
            ("A job that waits", format!("job?id={}", waiting[0].id)),
            ("The large job that has ended", format!("job?id={}", ended.id)),
            ("Tasks", "tasks".into()),
            ("Failed tasks of the last day", "tasks?state=failed&ended=24h".into()),
            ("A search of all tasks that finds none", "tasks?q=absent&ended=all".into()),
            ("A task with 4 MiB of output", format!("task?id={}", talker.record.id)),
            ("A task that has ended", format!("task?id={old}")),
            ("Frameworks", "frameworks".into()),
            ("Services", "services".into()),
            ("Schedules", "schedules".into()),
            ("Volumes", "volumes".into()),
            ("Cluster", "cluster".into()),
            ("Roles", "roles".into()),
            ("A role", "role?name=team-1".into()),
            ("A role's policy", "policy?role=team-1".into()),
            ("Agents", "agents".into()),
            ("An agent", "agent?name=emulated-0".into()),
            ("Events", "events".into()),
        ];
        Ok(Self { pages, people })
    }
}

fn team_of(number: usize) -> String {
    format!("team-{}", number % TEAMS)
}

async fn submit(client: &Client, role: &str, command: &[&str], count: u64) -> Result<JobView> {
    let mut job =
        JobSpec::new(TaskSpec::new(command.iter().copied()), "cpus=1,mem=1GiB".parse()?, count);
    job.role = Some(role.parse()?);
    Ok(client.submit_job(&job).await?)
}

async fn newest_task(client: &Client, job: &JobView) -> Result<TaskView> {
    let mut search = TaskSearch::default();
    (search.job, search.limit) = (Some(job.id), 1);
    search.since = client.job(job.id).await?.ended_at.map(|_| job.submitted_at);
    client.search_tasks(&search).await?.all().await?.pop().context("a job has no task")
}
