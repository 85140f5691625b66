#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Candle's threads spin while they wait for each other, which on a busy server burns the cores
    // that runs need. Its matrix products use another pool, which sleeps. It has no other switch.
    if std::env::var_os("CANDLE_NUM_THREADS").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("CANDLE_NUM_THREADS", "1") };
    }
    // Scripts' `Date` reads `TZ`. A result must not depend on the machine that a run or a test happens to use.
    if std::env::var_os("TZ").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("TZ", "UTC") };
    }
    heddle::cli::main()
}
