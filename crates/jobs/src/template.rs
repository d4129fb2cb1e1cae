//! Makes each task of a job from the job's one description.

use offerd_client::{Invalid, Items, TaskSpec};

use crate::Job;

const PLACEHOLDER: &str = "{}";
const ITEM: &str = "OFFERD_ITEM";

/// What a job's tasks are told beside its spec.
#[derive(Debug, Default)]
pub(crate) struct Template {
    /// The id of the job, or of its framework if it is not detached.
    pub(crate) id: String,
    pub(crate) items: Option<Items>,
}

impl Template {
    pub(crate) fn task(&self, job: &Job, index: u64, attempt: u32) -> TaskSpec {
        let item = self.items.as_ref().and_then(|items| items.get(index));
        let mut task = self.with_item(job, item, attempt).with_index(index);
        (task.attempt, task.job) = (attempt, self.id.parse().ok());
        task
    }

    /// No task of the job is larger than this one.
    pub(crate) fn largest_task(&self, job: &Job) -> TaskSpec {
        let item = self.items.as_ref().map(|items| "x".repeat(items.longest()));
        self.with_item(job, item.as_deref(), u32::MAX)
    }

    /// Checks that the list suits the job.
    pub(crate) fn check(&self, job: &Job) -> Result<(), Invalid> {
        let end = job.indices.as_ref().map_or(job.count, |indices| indices.end());
        if let Some(count) = self.items.as_ref().map(Items::count).filter(|&count| count < end) {
            let (last, index) = (count - 1, end - 1);
            return Err(Invalid::new(format!(
                "the list has items 0 to {last}, and none for index {index}"
            )));
        }
        self.largest_task(job).validate()
    }

    fn with_item(&self, job: &Job, item: Option<&str>, attempt: u32) -> TaskSpec {
        let mut task = job.task.clone();
        if let Some(item) = item {
            for word in task.command.iter_mut().filter(|word| word.contains(PLACEHOLDER)) {
                *word = word.replace(PLACEHOLDER, item);
            }
        }
        let variables = [
            ("OFFERD_JOB_ID", self.id.clone()),
            ("OFFERD_ATTEMPT", attempt.to_string()),
            ("OFFERD_TASK_COUNT", job.count.to_string()),
        ];
        let mut added = Vec::new();
        for (name, value) in variables.into_iter().chain(item.map(|item| (ITEM, item.into()))) {
            if !task.env.contains_key(name)
                && task.secrets.iter().all(|secret| secret.variable != name)
            {
                task.env.insert(name.into(), value);
                added.push(name);
            }
        }
        // A job whose command was just within the limit without these has always been accepted, and must still run.
        if item.is_none()
            && task.size() > offerd_model::limits::COMMAND_BYTES
            && task.validate().is_err()
        {
            task.env.retain(|name, _| !added.contains(&name.as_str()));
        }
        task
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_is_put_in_as_text_and_the_jobs_own_variables_stay() {
        let mut job =
            Job::new(TaskSpec::new(["echo", "{}", "a{}b{}"]), "cpus=1".parse().unwrap(), 2);
        job.task.env.insert("OFFERD_ATTEMPT".into(), "mine".into());
        let items = Some(Items::new(["first", "x {} $(y)"]).unwrap());
        let task = Template { id: "j1-1".into(), items }.task(&job, 1, 3);
        assert_eq!(task.command, ["echo", "x {} $(y)", "ax {} $(y)bx {} $(y)"]);
        assert_eq!(Vec::from_iter(task.env.values()), ["mine", "x {} $(y)", "j1-1", "2"]);
        assert_eq!(Template::default().task(&job, 1, 3).command, job.task.command);
    }
}
