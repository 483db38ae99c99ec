fn main() -> std::process::ExitCode {
    consul_tender::main()
}
