//! Finds the ports in the agent's range that other programs hold.
//!
//! A port is tried by binding it, which could make a task's own bind fail. So only ports that no task has are tried:
//! all of them when the agent starts, a task's own just before it starts, and those that were busy until they are free.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};

use offerd_resources::Ports;

#[derive(Debug, Default)]
pub(crate) struct BusyPorts(BTreeSet<u16>);

impl BusyPorts {
    /// Tries these ports, and returns the first that is busy.
    pub(super) fn try_all(&mut self, ports: impl Iterator<Item = u16>) -> Option<u16> {
        let busy: Vec<_> = ports.filter(|&port| is_busy(port)).collect();
        self.0.extend(&busy);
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
