//! Charts and bars, as SVG. Their colours are in the style sheet.

use std::fmt::Write;
use std::ops::Range;

use maud::{Markup, html};
use offerd_client::Time;
use offerd_text::percent;

use super::time;

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 100.0;
/// Spans that are narrower than this are drawn as one.
const NARROWEST: f64 = 2.0;

/// Figures that held for a time. Between two spans that do not touch, nothing is known, and a chart has a gap.
#[derive(Debug, Clone)]
pub(crate) struct Span<const N: usize> {
    pub(crate) time: Range<Time>,
    pub(crate) figures: [f64; N],
}

/// How one of the figures is drawn. Each has its class in the style sheet.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Series {
    Area(&'static str),
    Line(&'static str),
}

/// Figures over `period`, from zero to the highest, or to `least_top` if that is more. `words` puts a figure into words.
pub(crate) fn over_time<const N: usize>(
    title: &str,
    period: Range<Time>,
    least_top: f64,
    spans: impl IntoIterator<Item = Span<N>>,
    series: [Series; N],
    words: impl Fn(f64) -> String,
) -> Markup {
    let length = (period.end - period.start).as_secs_f64().max(1e-3);
    let x = |at: Time| WIDTH * ((at - period.start).as_secs_f64() / length).min(1.0);
    let runs = runs(spans, x);
    let highest = runs.iter().flatten().flat_map(|span| span.figures).fold(least_top, f64::max);
    let y =
        |figure: f64| HEIGHT - (HEIGHT - 2.0) * if highest > 0.0 { figure / highest } else { 0.0 };
    let path = |index: usize, is_area: bool| {
        let mut path = String::new();
        for run in &runs {
            let start = if is_area { HEIGHT } else { y(run[0].figures[index]) };
            _ = write!(path, "M{:.1} {start:.1}", x(run[0].time.start));
            for span in run {
                _ = write!(path, "V{:.1}H{:.1}", y(span.figures[index]), x(span.time.end));
            }
            if is_area {
                _ = write!(path, "V{HEIGHT}Z");
            }
        }
        path
    };
    let ends = [0.0].into_iter().chain(runs.iter().map(|run| x(run[run.len() - 1].time.end)));
    let starts = runs.iter().map(|run| x(run[0].time.start)).chain([WIDTH]);
    let gaps = Vec::from_iter(ends.zip(starts).filter(|(from, until)| until - from > 0.5));
    html! {
        .axis { span { (words(highest)) } @if !gaps.is_empty() { span.unknown { "not known" } } }
        svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label={ (title) ", on a scale up to " (words(highest)) } {
            @for (from, until) in gaps { rect.gap x=(format!("{from:.1}")) width=(format!("{:.1}", until - from)) height=(HEIGHT) {} }
            @for (index, each) in series.into_iter().enumerate() {
                @match each {
                    Series::Area(class) => { path class=(class) d=(path(index, true)) {} }
                    Series::Line(class) => { path class={ "line " (class) } d=(path(index, false)) {} }
                }
            }
        }
        .axis { (time(period.start)) (time(period.end)) }
    }
}

/// Groups the spans that touch, and averages those that are too narrow to see.
fn runs<const N: usize>(
    spans: impl IntoIterator<Item = Span<N>>,
    x: impl Fn(Time) -> f64,
) -> Vec<Vec<Span<N>>> {
    let mut runs = Vec::<Vec<Span<N>>>::new();
    for span in spans.into_iter().filter(|span| span.time.start < span.time.end) {
        let touching = runs
            .last_mut()
            .filter(|run| run.last().is_some_and(|last| last.time.end >= span.time.start));
        let Some(run) = touching else {
            runs.push(vec![span]);
            continue;
        };
        match run.last_mut().filter(|last| x(span.time.end) - x(last.time.start) < NARROWEST) {
            Some(last) => {
                let part = (span.time.end - span.time.start)
                    .div_duration_f64(span.time.end - last.time.start);
                for (mean, figure) in last.figures.iter_mut().zip(span.figures) {
                    *mean += (figure - *mean) * part;
                }
                last.time.end = span.time.end;
            }
            None => run.push(span),
        }
    }
    runs
}

/// Names the series of a chart. Each has its class and its words.
pub(crate) fn legend<const N: usize>(series: [(&str, Markup); N]) -> Markup {
    html! { p.legend { @for (class, words) in series.iter().filter(|(_, words)| !words.0.is_empty()) { span class=(class) { (words) } } } }
}

/// A bar for the share, and a mark for the fair share. `scale` is the share of the whole width.
pub(crate) fn share_bar(share: f64, fair_share: f64, scale: f64) -> Markup {
    let place = |share: f64| format!("{:.1}", 98.5 * share / scale);
    html! {
        svg.bar viewBox="0 0 100 10" preserveAspectRatio="none" role="img" aria-label={ (percent(share)) " of a fair " (percent(fair_share)) } {
            rect.track y="2" width="100" height="6" {}
            rect.used y="2" width=(place(share)) height="6" {}
            rect.mark x=(place(fair_share)) width="1.5" height="10" {}
        }
    }
}

/// A bar of parts side by side. Each has its class, and its fraction of the whole.
pub(crate) fn stacked_bar<const N: usize>(words: &str, parts: [(&str, f64); N]) -> Markup {
    let mut start = 0.0;
    let placed = parts.map(|(class, fraction)| {
        // One task in a million that has failed is still to be seen.
        let width = if fraction > 0.0 { (100.0 * fraction).clamp(1.5, 100.0) } else { 0.0 };
        start += width;
        (class, f64::min(start, 100.0) - width, width)
    });
    html! {
        svg.bar viewBox="0 0 100 10" preserveAspectRatio="none" role="img" aria-label=(words) {
            rect.track y="2" width="100" height="6" {}
            @for (class, start, width) in placed { rect class=(class) x=(format!("{start:.1}")) y="2" width=(format!("{width:.1}")) height="6" {} }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_which_nothing_is_known_is_a_gap_and_no_line_crosses_it() {
        let at = |seconds: u64| Time::from_micros(seconds * 1_000_000);
        let spans = [(0, 10, 4.0), (10, 20, 2.0), (30, 40, 8.0)]
            .map(|(from, until, figure)| Span { time: at(from)..at(until), figures: [figure] });
        let chart =
            over_time("cpus", at(0)..at(40), 0.0, spans, [Series::Line("capacity")], |top| {
                top.to_string()
            })
            .into_string();
        assert!(chart.contains(r#"<rect class="gap" x="200.0" width="100.0""#), "{chart}");
        assert!(
            chart.contains(r#"d="M0.0 51.0V51.0H100.0V75.5H200.0M300.0 2.0V2.0H400.0""#),
            "{chart}"
        );
    }
}
