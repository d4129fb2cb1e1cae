//! The access table: which kinds of credential may call each gRPC method.
//!
//! A method is named in full, with its package and service, since two services may have methods of the
//! same name. A method that has no row is refused to all.

use crate::records::Kind::{self, Agent, Join, Operator, ReadOnly, Team};

const ANYONE: &[Kind] = &[Operator, Team, ReadOnly, Join, Agent];
const READERS: &[Kind] = &[Operator, Team, ReadOnly];
const USERS: &[Kind] = &[Operator, Team];
const OPERATORS: &[Kind] = &[Operator];
const AGENTS: &[Kind] = &[Join, Agent];

const METHODS: &[Method] = &[
    cheap("/grpc.health.v1.Health/Check", ANYONE),
    cheap("/grpc.health.v1.Health/Watch", ANYONE),
    cheap("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", ANYONE),
    cheap("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", ANYONE),
    cheap("/offerd.v1.AccessService/GetCredential", ANYONE),
    cheap("/offerd.v1.AccessService/CreateCredential", OPERATORS),
    cheap("/offerd.v1.AccessService/ListCredentials", OPERATORS),
    cheap("/offerd.v1.AccessService/RevokeCredential", OPERATORS),
    cheap("/offerd.v1.AgentService/Join", &[Join]),
    cheap("/offerd.v1.AgentService/Attach", AGENTS),
    cheap("/offerd.v1.AgentService/FetchFiles", AGENTS),
    cheap("/offerd.v1.ArtifactService/GetStorage", READERS),
    costly("/offerd.v1.ArtifactService/UploadLargeFiles", USERS),
    costly("/offerd.v1.ArtifactService/ListOutputs", READERS),
    costly("/offerd.v1.ArtifactService/FetchOutputs", READERS),
    costly("/offerd.v1.ArtifactService/DeleteOutputs", USERS),
    cheap("/offerd.v1.ArtifactService/StoreResult", AGENTS),
    cheap("/offerd.v1.ArtifactService/FetchResults", AGENTS),
    costly("/offerd.v1.FrameworkService/Subscribe", USERS),
    costly("/offerd.v1.JobService/SubmitJob", USERS),
    costly("/offerd.v1.JobService/CheckJob", USERS),
    costly("/offerd.v1.JobService/KillJob", USERS),
    costly("/offerd.v1.JobService/RetryJob", USERS),
    cheap("/offerd.v1.JobService/GetJob", READERS),
    cheap("/offerd.v1.JobService/WatchJob", READERS),
    cheap("/offerd.v1.JobService/ListJobs", READERS),
    costly("/offerd.v1.JobService/UploadFiles", USERS),
    costly("/offerd.v1.JobService/ListAccounts", READERS),
    cheap("/offerd.v1.JobService/CopyHistory", OPERATORS),
    cheap("/offerd.v1.LeaderService/WatchLeader", ANYONE),
    cheap("/offerd.v1.OperatorService/GetCluster", READERS),
    cheap("/offerd.v1.OperatorService/ListClusterSamples", READERS),
    cheap("/offerd.v1.OperatorService/ListRoles", READERS),
    // The service lets all but an operator make these three only as a dry run.
    costly("/offerd.v1.OperatorService/ReplaceRole", READERS),
    costly("/offerd.v1.OperatorService/SetRole", READERS),
    costly("/offerd.v1.OperatorService/ApplyRoles", READERS),
    cheap("/offerd.v1.OperatorService/RemoveRole", OPERATORS),
    costly("/offerd.v1.OperatorService/ListFairShares", READERS),
    costly("/offerd.v1.OperatorService/Explain", READERS),
    costly("/offerd.v1.OperatorService/ExplainPast", READERS),
    costly("/offerd.v1.OperatorService/ListShortages", READERS),
    cheap("/offerd.v1.OperatorService/ListAgents", READERS),
    cheap("/offerd.v1.OperatorService/GetAgent", READERS),
    cheap("/offerd.v1.OperatorService/DrainAgent", OPERATORS),
    cheap("/offerd.v1.OperatorService/DrainAgents", OPERATORS),
    cheap("/offerd.v1.OperatorService/ResumeAgent", OPERATORS),
    cheap("/offerd.v1.OperatorService/RemoveAgent", OPERATORS),
    cheap("/offerd.v1.OperatorService/ListFrameworks", READERS),
    costly("/offerd.v1.OperatorService/TeardownFramework", USERS),
    cheap("/offerd.v1.OperatorService/ListOffers", READERS),
    costly("/offerd.v1.OperatorService/RescindOffer", USERS),
    costly("/offerd.v1.OperatorService/ListTasks", READERS),
    costly("/offerd.v1.OperatorService/SearchTasks", READERS),
    cheap("/offerd.v1.OperatorService/GetTask", READERS),
    costly("/offerd.v1.OperatorService/KillTask", USERS),
    costly("/offerd.v1.OperatorService/RevokeTask", USERS),
    cheap("/offerd.v1.OperatorService/ReadOutput", READERS),
    cheap("/offerd.v1.OperatorService/ListUsage", READERS),
    costly("/offerd.v1.OperatorService/ListEvents", READERS),
    cheap("/offerd.v1.OperatorService/ListSettings", READERS),
    cheap("/offerd.v1.OperatorService/SetSetting", OPERATORS),
    cheap("/offerd.v1.OperatorService/Backup", OPERATORS),
    costly("/offerd.v1.ScheduleService/AddSchedule", USERS),
    costly("/offerd.v1.ScheduleService/RemoveSchedule", USERS),
    costly("/offerd.v1.ScheduleService/ListSchedules", READERS),
    costly("/offerd.v1.SecretService/SetSecret", USERS),
    costly("/offerd.v1.SecretService/ListSecrets", READERS),
    costly("/offerd.v1.SecretService/RemoveSecret", USERS),
    // The service lets only a master's own credential make this.
    cheap("/offerd.v1.SecretService/ShareSecretKeys", OPERATORS),
    costly("/offerd.v1.ServiceService/ApplyService", USERS),
    costly("/offerd.v1.ServiceService/ScaleService", USERS),
    costly("/offerd.v1.ServiceService/RollBackService", USERS),
    costly("/offerd.v1.ServiceService/RestartService", USERS),
    costly("/offerd.v1.ServiceService/RemoveService", USERS),
    cheap("/offerd.v1.ServiceService/GetService", READERS),
    costly("/offerd.v1.ServiceService/ListServices", READERS),
    cheap("/offerd.v1.ServiceService/WatchService", READERS),
    costly("/offerd.v1.ServiceService/WatchEndpoints", READERS),
    costly("/offerd.v1.StreamService/Open", USERS),
    cheap("/offerd.v1.StreamService/Answer", AGENTS),
    costly("/offerd.v1.VolumeService/CreateVolume", USERS),
    costly("/offerd.v1.VolumeService/ListVolumes", READERS),
    costly("/offerd.v1.VolumeService/RemoveVolume", USERS),
];

