//! Injects faults at random times. More are injected in the middle of a launch, a write or a dial, wherever
//! `World::fault_strikes` is called.

use crate::network::Peer;
use crate::world::{Step, Verdict, World};

impl World {
    pub(crate) fn inject_fault(&mut self) -> Verdict {
        if !self.is_faulty() {
            return Ok(());
        }
        self.after(0..3000, Step::InjectFault);
        let (machine, leader) = (self.rng.usize(..self.machines.len()), self.store.leader);
        let running: Vec<_> =
            (0..self.processes.len()).filter(|&index| self.processes[index].is_running).collect();
        let service = running.iter().copied().rfind(|&index| !self.processes[index].is_job());
        let process = self.rng.choice(running).filter(|_| self.rng.u8(..3) == 0);
        let peer = process.map_or(Peer::Agent(machine), Peer::Framework);
        let fault = self.rng.u8(..27);
        self.trace(format_args!("fault {fault}, for {peer:?} or agent {machine}"));
        match fault {
            0 | 1 => {
                if let Some(connection) = self.network.connection_of(peer) {
                    self.cut(connection);
                }
            }
            2 | 3 => self.hang_up(peer),
            4 | 5 => self.hold_up(peer, fault == 4),
            6 => self.partition(peer, None),
            7 => self.partition(peer, Some(leader)),
            8 | 9 => self.crash_agent(machine),
            10 => self.reboot(machine),
            11 | 12 => return self.crash_master(leader),
            13 => {
                self.freeze_master(leader);
                if self.rng.bool() {
                    self.after(2000..4000, Step::Elect);
                }
            }
            14 => return self.elect(),
            15 => {
                self.store.failing_until = self.within(0..6000);
                self.at(self.now, Step::Suspend(leader, true));
                self.at(self.store.failing_until, Step::Suspend(leader, false));
            }
            16 | 17 => match service {
                Some(index) => {
                    let id = self.processes[index].id();
                    match self.rng.u8(..3) {
                        0 => self.end_process(index),
                        1 => self.partition(Peer::Framework(index), None),
                        _ => {}
                    }
                    // Half the time, another process takes the service over.
                    if fault == 16 && id.is_some() {
                        self.start_service(id);
                    }
                }
                None => self.start_service(None),
            },
            18 => self.start_job(),
            19 => return self.submit_job(leader),
            20 if self.rng.bool() => return self.kill_job(leader),
            21 if self.rng.bool() => self.store.full_until = self.within(0..20_000),
            22 => self.take_snapshot(),
            23 if self.rng.bool() => self.restore_snapshot(),
            24 => self.machines[machine].disk_full_until = self.within(0..20_000),
            _ => {}
        }
        Ok(())
    }
}
