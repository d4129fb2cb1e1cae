//! The dashboard in Debian's Chromium. `tests/dashboard/run` runs these.

mod browser;
mod webdriver;