#[derive(Debug)]
pub(super) struct Method {
    /// The path of the method's HTTP/2 requests.
    path: &'static str,
    callers: &'static [Kind],
    is_costly: bool,
}

const fn cheap(path: &'static str, callers: &'static [Kind]) -> Method {
    Method { path, callers, is_costly: false }
}

const fn costly(path: &'static str, callers: &'static [Kind]) -> Method {
    Method { path, callers, is_costly: true }
}

impl Method {
    pub(super) fn at(path: &str) -> Option<&'static Self> {
        METHODS.iter().find(|method| method.path == path)
    }

    pub(super) fn allows(&self, kind: Kind) -> bool {
        self.callers.contains(&kind)
    }

    /// Whether a call counts against [`offerd_model::limits::COSTLY_CALLS`].
    pub(super) fn is_costly(&self) -> bool {
        self.is_costly
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn each_method_of_the_server_has_one_row_and_each_row_a_method() {
        let mut served = Vec::new();
        for descriptors in [
            offerd_proto::DESCRIPTORS,
            tonic_health::pb::FILE_DESCRIPTOR_SET,
            tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
            tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
        ] {
            for file in FileDescriptorSet::decode(descriptors).unwrap().file {
                for service in &file.service {
                    served.extend(service.method.iter().map(|method| {
                        format!("/{}.{}/{}", file.package(), service.name(), method.name())
                    }));
                }
            }
        }
        let mut rows = Vec::from_iter(METHODS.iter().map(|method| method.path));
        served.sort();
        rows.sort();
        assert_eq!(rows, served);
    }
}
