//! The code in the guide to writing a framework is cut from code that is compiled and tested.

use std::error::Error;
use std::time::Duration;

use offerd_client::{Constraint, Demand, Event, Strategy, Subscription};

use crate::harness::{Cluster, next_where};

const GUIDE: &str = include_str!("../../../docs/frameworks.md");
const SOURCES: [&str; 4] = [
    include_str!("../../../examples/hello/src/main.rs"),
    include_str!("../../../examples/dask/src/offerd_dask/access.py"),
    include_str!("../../../examples/dask/src/offerd_dask/framework.py"),
    include_str!("guide.rs"),
];

#[test]
fn every_piece_of_code_is_from_a_tested_source() {
    let bare = |code: &str| code.replace(char::is_whitespace, "");
    let blocks = GUIDE.split("```").skip(1).step_by(2).filter(|block| !block.starts_with("sh\n"));
    let pieces = Vec::from_iter(blocks.map(|block| block.split_once('\n').unwrap().1));
    assert!(pieces.len() > 3);
    for piece in pieces {
        assert!(SOURCES.iter().any(|source| bare(source).contains(&bare(piece))), "{piece}");
    }
}

#[tokio::test]
async fn the_placed_demand_goes_where_the_guide_says() -> Result<(), Box<dyn Error>> {
    let mut cluster = Cluster::with_agents(0, "");
    for (name, rack) in [("n1", "c"), ("n2", "a"), ("n3", "a")] {
        let flags = format!("--tethered --resources cpus=4,mem=16GiB --attribute rack={rack}");
        cluster.agents.push(cluster.start_agent(&format!("{name} {flags}")));
    }
    cluster.until_connected(3);

    let near_the_data: Constraint = "agent=n1,n2".parse()?;
    let executors = Demand::counted("executors".parse()?, "cpus=4,mem=16GiB".parse()?, 10)
        .placed(Strategy::Spread)
        .constrained("rack!=c".parse()?)
        .constrained(near_the_data.preferred_for(Duration::from_secs(3)));

    let mut framework = cluster.client().await.subscribe(Subscription::new("guide")).await?;
    framework.set_demand(executors)?;
    let agents = |event| match event {
        Event::Offers(offers) => {
            Some(Vec::from_iter(offers.iter().map(|offer| offer.agent.to_string())))
        }
        _ => None,
    };
    assert_eq!(next_where(&mut framework, agents).await, ["n2"]);
    assert_eq!(next_where(&mut framework, agents).await, ["n3"]);
    Ok(())
}
