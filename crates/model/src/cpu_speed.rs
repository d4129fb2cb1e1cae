use offerd_resources::{Thousandths, UNIT};

use crate::Invalid;

factor! {
    /// How fast an agent's cpus are, relative to the others in its cluster: from 0.001 to 1,000.
    ///
    /// Offers show it and constraints can test it. It takes no part in accounting.
    pub struct CpuSpeed,
    most: 1000,
    else: "is not a relative speed: use a number from 0.001 to 1000, where 1 is ordinary"
}
