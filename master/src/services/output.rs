//! Passes a read of a task's output on to its agent.

use offerd_model::{AgentName, TaskId, limits};
use offerd_proto::v1::output_report::Result as OutputAnswer;
use offerd_proto::{convert, v1};
use tonic::Status;

use super::{Services, invalid, parse, refused};
use crate::access::Caller;
use crate::driver::{AgentMail, State};

impl Services {
    pub(super) async fn read_from_agent(
        &self,
        request: v1::ReadOutputRequest,
        by: &Caller,
    ) -> Result<v1::OutputChunk, Status> {
        let task: TaskId = parse(&request.task_id)?;
        let mut agent: Option<AgentName> = convert::optional(&request.agent).map_err(invalid)?;
        let wait = convert::duration(request.wait)
            .map_err(invalid)?
            .unwrap_or_default()
            .min(limits::OUTPUT_WAIT);
        // Only the master can say whose a task is, so a team cannot read one that the history has dropped.
        if !by.reach.is_whole() {
            agent = Some(self.find_task(task, by).await?.record.agent.clone());
        }
        let gone = || {
            Status::unavailable(
                "the master or the task's agent is going away: try again when it is back",
            )
        };
        let pass_on = move |state: &mut State, now| {
            let link = state.cluster.output_link(task, agent.as_ref()).map_err(refused)?;
            let (number, answer) = state.agents.get_mut(&link).ok_or_else(gone)?.reads.open()?;
            let (task_id, wait) = (task.to_string(), convert::put_duration(wait));
            state.mail_agent(
                link,
                AgentMail::Read(v1::OutputOrder {
                    request: number,
                    task_id,
                    from: request.from,
                    wait,
                }),
                now,
            );
            Ok::<_, Status>(answer)
        };
        match self.driver.ask(pass_on).await??.await.map_err(|_| gone())? {
            OutputAnswer::Chunk(chunk) => Ok(chunk),
            OutputAnswer::Error(message) => Err(Status::internal(message)),
        }
    }
}
