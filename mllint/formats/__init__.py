"""The ways of printing findings. Each module has a `render(diagnostics)`."""
