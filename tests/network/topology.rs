//! Two hosts made of network namespaces, which nothing but the test's own cables joins.

use std::process::Command;

use serde::{Serialize, de::DeserializeOwned};

use crate::common::{Line, Process};

/// Runs a shell command in the caller's namespace.
#[track_caller]
pub fn sh(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// Runs `body` on a host of its own, with the right to set up its network.
#[track_caller]
pub fn on_a_host<A: Serialize + DeserializeOwned>(argument: A, body: fn(Line, A)) {
    let fresh = ["unshare", "--map-root-user", "--net", "sh", "-ec", "ip link set lo up; exec $0"];
    Process::spawn_under(&fresh, argument, body).join();
}

/// A second host. Cable N is `ethN` at both ends, with 10.N.0.1/24 here and 10.N.0.2/24 there.
pub struct FarHost {
    keeper: Process,
}

impl FarHost {
    /// To be called within `on_a_host`.
    pub fn new(cables: u8) -> Self {
        let mut keeper = Process::spawn_under(&["unshare", "--net"], (), |mut line, ()| {
            line.say(());
            line.hear::<()>();
        });
        keeper.line.hear::<()>();
        let far = Self { keeper };
        far.sh("ip link set lo up");
        for n in 0..cables {
            sh(&format!("ip link add eth{n} type veth peer name eth{n} netns {}", far.keeper.id()));
            let set_up =
                |end| format!("ip address add 10.{n}.0.{end}/24 dev eth{n}; ip link set eth{n} up");
            sh(&set_up(1));
            far.sh(&set_up(2));
        }
        far
    }

    #[track_caller]
    pub fn sh(&self, script: &str) {
        sh(&format!("nsenter {} sh -ec '{script}'", self.option()));
    }

    pub fn spawn<A: Serialize + DeserializeOwned>(
        &self,
        argument: A,
        role: fn(Line, A),
    ) -> Process {
        Process::spawn_under(&["nsenter", &self.option()], argument, role)
    }

    /// Drops every IP packet that arrives on `cable` or would leave by it, and tells nobody.
    pub fn silence(&self, cable: u8) {
        let chain = |hook, way| {
            format!(
                "chain {hook} {{ type filter hook {hook} priority 0; {way} eth{cable} drop; }};"
            )
        };
        let (input, output) = (chain("input", "iif"), chain("output", "oif"));
        self.sh(&format!("nft \"table inet cable{cable} {{ {input} {output} }}\""));
    }

    /// Undoes `silence`.
    pub fn mend(&self, cable: u8) {
        self.sh(&format!("nft delete table inet cable{cable}"));
    }

    fn option(&self) -> String {
        format!("--net=/proc/{}/ns/net", self.keeper.id())
    }
}
