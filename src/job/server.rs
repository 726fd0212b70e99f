//! The launcher's side of PMI: the store of addresses and the barrier. It does no I/O.

use hashbrown::HashMap;

use super::pmi::field;

/// What to do about a rank's command.
pub enum Reply {
    ToSender(String),
    ToAll(&'static str),
    Later,
    /// No rank of ours sends it.
    Unknown,
}

pub struct Server {
    store: HashMap<String, String>,
    at_barrier: Vec<bool>,
    arrived: usize,
}

impl Server {
    pub fn new(size: usize) -> Self {
        Self { store: HashMap::new(), at_barrier: vec![false; size], arrived: 0 }
    }

    pub fn answer(&mut self, rank: usize, line: &str) -> Reply {
        let reply = match (field(line, "cmd"), field(line, "key"), field(line, "value")) {
            (Some("init"), ..) => "response_to_init rc=0 pmi_version=1 pmi_subversion=1",
            (Some("get_my_kvsname"), ..) => "my_kvsname kvsname=job",
            (Some("put"), Some(key), Some(value)) => {
                self.store.insert(key.into(), format!("get_result rc=0 value={value}"));
                "put_result rc=0"
            }
            (Some("get"), Some(key), _) => self.store.get(key).map_or("get_result rc=1", |r| r),
            (Some("barrier_in"), ..) => return self.enter_barrier(rank),
            (Some("finalize"), ..) => "finalize_ack",
            _ => return Reply::Unknown,
        };
        Reply::ToSender(format!("cmd={reply}"))
    }

    fn enter_barrier(&mut self, rank: usize) -> Reply {
        self.arrived += usize::from(!std::mem::replace(&mut self.at_barrier[rank], true));
        if self.arrived < self.at_barrier.len() {
            return Reply::Later;
        }
        self.at_barrier.fill(false);
        self.arrived = 0;
        Reply::ToAll("cmd=barrier_out")
    }

    /// Whether other ranks wait at the barrier for `rank`.
    pub fn awaits(&self, rank: usize) -> bool {
        self.arrived > 0 && !self.at_barrier[rank]
    }
}
