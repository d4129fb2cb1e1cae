//! Computes every sum again from the grants, and compares. It is for tests and simulations.

use slotmap::SecondaryMap;

use super::{Grant, State};
use crate::primitives::gpus::Device;
use crate::primitives::{Account, AgentKey, Amounts, KindSet, Stage, ensure};

impl State {
    pub(crate) fn audit(&self) -> Result<(), String> {
        ensure!(self.labels.agree_with(&self.grants, &self.domains), "the labels are miscounted");
        self.audit_accounts()?;
        for (key, _) in self.agents.iter() {
            self.audit_agent(key)?;
        }
        for (key, guarantee) in self.guarantees.iter() {
            let charged = self.grants.iter().filter(|(_, grant)| grant.guarantee == Some(key));
            let used = charged.fold(Amounts::ZERO, |sum, (_, grant)| sum + &grant.amounts);
            let name = &self.roles[guarantee.role].name;
            ensure!(used == guarantee.used, "the guarantee of {name} is off");
        }
        for (key, demand) in self.demands.iter() {
            let slots: u64 = demand.offers.iter().map(|(_, offer)| self.grants[offer].slots).sum();
            ensure!(slots == demand.offered, "{key:?} has miscounted its offers");
            let is_counted = |&(_, task): &(_, &Grant)| {
                (task.demand, task.guarantee) == (key, None)
                    && task.has_size(&self.shape_of(key).amounts)
                    && task.stage >= Stage::Running
            };
            let tasks = self.grants.iter().filter(is_counted).count();
            ensure!(tasks as u64 == demand.tasks, "{key:?} has miscounted its tasks");
        }
        Ok(())
    }

    fn audit_accounts(&self) -> Result<(), String> {
        let mut total = Account::default();
        let mut agents = vec![Account::default(); self.agents.len()];
        let mut members = SecondaryMap::<_, Account>::new();
        let mut roles = SecondaryMap::<_, Account>::new();
        let mut subtrees = SecondaryMap::<_, Account>::new();
        for (_, grant) in self.grants.iter() {
            let post = |account: &mut Account| {
                account.post(grant.stage, KindSet::ALL, &grant.amounts, true)
            };
            post(&mut total);
            post(&mut agents[grant.agent.index()]);
            post(members.entry(grant.member).ok_or("a grant has no member")?.or_default());
            post(roles.entry(self.role_of(grant)).ok_or("a member has no role")?.or_default());
            for role in self.roles.lineage(self.role_of(grant)) {
                post(subtrees.entry(role).ok_or("a role has no parent")?.or_default());
            }
        }
        ensure!(total == self.account, "the cluster's account is not the sum of its grants");
        for (key, agent) in self.agents.iter() {
            ensure!(agent.account == agents[key.index()], "the account of {key:?} is off");
        }
        for (key, member) in self.members.iter() {
            let counted = members.remove(key).unwrap_or_default();
            ensure!(member.account == counted, "the account of {key:?} is off");
            ensure!(member.grants > 0 || !member.demands.is_empty(), "{key:?} is idle");
        }
        for (key, role) in self.roles.iter() {
            let (own, subtree) = (roles.remove(key), subtrees.remove(key));
            let name = &role.name;
            ensure!(role.account == own.unwrap_or_default(), "the account of {name} is off");
            ensure!(role.subtree == subtree.unwrap_or_default(), "the subtree of {name} is off");
        }
        Ok(())
    }

    fn audit_agent(&self, key: AgentKey) -> Result<(), String> {
        let agent = &self.agents[key];
        let (mut borrowers, mut devices) = (Amounts::ZERO, agent.gpus.clone());
        for grant in self.grants_on(key) {
            ensure!(grant.agent == key, "{key:?} lists a stray grant");
            if grant.is_borrowed() && grant.stage != Stage::Stopping {
                borrowers += &grant.amounts;
            }
            devices.post(grant.stage, &grant.gpus, false);
        }
        ensure!(agent.borrowers == borrowers, "the borrowers of {key:?} are off");
        let is_balanced = devices.devices().iter().all(|&device| device == Device::default());
        ensure!(is_balanced, "the devices of {key:?} are off");
        Ok(())
    }
}
