//! A complete framework. It runs ten tasks, and runs again any that is revoked or lost.
//!
//! With `offerd dev` running: `cargo run -p offerd-example-hello`

use std::error::Error;

use offerd_client::{Access, Client, Demand, Event, Subscription, TaskSpec};

const TASKS: u64 = 10;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    greet(&Client::connect(Access::find()?).await?).await
}

/// Runs the tasks to their end.
pub(crate) async fn greet(client: &Client) -> Result<(), Box<dyn Error>> {
    let mut framework = client.subscribe(Subscription::new("hello")).await?;
    framework.set_demand(Demand::counted(
        "greeters".parse()?,
        "cpus=0.5,mem=32MiB".parse()?,
        TASKS,
    ))?;

    let mut to_do: Vec<u64> = (0..TASKS).rev().collect();
    let mut done = 0;
    while done < TASKS {
        match framework.next().await? {
            Event::Offers(offers) => {
                for offer in offers {
                    let indices = (0..offer.slots).map_while(|_| to_do.pop());
                    let task = |index| TaskSpec::new(["echo", "hello"]).with_index(index);
                    framework.accept(&offer, indices.map(task))?;
                }
            }
            Event::TaskEnded(task) if task.status.was_interrupted() => {
                to_do.push(task.index);
                framework.demand_more(&task.demand, 1);
            }
            Event::TaskEnded(task) => {
                println!("task {} ({}) {}", task.index, task.id, task.status);
                done += 1;
            }
            _ => {}
        }
    }
    Ok(framework.teardown().await?)
}
