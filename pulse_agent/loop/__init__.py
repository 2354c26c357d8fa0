"""Goal loops: iterations in a git worktree, which end only when a check or a metric says so."""
