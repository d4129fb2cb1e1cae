//! Mutates good input for each parser that we wrote. None may panic, an error is one line, and what is
//! read is written back as the same. `PROPTEST_CASES=N` tries more.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use offerd_client::*;
use offerd_model::agent::{AgentSpec, Report};
use offerd_model::framework::{Accept, Call, Launch};
use offerd_proto::{convert, v1};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::Strategy;
use prost::Message;

const PIECES: &[&str] = &[
    "",
    " ",
    "-",
    "0",
    ".",
    ",",
    ";",
    ":",
    "=",
    "/",
    "[",
    "]",
    "\"",
    "\n",
    "\r\n",
    "\0",
    "é",
    "İ",
    "\u{feff}",
    "\u{1b}",
    "-1",
    "1e9",
    "NaN",
    "inf",
    "65536",
    "4294967296",
    "18446744073709551615",
    "99999999999999999999999",
    "0.0001",
    "PiB",
    "years",
];

fn mutated(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![3 => select(PIECES).prop_map(Vec::from), 1 => any::<u8>().prop_map(|byte| vec![byte])];
    (select(seeds), prop::collection::vec((any::<Index>(), 0..4usize, piece), 0..4)).prop_map(
        |(mut bytes, edits)| {
            for (place, cut, piece) in edits {
                let start = place.index(bytes.len() + 1);
                bytes.splice(start..bytes.len().min(start + cut), piece);
            }
            bytes
        },
    )
}

fn text(seeds: &[&str]) -> impl Strategy<Value = String> + use<> {
    mutated(seeds.iter().map(|&seed| seed.into()).collect())
        .prop_map(|bytes| String::from_utf8_lossy(&bytes).into())
}

#[track_caller]
fn read<T>(outcome: Result<T, impl Display>) -> Option<T> {
    outcome.inspect_err(|error| assert_eq!(error.to_string().lines().count(), 1, "{error}")).ok()
}

#[track_caller]
fn reads_back<T: FromStr<Err: Display> + Display + PartialEq + Debug>(text: &str) {
    if let Some(value) = read(text.parse::<T>()) {
        assert_eq!(read(value.to_string().parse()), Some(value));
    }
}

fn demand() -> Demand {
    let demand =
        Demand::counted("d".parse().unwrap(), "cpus=1,mem=1GiB,gpus=0.5".parse().unwrap(), 9);
    demand.constrained("rack!=a,b".parse().unwrap())
}

fn calls() -> Vec<Vec<u8>> {
    let launch =
        Launch { id: LaunchId(1), demand: demand().id, spec: TaskSpec::new(["echo", "a"]) };
    let accept = Accept {
        offers: vec!["o1-1".parse().unwrap()],
        launches: vec![launch],
        filter: Default::default(),
    };
    let kill = Call::Kill { task: "t1-1".parse().unwrap(), grace: parse_duration("5s").ok() };
    [Call::SetDemand(demand()), Call::Accept(accept), kill]
        .map(|call| v1::FrameworkCall::from(call).encode_to_vec())
        .into()
}

fn reports() -> Vec<Vec<u8>> {
    let status = Report::Status(
        "t1-1".parse().unwrap(),
        Status::new(TaskState::Running, Time::from_micros(1 << 50)),
    );
    let registration = convert::encode_registration(
        &AgentSpec::new("a".parse().unwrap(), demand().shape),
        Vec::new(),
    );
    registration.iter().chain(&convert::encode_report(status)).map(Message::encode_to_vec).collect()
}

