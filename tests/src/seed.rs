//! The one seed of all that tests draw from `fastrand`: names, markers and the doubles' tokens.
//!
//! Each test has a stream of its own, made from the seed and its name, so what it draws does not
//! depend on which tests run beside it. Private keys come from the system, and take no seed.

use std::cell::RefCell;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest, Sha256};

const VARIABLE: &str = "QUINTET_SEED";

/// The seed: `QUINTET_SEED`, else 1. Its first use prints it.
pub fn get() -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| {
        let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{VARIABLE} is {text:?}; give a number"));
        let seed = std::env::var(VARIABLE).map_or(1, parse);
        // Written past the test runner's capture, so that a run which passes shows it too.
        let _ = writeln!(std::io::stderr(), "{VARIABLE}={seed}");
        seed
    });
    *SEED
}

thread_local! {
    /// What this thread is doing, and how many streams it has begun for that.
    static WORK: RefCell<(String, u64)> = RefCell::new((thread_name(), 0));
}

/// The test runner names each thread after its test.
fn thread_name() -> String {
    static UNNAMED: AtomicU64 = AtomicU64::new(0);
    let thread = std::thread::current();
    thread.name().map_or_else(|| format!("thread {}", UNNAMED.fetch_add(1, Ordering::SeqCst)), str::to_owned)
}

/// Names the work of a thread that is no test, such as one trial of the sweep. No two may share a name.
pub fn name(work: &str) {
    WORK.set((work.to_owned(), 0));
}

/// Begins this thread's next stream, which is the same however much was drawn before.
pub fn next_stream() {
    WORK.with_borrow_mut(|(work, begun)| {
        *begun += 1;
        let digest = Sha256::digest(format!("{} {begun} {work}", get()));
        fastrand::seed(u64::from_be_bytes(*digest.first_chunk().unwrap()));
    });
}

/// Begins this thread's next stream, and returns what gives each thread that it starts another.
pub fn for_threads() -> impl Fn() + Send + Sync {
    next_stream();
    let seeds = std::sync::Mutex::new(fastrand::Rng::new());
    move || fastrand::seed(crate::lock(&seeds).u64(..))
}

#[cfg(test)]
mod tests {
    use crate::leaks::Planted;

    #[test]
    fn a_name_always_gives_the_same_markers_and_no_other_name_does() {
        let markers = |work: &str, drawn_between: usize| {
            super::name(work);
            [(); 2].map(|()| {
                super::next_stream();
                let planted = Planted::default();
                fastrand::fill(&mut vec![0; drawn_between]);
                planted.marker()
            })
        };
        let [first, second] = markers("one", 0);
        assert_ne!(first, second);
        assert_ne!(markers("other", 0)[0], first);
        assert_eq!(markers("one", 100), [first, second]);
    }
}
