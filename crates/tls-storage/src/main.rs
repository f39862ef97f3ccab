//! The `tls-storage` program. Everything that it does is in the library.

fn main() -> std::process::ExitCode {
    tls_storage::run_program()
}
