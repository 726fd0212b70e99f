//! One suite that every rail must pass. A rail joins by adding a line at the end of this file.

#[path = "../common/mod.rs"]
mod common;
mod completion;
mod device;
mod matching;
mod memory;
mod one_sided;
mod rig;
mod side;
mod transfers;

use prepost::internals::rail::RailSet;
use rig::Rig;
use side::Side;

/// Calls the macro `$then` with the scenarios for two endpoints.
macro_rules! with_scenarios {
    ($then:ident $($given:tt)*) => {
        with_scenarios_and!([one_sided::the_death_of_the_target_ends_every_operation,] $then $($given)*);
    };
}

/// Calls it with `$more`, and the scenarios that an endpoint can also play with itself.
macro_rules! with_scenarios_and {
    ([$($more:tt)*] $then:ident $($given:tt)*) => {
        $then!($($given)*;
            $($more)*
            transfers::every_way_to_send_meets_every_way_to_receive,
            transfers::a_long_message_fills_a_short_buffer_and_no_more,
            transfers::one_buffer_takes_message_after_message,
            completion::the_settings_decide_the_protocol_and_the_counters_show_it,
            matching::messages_match_in_the_order_sent_whatever_their_size,
            matching::filters_select_by_tag_mask_and_source,
            matching::a_claimed_message_is_kept_for_its_claim,
            completion::a_send_completes_no_sooner_than_its_level,
            completion::a_cancelled_request_takes_and_leaves_nothing,
            one_sided::puts_and_gets_touch_their_range_and_no_more,
            one_sided::a_refused_operation_says_why_and_touches_nothing,
            one_sided::atomics_and_short_copies_take_effect_in_order,
            one_sided::blocking_calls_reach_a_region_until_it_is_withdrawn,
            one_sided::registers_can_be_written_and_read_back,
            completion::a_death_fails_open_requests_and_calls_the_handler_once
        );
    };
}

/// Calls it with the scenarios that need a CUDA driver.
macro_rules! with_device_scenarios {
    ($then:ident $($given:tt)*) => {
        $then!($($given)*;
            device::every_kind_of_memory_meets_every_other,
            device::more_requests_than_staging_buffers_all_complete,
            device::puts_gets_and_atomics_reach_any_region_from_any_memory
        );
    };
}

macro_rules! dispatch {
    ($name:ident, $otherwise:expr; $($file:ident::$scenario:ident),*) => {
        async fn $name<R: RailSet>(scenario: &str, side: &Side<'_, R>) {
            match scenario {
                $(stringify!($scenario) => $file::$scenario(side).await,)*
                _ => $otherwise(scenario, side).await,
            }
        }
    };
}
with_scenarios!(dispatch play, play_on_device);
with_device_scenarios!(dispatch play_on_device, async |_, _| unreachable!());

macro_rules! tests {
    ($attribute:meta, $settings:expr, $rig:expr; $($file:ident::$scenario:ident),*) => {
        $(#[test]
        #[$attribute]
        fn $scenario() {
            $rig.run($settings, stringify!($scenario));
        })*
    };
}

macro_rules! rail {
    ($name:ident, $settings:expr) => {
        rail!($name, $settings, Rig::Processes);
    };
    ($name:ident, $settings:expr, Rig::Loopback) => {
        mod $name {
            use super::Rig;
            with_scenarios_and!([] tests cfg(test), $settings, Rig::Loopback);
        }
    };
    ($name:ident, $settings:expr, $rig:expr) => {
        rail!(#[cfg(test)] $name, $settings, $rig);
    };
    (#[$attribute:meta] $name:ident, $settings:expr, $rig:expr) => {
        mod $name {
            use super::Rig;
            with_scenarios!(tests $attribute, $settings, $rig);
        }
    };
}

rail!(to_self, "rails=shm", Rig::Loopback);
rail!(to_self_cramped, "rails=shm window_limit=4 budget=0 headroom=24", Rig::Loopback);

rail!(sim, "", Rig::Simulated(1));
rail!(sim_smallest_window, "rings=0 window_limit=4 single_copy=off", Rig::Simulated(1));
rail!(sim_three_rails, "headroom=24", Rig::Simulated(3));

rail!(shm, "rails=shm");
rail!(shm_receiver_reads, "rails=shm single_copy=read headroom=24");
rail!(shm_sender_writes, "rails=shm single_copy=write eager_limit=64K");
rail!(shm_packets, "rails=shm single_copy=off headroom=4096");
rail!(shm_no_rings, "rails=shm rings=0 eager_limit=64K");
rail!(shm_smallest_window, "rails=shm rings=0 window_limit=4 single_copy=off eager_limit=64K");
rail!(shm_no_budget, "rails=shm budget=0 pool_limit=0");
rail!(shm_always_rendezvous, "rails=shm eager_limit=0");
rail!(shm_restless, "rails=shm idle=1ms");

rail!(tcp, "rails=tcp:lo");
rail!(tcp_packets, "rails=tcp:lo single_copy=off headroom=24");
rail!(tcp_smallest_window, "rails=tcp:lo rings=0 window_limit=4 eager_limit=64K");
rail!(tcp_no_budget, "rails=tcp:lo budget=0 pool_limit=0");
rail!(tcp_restless, "rails=tcp:lo idle=1ms");
rail!(two_tcp, "rails=tcp:lo,tcp:lo");
rail!(two_tcp_smallest_window, "rails=tcp:127.0.0.2,tcp:::1 window_limit=4 idle=1ms");

macro_rules! verbs {
    ($name:ident, $settings:expr) => {
        rail!(
            #[ignore = "needs an RDMA device"]
            $name,
            $settings,
            Rig::SlowProcesses
        );
    };
}

verbs!(verbs_shared_queue, &crate::common::on_device("verbs_shared_queue=on"));
verbs!(
    verbs_own_queues,
    &crate::common::on_device("verbs_shared_queue=off rings=0 verbs_mtu=1024")
);
verbs!(verbs_restless, &crate::common::on_device("single_copy=write idle=10ms"));
verbs!(soft_roce_two_rails, "rails=verbs:rxe0,verbs:rxe1");
verbs!(soft_roce_with_tcp, "rails=verbs:rxe0,tcp:lo");

/// `scripts/test cuda` and `scripts/test gpu` run these.
mod cuda {
    macro_rules! on_device {
        ($name:ident, $settings:expr, $rig:expr) => {
            mod $name {
                use crate::Rig;
                with_device_scenarios!(tests ignore = "needs a CUDA driver", $settings, $rig);
            }
        };
    }

    on_device!(to_self, "rails=shm", Rig::Loopback);
    on_device!(sim_three_rails, "", Rig::Simulated(3));
    on_device!(shm, "rails=shm", Rig::Processes);
    on_device!(shm_packets, "rails=shm single_copy=off", Rig::Processes);
    on_device!(shm_cramped, "rails=shm rings=0 window_limit=4 budget=0", Rig::Processes);
    on_device!(tcp, "rails=tcp:lo", Rig::Processes);
    on_device!(two_tcp, "rails=tcp:lo,tcp:lo", Rig::Processes);
    on_device!(soft_roce_one_rail, "rails=verbs:rxe0", Rig::SlowProcesses);
}
