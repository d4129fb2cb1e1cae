//! What needs a kernel of its own. `tests/guest/run` boots a guest and runs these in it.

mod cgroups;
mod containers;
mod disks;
mod users;

fn assert_in_guest() {
    let is_guest = std::path::Path::new("/offerd-guest").exists();
    assert!(is_guest, "this is not the guest: run tests/guest/run");
}
