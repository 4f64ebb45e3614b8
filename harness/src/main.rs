use lowbit_harness::model::TemplateAllocator;

#[global_allocator]
static ALLOCATOR: TemplateAllocator = TemplateAllocator;

fn main() -> std::process::ExitCode {
    lowbit_harness::commands::cli::main()
}
