//! The cap on the number of agents, at its real size. The table's own tests cover both caps at a small one.

use offerd_cluster::{Change, Cluster, Error, Link, Stored, StoredAgent};
use offerd_model::agent::AgentSpec;
use offerd_model::{TaskId, Term, Time, limits};

#[test]
fn a_full_cluster_refuses_a_new_agent_until_one_is_removed() {
    let now = Time::default();
    let spec =
        |number: usize| AgentSpec::new(format!("n{number}").parse().unwrap(), Default::default());
    let silent = |spec: AgentSpec| {
        let (name, joined) = (spec.name.clone(), TaskId::new(Term(1), 1));
        (name, StoredAgent { spec, joined, remembers_since: Term(1), silent_since: Some(now) })
    };
    let agents = (0..limits::AGENTS).map(spec).map(silent).collect();
    let mut cluster = Cluster::recover(Term(2), Stored { agents, ..Stored::default() }, now);

    let refusal = cluster.register(Link(1), spec(limits::AGENTS), vec![], now);
    assert!(
        matches!(&refusal, Err(Error::Conflict(why)) if why.contains("remove some")),
        "{refusal:?}"
    );
    assert_eq!(cluster.register(Link(2), spec(0), vec![], now), Ok(()));
    cluster.apply(Change::RemoveAgent(spec(1).name), now);
    assert_eq!(cluster.register(Link(3), spec(limits::AGENTS), vec![], now), Ok(()));
}
