//! Single rounds, as in the benchmarks that Mesos published. The baseline is a tenth of the size.

use std::time::{Duration, Instant};

use offerd_allocator::{Allocator, Decision, DemandKey, GrantKey};
use offerd_model::{Demand, RolePolicy, Time};

use crate::{median, parse};

const ROUNDS: u64 = 11;
const FILTER: Duration = Duration::from_secs(5);

/// Its name, and the milliseconds that it takes at a full size divided by the argument.
type Case = (&'static str, fn(usize) -> f64);

const CASES: [Case; 4] = [
    ("10,000 agents to 1,000 frameworks, offered", |part| declined(10_000 / part, 1000 / part).0),
    ("10,000 agents to 1,000 frameworks, declined", |part| declined(10_000 / part, 1000 / part).1),
    ("3,000 guarantees, all offered", |part| guaranteed(3000 / part).0),
    ("3,000 guarantees, nothing to offer", |part| guaranteed(3000 / part).1),
];

pub(crate) fn run(only: &str) {
    println!("{:46}{:>12}{:>12}{:>8}", "ROUND", "FULL SIZE", "A TENTH", "RATIO");
    for (name, case) in CASES.iter().filter(|(name, _)| name.contains(only)) {
        let [full, tenth] = [1, 10].map(case);
        println!("{name:46}{full:>9.4} ms{tenth:>9.4} ms{:>8.1}", full / tenth);
    }
}

fn with_agents(agents: usize) -> Allocator {
    let mut allocator = Allocator::default();
    for index in 0..agents {
        let agent = allocator
            .add_agent(&parse(&format!("n{index}")), &parse("cpus=24,mem=96GiB,disk=1TiB"));
        allocator.set_online(agent.expect("there is room in the books"), true);
    }
    allocator
}

fn offers(allocator: &mut Allocator, now: Time) -> Vec<(DemandKey, GrantKey)> {
    let mut offers = Vec::new();
    loop {
        allocator.allocate(now);
        let offer = |decision| {
            if let Decision::Offer { offer, demand, .. } = decision {
                Some((demand, offer))
            } else {
                None
            }
        };
        offers.extend(allocator.take_decisions().into_iter().filter_map(offer));
        if allocator.next_deadline().is_none_or(|at| at > now) {
            return offers;
        }
    }
}

/// A round, with the end of the last one's filters, and then the declines. Each framework answers its batch together.
fn declined(agents: usize, frameworks: usize) -> (f64, f64) {
    let mut allocator = with_agents(agents);
    for index in 0..frameworks {
        let demand = Demand::open_ended(parse("d"), parse("cpus=1,mem=1GiB"))
            .in_role(parse(&format!("r{index}")));
        let framework = allocator.add_framework();
        allocator.add_demand(framework, &demand, None, Time::default());
    }
    let round = |number| {
        let (started, now) = (Instant::now(), Time::default() + Duration::from_secs(3600 * number));
        let mut offers = offers(&mut allocator, now);
        let offering = started.elapsed().as_secs_f64() * 1e3;
        assert!(offers.len() >= agents);
        offers.sort();
        let started = Instant::now();
        for (_, offer) in offers {
            allocator.answer(&[offer], &[], FILTER, now).expect("it was offered");
        }
        (offering, started.elapsed().as_secs_f64() * 1e3)
    };
    let (offering, declining) = (0..ROUNDS).map(round).unzip();
    (median(offering), median(declining))
}

/// The first round of a cluster in which each role is guaranteed an agent's worth, and the round after.
fn guaranteed(size: usize) -> (f64, f64) {
    let rounds = |_| {
        let mut allocator = with_agents(size);
        for index in 0..size {
            let (role, mut policy) = (parse(&format!("r{index}")), RolePolicy::default());
            policy.guarantee = parse("cpus=24,mem=96GiB");
            allocator.set_role(&role, Some(policy));
            let framework = allocator.add_framework();
            let demand = Demand::open_ended(parse("d"), parse("cpus=1,mem=1GiB")).in_role(role);
            allocator.add_demand(framework, &demand, None, Time::default());
        }
        let mut timed = |micros| {
            let started = Instant::now();
            (
                offers(&mut allocator, Time::from_micros(micros)).len(),
                started.elapsed().as_secs_f64() * 1e3,
            )
        };
        let [first, second] = [0, 1].map(&mut timed);
        assert!(first.0 >= size && second.0 == 0, "{first:?} {second:?}");
        (first.1, second.1)
    };
    let (first, second) = (0..ROUNDS).map(rounds).unzip();
    (median(first), median(second))
}
