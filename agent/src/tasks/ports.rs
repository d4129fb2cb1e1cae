//! Finds the ports in the agent's range that other programs hold.
//!
//! The kernel's table of sockets tells which they are, but takes milliseconds to read. Binding a port is quick, but could
//! make a task's own bind fail, and looks like a program to any other agent that tries the port then. So the table is read
//! when the agent starts and when a bind has failed. A port is bound only just before its task starts, or if another
//! program has been seen on it.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};

use offerd_resources::Ports;
use procfs::net::{TcpState, UdpState};

#[derive(Debug, Default)]
pub(crate) struct BusyPorts(BTreeSet<u16>);

impl BusyPorts {
    /// Finds the busy ones among many ports.
    pub(super) fn survey(&mut self, ports: impl Iterator<Item = u16>) {
        let listening = listening();
        self.try_all(ports.filter(|port| listening.contains(port)));
    }

    /// Tries these ports, and returns the first that is busy.
    pub(super) fn try_all(&mut self, ports: impl Iterator<Item = u16>) -> Option<u16> {
        let mut busy: Vec<_> = ports.filter(|&port| is_busy(port)).collect();
        if !busy.is_empty() {
            let listening = listening();
            busy.retain(|port| listening.contains(port));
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

/// The ports on which a program listens. Those of outgoing connections come and go too fast to be tracked.
fn listening() -> BTreeSet<u16> {
    let tcp = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let udp = [procfs::net::udp(), procfs::net::udp6()].into_iter().flatten().flatten();
    let tcp = tcp.filter(|socket| socket.state == TcpState::Listen).map(|own| own.local_address);
    let udp = udp.filter(|socket| socket.state == UdpState::Close).map(|own| own.local_address);
    tcp.chain(udp).map(|address| address.port()).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn busy_among(ports: impl Iterator<Item = u16>) -> Vec<u16> {
        let mut busy = BusyPorts::default();
        busy.survey(ports);
        busy.ports().iter().collect()
    }

    #[test]
    fn a_port_is_busy_if_a_program_listens_on_it_by_tcp_or_udp() {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0"), UdpSocket::bind("127.0.0.1:0"));
        let (tcp, udp) = (tcp.unwrap(), udp.unwrap());
        for port in [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port()) {
            assert_eq!(busy_among(port..=port), [port]);
        }
    }

    #[test]
    fn agents_that_start_together_do_not_take_each_other_for_programs() {
        let survey = || busy_among(15_000..19_000);
        let alone = survey();
        std::thread::scope(|scope| {
            for together in [(); 8].map(|()| scope.spawn(survey)) {
                assert_eq!(together.join().unwrap(), alone);
            }
        });
    }
}
