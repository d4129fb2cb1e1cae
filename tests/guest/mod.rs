//! What needs a kernel of its own. `tests/guest/run` boots a guest and runs these in it.

mod cgroups;
