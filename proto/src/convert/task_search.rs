//! The message that asks for one page of a long list of tasks.

use offerd_model::{Invalid, TaskSearch, TaskSearchParts, TaskState};

use super::{non_empty, optional, optional_time, put_optional, put_time};
use crate::v1;

impl From<&TaskSearch> for v1::SearchTasksRequest {
    fn from(search: &TaskSearch) -> Self {
        let TaskSearchParts {
            role,
            agent,
            framework,
            job,
            submitted_by,
            since,
            states,
            index,
            text,
            before,
            limit,
        } = search.clone().into();
        Self {
            role: put_optional(role),
            agent: put_optional(agent),
            framework_id: put_optional(framework),
            job_id: put_optional(job),
            submitted_by: submitted_by.unwrap_or_default(),
            since: since.and_then(put_time),
            states: states.into_iter().map(TaskState::code).collect(),
            index,
            text,
            before: put_optional(before),
            limit,
        }
    }
}

impl TryFrom<v1::SearchTasksRequest> for TaskSearch {
    type Error = Invalid;

    fn try_from(wire: v1::SearchTasksRequest) -> Result<Self, Invalid> {
        let v1::SearchTasksRequest {
            role,
            agent,
            framework_id,
            job_id,
            submitted_by,
            since,
            states,
            index,
            text,
            before,
            limit,
        } = wire;
        let state = |code| {
            TaskState::from_code(code)
                .ok_or_else(|| Invalid::new(format!("{code} is not the number of a task's state")))
        };
        let search = Self::from(TaskSearchParts {
            role: optional(&role)?,
            agent: optional(&agent)?,
            framework: optional(&framework_id)?,
            job: optional(&job_id)?,
            submitted_by: non_empty(submitted_by),
            since: optional_time(since),
            states: states.into_iter().map(state).collect::<Result<_, _>>()?,
            index,
            text,
            before: optional(&before)?,
            limit: if limit == 0 { Self::default().limit } else { limit },
        });
        search.validate().map(|()| search)
    }
}
