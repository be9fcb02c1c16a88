//! The steps in which something goes wrong.

use std::time::Duration;

use super::Stage;
use crate::{cluster::server_name, plan::Step, runtime::Ignored};

impl Stage {
    /// `None` if `step` is no fault. Otherwise gives the event that it made, if it made one.
    pub(super) async fn inflict(&self, step: &Step) -> Option<anyhow::Result<Option<String>>> {
        let (cluster, millis) = (&self.cluster, Duration::from_millis);
        let hardware = |server: usize| &cluster.machines[server].hardware;
        let mark = |name| cluster.journal.mark(name, 1);
        if step.person("user").is_some() {
            return None;
        }
        tracing::warn!("{step}");
        match *step {
            Step::Partition { ref side, one_way, reset } => cluster.partition(side, one_way, reset),
            Step::Heal {} => cluster.heal(),
            Step::Flap { ref side, times, ms } => {
                for _ in (0..times).take_while(|_| !self.calm.get()) {
                    cluster.partition(side, false, true);
                    cluster.sleep(millis(ms)).await;
                    cluster.heal();
                    mark("flap");
                    cluster.sleep(millis(ms)).await;
                }
            }
            Step::Delay { server, ms } => {
                cluster.delay(server, millis(ms));
                mark("delay");
            }
            Step::CutRequests { server, of, times } => hardware(server).socket.cut_requests(of, times),
            Step::LoseReplies { server, of, times } => hardware(server).socket.lose_replies(of, times),
            Step::Crash { server, in_write, ms } => cluster.machines[server].crash(in_write, millis(ms)),
            Step::Interrupt { server, act, in_write } => {
                return Some(self.interrupt(server, act, in_write).await.map(|()| None));
            }
            Step::Erase { server, via } => return Some(self.erase(server, via).await.map(|()| None)),
            Step::SignIn { server, way, ending, outage_ms } => {
                return Some(self.sign_in(server, way, ending, millis(outage_ms)).await.map(|()| None));
            }
            Step::Die { server, silent } => cluster.machines[server].die(silent),
            Step::Hush { server, ms } => self.ignore(server, Ignored::Servers, ms).await,
            Step::SlowDisk { server, ms } => {
                hardware(server).disk.slow_down(ms);
                mark("slow_disk");
            }
            Step::FailWrites { server, times } => hardware(server).disk.fail_writes(times),
            Step::SetClock { server, ms, behind } => {
                cluster.machines[server].set_clock(ms.cast_signed() * if behind { -1 } else { 1 });
                mark("clock_jump");
            }
            Step::RotateKey { server, hold_clock } => {
                cluster.machines[server].rotate_key();
                if hold_clock {
                    cluster.machines[server].hold_clock();
                }
            }
            Step::HitNode { server, fault, leader, ms } => {
                if let Some(rack) = &cluster.machines[server].rack {
                    rack.hit(fault, leader, millis(ms)).await;
                }
            }
            Step::Echo { server } => {
                let name = format!("echo{}", self.serial());
                return Some(crate::check::time::echo(cluster, server, &name).await.map(|()| None));
            }
            Step::Forge { server, room, lie } => return Some(self.forge(server, room, lie).await.map(Some)),
            Step::SendOdd { server, room, oddity } => return Some(self.send_odd(server, room, oddity).await.map(Some)),
            Step::Equivocate { server, target, room } => {
                return Some(self.equivocate([server, target.server], room).await.map(|()| None));
            }
            Step::Stall { server, ms } => self.ignore(server, Ignored::Submissions, ms).await,
            Step::Censor { server, target, ms } => {
                self.ignore(server, Ignored::EventsOf(turmoil::lookup(server_name(target.server))), ms).await;
            }
            _ => {}
        }
        Some(Ok(None))
    }
}
