//! Daemons, networks and disks that fail.

mod agent_disks;
mod copies;
mod old_records;
mod partitions;
mod restarts;
mod set_aside;
mod stores;
