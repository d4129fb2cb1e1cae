//! Finds the ports in the agent's range that other programs hold.
//!
//! A port is tried by binding it, which could make a task's own bind fail. So only ports that no task has are tried:
//! all of them when the agent starts, a task's own just before it starts, and those that were busy until they are free.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};

use offerd_resources::Ports;
use procfs::net::TcpState;

#[derive(Debug, Default)]
pub(crate) struct BusyPorts(BTreeSet<u16>);

impl BusyPorts {
    /// Tries these ports, and returns the first that is busy.
    pub(super) fn try_all(&mut self, ports: impl Iterator<Item = u16>) -> Option<u16> {
        let mut busy: Vec<_> = ports.filter(|&port| is_busy(port)).collect();
        if !busy.is_empty() {
            let passing = ports_of_connections();
            busy.retain(|port| !passing.contains(port));
        }
        let new = Ports::from_iter(
            busy.iter().filter(|&&port| self.0.insert(port)).map(|&port| port..=port),
        );
        if new.count() > 0 {
            tracing::warn!(ports = %new, "other programs hold these ports, so tasks do not get them for now");
        }
        busy.first().copied()
    }

    /// A task has these from now on, so they must not be tried.
    pub(super) fn hand_over(&mut self, ports: &[u16]) {
        for port in ports {
            self.0.remove(port);
        }
    }

    pub(super) fn try_again(&mut self) {
        self.0.retain(|&port| is_busy(port));
    }

    pub(crate) fn ports(&self) -> Ports {
        self.0.iter().map(|&port| port..=port).collect()
    }
}

fn is_busy(port: u16) -> bool {
    [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()].into_iter().any(|any| {
        let errors = [TcpListener::bind((any, port)).err(), UdpSocket::bind((any, port)).err()];
        errors.into_iter().flatten().any(|error| error.kind() == ErrorKind::AddrInUse)
    })
}

/// The ports that only connections have. If the agent's range is where the kernel picks ports for outgoing connections,
/// those come and go too fast to be tracked.
fn ports_of_connections() -> BTreeSet<u16> {
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let (listening, connected): (Vec<_>, Vec<_>) =
        sockets.partition(|socket| socket.state == TcpState::Listen);
    let [listening, connected] = [listening, connected].map(|sockets| {
        BTreeSet::from_iter(sockets.iter().map(|socket| socket.local_address.port()))
    });
    &connected - &listening
}

/// Warns if the kernel may give the agent's ports to outgoing connections.
pub(super) fn warn_if_ephemeral(ports: &Ports) {
    let setting =
        |name| std::fs::read_to_string(format!("/proc/sys/net/ipv4/{name}")).unwrap_or_default();
    let range = Vec::from_iter(setting("ip_local_port_range").split_whitespace()).join("-");
    let [ephemeral, reserved] = [range, setting("ip_local_reserved_ports")]
        .map(|list| list.parse::<Ports>().unwrap_or_default());
    if let Some(port) =
        ports.iter().find(|&port| ephemeral.contains(port) && !reserved.contains(port))
    {
        tracing::warn!(
            port,
            "an outgoing connection may take this port from a task: choose ports outside {ephemeral}, or add them to net.ipv4.ip_local_reserved_ports"
        );
    }
}
