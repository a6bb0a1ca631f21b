//! Sequences of C calls, with stale, mistyped and foreign handles, and odd values for the other arguments.
//!
//! Pointers are valid or null, as DAT demands. The input chooses no IA name and no host.

/// Makes a call, checks its status against the handles that were drawn for it, and says whether it succeeded.
macro_rules! call {
    ($world:ident, $name:ident($($argument:expr),* $(,)?)) => {{
        #[allow(unused_unsafe, reason = "the arguments may have their own")]
        let status = unsafe { $name($($argument),*) };
        $world.judge(stringify!($name), status)
    }};
}

mod devices;
mod endpoints;
mod events;
mod extensions;
mod finish;
mod objects;
mod queries;
mod transfers;
mod world;

use self::world::World;
use crate::input::Input;

type Step = fn(&mut World<'_>);

const STEPS: &[&[Step]] = &[
    transfers::STEPS,
    transfers::STEPS,
    events::STEPS,
    endpoints::STEPS,
    objects::STEPS,
    extensions::STEPS,
    devices::STEPS,
    queries::STEPS,
];
const MAX_STEPS: usize = 200;

/// The input chooses a scene to start from, then each call and its arguments.
pub fn check(input: &[u8]) {
    crate::adapter::session(|| {
        let mut world = World::new(Input(input));
        let closes_gracefully = !world.input.flag();
        endpoints::set_scene(&mut world);
        for _ in 0..MAX_STEPS {
            if world.input.is_empty() {
                break;
            }
            let steps = world.input.pick(STEPS);
            world.input.pick(steps)(&mut world);
        }
        finish::finish(&mut world, closes_gracefully);
    });
}
