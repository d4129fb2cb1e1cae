//! The metrics of one scrape, and their text form.

use std::collections::BTreeMap;

use offerd_resources::Resources;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

#[derive(Default)]
pub(super) struct MetricSet(BTreeMap<&'static str, MetricFamily>);

impl MetricSet {
    /// Adds one series of the metric `offerd_NAME`. By the custom of Prometheus it is a counter if the
    /// name ends in `_total`, and otherwise a gauge.
    pub(super) fn add(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[(&str, &str)],
        value: f64,
    ) {
        let label = |&(name, value): &(&str, &str)| {
            let mut label = LabelPair::default();
            label.set_name(name.into());
            label.set_value(value.into());
            label
        };
        let family = self.0.entry(name).or_default();
        let mut metric = Metric::from_label(labels.iter().map(label).collect());
        if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            family.set_field_type(MetricType::COUNTER);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            family.set_field_type(MetricType::GAUGE);
        }
        family.set_name(format!("offerd_{name}"));
        family.set_help(help.into());
        family.mut_metric().push(metric);
    }

    /// Adds a series for each kind of resource in `kinds`, with its amount in `amounts`. Sizes are in
    /// bytes, and the rest in whole units.
    pub(super) fn add_each(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[(&str, &str)],
        kinds: &Resources,
        amounts: &Resources,
    ) {
        for (kind, _) in kinds.iter() {
            let value = amounts.get(kind) as f64 / if kind.is_size() { 1.0 } else { 1000.0 };
            self.add(name, help, &[labels, &[("resource", kind.name())]].concat(), value);
        }
    }

    pub(super) fn into_text(self) -> String {
        let families = Vec::from_iter(self.0.into_values());
        TextEncoder::new().encode_to_string(&families).expect("each family has a name and a metric")
    }
}