fn archives() -> Vec<Vec<u8>> {
    let files = Files::pack([concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/debian")]).unwrap();
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(files.reader()), &mut plain).unwrap();
    vec![plain]
}

const SERVICE: &str = r#"name = "web"
copies = 3
command = ["serve"]
cpus = 0.5
ports = 1
secrets = ["A=B"]
constraints = ["max 1 per agent"]
env = { N = 4 }
[health]
http = "/ready"
interval = "5s"
failures = 2
[update]
surge = 2
"#;
const POLICY: &str = "[roles.\"a/b\"]\nweight = 2.5\nguarantee = \"cpus=4\"\nmin-run = \"1m\"\nreservations = { n1 = \"gpus=2\" }\n";
const SCENARIOS: [&str; 2] = [
    include_str!("../../../examples/scenarios/mixed.toml"),
    include_str!("../../../examples/scenarios/slow-disks.toml"),
];

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn resources(text in text(&["cpus=0.5,mem=1.5 GiB,gpus=1", "cpus:4;mem:4096;ports:[80,8000-8010]", "cpus=500m,ports=1-9", "[1-5,7]"])) {
        reads_back::<Resources>(&text);
        reads_back::<Ports>(&text);
        read(text.parse::<Inventory>());
    }

    #[test]
    fn names_and_numbers(text in text(&["eng/search", "n1.example", "t1798-12", "3.25", "[::1]:7050", "host:7050"])) {
        reads_back::<RoleName>(&text);
        reads_back::<AgentName>(&text);
        reads_back::<TaskId>(&text);
        reads_back::<Weight>(&text);
        reads_back::<CpuSpeed>(&text);
        reads_back::<MasterAddress>(&text);
        read(text.parse::<offerd_master::EtcdUrl>());
    }

    #[test]
    fn times(text in text(&["200ms", "1h 30m", "1.5s", "2026-01-31", "2026-01-31T10:00:00Z"])) {
        read(parse_since(&text, Time::from_micros(1 << 51)));
        if let Some(duration) = read(parse_duration(&text)) {
            prop_assert_eq!(read(parse_duration(&format_duration(duration))), Some(duration));
        }
    }

    #[test]
    fn constraints(text in text(&["rack=a,b", "agent!=n1", "cpu-speed>=1.5", "max 2 per rack", "near db", "away from web in rack", "has ssd", "same rack"])) {
        reads_back::<Constraint>(&text);
    }

    #[test]
    fn policies(text in text(&[POLICY])) {
        if let Some(roles) = read(parse_roles(&text)) {
            prop_assert_eq!(read(parse_roles(&format_roles(&roles))), Some(roles));
        }
    }

    #[test]
    fn service_files(text in text(&[SERVICE])) {
        if let Some(file) = read(offerd_client::parse_service(&text)) {
            prop_assert_eq!(file.spec.validate(), Ok(()));
        }
    }

    #[test]
    fn cron_expressions(text in text(&["30 2 * * mon-fri", "*/5 0-6,22 1 jan *", "@daily", "10 * * * * *"])) {
        read(offerd_jobs::schedule::Times::parse(&text, "Europe/Berlin"));
    }

    #[test]
    fn scenarios(text in text(&SCENARIOS)) {
        read(offerd_sim::parse_scenario(&text, None));
    }

    #[test]
    fn traces(text in text(&[
        "; MaxJobs: 1\n1 0 -1 60 2 -1 -1 -1 -1 -1 1 7 3 -1 -1 -1 -1 -1\n",
        "sn,cpu_milli,memory_mib,gpu,model\nn0,8000,1024,2,T4\n",
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np,1000,1,1,500,T4|V100\n",
    ])) {
        let replay = offerd_sim::Replay { agents: 1, resources: "cpus=2".parse().unwrap(), roles_from: offerd_sim::RolesFrom::User, preemption: offerd_client::Preemption::Pause, roles: [].into(), seed: 1 };
        read(offerd_sim::parse_swf(text.as_bytes(), &replay));
        read(offerd_sim::openb::parse_nodes(text.as_bytes()));
        read(offerd_sim::openb::parse_pods(text.as_bytes()));
    }

    #[test]
    fn calls_of_frameworks(bytes in mutated(calls())) {
        if let Some(call) = v1::FrameworkCall::decode(&bytes[..]).ok().and_then(|wire| read(Call::try_from(wire))) {
            prop_assert_eq!(read(Call::try_from(v1::FrameworkCall::from(call.clone()))), Some(call));
        }
    }

    #[test]
    fn reports_of_agents(bytes in mutated(reports())) {
        match v1::AgentReport::decode(&bytes[..]).ok().and_then(|wire| wire.report) {
            Some(v1::agent_report::Report::Register(wire)) => drop(read(AgentSpec::try_from(wire))),
            report => drop(report.map(|wire| read(Report::try_from(wire)))),
        }
    }

    #[test]
    fn files_of_jobs(plain in mutated(archives())) {
        let mut packed = Vec::new();
        std::io::copy(&mut flate2::read::GzEncoder::new(&plain[..], flate2::Compression::none()), &mut packed).unwrap();
        read(Files::from_bytes(packed).check(offerd_files::Tier::Small));
    }
}
