//! Lines: the waiting jobs of one person that ask for the same, in the order in which they are to be served.
//!
//! Only the front of a line could be served next, so only the front is in the DRF queue, makes claims and gathers
//! room. The others have status `Behind`. So ten thousand queued jobs cost a round no more than one does.
//!
//! A resumption is in a line too, whoever it belongs to.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

use crate::primitives::{DemandKey, LineKey, MemberKey, ShapeKey};
use crate::state::{Change, Place, State, Status};

#[derive(Debug, Clone, Default)]
pub(crate) struct Lines {
    all: SlotMap<LineKey, Line>,
    keys: BTreeMap<Identity, LineKey>,
    of_member: FxHashMap<MemberKey, Vec<LineKey>>,
    places: SecondaryMap<DemandKey, (LineKey, Place)>,
    /// The lines that may have another front by now.
    unsettled: BTreeSet<LineKey>,
}

/// The last two fields are whether its demands take guaranteed and revocable resources.
type Identity = (ShapeKey, MemberKey, bool, bool);

#[derive(Debug, Clone)]
pub(crate) struct Line {
    identity: Identity,
    demands: BTreeSet<(Place, DemandKey)>,
    /// Those that are not `Behind`. There is more than one only if the first have refused the room that is free.
    fronts: Vec<DemandKey>,
}

impl Line {
    pub(crate) fn shape(&self) -> ShapeKey {
        self.identity.0
    }

    pub(crate) fn demands(&self) -> impl Iterator<Item = DemandKey> {
        self.demands.iter().map(|&(_, demand)| demand)
    }

    pub(crate) fn fronts(&self) -> &[DemandKey] {
        &self.fronts
    }
}

impl Lines {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Line> {
        self.all.values()
    }

    pub(crate) fn get(&self, key: LineKey) -> Option<&Line> {
        self.all.get(key)
    }

    /// The line in which a demand waits, if it is in one.
    pub(crate) fn of(&self, demand: DemandKey) -> Option<LineKey> {
        self.places.get(demand).map(|&(line, _)| line)
    }

    pub(crate) fn of_member(&self, member: MemberKey) -> impl Iterator<Item = &Line> {
        self.of_member.get(&member).into_iter().flatten().map(|&key| &self.all[key])
    }

    pub(crate) fn any_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub(super) fn pop_unsettled(&mut self) -> Option<LineKey> {
        self.unsettled.pop_first()
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, state: &State) {
        match *change {
            Change::StatusChanged { demand, shape, from: Status::Idle, .. }
                if state.waits_in_line(demand) =>
            {
                self.join(demand, shape, state);
            }
            Change::StatusChanged { demand, from, to, .. } if !self.is_empty() => {
                self.follow_status(demand, from, to);
            }
            Change::JobShareChanged(framework) => {
                for &demand in state.members().job(framework).iter().flat_map(|job| &job.demands) {
                    self.move_to(demand, state.place_in_member(demand));
                }
            }
            _ => {}
        }
    }

    fn join(&mut self, key: DemandKey, shape: ShapeKey, state: &State) {
        let (demand, place) = (state.demand(key), state.place_in_member(key));
        let identity = (shape, demand.member, demand.takes_guarantee(), demand.takes_revocable());
        let line = *self.keys.entry(identity).or_insert_with(|| {
            let line =
                self.all.insert(Line { identity, demands: BTreeSet::new(), fronts: Vec::new() });
            self.of_member.entry(demand.member).or_default().push(line);
            line
        });
        self.all[line].demands.insert((place, key));
        self.all[line].fronts.push(key);
        self.places.insert(key, (line, place));
        self.unsettled.insert(line);
    }

    fn follow_status(&mut self, demand: DemandKey, from: Status, to: Status) {
        let Some(&(key, place)) = self.places.get(demand) else { return };
        let line = &mut self.all[key];
        if matches!(to, Status::Idle | Status::Behind) {
            line.fronts.retain(|&front| front != demand);
        } else if from == Status::Behind {
            line.fronts.push(demand);
        }
        if to == Status::Idle {
            line.demands.remove(&(place, demand));
            self.places.remove(demand);
        }
        if line.demands.is_empty() {
            self.remove(key);
        } else if matches!(to, Status::Idle | Status::Parked) {
            self.unsettled.insert(key);
        }
    }

    fn move_to(&mut self, demand: DemandKey, new: Place) {
        if let Some((line, place)) = self.places.get_mut(demand)
            && *place != new
        {
            let demands = &mut self.all[*line].demands;
            demands.remove(&(std::mem::replace(place, new), demand));
            demands.insert((new, demand));
            self.unsettled.insert(*line);
        }
    }

    fn remove(&mut self, key: LineKey) {
        let identity @ (_, member, ..) = self.all.remove(key).expect("the line is live").identity;
        self.keys.remove(&identity);
        let lines = self.of_member.entry(member).or_default();
        lines.retain(|&other| other != key);
        if lines.is_empty() {
            self.of_member.remove(&member);
        }
    }
}
