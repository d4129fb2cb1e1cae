//! Fair shares, worked out from their definition by handing out a small part of a task at a time.
//!
//! Each part goes down the tree, at every level to the child whose dominant share divided by its
//! weight is lowest. Resources that have run out do not count toward that share (H-DRF). A role's own
//! job is one more child of it, with weight 1.

use super::plan::{Job, Plan};

/// The part of a task that is handed out at a time.
const STEP: f64 = 1.0 / 128.0;
/// An amount below this is nothing.
const NOTHING: f64 = 1e-9;

/// How many tasks each job would have, if tasks could be divided at will.
///
/// With one shape the answer is right to a hundred-thousandth of a task, and with several to about a
/// tenth.
pub(crate) fn fair_tasks(plan: &Plan) -> Vec<f64> {
    let promised: Vec<_> = plan.jobs.iter().map(|job| promised(plan, job)).collect();
    let mut step = STEP;
    let mut tasks = Filling::new(plan, &promised).fill(step);
    // With one shape, any start that is below the answer leads to the answer. So we take back more
    // than a job can have had in excess, and fill again in smaller steps.
    if plan.jobs.iter().all(|job| job.shape == plan.jobs[0].shape) {
        for _ in 0..4 {
            let lower = |(tasks, least): (&f64, &f64)| (tasks - 4.0 * step).max(*least);
            let start: Vec<_> = tasks.iter().zip(&promised).map(lower).collect();
            step /= 16.0;
            tasks = Filling::new(plan, &start).fill(step);
        }
    }
    tasks
}

/// The tasks that a job wants and that its role's guarantee and reservation give it.
fn promised(plan: &Plan, job: &Job) -> f64 {
    let policy = plan.policy(&job.role);
    let reserved = policy.reservation.filter(|&(agent, _)| job.may_use(agent));
    let promises = policy.guarantee.into_iter().chain(reserved.map(|(_, amounts)| amounts));
    let tasks: u64 = promises.map(|promise| job.shape.fits_in(promise)).sum();
    tasks.min(job.tasks.unwrap_or(u64::MAX)).min(plan.slots(job)) as f64
}

/// The cluster, a role, or a role's own job.
#[derive(Default)]
struct Node {
    name: String,
    weight: f64,
    children: Vec<usize>,
    job: Option<usize>,
    /// The fraction that it has of each resource.
    has: [f64; 2],
    /// Whether nothing at or beneath it can grow any more.
    is_full: bool,
}

/// Where one job stands.
struct Leaf {
    tasks: f64,
    /// The fraction of each resource that one task takes.
    size: [f64; 2],
    /// The nodes from the cluster down to the job.
    path: Vec<usize>,
    /// The bounds that it is subject to, and how much of each one task uses.
    uses: Vec<(usize, f64)>,
}

struct Filling {
    /// The first is the cluster.
    nodes: Vec<Node>,
    leaves: Vec<Leaf>,
    /// What is left under each bound on growth. The first two are the cluster's resources.
    left: Vec<f64>,
}

impl Filling {
    fn new(plan: &Plan, start: &[f64]) -> Self {
        let mut filling = Self { nodes: vec![Node::default()], leaves: vec![], left: vec![] };
        for job in &plan.jobs {
            filling.add_leaf(plan, job);
        }
        for kind in 0..2 {
            filling.bound(plan, plan.capacity().0[kind], |job| job.shape.0[kind]);
        }
        for (role, policy) in &plan.roles {
            if let Some(limit) = policy.limit {
                filling.bound(plan, limit, |job| job.shape.0[0] * u64::from(job.is_within(role)));
            }
        }
        for (index, job) in plan.jobs.iter().enumerate() {
            let wanted =
                if job.guaranteed_only { Some(promised(plan, job) as u64) } else { job.tasks };
            if let Some(wanted) = wanted {
                filling.bound(plan, wanted, |other| u64::from(other.role == job.role));
            }
            // Jobs that have nowhere else to go share the slots of these agents. A larger task takes several.
            let is_alike = |other: &Job| other.shape == job.shape && other.agents == job.agents;
            if !plan.jobs[..index].iter().any(is_alike) {
                filling.bound(plan, plan.slots(job), |other| {
                    let mut agents = 0..plan.agents.len();
                    let is_inside = agents.all(|agent| job.may_use(agent) || !other.may_use(agent));
                    job.shape.fits_in(other.shape) * u64::from(is_inside)
                });
            }
        }
        for (job, &tasks) in start.iter().enumerate() {
            filling.give(job, tasks);
        }
        filling
    }

    fn add_leaf(&mut self, plan: &Plan, job: &Job) {
        let (mut path, mut parent) = (vec![0], 0);
        for role in job.lineage() {
            parent = match self.nodes.iter().position(|node| node.name == role) {
                Some(known) => known,
                None => {
                    let weight = plan.policy(role).weight;
                    self.add_node(parent, Node { name: role.into(), weight, ..Node::default() })
                }
            };
            path.push(parent);
        }
        let own = Node { weight: 1.0, job: Some(self.leaves.len()), ..Node::default() };
        path.push(self.add_node(parent, own));
        let total = plan.capacity();
        let size = [0, 1].map(|kind| job.shape.0[kind] as f64 / total.0[kind].max(1) as f64);
        self.leaves.push(Leaf { tasks: 0.0, size, path, uses: vec![] });
    }

    fn add_node(&mut self, parent: usize, node: Node) -> usize {
        let index = self.nodes.len();
        self.nodes.push(node);
        self.nodes[parent].children.push(index);
        index
    }

    /// Lets all jobs together use at most `most` of something, of which one task uses `each`.
    fn bound(&mut self, plan: &Plan, most: u64, each: impl Fn(&Job) -> u64) {
        for (leaf, each) in self.leaves.iter_mut().zip(plan.jobs.iter().map(each)) {
            if each > 0 {
                leaf.uses.push((self.left.len(), each as f64));
            }
        }
        self.left.push(most as f64);
    }

    fn fill(mut self, step: f64) -> Vec<f64> {
        while !self.nodes[0].is_full {
            self.feed(0, step);
        }
        self.leaves.iter().map(|leaf| leaf.tasks).collect()
    }

    /// Hands one step to a node, or finds that something at or beneath it is full.
    fn feed(&mut self, node: usize, step: f64) {
        if let Some(job) = self.nodes[node].job {
            let room = self.leaves[job].uses.iter().map(|&(bound, each)| self.left[bound] / each);
            match room.fold(step, f64::min) {
                tasks if tasks < NOTHING => self.nodes[node].is_full = true,
                tasks => self.give(job, tasks),
            }
            return;
        }
        let open = self.nodes[node].children.iter().filter(|&&child| !self.nodes[child].is_full);
        match open.map(|&child| (self.rank(child), child)).min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, lowest)) => self.feed(lowest, step),
            None => self.nodes[node].is_full = true,
        }
    }

    fn rank(&self, node: usize) -> f64 {
        let Node { has, weight, .. } = self.nodes[node];
        let counted = |kind: usize| if self.left[kind] < NOTHING { 0.0 } else { has[kind] };
        counted(0).max(counted(1)) / weight
    }

    fn give(&mut self, job: usize, tasks: f64) {
        let leaf = &mut self.leaves[job];
        leaf.tasks += tasks;
        for &(bound, each) in &leaf.uses {
            self.left[bound] -= tasks * each;
        }
        for &node in &leaf.path {
            let has = &mut self.nodes[node].has;
            *has = [0, 1].map(|kind| has[kind] + tasks * leaf.size[kind]);
        }
    }
}
