//! A panic in each callback that a user can supply, at each moment of a blocking call. The engine
//! runs on the simulated rail, so that a memory checker sees every access.

mod callbacks;
#[path = "../sim/scene.rs"]
mod scene;
