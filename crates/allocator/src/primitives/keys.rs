//! The keys by which things in the books are named.

/// Names an agent to the allocator. Keys count up from zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentKey(u32);

impl AgentKey {
    /// The number of agents that were added before this one.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn from_index(index: usize) -> Self {
        Self(index as u32)
    }
}

slotmap::new_key_type! {
    /// Names a framework to the allocator.
    pub struct FrameworkKey;
    /// Names a demand to the allocator.
    pub struct DemandKey;
    /// Names an offer or a task to the allocator.
    pub struct GrantKey;
    pub(crate) struct RoleKey;
    pub(crate) struct MemberKey;
    pub(crate) struct ShapeKey;
    pub(crate) struct GuaranteeKey;
    pub(crate) struct LabelKey;
    pub(crate) struct LineKey;
}
