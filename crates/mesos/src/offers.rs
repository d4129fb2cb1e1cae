//! An offer as Mesos writes it.

use offerd_client::{Kind, Offer, Resources};
use serde_json::{Value, json};

use crate::attributes::Attribute;

const MIB: u64 = 1 << 20;
const THOUSANDTHS: f64 = 1000.0;

/// `role` is the framework's own name for the offer's role, and `ip` is that of its host.
pub(crate) fn describe(offer: &Offer, role: &str, ip: &str) -> Value {
    let allocation = json!({"role": role});
    let resource = |name: String, kind: &str, amount: Value| json!({"name": name, "type": kind, kind.to_lowercase(): amount, "role": "*", "allocation_info": allocation});
    let usual = Resources::from_iter(
        [Kind::CPUS, Kind::MEM, Kind::DISK, Kind::PORTS].map(|kind| (kind, 0)),
    );
    let all = usual.overridden_by(&offer.resources);
    let resources = all.iter().map(|(kind, amount)| {
        let name = kind.to_string();
        if *kind == Kind::PORTS {
            let ranges = offer
                .ports
                .ranges()
                .iter()
                .map(|range| json!({"begin": range.start(), "end": range.end()}));
            return resource(name, "RANGES", json!({"range": Value::from_iter(ranges)}));
        }
        // Rounded down, so that a task can take all that it is shown.
        let value =
            if kind.is_size() { (amount / MIB) as f64 } else { amount as f64 / THOUSANDTHS };
        resource(name, "SCALAR", json!({"value": value}))
    });
    let attributes = offer.attributes.iter().map(|(name, text)| Attribute::of(text).describe(name));
    json!({
        "id": {"value": offer.id},
        "framework_id": {"value": offer.framework},
        "agent_id": {"value": offer.agent},
        "hostname": offer.host,
        // The port is 0, since an offerd agent listens on none.
        "url": {"scheme": "http", "address": {"hostname": offer.host, "ip": ip, "port": 0}},
        "allocation_info": allocation,
        "resources": Value::from_iter(resources),
        "attributes": Value::from_iter(attributes),
    })
}
