fn main() -> std::process::ExitCode {
    lowbit_harness::commands::cli::main()
}
