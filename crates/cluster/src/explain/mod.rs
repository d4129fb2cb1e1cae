//! Answers "why am I waiting?", for operators and for frameworks. The allocator makes the diagnosis.

mod advice;
mod explainer;
mod subject;
mod text;
mod unstored;

pub(crate) use self::explainer::Explainer;
pub(crate) use self::subject::find_subject;
pub(crate) use self::unstored::UnstoredJobs;
