//! The dashboard in Debian's Chromium. `tests/dashboard/run` runs these.

mod jobs;
mod layout;
mod operating;
mod outages;
mod output;
mod scale;
mod sharing;
mod webdriver;
