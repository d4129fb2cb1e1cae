//! Charts, as SVG. Their colours are in the style sheet.

use std::collections::VecDeque;
use std::time::Duration;

use maud::{Markup, html};
use offerd_client::{Kind, Resources};

use crate::history::Sample;
use crate::pages::{percent, span};

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 100.0;
const POINTS: usize = 200;
const SHORTEST: Duration = Duration::from_secs(60);

/// Capacity, allocated and used over time.
pub(crate) fn over_time(samples: &VecDeque<Sample>, kind: &Kind) -> Markup {
    let shown: Vec<_> = samples
        .iter()
        .rev()
        .filter(|sample| sample.capacity.names(kind))
        .step_by(samples.len().div_ceil(POINTS).max(1))
        .collect();
    let (Some(last), Some(first)) = (shown.first(), shown.last()) else { return html! {} };
    let length = (last.at - first.at).max(SHORTEST);
    let most = shown
        .iter()
        .flat_map(|each| [&each.capacity, &each.allocated, &each.used])
        .map(|each| each.get(kind))
        .max();
    let top = most.unwrap_or(0).max(1) as f64 * 1.04;
    let x = |sample: &Sample| {
        WIDTH * (1.0 - (last.at - sample.at).as_secs_f64() / length.as_secs_f64())
    };
    // The line starts a little before the first sample, so that a single sample is visible too.
    let start = (x(first) - WIDTH / 50.0).max(0.0);
    let line = |figure: fn(&Sample) -> &Resources| -> String {
        let y = |sample| HEIGHT * (1.0 - figure(sample).get(kind) as f64 / top);
        let points = shown.iter().map(|&sample| (x(sample), y(sample))).chain([(start, y(first))]);
        points.map(|(x, y)| format!("{x:.1},{y:.1} ")).collect()
    };
    let area = |figure| format!("{}{:.1},{HEIGHT} {WIDTH},{HEIGHT}", line(figure), start);
    html! {
        svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label={ (kind) " over time" } {
            polygon.allocated points=(area(|sample| &sample.allocated)) {}
            polygon.used points=(area(|sample| &sample.used)) {}
            polyline.capacity points=(line(|sample| &sample.capacity)) {}
        }
        .axis { span { (span(length)) " ago" } span { "now" } }
    }
}

/// A bar for the share, and a mark for the fair share. `scale` is the share of the whole width.
pub(crate) fn share_bar(share: f64, fair_share: f64, scale: f64) -> Markup {
    let place = |share: f64| format!("{:.1}", 99.0 * share / scale);
    html! {
        svg.bar viewBox="0 0 100 10" preserveAspectRatio="none" role="img" aria-label={ (percent(share)) " of a fair " (percent(fair_share)) } {
            rect.track y="2" width="100" height="6" {}
            rect.used y="2" width=(place(share)) height="6" {}
            rect.fair x=(place(fair_share)) width="1" height="10" {}
        }
    }
}
