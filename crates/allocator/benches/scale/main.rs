//! The allocator alone, on one core, at the sizes of the largest clusters.
//!
//!     cargo bench -p offerd-allocator --bench scale [-- CASE]

#![expect(clippy::print_stdout, reason = "the tables are the result")]

mod churn;
mod rounds;
mod scan;

fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().expect("the benchmark's own text is valid")
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let only =
        std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    rounds::run(&only);
    churn::run(&only);
}
