//! Reads of tasks' output that have been passed to one agent and await its answer.

use std::collections::HashMap;

use offerd_model::limits;
use offerd_proto::v1;
use offerd_proto::v1::output_report::Result as Answer;
use tokio::sync::oneshot;
use tonic::Status;

#[derive(Debug, Default)]
pub(super) struct OutputReads {
    waiting: HashMap<u64, oneshot::Sender<Answer>>,
    serial: u64,
}

impl OutputReads {
    /// Returns the number for a new request, and the channel on which its answer will come.
    pub(super) fn open(&mut self) -> Result<(u64, oneshot::Receiver<Answer>), Status> {
        if self.waiting.len() >= limits::OUTPUT_READS {
            return Err(Status::unavailable(
                "too many are reading output from this agent: try again shortly",
            ));
        }
        self.serial += 1;
        let (sender, receiver) = oneshot::channel();
        self.waiting.insert(self.serial, sender);
        Ok((self.serial, receiver))
    }

    pub(super) fn answer(&mut self, report: v1::OutputReport) {
        if let (Some(waiting), Some(answer)) = (self.waiting.remove(&report.request), report.result)
        {
            _ = waiting.send(answer);
        }
    }
}
