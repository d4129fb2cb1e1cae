//! Answers "why am I waiting?", for operators and for frameworks. The allocator makes the diagnosis.

mod explainer;
mod text;

pub(crate) use self::explainer::{Explainer, find_subject};
