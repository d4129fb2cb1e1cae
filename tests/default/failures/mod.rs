//! Daemons, networks and disks that fail.

mod old_records;
mod partitions;
mod restarts;
mod set_aside;
mod stores;
