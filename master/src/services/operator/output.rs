//! Passes a read of a task's output on to its agent.

use offerd_cluster::Cluster;
use offerd_model::{AgentName, TaskId, limits};
use offerd_proto::v1::output_report::Result as OutputAnswer;
use offerd_proto::{convert, v1};
use tonic::Status;

use crate::access::Caller;
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::invalid;
use crate::services::history_queries::HistoryQueries;
use crate::services::replies::parse;

pub(super) async fn read(
    driver: &DriverHandle,
    history: &HistoryQueries,
    request: v1::ReadOutputRequest,
    by: &Caller,
) -> Result<v1::OutputChunk, Status> {
    let task: TaskId = parse(&request.task_id)?;
    let mut agent: Option<AgentName> = convert::optional(&request.agent).map_err(invalid)?;
    let wait = convert::duration(request.wait).map_err(invalid)?.unwrap_or_default();
    // Only the master can say which role a task had. So a team cannot read the output of a task that the
    // history has dropped, even if it names the agent.
    if !by.reach().is_whole() {
        agent = Some(history.find_task(task, by).await?.record.agent.clone());
    }
    let order = v1::OutputOrder {
        task_id: task.to_string(),
        from: request.from,
        wait: convert::put_duration(wait.min(limits::OUTPUT_WAIT)),
        ..Default::default()
    };
    let named = agent.clone();
    let is_back = move |cluster: &Cluster| cluster.output_link(task, named.as_ref()).is_ok();
    driver.wait_for_returning_agent(is_back).await?;
    let ask_agent =
        move |state: &mut DriverState, now| state.read_output(task, agent.as_ref(), order, now);
    let answer = driver.ask(ask_agent).await??;
    match answer.await? {
        OutputAnswer::Chunk(chunk) => Ok(chunk),
        OutputAnswer::Error(message) => Err(Status::internal(message)),
    }
}
